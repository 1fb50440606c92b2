"""`tf.data`."""

from thalweg._api.exports import export_all
from thalweg._data import dataset, iterator, optional, options, stage

export_all(
    {
        "data.AUTOTUNE": stage.AUTOTUNE,
        "data.Dataset": dataset.DatasetV2,
        "data.INFINITE_CARDINALITY": stage.INFINITE_CARDINALITY,
        "data.Iterator": iterator.DatasetIterator,
        "data.Options": options.Options,
        "data.UNKNOWN_CARDINALITY": stage.UNKNOWN_CARDINALITY,
        "data.experimental.AUTOTUNE": stage.AUTOTUNE,
        "data.experimental.AutoShardPolicy": options.AutoShardPolicy,
        "data.experimental.ExternalStatePolicy": options.ExternalStatePolicy,
        "data.experimental.cardinality": dataset.DatasetV2.cardinality,
        "experimental.Optional": optional.Optional,
    }
)
