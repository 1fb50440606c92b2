"""Lookup tables that are filled from datasets."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.text.lookup import (
    KeyValueTensorInitializer,
    StaticHashTable,
    StaticVocabularyTable,
)
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import refuse
from thalweg._data.dataset import require_dataset
from thalweg._data.ordering import assert_cardinality
from thalweg._tracing.specs import TensorSpec


@export("data.experimental.DatasetInitializer")
class DatasetInitializer(KeyValueTensorInitializer):
    """Takes a table's entries from a dataset of (key, value) pairs."""

    def __init__(self, dataset: Any) -> None:
        specs = require_dataset(dataset, "`dataset`").element_spec
        is_pair = isinstance(specs, tuple) and len(specs) == 2
        if not is_pair or not all(isinstance(x, TensorSpec) and not x.shape.rank for x in specs):
            raise ValueError(f"`dataset` must hold pairs of scalars, but holds {specs}.")
        self.dataset = dataset
        columns = dataset.batch(dtypes.int32.max)
        nothing = tuple(convert([], spec.dtype) for spec in specs)
        super().__init__(*columns.reduce(nothing, lambda _, whole: whole))


@export("data.experimental.table_from_dataset")
def table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = None,
    hasher_spec: Any = None,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table of the (key, value) pairs, or of the first `vocab_size` of them."""
    refuse("table_from_dataset", hasher_spec=hasher_spec)
    if num_oov_buckets < 0 or (vocab_size is not None and vocab_size < 1):
        raise ValueError("`num_oov_buckets` must be at least 0, and `vocab_size` at least 1.")
    if vocab_size is not None:
        dataset = assert_cardinality(dataset.take(vocab_size), vocab_size)
    entries = DatasetInitializer(dataset)
    if num_oov_buckets:
        return StaticVocabularyTable(entries, num_oov_buckets, key_dtype, name)
    if default_value is None:
        default_value = "" if entries.value_dtype is dtypes.string else -1
    return StaticHashTable(entries, default_value, name)


@export("data.experimental.index_table_from_dataset")
def index_table_from_dataset(
    dataset: Any = None,
    num_oov_buckets: int = 0,
    vocab_size: int | None = None,
    default_value: Any = -1,
    hasher_spec: Any = None,
    key_dtype: Any = dtypes.string,
    name: str | None = None,
) -> Any:
    """A table from each element to its number."""
    pairs = dataset.enumerate().map(lambda number, key: (key, number))
    return table_from_dataset(
        pairs, num_oov_buckets, vocab_size, default_value, hasher_spec, key_dtype, name
    )
