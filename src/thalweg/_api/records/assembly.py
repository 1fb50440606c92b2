"""Builds the features that are stored in several lists, out of those lists."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from thalweg._api.records.features import RaggedFeature, SparseFeature
from thalweg._api.sparse.layout import reorder
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor

_FACTORIES: dict[type, Any] = {
    RaggedFeature.RowSplits: RaggedTensor.from_row_splits,
    RaggedFeature.RowLengths: RaggedTensor.from_row_lengths,
    RaggedFeature.RowStarts: RaggedTensor.from_row_starts,
    RaggedFeature.RowLimits: RaggedTensor.from_row_limits,
    RaggedFeature.ValueRowIds: RaggedTensor.from_value_rowids,
}


def index_keys(feature: SparseFeature) -> list[str]:
    return [feature.index_key] if isinstance(feature.index_key, str) else list(feature.index_key)


def sparse_feature(feature: SparseFeature, lists: Mapping[str, Any]) -> SparseTensor:
    values, keys = lists[feature.value_key], index_keys(feature)
    places = raw.Pack([lists[key].values for key in keys], axis=1)
    sizes = raw.Reshape(convert(feature.size, int64), [len(keys)])
    result = SparseTensor(
        raw.ConcatV2([values.indices[:, :-1], places], 1),
        values.values,
        raw.ConcatV2([values.dense_shape[:-1], sizes], 0),
    )
    return result if feature.already_sorted else reorder(result)


def ragged_feature(feature: RaggedFeature, key: str, lists: Mapping[str, Any]) -> Any:
    values = lists[feature.value_key or key]
    is_nested = isinstance(values, RaggedTensor) and values.ragged_rank == 2
    if is_nested:
        # Each step of each sequence is partitioned as an example would be.
        inner = {name: getattr(each, "values", None) for name, each in lists.items()}
        return values.with_values(ragged_feature(feature, key, inner))
    is_batch = isinstance(values, RaggedTensor)
    for partition in reversed(feature.partitions):
        if isinstance(partition, RaggedFeature.UniformRowLength):
            values = (_uniform_in_each if is_batch else _uniform)(values, partition.length, feature)
        elif is_batch:
            values = _cut_in_each(values, type(partition), lists[partition.key], feature)
        else:
            numbers = raw.Cast(lists[partition.key], DstT=feature.row_splits_dtype)
            values = _FACTORIES[type(partition)](values, numbers, validate=feature.validate)
    return values


def _uniform(values: Any, length: int, feature: RaggedFeature) -> Any:
    if isinstance(values, RaggedTensor):
        size = convert(length, feature.row_splits_dtype)
        return RaggedTensor.from_uniform_row_length(values, size, validate=feature.validate)
    return raw.Reshape(values, [-1, length, *values.shape[1:]])


def _uniform_in_each(rows: RaggedTensor, length: int, feature: RaggedFeature) -> RaggedTensor:
    if feature.validate:
        _require_equal(rows.row_splits % length, 0, f"must have a multiple of {length} values")
    values = _uniform(rows.values, length, feature)
    return RaggedTensor.from_row_splits(values, rows.row_splits // length, validate=False)


def _cut_in_each(
    rows: RaggedTensor, kind: Any, partition: RaggedTensor, feature: RaggedFeature
) -> RaggedTensor:
    """Each example's numbers count from its own start. Moved, they partition the whole batch."""
    numbers = raw.Cast(partition.values, DstT=feature.row_splits_dtype)
    owners, counts, options = partition.value_rowids(), partition.row_lengths(), {}
    if kind is RaggedFeature.ValueRowIds:
        counts = raw.Maximum(raw.UnsortedSegmentMax(numbers + 1, owners, rows.nrows()), 0)
        numbers += raw.GatherV2(raw.Cumsum(counts, 0, exclusive=True), owners, 0)
        options = {"nrows": raw.Sum(counts, 0)}
    elif kind is not RaggedFeature.RowLengths:
        numbers += raw.GatherV2(rows.row_starts(), owners, 0)
    if kind is RaggedFeature.RowSplits:
        limits = RaggedTensor.from_row_splits(numbers, partition.row_splits, validate=False)[:, 1:]
        kind, numbers, counts = RaggedFeature.RowLimits, limits.values, limits.row_lengths()
    inner = _FACTORIES[kind](rows.values, numbers, validate=feature.validate, **options)
    result = RaggedTensor.from_row_lengths(inner, counts, validate=feature.validate)
    if feature.validate:
        starts = raw.GatherV2(inner.row_splits, result.row_splits, 0)
        _require_equal(starts, rows.row_splits, "must have values that its partitions fit")
    return result


def _require_equal(found: Tensor, wanted: Any, demand: str) -> None:
    message = convert(f"Each example of a RaggedFeature {demand}.")
    raw.Assert(raw.All(raw.Equal(found, wanted), 0), [message])
