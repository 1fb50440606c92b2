"""Element-wise ops on sparse tensors, and products with dense matrices."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thalweg._core.dtypes import NUMBERS, REALS, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import merge, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.elementwise import conjugate
from thalweg._ops.index_math import ids_to_lengths, length, take, true_positions
from thalweg._ops.operators import absolute
from thalweg._ops.sparse.entries import (
    SPARSE,
    entry_dims,
    grouped,
    index_inputs,
    require_inside,
    static_rank,
)

_A = index_inputs("a_indices a_shape")
_A_AND_B = _A | index_inputs("b_indices b_shape")


def require_equal_shapes(first: Tensor, second: Tensor, what: str = "the shapes") -> None:
    merge(dims(first), dims(second), f"the ranks of {what}")
    require(
        raw.Equal(first, second),
        lambda: f"{what} must match, but are {np.asarray(first)} and {np.asarray(second)}.",
    )


def _on_union(a: list[Tensor], b: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The indices that either has, the values of each there, and whether both have them."""
    for parts in (a, b):
        entry_dims(*parts)
    require_equal_shapes(a[2], b[2])
    indices, groups = grouped(raw.ConcatV2([a[0], b[0]], 0))
    boundary, count = length(a[1]), length(indices)
    firsts = raw.UnsortedSegmentSum(a[1], groups[:boundary], count)
    seconds = raw.UnsortedSegmentSum(b[1], groups[boundary:], count)
    return indices, firsts, seconds, ids_to_lengths(groups, count) > 1


@composite("SparseAdd", own=_A_AND_B | {"thresh": REALS}, types=NUMBERS, returns=SPARSE)
def add(
    a_indices: Tensor,
    a_values: Tensor,
    a_shape: Tensor,
    b_indices: Tensor,
    b_values: Tensor,
    b_shape: Tensor,
    thresh: Tensor,
) -> list[Tensor]:
    """Drops the sums of two entries that are smaller in magnitude than `thresh`."""
    indices, a, b, is_shared = _on_union(
        [a_indices, a_values, a_shape], [b_indices, b_values, b_shape]
    )
    sums = a + b
    magnitudes = sums if sums.dtype.is_unsigned else absolute(sums)
    is_small = (magnitudes < thresh) & (thresh > 0)
    kept = true_positions(~(is_shared & is_small))
    return [take(indices, kept), take(sums, kept), a_shape]


def _extreme(name: str) -> None:
    @composite(f"SparseSparse{name}", own=_A_AND_B, types=REALS, returns=(int64, None))
    def op(
        a_indices: Tensor,
        a_values: Tensor,
        a_shape: Tensor,
        b_indices: Tensor,
        b_values: Tensor,
        b_shape: Tensor,
    ) -> list[Tensor]:
        indices, a, b, _ = _on_union([a_indices, a_values, a_shape], [b_indices, b_values, b_shape])
        return [indices, getattr(raw, name)(a, b)]


_extreme("Maximum")
_extreme("Minimum")


@composite("SparseTensorDenseAdd", own=_A, types=NUMBERS)
def add_to_dense(a_indices: Tensor, a_values: Tensor, a_shape: Tensor, b: Tensor) -> Tensor:
    require_equal_shapes(a_shape, raw.Shape(b, out_type=int64))
    return raw.TensorScatterAdd(b, a_indices, a_values)


def _with_dense(name: str, combine: Callable[[Tensor, Tensor], Tensor]) -> None:
    @composite(f"SparseDenseCwise{name}", own=index_inputs("sp_indices sp_shape"), types=NUMBERS)
    def op(sp_indices: Tensor, sp_values: Tensor, sp_shape: Tensor, dense: Tensor) -> Tensor:
        """The new values. `dense` broadcasts to the sparse shape, and never the other way."""
        if not rank(dense):
            return combine(sp_values, dense)
        first = static_rank(sp_shape) - rank(dense)
        if first < 0:
            raise invalid(f"the dense shape {show(dims(dense))} has more axes than the sparse one.")
        sizes = raw.Shape(dense, out_type=int64)
        stretches = raw.Equal(sizes, 1)
        require_equal_shapes(raw.SelectV2(stretches, sp_shape[first:], sizes), sp_shape[first:])
        places = raw.SelectV2(stretches, 0, sp_indices[:, first:])
        return combine(sp_values, raw.GatherNd(dense, places))


_with_dense("Add", raw.AddV2)
_with_dense("Mul", raw.Mul)
_with_dense("Div", lambda x, y: raw.TruncateDiv(x, y) if x.dtype.is_integer else x / y)


@composite("SparseTensorDenseMatMul", own=_A, types=NUMBERS)
def matmul(
    a_indices: Tensor,
    a_values: Tensor,
    a_shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    """Each entry scales one row of `b`, and adds it to one row of the result."""
    merge(entry_dims(a_indices, a_values, a_shape)[1:], (2,), "the sparse rank and a matrix's")
    if rank(b) != 2:
        raise invalid(f"expected a dense matrix, but got the shape {show(dims(b))}.")
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    scales = conjugate(a_values) if adjoint_a else a_values
    table = conjugate(raw.Transpose(b, (1, 0))) if adjoint_b else b
    require_equal_shapes(a_shape[inner], length(table), "the inner dimensions")
    require_inside(a_indices, a_shape)
    terms = raw.ExpandDims(widen(scales), 1) * widen(take(table, a_indices[:, inner]))
    return cast(raw.UnsortedSegmentSum(terms, a_indices[:, outer], a_shape[outer]), b.dtype)
