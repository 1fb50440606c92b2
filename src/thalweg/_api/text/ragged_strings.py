"""Joins the strings of a ragged tensor along its axes, and writes a ragged tensor as text."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import overload
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.index_math import positive_axis, take
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.ragged.partition import of_lengths, uniform
from thalweg._structures.ragged.rows import raised
from thalweg._structures.ragged.tensor import Value, partitions, row_count


def _joined_segments(values: Value, ids: Tensor, count: Tensor, separator: str) -> Value:
    if not isinstance(values, RaggedTensor):
        return raw.UnsortedSegmentJoin(values, ids, count, separator=separator)
    longest = raw.Maximum(raw.UnsortedSegmentMax(values.row_lengths(), ids, count), 0)
    rows = of_lengths(longest, longest.dtype)
    starts = take(take(rows.row_starts(), ids), values.value_rowids())
    places = starts + values._rows.offsets_in_rows()
    return RaggedTensor(_joined_segments(values.values, places, rows.nvals(), separator), rows)


def _joined_along(value: Value, axis: int, keepdims: bool, separator: str) -> Value:
    if not isinstance(value, RaggedTensor):
        return raw.ReduceJoin(value, axis, keep_dims=keepdims, separator=separator)
    if axis > 1:
        return value.with_values(_joined_along(value.values, axis - 1, keepdims, separator))
    if axis == 0:
        one_segment = raw.ZerosLike(value.row_lengths())
        joined = _joined_segments(value, one_segment, convert(1), separator)
        return joined if keepdims else joined[0]
    joined = _joined_segments(value.values, value.value_rowids(), row_count(value), separator)
    if keepdims and isinstance(joined, RaggedTensor):
        return RaggedTensor(joined, uniform(1, row_count(joined), joined.row_splits.dtype))
    return raw.ExpandDims(joined, 1) if keepdims else joined


@overload("strings.reduce_join")
def _reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: Any = None
) -> Any:
    if not isinstance(inputs, RaggedTensor):
        return NotImplemented
    rank = inputs.shape.rank
    if axis is None:
        joined = raw.ReduceJoin(raw.Reshape(inputs.flat_values, [-1]), 0, separator=separator)
        return raw.Reshape(joined, [1] * len(inputs.shape)) if keepdims else joined
    listed = constant_value(convert(axis))
    if listed is None:
        raise ValueError("`axis` must be a constant to join a ragged tensor along it.")
    for at in sorted({positive_axis(each, rank) for each in listed.flat}, reverse=True):
        inputs = _joined_along(inputs, at, bool(keepdims), separator)
    return inputs


def ragged_summary(value: RaggedTensor, edge: int) -> Tensor:
    """Nested lists, of which each shows `edge` entries at both ends, or all if it is -1."""
    if edge != -1 and edge < 1:
        raise ValueError(f"`summarize` must be positive or -1 for a ragged tensor, but is {edge}.")
    value = raised(value, len(value.shape) - 1)
    if value.dtype is string:
        escaped = raw.StaticRegexReplace(value.flat_values, pattern=r"['\\]", rewrite=r"\\\0")
        texts = raw.StringJoin(["'", escaped, "'"])
    else:
        texts = raw.AsString(value.flat_values)
    for rows in [*reversed(partitions(value)), uniform(row_count(value), 1, int64)]:
        ids = rows.value_rowids()
        if edge > 0:
            places, lengths = rows.offsets_in_rows(), take(rows.row_lengths(), ids)
            is_hidden = (places >= edge) & (places < lengths - edge)
            shown = raw.Where(~is_hidden | raw.Equal(places, edge))[:, 0]
            texts, ids = take(raw.SelectV2(is_hidden, "...", texts), shown), take(ids, shown)
        joined = raw.UnsortedSegmentJoin(texts, ids, rows.nrows(), separator=", ")
        texts = raw.StringJoin(["[", joined, "]"])
    return texts[0]
