"""The parts of `tf.data.experimental` that deal in records."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export
from thalweg._api.records.examples import Features, parse_example
from thalweg._core.dtypes import string
from thalweg._data.dataset import require_dataset
from thalweg._data.readers import TFRecordDataset
from thalweg._data.record_files import dataset_to_tf_record
from thalweg._data.sources import as_path, list_files
from thalweg._data.stage import AUTOTUNE
from thalweg._tracing.specs import TensorSpec


def _require_strings(dataset: Any, shape: list[Any]) -> None:
    wanted = TensorSpec(shape, string)
    spec = require_dataset(dataset, "`dataset`").element_spec
    if not (isinstance(spec, TensorSpec) and wanted.is_compatible_with(spec)):
        raise TypeError(f"The dataset's elements must be {wanted}, but are {spec}.")


@export("data.experimental.TFRecordWriter")
class TFRecordWriter:
    """Writes a dataset of scalar strings to a file."""

    def __init__(self, filename: Any, compression_type: Any = None) -> None:
        self._filename = filename
        self._compression = "" if compression_type is None else compression_type

    def write(self, dataset: Any) -> None:
        _require_strings(dataset, [])
        dataset_to_tf_record(dataset._handle, as_path(self._filename), self._compression)


@export("data.experimental.parse_example_dataset")
def parse_example_dataset(
    features: Features, num_parallel_calls: Any = 1, deterministic: bool | None = None
) -> Callable[[Any], Any]:
    """For `apply`, on a dataset of batches of `Example`s. The order is always kept."""
    if not features:
        raise ValueError(f"`features` must name at least one feature, but is {features!r}.")

    def transformation(dataset: Any) -> Any:
        _require_strings(dataset, [None])
        return dataset.map(lambda batch: parse_example(batch, features), num_parallel_calls)

    return transformation


@export("data.experimental.make_batched_features_dataset")
def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: Any,
    features: Features,
    reader: Callable[..., Any] | None = None,
    label_key: str | None = None,
    reader_args: Any = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Any:
    """Batches of parsed `Example`s, from `reader_num_threads` files in turn.

    They repeat without end unless `num_epochs` is given.
    """
    if label_key is not None and label_key not in features:
        raise ValueError(f"`label_key` is {label_key!r}, but the features are {list(features)}.")

    def records_of(path: Any) -> Any:
        records: Any = (reader or TFRecordDataset)(path, *reader_args or ())
        # A reader may give keys with its records.
        is_keyed = isinstance(records.element_spec, tuple)
        return records.map(lambda key, record: record) if is_keyed else records

    def parsed(batch: Any) -> Any:
        found = parse_example(batch, features)
        return found if label_key is None else (found, found.pop(label_key))

    files: Any = list_files(file_pattern, shuffle, shuffle_seed)
    records = files.interleave(records_of, reader_num_threads or 1, 1, reader_num_threads)
    records = records.shuffle(shuffle_buffer_size, shuffle_seed) if shuffle else records
    batches = records.repeat(num_epochs).batch(batch_size, drop_final_batch or num_epochs is None)
    depth = AUTOTUNE if prefetch_buffer_size is None else prefetch_buffer_size
    return batches.map(parsed, parser_num_threads).prefetch(depth)
