"""Joining and repeating ragged tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.index_math import as_index, count_to, ensure, take
from thalweg._structures.ragged.partition import RowPartition, of_lengths
from thalweg._structures.ragged.rows import common_dtype, raised, take_rows
from thalweg._structures.ragged.tensor import RaggedTensor, Value, partitions, row_count


def expanded(value: Value, axis: int) -> Value:
    return value[(*[slice(None)] * axis, None)]


def concatenated(parts: Sequence[Value], axis: int, least_ragged_rank: int = 0) -> Value:
    dtype = common_dtype(parts)
    depth = max(least_ragged_rank, *(len(partitions(part)) for part in parts))
    if not depth:
        return raw.ConcatV2(parts, axis)
    parts = [raised(part, depth, dtype).with_row_splits_dtype(dtype) for part in parts]
    inner = [part.values for part in parts]
    if axis == 0:
        lengths = raw.ConcatV2([part.row_lengths() for part in parts], 0)
        return RaggedTensor(concatenated(inner, 0), of_lengths(lengths, dtype))
    message = "The shapes must match, except along the joined axis."
    first = parts[0]
    if axis > 1:
        for other in parts[1:]:
            first._rows._ensure_same(other._rows, message)
        return RaggedTensor(concatenated(inner, axis - 1), first._rows)
    for other in parts[1:]:
        ensure(raw.Equal(row_count(first), row_count(other)), message)
    starts = count_to(len(parts)) * row_count(first)
    return _runs_as_rows(concatenated(parts, 0), count_to(row_count(first))[:, None] + starts)


def _runs_as_rows(value: RaggedTensor, table: Tensor, size: Any = None) -> RaggedTensor:
    """For each row of `table`, one row that joins the rows that it names."""
    count, run = raw.Unpack(raw.Shape(table), num=2)
    picked = take_rows(value, raw.Reshape(table, [-1]))
    splits = take(picked.row_splits, raw.Range(0, count + 1, 1) * run)
    return RaggedTensor(picked.values, RowPartition(splits, size))


def tiled(value: Value, multiples: Tensor) -> Value:
    if not isinstance(value, RaggedTensor):
        return raw.Tile(value, multiples)
    inner = tiled(value.values, raw.ConcatV2([[1], multiples[2:]], 0))
    table = raw.Tile(count_to(row_count(value))[:, None], multiples[:2])
    size = value.uniform_row_length
    size = None if size is None else size * as_index(multiples[1], size.dtype)
    return _runs_as_rows(RaggedTensor(inner, value._rows), table, size)
