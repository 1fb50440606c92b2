"""Joins the strings of a ragged tensor along its axes, and writes a ragged tensor as text."""

from __future__ import annotations

import functools
from typing import Any

from thalweg._api.exports import overload
from thalweg._api.ragged.arrays import known_axes
from thalweg._api.ragged.reductions import segments_along
from thalweg._core.dtypes import int64, string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.index_math import take
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.ragged.joining import expanded
from thalweg._structures.ragged.partition import uniform
from thalweg._structures.ragged.rows import raised
from thalweg._structures.ragged.tensor import Value, partitions, row_count


def _joined_along(value: Value, axis: int, separator: str) -> Value:
    if not isinstance(value, RaggedTensor):
        return raw.ReduceJoin(value, axis, separator=separator)
    if axis > value.ragged_rank:
        inner = _joined_along(value.flat_values, axis - value.ragged_rank, separator)
        return value.with_flat_values(inner)
    join = functools.partial(raw.UnsortedSegmentJoin, separator=separator)
    return segments_along(value, [axis]).reduce(join)


@overload("strings.reduce_join")
def _reduce_join(
    inputs: Any, axis: Any = None, keepdims: bool = False, separator: str = "", name: Any = None
) -> Any:
    if not isinstance(inputs, RaggedTensor):
        return NotImplemented
    if axis is None:
        joined = raw.ReduceJoin(raw.Reshape(inputs.flat_values, [-1]), 0, separator=separator)
        return raw.Reshape(joined, [1] * len(inputs.shape)) if keepdims else joined
    axes = sorted(set(known_axes(axis, inputs.shape.rank)))
    for at in reversed(axes):
        inputs = _joined_along(inputs, at, separator)
    for at in axes if keepdims else ():
        inputs = expanded(inputs, at)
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
