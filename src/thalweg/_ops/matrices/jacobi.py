"""Eigenvalues and singular values by Jacobi's rotations, which turn all columns at once.

In round `r` of a sweep, column `i` is paired with column `r - i`, so that every pair meets once.
The sign or phase of a vector need not be the one that LAPACK picks.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.sizes import Dim
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.checks import require
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import conjugate
from thalweg._ops.iteration import everywhere, repeat, until
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import adjoint_of, diagonal_of, matrix_dims, without_imaginary
from thalweg._ops.matrices.elimination import qr_factors
from thalweg._ops.matrices.lines import (
    column_numbers,
    divided,
    epsilon,
    identities,
    inner,
    largest,
    lengths,
    real,
    reordered,
    row_numbers,
    scaled,
)

NOT_CONVERGED = "the decomposition did not converge."
_MAX_SWEEPS = 60


class _Rotation:
    """Makes each pair's block of a Hermitian matrix diagonal, unless it nearly is already.

    `diagonal` and `coupling` are rows: for each column `i`, the entries `[i, i]` and
    `[partners[i], i]`.
    """

    def __init__(
        self, partners: Tensor, diagonal: Tensor, coupling: Tensor, negligible: Tensor
    ) -> None:
        self.partners = partners
        places = positions(dims(partners), 0)
        # Both columns of a pair must see the very same numbers.
        coupling = where(places < partners, coupling, conjugate(self._opposite(coupling)))
        self.is_active = raw.NotEqual(places, partners) & (abs(coupling) > negligible)
        gap = self._opposite(diagonal) - diagonal
        ratio = abs(gap) / (2 * abs(coupling))
        tangent = where(self.is_active, 1 / (ratio + raw.Sqrt(1 + ratio * ratio)), 0)
        is_lesser = where(raw.Equal(gap, 0), places < partners, gap > 0)
        cosine = raw.Rsqrt(1 + tangent * tangent)
        sine = where(is_lesser, -tangent, tangent) * cosine
        self._weight = where(self.is_active, scaled(raw.Sign(coupling), sine), 0)
        # A cosine near 1 would round to it, and every rotation would lengthen the columns.
        self._loss = sine * sine / (1 + cosine)

    def _opposite(self, x: Tensor) -> Tensor:
        return raw.GatherV2(x, self.partners, -1)

    def of_columns(self, x: Tensor) -> Tensor:
        return x + (self._weight * self._opposite(x) - scaled(x, self._loss))


_Turn = Callable[[Tensor, Tensor], tuple[Tensor, _Rotation]]


def _swept(matrix: Tensor, turn: _Turn) -> list[Tensor]:
    """Applies `turn(matrix, partners)` until a sweep is idle. Also gives the rotations' product."""
    batch, _, size = matrix_dims(matrix)

    def one_round(number: Tensor, x: Tensor, basis: Tensor, is_idle: Tensor) -> list[Tensor]:
        x, rotation = turn(x, (number - positions((size,), 0)) % size)
        return [x, rotation.of_columns(basis), is_idle & everywhere(~rotation.is_active)]

    def sweep(_: Tensor, x: Tensor, basis: Tensor, __: Tensor) -> list[Tensor]:
        return repeat(size, one_round, x, basis, convert(True))

    start = matrix, identities(batch, size, size, matrix.dtype), convert(False)
    *results, is_idle = until(lambda *values: values[-1], sweep, *start, limit=_MAX_SWEEPS)
    require(is_idle, lambda: NOT_CONVERGED)
    return results


def _geometric_means(diagonal: Tensor, partners: Tensor) -> Tensor:
    roots = raw.Sqrt(abs(diagonal))
    return roots * raw.GatherV2(roots, partners, -1)


def _falling(values: Tensor) -> list[Tensor]:
    """The values in falling order, and their places."""
    return list(raw.TopKV2(values, dims(values)[-1]))


def eigen_parts(lower: Tensor) -> list[Tensor]:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, from its lower part."""
    rows, columns, precision = row_numbers(lower), column_numbers(lower), epsilon(lower.dtype)
    whole = where(rows > columns, lower, adjoint_of(lower))
    whole = where(raw.Equal(rows, columns), without_imaginary(whole), whole)
    scale = largest(whole)

    def turn(x: Tensor, partners: Tensor) -> tuple[Tensor, _Rotation]:
        diagonal = real(diagonal_of(x))[..., None, :]
        coupling = diagonal_of(raw.GatherV2(x, partners, -2))[..., None, :]
        negligible = precision * raw.Maximum(_geometric_means(diagonal, partners), precision**2)
        rotation = _Rotation(partners, diagonal, coupling, negligible)
        turned = rotation.of_columns(adjoint_of(rotation.of_columns(x)))
        return where(rotation.is_active & raw.Equal(rows, partners), 0, turned), rotation

    diagonalised, vectors = _swept(divided(whole, scale), turn)
    negated, order = _falling(-real(diagonal_of(diagonalised)))
    return [-negated * scale[..., 0], reordered(vectors, order, -1)]


def singular_parts(tall: Tensor, width: Dim) -> list[Tensor]:
    """The falling values, `width` left vectors and the right ones, by Hestenes's method."""
    precision, scale = epsilon(tall.dtype), largest(tall)
    tolerance = precision * raw.Sqrt(convert(dims(tall)[-2], scale.dtype))

    def turn(x: Tensor, partners: Tensor) -> tuple[Tensor, _Rotation]:
        squares, coupling = real(inner(x, x)), inner(raw.GatherV2(x, partners, -1), x)
        # A column of nothing but rounding errors may never become orthogonal to the others.
        significant = where(squares < precision**4, math.inf, squares)
        negligible = tolerance * _geometric_means(significant, partners)
        rotation = _Rotation(partners, squares, coupling, negligible)
        return rotation.of_columns(x), rotation

    orthogonal, right = _swept(divided(tall, scale), turn)
    values, order = _falling(lengths(orthogonal)[..., 0, :])
    # Unlike a division by the values, this gives orthonormal vectors where those are zero.
    left, triangle = qr_factors(reordered(orthogonal, order, -1), width)
    right = reordered(right, order, -1)
    is_flipped = real(diagonal_of(triangle))[..., None, :] < 0
    return [values * scale[..., 0], left, where(is_flipped, -right, right)]
