"""`tf.data`."""

from thalweg._api.exports import export_all
from thalweg._data import dataset, iterator, options

export_all(
    {
        "data.AUTOTUNE": dataset.AUTOTUNE,
        "data.Dataset": dataset.DatasetV2,
        "data.INFINITE_CARDINALITY": dataset.INFINITE_CARDINALITY,
        "data.Iterator": iterator.DatasetIterator,
        "data.Options": options.Options,
        "data.UNKNOWN_CARDINALITY": dataset.UNKNOWN_CARDINALITY,
        "data.experimental.AUTOTUNE": dataset.AUTOTUNE,
        "data.experimental.AutoShardPolicy": options.AutoShardPolicy,
        "data.experimental.ExternalStatePolicy": options.ExternalStatePolicy,
        "data.experimental.cardinality": dataset.DatasetV2.cardinality,
        "experimental.Optional": iterator.Optional,
    }
)
