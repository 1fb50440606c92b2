"""Selecting and regrouping the rows of tensors that may be ragged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import as_index, count_to, ensure, length, reshape_outer, take
from thalweg._structures.ragged.partition import RowPartition, uniform
from thalweg._structures.ragged.tensor import RaggedTensor, Value, partitions, row_count


def common_dtype(values: Sequence[Value]) -> DType:
    """The dtype for the row splits of a result."""
    found = {value._rows.dtype for value in values if isinstance(value, RaggedTensor)}
    return found.pop() if len(found) == 1 else int64


def raised(value: Value, ragged_rank: int, dtype: DType = int64) -> Value:
    """`value` with at least `ragged_rank` partitions. The new ones are uniform."""
    if ragged_rank <= len(partitions(value)):
        return value
    if isinstance(value, RaggedTensor):
        return RaggedTensor(raised(value.values, ragged_rank - 1, value._rows.dtype), value._rows)
    value.shape.with_rank_at_least(ragged_rank + 1)
    count, size = length(value), length(value, 1)
    values = raised(reshape_outer(value, 2, [count * size]), ragged_rank - 1, dtype)
    return RaggedTensor(values, uniform(size, count, dtype))


def regrouped(values: Value, sizes: Sequence[Any]) -> Value:
    """Gives the first axis the dense shape `sizes`."""
    if not isinstance(values, RaggedTensor):
        return reshape_outer(values, 1, list(sizes))
    for axis in reversed(range(1, len(sizes))):
        count = raw.Prod(list(map(as_index, sizes[:axis])), 0)
        values = RaggedTensor(values, uniform(sizes[axis], count, values._rows.dtype))
    return values


def merged(value: Value, outer: int, inner: int) -> Value:
    """Makes one axis of those from `outer` to `inner`."""
    if outer == inner:
        return value
    if not isinstance(value, RaggedTensor):
        sizes = [length(value, axis) for axis in range(inner + 1)]
        return reshape_outer(value, inner + 1, [*sizes[:outer], raw.Prod(sizes[outer:], 0)])
    if outer == 0:
        return merged(value.values, 0, inner - 1)
    if outer > 1:
        return RaggedTensor(merged(value.values, outer - 1, inner - 1), value._rows)
    below = raised(value, 2).values
    size, inner_size = value.uniform_row_length, below.uniform_row_length
    size = None if size is None or inner_size is None else size * inner_size
    rows = RowPartition(take(below.row_splits, value.row_splits), size)
    return merged(RaggedTensor(below.values, rows), 1, inner - 1)


def take_rows(value: Value, positions: Tensor) -> Value:
    """The rows at a vector of positions."""
    if not isinstance(value, RaggedTensor):
        return take(value, positions)
    starts, limits = take(value.row_starts(), positions), take(value.row_limits(), positions)
    return take_ranges(value.values, starts, limits, size=value._rows._uniform)


def take_ranges(
    values: Value, starts: Tensor, limits: Tensor, step: Any = 1, *, size: Any = None
) -> RaggedTensor:
    """A row for each range of the values. `size` is their length, if they all have one."""
    dtype = starts.dtype
    splits, positions = raw.RaggedRange(starts, limits, as_index(step, dtype), Tsplits=dtype)
    return RaggedTensor(take_rows(values, positions), RowPartition(splits, size))


def _truncated(value: RaggedTensor, nested_lengths: Sequence[Any]) -> RaggedTensor:
    """Shortens the rows at each level for which there are lengths. None skips a level."""
    lengths, *inner = nested_lengths
    if lengths is not None:
        lengths = as_index(lengths, value._rows.dtype)
        lengths.shape.assert_has_rank(1)
        ensure(raw.Equal(length(lengths), row_count(value)), "Each row needs one of `lengths`.")
        starts = value.row_starts()
        value = take_ranges(
            value.values, starts, starts + raw.Minimum(lengths, value.row_lengths())
        )
    return value.with_values(_truncated(value.values, inner)) if inner else value


def _unpadded_lengths(tensor: Tensor, padding: Any) -> Tensor:
    filler = convert(padding, tensor.dtype)
    if tensor.ndim is not None and filler.ndim is not None and filler.ndim > tensor.ndim - 2:
        raise ValueError(f"`padding` has shape {filler.shape}, with too many axes for an element.")
    inner_axes = raw.Range(2, raw.Rank(tensor), 1)
    is_value = raw.Any(raw.NotEqual(tensor, filler), inner_axes)
    return raw.Maximum(raw.Max(cast(is_value, int64) * (count_to(length(tensor, 1)) + 1), 1), 0)


def from_tensor(
    tensor: Tensor, lengths: Any, padding: Any, ragged_rank: int, dtype: DType
) -> RaggedTensor:
    if lengths is not None and padding is not None:
        raise ValueError("Give `lengths` or `padding`, but not both.")
    if not isinstance(ragged_rank, int):
        raise TypeError(f"`ragged_rank` must be an int, but is {ragged_rank!r}.")
    if ragged_rank < 1:
        raise ValueError(f"`ragged_rank` must be at least 1, but is {ragged_rank}.")
    if isinstance(lengths, list | tuple) and lengths and convert(lengths[0]).ndim != 0:
        if ragged_rank not in (1, len(lengths)):
            raise ValueError(f"ragged_rank={ragged_rank} needs as many vectors of `lengths`.")
        return _truncated(raised(tensor, len(lengths), dtype), lengths)
    whole = raised(tensor, ragged_rank, dtype)
    if padding is not None:
        lengths = _unpadded_lengths(merged(tensor, 0, ragged_rank - 1), padding)
    return _truncated(whole, [*[None] * (ragged_rank - 1), lengths])
