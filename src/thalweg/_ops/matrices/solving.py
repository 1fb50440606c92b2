"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.dtypes import INEXACT
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import Dim, Dims, broadcast, merge
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.elementwise import conjugate, unbroadcast
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import (
    adjoint_array,
    adjoint_of,
    diagonal_of,
    in_double,
    matrix_dims,
    rounded,
    square_dims,
    square_shape,
    times,
    without_imaginary,
)
from thalweg._ops.matrices.elimination import lu_factors, substituted
from thalweg._ops.matrices.lines import identities, scaled

NOT_INVERTIBLE = "Input is not invertible."
_HOLDS_NAN = f"{NOT_INVERTIBLE} It holds NaN."
_SINGULAR = f"{NOT_INVERTIBLE} For a singular matrix, use tf.linalg.pinv."


def _unless_singular(function: Callable[..., Array], matrix: Array, *rhs: Array) -> Array:
    # Some builds of LAPACK lose a NaN, and give finite numbers.
    if np.isnan(matrix).any():
        raise invalid(_HOLDS_NAN)
    try:
        return function(matrix, *rhs)
    except np.linalg.LinAlgError:
        raise invalid(_SINGULAR) from None


def solution_dims(size: Dim, rhs: Tensor) -> Dims:
    _, rows, columns = matrix_dims(rhs)
    return (*merge((size,), (rows,), "the rows of the matrix and of the right-hand side"), columns)


def matrix_gradient(call: Call, for_rhs: Tensor) -> Tensor:
    """The gradient of a system's dense matrix, from that of its right-hand side."""
    pair = (call.output, for_rhs) if call.attrs["adjoint"] else (for_rhs, call.output)
    return -times(*pair, adj_y=True)


@host("MatrixInverse", types=INEXACT)
def inverse(input: Tensor, *, adjoint: bool = False) -> Tensor:
    square_dims(input)
    result = _unless_singular(np.linalg.inv, in_double(input))
    return rounded(adjoint_array(result) if adjoint else result, input.dtype)


inverse.shape(square_shape)


@inverse.decomposition
def _inverse_by_ops(input: Tensor, *, adjoint: bool) -> Tensor:
    batch, size = square_dims(input)
    return _solve_by_ops(input, identities(batch, size, size, input.dtype), adjoint=adjoint)


@inverse.gradient
def _inverse_gradient(call: Call, g: Tensor) -> list[Tensor]:
    result = -times(call.output, times(g, call.output, adj_y=True), adj_x=True)
    return [adjoint_of(result) if call.attrs["adjoint"] else result]


@host("MatrixSolve", types=INEXACT)
def solve(matrix: Tensor, rhs: Tensor, *, adjoint: bool = False) -> Tensor:
    _solve_shape(matrix, rhs)
    system = adjoint_array(in_double(matrix)) if adjoint else in_double(matrix)
    return rounded(_unless_singular(np.linalg.solve, system, in_double(rhs)), rhs.dtype)


@solve.shape
def _solve_shape(matrix: Tensor, rhs: Tensor, **attrs: Any) -> Dims:
    batch, size = square_dims(matrix)
    return merge(batch, matrix_dims(rhs)[0], "the batch dimensions") + solution_dims(size, rhs)


@solve.decomposition
def _solve_by_ops(matrix: Tensor, rhs: Tensor, *, adjoint: bool) -> Tensor:
    _solve_shape(matrix, rhs)
    require(raw.Equal(matrix, matrix), lambda: _HOLDS_NAN)
    factors = lu_factors(widen(adjoint_of(matrix) if adjoint else matrix))
    require(raw.NotEqual(diagonal_of(factors.triangles), 0), lambda: _SINGULAR)
    return cast(factors.solve(widen(rhs)), rhs.dtype)


@solve.gradient
def _solve_gradient(call: Call, g: Tensor) -> list[Any]:
    for_rhs = solve(call.inputs[0], g, adjoint=not call.attrs["adjoint"])
    return [lambda: matrix_gradient(call, for_rhs), for_rhs]


def substitute(lower: Array, rhs: Array, *, is_unit: bool = False) -> None:
    """Solves a lower triangular system in place, by halves, so that products do the work."""
    half = lower.shape[-1] // 2
    if half:
        substitute(lower[..., :half, :half], rhs[..., :half, :], is_unit=is_unit)
        rhs[..., half:, :] -= lower[..., half:, :half] @ rhs[..., :half, :]
        substitute(lower[..., half:, half:], rhs[..., half:, :], is_unit=is_unit)
    elif lower.size and not is_unit:
        rhs /= lower


@host("MatrixTriangularSolve", types=INEXACT)
def triangular_solve(
    matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    result = np.broadcast_to(in_double(rhs), _triangular_solve_shape(matrix, rhs)).copy()
    system = adjoint_array(in_double(matrix)) if adjoint else in_double(matrix)
    # With its rows and columns reversed, an upper triangle is a lower one.
    order = slice(None, None, 1 if lower != adjoint else -1)
    system, result = (
        np.ascontiguousarray(x) for x in (system[..., order, order], result[..., order, :])
    )
    with np.errstate(all="ignore"):
        substitute(system, result)
    return rounded(result[..., order, :], rhs.dtype)


@triangular_solve.shape
def _triangular_solve_shape(matrix: Tensor, rhs: Tensor, **attrs: Any) -> Dims:
    batch, size = square_dims(matrix)
    return broadcast(batch, matrix_dims(rhs)[0]) + solution_dims(size, rhs)


@triangular_solve.decomposition
def _triangular_solve_by_ops(matrix: Tensor, rhs: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    start = raw.BroadcastTo(widen(rhs), _triangular_solve_shape(matrix, rhs))
    system = widen(adjoint_of(matrix) if adjoint else matrix)
    return cast(substituted(system, start, lower=lower != adjoint), rhs.dtype)


@triangular_solve.gradient
def _triangular_solve_gradient(call: Call, g: Tensor) -> list[Any]:
    (matrix, rhs), lower = call.inputs, call.attrs["lower"]
    for_rhs = triangular_solve(matrix, g, lower=lower, adjoint=not call.attrs["adjoint"])
    widths = (-1, 0) if lower else (0, -1)
    return [
        lambda: unbroadcast(raw.MatrixBandPart(matrix_gradient(call, for_rhs), *widths), matrix),
        lambda: unbroadcast(for_rhs, rhs),
    ]


def _determinant_parts(function: Callable[[Array], Any], input: Tensor) -> Array:
    square_dims(input)
    matrices = in_double(input)
    with np.errstate(all="ignore"):
        # Some builds of LAPACK take a NaN for a zero pivot.
        return np.where(np.isnan(matrices).any((-2, -1)), np.nan, function(matrices))


@host("MatrixDeterminant", types=INEXACT)
def determinant(input: Tensor) -> Tensor:
    return rounded(_determinant_parts(np.linalg.det, input), input.dtype)


@host("LogMatrixDeterminant", types=INEXACT, returns=(None, None))
def log_determinant(input: Tensor) -> list[Tensor]:
    return [rounded(part, input.dtype) for part in _determinant_parts(np.linalg.slogdet, input)]


determinant.shape(lambda input: square_dims(input)[0])
log_determinant.shape(lambda input: [square_dims(input)[0]] * 2)


def _determinant_forms(input: Tensor) -> list[Tensor]:
    """The plain product of the pivots, and its sign and logarithm, which cannot overflow."""
    square_dims(input)
    triangles, _, parity = lu_factors(widen(input))
    pivots = diagonal_of(triangles)
    signs = where(raw.Equal(pivots, pivots), raw.Sign(pivots), 1)
    is_singular = raw.Any(raw.Equal(pivots, 0), -1)
    sign = where(is_singular, 0, parity * raw.Prod(signs, -1))
    logarithm = where(is_singular, -np.inf, raw.Sum(raw.Log(abs(pivots)), -1))
    has_nan = raw.Any(raw.NotEqual(input, input), (-2, -1))
    return [where(has_nan, np.nan, x) for x in (parity * raw.Prod(pivots, -1), sign, logarithm)]


@determinant.decomposition
def _determinant_by_ops(input: Tensor) -> Tensor:
    """The product is the more precise form, unless it left the range of numbers on its way."""
    product, sign, logarithm = _determinant_forms(input)
    is_in_range = raw.IsFinite(raw.Log(abs(product)))
    return cast(where(is_in_range, product, scaled(sign, raw.Exp(logarithm))), input.dtype)


@log_determinant.decomposition
def _log_determinant_by_ops(input: Tensor) -> list[Tensor]:
    return [cast(part, input.dtype) for part in _determinant_forms(input)[1:]]


def _scaled_inverse(call: Call, scale: Tensor) -> list[Tensor]:
    return [scale[..., None, None] * inverse(call.inputs[0], adjoint=True)]


determinant.gradient(lambda call, g: _scaled_inverse(call, g * conjugate(call.output)))


@log_determinant.gradient
def _log_determinant_gradient(call: Call, g_sign: Tensor | None, g: Tensor | None) -> list[Tensor]:
    scale = raw.ZerosLike(call.output) if g is None else without_imaginary(g)
    if g_sign is not None and g_sign.dtype.is_complex:
        scale += raw.Complex(0, raw.Imag(g_sign * conjugate(call.output)))
    return _scaled_inverse(call, scale)
