"""`tf.data`."""

from thalweg._api.exports import export_all
from thalweg._data import dataset, iterator, optional, options, readers, stage

_NAMES = {
    "AUTOTUNE": stage.AUTOTUNE,
    "Dataset": dataset.DatasetV2,
    "DatasetSpec": dataset.DatasetSpec,
    "FixedLengthRecordDataset": readers.FixedLengthRecordDataset,
    "INFINITE_CARDINALITY": stage.INFINITE_CARDINALITY,
    "Iterator": iterator.DatasetIterator,
    "IteratorSpec": iterator.IteratorSpec,
    "NumpyIterator": iterator.NumpyIterator,
    "Options": options.Options,
    "TFRecordDataset": readers.TFRecordDataset,
    "TextLineDataset": readers.TextLineDataset,
    "ThreadingOptions": options.ThreadingOptions,
    "UNKNOWN_CARDINALITY": stage.UNKNOWN_CARDINALITY,
}
for _prefix in ("data", "compat.v1.data"):
    export_all({f"{_prefix}.{name}": value for name, value in _NAMES.items()})
export_all(
    {
        "OptionalSpec": optional.OptionalSpec,
        "compat.v1.data.make_one_shot_iterator": dataset.DatasetV2.__iter__,
        "experimental.Optional": optional.Optional,
    }
)
