"""Triangular factors and substitution as compiled loops, which take one column a trip."""

from __future__ import annotations

import math
from typing import NamedTuple

from thalweg._core.dtypes import int32
from thalweg._core.registry import raw
from thalweg._core.sizes import Dim, smaller
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.creation import positions, zeros
from thalweg._ops.elementwise import conjugate
from thalweg._ops.iteration import repeat
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import matrix_dims
from thalweg._ops.matrices.lines import (
    column,
    column_numbers,
    identities,
    inner,
    lengths,
    real,
    reordered,
    row,
    row_numbers,
    with_column,
)
from thalweg._ops.slicing import part


def cholesky_factor(matrix: Tensor) -> Tensor:
    rows, columns = row_numbers(matrix), column_numbers(matrix)

    def step(at: Tensor, factor: Tensor, has_failed: Tensor) -> list[Tensor]:
        earlier = raw.Sum(factor * conjugate(row(factor, at)), -1, keep_dims=True)
        rest = column(matrix, at) - earlier
        pivot = real(row(rest, at))
        root = cast(raw.Sqrt(pivot), matrix.dtype)
        new = where(rows > at, rest / root, where(rows < at, 0, root))
        return [with_column(factor, at, new), has_failed | (pivot <= 0)]

    batch, size, _ = matrix_dims(matrix)
    factor, has_failed = repeat(size, step, raw.ZerosLike(matrix), raw.Fill((*batch, 1, 1), False))
    return where(has_failed & (rows >= columns), math.nan, factor)


def substituted(matrix: Tensor, rhs: Tensor, *, lower: bool, is_unit: bool = False) -> Tensor:
    """Solves a triangular system, and reads only that triangle. `rhs` has the result's shape."""
    rows, size = row_numbers(matrix), dims(matrix)[-1]

    def step(trip: Tensor, x: Tensor) -> list[Tensor]:
        at = trip if lower else -trip + (size - 1)
        weights = column(matrix, at)
        solved = row(x, at) if is_unit else row(x, at) / row(weights, at)
        is_open = rows > at if lower else rows < at
        return [where(is_open, x - weights * solved, where(raw.Equal(rows, at), solved, x))]

    return repeat(size, step, rhs)[0]


class Pivoted(NamedTuple):
    """Both triangles in one matrix, the order of its rows, and that order's sign."""

    triangles: Tensor
    order: Tensor
    sign: Tensor

    def solve(self, rhs: Tensor) -> Tensor:
        half = substituted(self.triangles, reordered(rhs, self.order, -2), lower=True, is_unit=True)
        return substituted(self.triangles, half, lower=False)


def lu_factors(matrix: Tensor) -> Pivoted:
    """With partial pivoting. A singular matrix gets a zero on the diagonal."""
    batch, size, _ = matrix_dims(matrix)
    rows, columns, places = row_numbers(matrix), column_numbers(matrix), positions((size,), 0)

    def step(at: Tensor, x: Tensor, order: Tensor, sign: Tensor) -> list[Tensor]:
        sizes = abs(column(x, at))
        sizes = where(rows < at, -1, where(raw.IsNan(sizes), math.inf, sizes))
        best = raw.ArgMax(sizes, -2, output_type=int32)
        swap = where(raw.Equal(places, at), best, where(raw.Equal(places, best), at, places))
        x = reordered(x, swap, -2)
        top = row(x, at)
        multipliers = raw.DivNoNan(column(x, at), column(top, at))
        below = where(columns > at, x - multipliers * top, multipliers)
        return [
            where((rows > at) & (columns >= at), below, x),
            raw.GatherV2(order, swap, -1, batch_dims=len(batch)),
            where(raw.Equal(best[..., 0], at), sign, -sign),
        ]

    order, sign = raw.BroadcastTo(places, (*batch, size)), zeros(batch, matrix.dtype) + 1
    return Pivoted(*repeat(size, step, matrix, order, sign))


def qr_factors(matrix: Tensor, width: Dim) -> list[Tensor]:
    """The first `width` columns of Q and rows of R, by reflections with LAPACK's signs."""
    batch, height, length = matrix_dims(matrix)
    rows, columns, count = row_numbers(matrix), column_numbers(matrix), smaller(height, length)

    def eliminate(at: Tensor, r: Tensor, normals: Tensor, weights: Tensor) -> list[Tensor]:
        whole = where(rows < at, 0, column(r, at))
        head, norm = row(whole, at), lengths(whole)
        has_no_tail = raw.All((rows <= at) | raw.Equal(whole, 0), -2, keep_dims=True)
        is_done = has_no_tail & raw.Equal(head, conjugate(head))
        # The reciprocal keeps the sign of a zero.
        target = cast(where(1 / real(head) < 0, norm, -norm), r.dtype)
        target = where(is_done, head, target)
        normal = where(raw.Equal(rows, at), 1, raw.DivNoNan(whole, head - target))
        weight = raw.DivNoNan(target - head, target)
        reflected = r - normal * (conjugate(weight) * inner(normal, r))
        return [
            where((rows >= at) & (columns >= at), reflected, r),
            with_column(normals, at, normal),
            with_column(weights, at, weight),
        ]

    empty = zeros((*batch, height, count), matrix.dtype), zeros((*batch, 1, count), matrix.dtype)
    r, normals, weights = repeat(count, eliminate, matrix, *empty)

    def reflect(trip: Tensor, q: Tensor) -> list[Tensor]:
        at = -trip + (count - 1)
        normal = column(normals, at)
        return [q - normal * (column(weights, at) * inner(normal, q))]

    (q,) = repeat(count, reflect, identities(batch, height, width, matrix.dtype))
    return [q, part(where(rows > columns, 0, r), len(batch), 0, width)]
