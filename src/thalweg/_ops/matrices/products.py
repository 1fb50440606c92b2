"""Products with a tridiagonal matrix, and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import INEXACT, float64
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import UNKNOWN, Dims, less
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.matrices.common import diagonal_matrix, matrix_dims, times


@composite("TridiagonalMatMul", types=INEXACT)
def tridiagonal_product(
    superdiag: Tensor, maindiag: Tensor, subdiag: Tensor, rhs: Tensor
) -> Tensor:
    """Each diagonal is a matrix of one row."""
    upper, main, lower = (
        raw.Squeeze(row, squeeze_dims=(-2,))[..., None] for row in (superdiag, maindiag, subdiag)
    )
    # Shifting the products keeps the two unused elements out, even if they are NaN.
    edge = raw.ZerosLike((main * rhs)[..., :1, :])
    above = raw.ConcatV2([upper[..., :-1, :] * rhs[..., 1:, :], edge], -2)
    below = raw.ConcatV2([edge, lower[..., 1:, :] * rhs[..., :-1, :]], -2)
    return above + main * rhs + below


def _by_singular_values(matrix: Tensor, rhs: Tensor) -> Tensor:
    values, left, right = raw.Svd(matrix)
    sizes, count = abs(values), convert(dim_of(values, -1))
    noise = cast(count, sizes.dtype) * float(np.finfo(sizes.dtype._numpy).eps)
    kept = raw.SelectV2(sizes > noise * sizes[..., :1], values, 0)
    return times(raw.DivNoNan(right, kept[..., None, :]), times(left, rhs, adj_x=True))


def _by_normal_equations(matrix: Tensor, rhs: Tensor, ridge: Tensor, *, is_tall: bool) -> Tensor:
    gram = times(matrix, matrix, adj_x=is_tall, adj_y=not is_tall)
    factor = raw.Cholesky(gram + diagonal_matrix(raw.Fill([dim_of(gram, -1)], ridge)))
    half = raw.MatrixTriangularSolve(factor, times(matrix, rhs, adj_x=True) if is_tall else rhs)
    solution = raw.MatrixTriangularSolve(factor, half, adjoint=True)
    return solution if is_tall else times(matrix, solution, adj_x=True)


def _tall_or_wide(matrix: Tensor, rhs: Tensor, ridge: Tensor) -> Tensor:
    """For unknown sizes: both systems are solved, and the one that does not apply is empty."""
    rows, columns = dim_of(matrix, -2), dim_of(matrix, -1)
    tall_columns = raw.SelectV2(rows >= columns, columns, 0)
    wide_rows = raw.SelectV2(rows >= columns, 0, rows)
    tall = _by_normal_equations(matrix[..., :tall_columns], rhs, ridge, is_tall=True)
    wide = _by_normal_equations(
        matrix[..., :wide_rows, tall_columns:], rhs[..., :wide_rows, :], ridge, is_tall=False
    )
    return raw.ConcatV2([tall, wide], -2)


@composite("MatrixSolveLs", types=INEXACT, own={"l2_regularizer": {float64}})
def least_squares(
    matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, *, fast: bool = True
) -> Tensor:
    """`fast` solves the normal equations. As in TensorFlow, only they are regularized."""
    _solution_shape(matrix, rhs, l2_regularizer)
    if not fast:
        return _by_singular_values(matrix, rhs)
    _, rows, columns = matrix_dims(matrix)
    ridge = cast(l2_regularizer, matrix.dtype)
    if rows is UNKNOWN or columns is UNKNOWN:
        return _tall_or_wide(matrix, rhs, ridge)
    return _by_normal_equations(matrix, rhs, ridge, is_tall=not less(rows, columns))


@least_squares.shape
def _solution_shape(matrix: Tensor, rhs: Tensor, l2_regularizer: Tensor, **attrs: Any) -> Dims:
    batch, rows, columns = matrix_dims(matrix)
    *batch_of_both, _, count = checked_dims(rhs, "rhs", (*batch, rows, UNKNOWN))
    return (*batch_of_both, columns, count)
