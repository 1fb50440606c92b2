"""Systems whose matrices are given by a few diagonals, solved in linear time."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.dtypes import INEXACT
from thalweg._core.errors import invalid, refuse
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import Dims, broadcast, less, merge, same, show
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import zero
from thalweg._ops.elementwise import conjugate, dim_of, unbroadcast
from thalweg._ops.matrices.band_elimination import (
    adjoint_bands,
    band_substituted,
    tridiagonal_solution,
)
from thalweg._ops.matrices.common import in_double, matrix_dims, rounded
from thalweg._ops.matrices.solving import matrix_gradient, solution_dims


def neighbours(x: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of a matrix, the next row and the previous one. Off the ends they are zero."""
    edge = raw.ZerosLike(x[..., :1, :])
    return raw.ConcatV2([x[..., 1:, :], edge], -2), raw.ConcatV2([edge, x[..., :-1, :]], -2)


def adjoint_diagonals(diagonals: Tensor) -> Tensor:
    """Those of a tridiagonal matrix's adjoint."""
    upper, main, lower = raw.Unpack(conjugate(diagonals)[..., None], num=3, axis=-3)
    return raw.Pack([neighbours(lower)[0], main, neighbours(upper)[1]], axis=-3)[..., 0]


def _eliminate(rows: Array, *, pivoting: bool) -> None:
    """Makes a system upper triangular. A row is three coefficients, then its right-hand side.

    The coefficients start at the row's first column that is not yet eliminated.
    """
    for at, row in enumerate(rows):
        row[..., :2], row[..., 2] = row[..., 1:3].copy(), 0
        if at + 1 < len(rows):
            below = rows[at + 1]
            if pivoting:
                swaps = np.abs(below[..., :1]) > np.abs(row[..., :1])
                row[...], below[...] = np.where(swaps, below, row), np.where(swaps, row, below)
            below -= below[..., :1] / row[..., :1] * row


@host("TridiagonalSolve", types=INEXACT)
def tridiagonal_solve(
    diagonals: Tensor, rhs: Tensor, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Tensor:
    """The diagonals are the upper, main and lower one. A singular system gives NaN."""
    refuse("tf.linalg.tridiagonal_solve", perturb_singular=perturb_singular)
    size = _tridiagonal_shape(diagonals, rhs)[-2]
    coefficients = in_double(diagonals).mT[..., ::-1]
    coefficients[..., -1:, 2] = 0
    rows = np.moveaxis(np.concatenate([coefficients, in_double(rhs)], -1), -2, 0)
    solution = np.zeros((size + 2, *rows[..., 3:].shape[1:]), rows.dtype)
    with np.errstate(all="ignore"):
        _eliminate(rows, pivoting=partial_pivoting)
        for at in reversed(range(size)):
            row = rows[at]
            known = row[..., 1:2] * solution[at + 1] + row[..., 2:3] * solution[at + 2]
            solution[at] = (row[..., 3:] - known) / row[..., :1]
    solution[:, ~rows[..., 0].all(0)] = np.nan
    return rounded(np.moveaxis(solution[:size], 0, -2), rhs.dtype)


@tridiagonal_solve.shape
def _tridiagonal_shape(diagonals: Tensor, rhs: Tensor, **attrs: Any) -> Dims:
    batch, count, size = matrix_dims(diagonals)
    merge((count,), (3,), "the number of diagonals and the expected one")
    return merge(batch, matrix_dims(rhs)[0], "the batch dimensions") + solution_dims(size, rhs)


@tridiagonal_solve.decomposition
def _tridiagonal_by_ops(
    diagonals: Tensor, rhs: Tensor, *, partial_pivoting: bool, perturb_singular: bool
) -> Tensor:
    refuse("tf.linalg.tridiagonal_solve", perturb_singular=perturb_singular)
    if same(_tridiagonal_shape(diagonals, rhs)[-2], 0):
        return rhs
    solution = tridiagonal_solution(widen(diagonals), widen(rhs), pivoting=partial_pivoting)
    return cast(solution, rhs.dtype)


@tridiagonal_solve.gradient
def _tridiagonal_gradient(call: Call, g: Tensor) -> list[Any]:
    for_rhs = tridiagonal_solve(adjoint_diagonals(call.inputs[0]), g, **call.attrs)
    solution = conjugate(call.output)
    following, preceding = neighbours(solution)
    sums = [raw.Sum(for_rhs * rows, -1) for rows in (following, solution, preceding)]
    return [-raw.Pack(sums, axis=-2), for_rhs]


@host("BandedTriangularSolve", types=INEXACT)
def banded_solve(
    matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    """Each column of the band holds what one row of the matrix has on its diagonals."""
    # With its rows and columns reversed, an upper triangle is a lower one.
    order = slice(None, None, 1 if lower else -1)
    solution = np.broadcast_to(in_double(rhs), _banded_shape(matrix, rhs))[..., order, :].copy()
    bands = in_double(matrix)[..., order, order]
    count, size = bands.shape[-2:]
    with np.errstate(all="ignore"):
        for at in reversed(range(size)) if adjoint else range(size):
            reach = min(count - 1, at)
            own, earlier = solution[..., at : at + 1, :], solution[..., at - reach : at, :]
            pivot, weights = bands[..., :1, at, None], bands[..., reach:0:-1, at, None]
            if adjoint:
                own /= pivot.conj()
                earlier -= weights.conj() * own
            else:
                own -= weights.mT @ earlier
                own /= pivot
    return rounded(solution[..., order, :], rhs.dtype)


@banded_solve.shape
def _banded_shape(matrix: Tensor, rhs: Tensor, **attrs: Any) -> Dims:
    batch, count, size = matrix_dims(matrix)
    if less(count, 1) or less(size, count):
        raise invalid(f"expected 1 to {size} bands, but the shape is {show(dims(matrix))}.")
    return broadcast(batch, matrix_dims(rhs)[0]) + solution_dims(size, rhs)


@banded_solve.decomposition
def _banded_by_ops(matrix: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    start = raw.BroadcastTo(widen(rhs), _banded_shape(matrix, rhs))
    bands, direction = (matrix, 1) if lower else (raw.ReverseV2(matrix, [-2]), -1)
    if adjoint:
        bands, direction = adjoint_bands(bands, direction), -direction
    return cast(band_substituted(widen(bands), start, direction), rhs.dtype)


@banded_solve.gradient
def _banded_gradient(call: Call, g: Tensor) -> list[Any]:
    (bands, rhs), lower = call.inputs, call.attrs["lower"]
    for_rhs = banded_solve(bands, g, lower=lower, adjoint=not call.attrs["adjoint"])

    def for_bands() -> Tensor:
        count = dim_of(bands, -2)
        k = [1 - count, 0] if lower else [0, count - 1]
        dense = matrix_gradient(call, for_rhs)
        packed = raw.MatrixDiagPartV3(dense, k, zero(g.dtype), align="LEFT_RIGHT")
        shape = raw.ConcatV2([raw.Shape(dense)[:-2], raw.Shape(bands)[-2:]], 0)
        return unbroadcast(raw.Reshape(packed, shape), bands)

    return [for_bands, lambda: unbroadcast(for_rhs, rhs)]
