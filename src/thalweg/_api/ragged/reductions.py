"""Reductions of ragged tensors. Each is a dense reduction over segments of the flat values."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from thalweg._api.exports import EXPORTS, overload
from thalweg._api.ragged.arrays import known_axes
from thalweg._api.ragged.elementwise import has_ragged
from thalweg._core.dtypes import float64, int32, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import conjugate
from thalweg._ops.index_math import as_index, count_to, ensure, length, take
from thalweg._ops.segments import segment_log_softmax, segment_sizes, segment_softmax
from thalweg._structures.ragged import RaggedTensor, RowPartition, as_ragged_or_dense
from thalweg._structures.ragged.joining import expanded
from thalweg._structures.ragged.partition import of_lengths, uniform
from thalweg._structures.ragged.rows import merged, raised
from thalweg._structures.ragged.tensor import Value, assembled, flat, partitions, row_count

# From values, the segment of each, and the number of segments, to a result for each segment.
Reducer = Callable[[Tensor, Tensor, Any], Tensor]


class _Segments(NamedTuple):
    """Which flat value of a result each flat value goes to, and the result's partitions."""

    values: Tensor
    ids: Tensor
    size: Tensor
    nested: list[RowPartition]

    def reduce(self, reducer: Reducer) -> Value:
        return assembled(reducer(self.values, self.ids, self.size), self.nested)


def _segments(value: Value, ids: Tensor, count: Tensor, axes: Collection[int] = ()) -> _Segments:
    """Lays rows with equal `ids` over each other, and lets the inner `axes` fall together."""
    nested = []
    for axis, rows in enumerate(partitions(value), 1):
        inner_ids = take(ids, rows.value_rowids())
        if axis not in axes:
            if rows.is_uniform():
                result = uniform(rows.uniform_row_length(), count, rows.dtype)
            else:
                longest = raw.UnsortedSegmentMax(rows.row_lengths(), ids, count)
                result = of_lengths(raw.Maximum(longest, 0), rows.dtype)
            places = take(result.row_splits(), raw.Maximum(inner_ids, 0)) + rows.offsets_in_rows()
            inner_ids = raw.SelectV2(inner_ids < 0, -1, as_index(places))
            count = as_index(result.nvals())
            nested.append(result)
        ids = inner_ids
    return _Segments(flat(value), ids, count, nested)


def segments_along(value: RaggedTensor, axes: Collection[int]) -> _Segments:
    value, count = raised(value, max(axes)), row_count(value)
    if 0 not in axes:
        return _segments(value, count_to(count), count, axes)
    # All rows fall into one, whose values are the rows of the result.
    segments = _segments(value, raw.ZerosLike(count_to(count)), as_index(1), axes)
    return segments._replace(nested=segments.nested[1:])


def _mean(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The mean of nothing is NaN, and that of integers is a float."""
    if values.dtype.is_integer:
        return _mean(cast(values, float64), ids, count)
    totals = raw.UnsortedSegmentSum(widen(values), ids, count)
    return cast(totals / cast(segment_sizes(ids, totals), totals.dtype), values.dtype)


def _variance(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    wide = cast(values, float64) if values.dtype.is_integer else widen(values)
    deviations = wide - take(_mean(wide, ids, count), ids)
    variance = _mean(cast(deviations * conjugate(deviations), wide.dtype.real_dtype), ids, count)
    return variance if values.dtype.is_integer else cast(variance, values.dtype.real_dtype)


def _any(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    return raw.UnsortedSegmentMax(cast(raw.LogicalAnd(values, True), int32), ids, count) > 0


_REDUCERS: dict[str, Reducer] = {
    "sum": raw.UnsortedSegmentSum,
    "prod": raw.UnsortedSegmentProd,
    "min": raw.UnsortedSegmentMin,
    "max": raw.UnsortedSegmentMax,
    "mean": _mean,
    "variance": _variance,
    "std": lambda *segments: raw.Sqrt(_variance(*segments)),
    "any": _any,
    "all": lambda values, ids, count: ~_any(raw.LogicalNot(values), ids, count),
}


def _reduced(value: RaggedTensor, axes: list[int], kind: str) -> Value:
    if not axes:
        return value
    if axes[0] > value.ragged_rank:
        return value.with_flat_values(_dense(value, [at - value.ragged_rank for at in axes], kind))
    result = segments_along(value, axes).reduce(_REDUCERS[kind])
    is_scalar = axes == list(range(max(axes[-1], value.ragged_rank) + 1))
    return result[0] if is_scalar else result


def _dense(value: RaggedTensor, axes: Any, kind: str) -> Tensor:
    values = value.flat_values
    if values.dtype.is_integer and kind in ("mean", "variance", "std"):
        values = cast(values, float64)
    return EXPORTS[f"math.reduce_{kind}"](values, axes)


def _reduction(kind: str) -> None:
    @overload(f"math.reduce_{kind}")
    def function(
        input_tensor: Any, axis: Any = None, keepdims: Any = False, name: Any = None
    ) -> Any:
        if not has_ragged(input_tensor):
            return NotImplemented
        if axis is None:
            result = _dense(input_tensor, None, kind)
            return raw.Reshape(result, [1] * len(input_tensor.shape)) if keepdims else result
        axes = sorted(set(known_axes(axis, input_tensor.shape.rank)))
        result = _reduced(input_tensor, axes, kind)
        for each in axes if keepdims else ():
            result = expanded(result, each)
        return result


def _unsorted_segments(kind: str) -> None:
    path = f"math.unsorted_segment_{kind}"

    @overload(path)
    def function(data: Any, segment_ids: Any, num_segments: Any, name: Any = None) -> Any:
        if not has_ragged(data, segment_ids):
            return NotImplemented
        data, ids = as_ragged_or_dense(data), as_ragged_or_dense(segment_ids, int64)
        last, message = len(ids.shape) - 1, "The shape of `segment_ids` must begin that of `data`."
        data, ids = raised(data, last), raised(ids, last)
        for ours, theirs in zip(partitions(data), partitions(ids), strict=False):
            ours._ensure_same(theirs, message)
        rows, ids = merged(data, 0, last), as_index(flat(ids))
        ensure(raw.Equal(row_count(rows), length(ids)), message)
        return _segments(rows, ids, as_index(num_segments)).reduce(EXPORTS[path])


def _normaliser(path: str, of_segments: Reducer) -> None:
    @overload(path)
    def function(logits: Any, axis: int | None = None, name: Any = None) -> Any:
        if not has_ragged(logits):
            return NotImplemented
        (at,) = known_axes(-1 if axis is None else axis, logits.shape.rank)
        if at > logits.ragged_rank:
            return logits.with_flat_values(EXPORTS[path](flat(logits), at - logits.ragged_rank))
        return logits.with_flat_values(of_segments(*segments_along(logits, [at])[:3]))


for _kind in _REDUCERS:
    _reduction(_kind)
for _kind in ("sum", "prod", "min", "max", "mean", "sqrt_n"):
    _unsorted_segments(_kind)
_normaliser("nn.softmax", segment_softmax)
_normaliser("nn.log_softmax", segment_log_softmax)


@overload("math.cumsum")
def _cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Any:
    """Sums in a padded copy, so that no row's rounding or infinity reaches another."""
    if not has_ragged(x):
        return NotImplemented
    (at,) = known_axes(axis, x.shape.rank)
    options = {"exclusive": exclusive, "reverse": reverse}
    if at > x.ragged_rank:
        return x.with_flat_values(raw.Cumsum(x.flat_values, at - x.ragged_rank, **options))
    places = x.with_flat_values(raw.Fill([length(x.flat_values)], False)).to_sparse().indices
    return x.with_flat_values(raw.GatherNd(raw.Cumsum(x.to_tensor(), at, **options), places))
