"""Reductions over the stored entries of a sparse tensor, and over chosen rows of a dense one."""

from __future__ import annotations

import math
from typing import Any

from thalweg._core.dtypes import FLOATS, INDICES, NUMBERS, REALS, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Rule, composite, raw
from thalweg._core.sizes import Dim, axis_index
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.creation import zero
from thalweg._ops.index_math import length, take
from thalweg._ops.segments import segment_sizes, segment_softmax, segment_sum
from thalweg._ops.sparse.entries import (
    SPARSE,
    entry_dims,
    grouped,
    index_inputs,
    require_inside,
    static_rank,
)


def _greatest(values: Tensor, groups: Tensor, count: Tensor) -> Tensor:
    """UnsortedSegmentMax alone would turn -inf into the least finite number."""
    greatest = raw.UnsortedSegmentMax(values, groups, count)
    if not values.dtype.is_floating:
        return greatest
    others = raw.UnsortedSegmentSum(cast(raw.NotEqual(values, -math.inf), int64), groups, count)
    return raw.SelectV2(others > 0, greatest, -math.inf)


def _reduction(name: str, types: Any, reduce: Rule) -> None:
    """Absent entries take no part, so a maximum may be negative. With no entries it is 0."""
    own = index_inputs("input_indices input_shape")
    options: dict[str, Any] = {"own": own, "static": ("reduction_axes",), "types": types}

    @composite(f"SparseReduce{name}Sparse", returns=SPARSE, **options)
    def to_sparse(
        input_indices: Tensor,
        input_values: Tensor,
        input_shape: Tensor,
        reduction_axes: Any,
        *,
        keep_dims: bool = False,
    ) -> list[Tensor]:
        entry_dims(input_indices, input_values, input_shape)
        require_inside(input_indices, input_shape)
        depth = static_rank(input_shape)
        given = reduction_axes if isinstance(reduction_axes, tuple) else (reduction_axes,)
        reduced = {axis_index(axis, depth) for axis in given}
        # A reduced axis that is kept reads an extra one, of size 1.
        axes = [depth if at in reduced else at for at in range(depth)]
        axes = [at for at in axes if keep_dims or at != depth]
        indices, groups = grouped(take(raw.Pad(input_indices, [(0, 0), (0, 1)]), axes, 1))
        values = reduce(input_values, groups, length(indices))
        return [indices, values, take(raw.ConcatV2([input_shape, [1]], 0), axes)]

    @composite(f"SparseReduce{name}", **options)
    def to_dense(
        input_indices: Tensor,
        input_values: Tensor,
        input_shape: Tensor,
        reduction_axes: Any,
        *,
        keep_dims: bool = False,
    ) -> Tensor:
        parts = input_indices, input_values, input_shape, reduction_axes
        indices, values, shape = to_sparse(*parts, keep_dims=keep_dims)
        return raw.SparseToDense(indices, shape, values, zero(values.dtype), validate_indices=False)


_reduction("Sum", NUMBERS, segment_sum)
_reduction("Max", REALS, _greatest)


@composite("SparseSoftmax", own=index_inputs("sp_indices sp_shape"), types=FLOATS)
def softmax(sp_indices: Tensor, sp_values: Tensor, sp_shape: Tensor) -> Tensor:
    """The new values. Absent entries take no part."""
    if entry_dims(sp_indices, sp_values, sp_shape)[1] in (0, 1):
        raise invalid("the sparse tensor must have at least two dimensions.")
    rows, groups = grouped(sp_indices[:, :-1])
    return segment_softmax(sp_values, groups, length(rows))


def combine_rows(kind: str, rows: Tensor, segment_ids: Tensor, count: Any = None) -> Tensor:
    """The Sum, Mean or SqrtN of each run of rows. By default, the last id decides how many."""
    if count is None:
        totals = raw.SegmentSum(widen(rows), segment_ids)
    else:
        totals = raw.UnsortedSegmentSum(widen(rows), segment_ids, count)
    if kind != "Sum":
        sizes = cast(raw.Maximum(segment_sizes(segment_ids, totals), 1), totals.dtype)
        totals /= sizes if kind == "Mean" else raw.Sqrt(sizes)
    return cast(totals, rows.dtype)


def _segments(kind: str, types: Any) -> None:
    options: dict[str, Any] = {"own": {"indices": INDICES, "segment_ids": INDICES}, "types": types}

    @composite(f"SparseSegment{kind}", **options)
    def op(
        data: Tensor, indices: Tensor, segment_ids: Tensor, *, sparse_gradient: bool = False
    ) -> Tensor:
        return combine_rows(kind, take(data, indices), segment_ids)

    @composite(f"SparseSegment{kind}WithNumSegments", static=("num_segments",), **options)
    def with_count(
        data: Tensor,
        indices: Tensor,
        segment_ids: Tensor,
        num_segments: Dim,
        *,
        sparse_gradient: bool = False,
    ) -> Tensor:
        ids = cast(segment_ids, int64)
        is_rising = ids >= raw.ConcatV2([[0], ids], 0)[:-1]
        require(is_rising, lambda: "segment ids must be sorted and not negative.")
        return combine_rows(kind, take(data, indices), ids, num_segments)


_segments("Sum", NUMBERS)
_segments("Mean", FLOATS)
_segments("SqrtN", FLOATS)
