"""Triangular factors: Cholesky, LU and QR."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.dtypes import INDICES, INEXACT, DType, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, less, product, smaller
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.elementwise import dim_of, filled_in
from thalweg._ops.matrices.common import (
    adjoint_of,
    diagonal_of,
    in_double,
    lower_half,
    matrix_dims,
    rounded,
    square_dims,
    square_shape,
    times,
)
from thalweg._ops.matrices.elimination import cholesky_factor, lu_factors, qr_factors
from thalweg._ops.matrices.solving import NOT_INVERTIBLE, substitute, triangular_solve


def _cholesky_or_nan(matrices: Array) -> Array:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.tril(np.full_like(matrices, np.nan))
        return np.stack([_cholesky_or_nan(each) for each in matrices])


@host("Cholesky", types=INEXACT)
def cholesky(input: Tensor) -> Tensor:
    """Reads the lower triangle. A matrix that is not positive definite gives NaN."""
    square_dims(input)
    return rounded(_cholesky_or_nan(in_double(input)), input.dtype)


cholesky.shape(square_shape)


@cholesky.decomposition
def _cholesky_by_ops(input: Tensor) -> Tensor:
    square_dims(input)
    return cast(cholesky_factor(widen(input)), input.dtype)


@cholesky.gradient
def _cholesky_gradient(call: Call, g: Tensor) -> list[Tensor]:
    factor = call.output
    half = triangular_solve(factor, lower_half(times(factor, g, adj_x=True)), adjoint=True)
    whole = triangular_solve(factor, adjoint_of(half), adjoint=True)
    return [0.5 * (whole + adjoint_of(whole))]


def _eliminate(matrices: Array, order: Array, start: int, stop: int) -> None:
    """Factors some columns in place, by halves, with partial pivoting."""
    if stop - start > 1:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _eliminate(matrices, order, start, middle)
        substitute(matrices[:, left, left], matrices[:, left, right], is_unit=True)
        matrices[:, middle:, right] -= matrices[:, middle:, left] @ matrices[:, left, right]
        _eliminate(matrices, order, middle, stop)
    elif stop > start:
        each = np.arange(len(matrices))
        pivots = start + np.abs(matrices[:, start:, start]).argmax(1)
        for rows in (matrices, order):
            rows[each, start], rows[each, pivots] = rows[each, pivots], rows[each, start]
        if not matrices[:, start, start].all():
            raise invalid(NOT_INVERTIBLE)
        matrices[:, stop:, start] /= matrices[:, start, start, None]


def _lu_dims(input: Tensor, output_idx_type: DType) -> tuple[Dims, Dim]:
    if output_idx_type not in INDICES:
        raise invalid(f"`output_idx_type` must be int32 or int64, not {output_idx_type.name}.")
    return square_dims(input)


@host("Lu", types=INEXACT, returns=(None, "output_idx_type"))
def lu(input: Tensor, *, output_idx_type: DType = int32) -> list[Tensor]:
    batch, size = _lu_dims(input, output_idx_type)
    matrices = in_double(input).reshape(product(batch), size, size)
    order = np.tile(np.arange(size), (len(matrices), 1))
    with np.errstate(all="ignore"):
        _eliminate(matrices, order, 0, size)
    return [
        rounded(matrices.reshape(dims(input)), input.dtype),
        rounded(order.reshape(*batch, size), output_idx_type),
    ]


lu.shape(lambda input, output_idx_type: [square_shape(input), square_shape(input)[:-1]])


@lu.decomposition
def _lu_by_ops(input: Tensor, *, output_idx_type: DType) -> list[Tensor]:
    _lu_dims(input, output_idx_type)
    triangles, order, _ = lu_factors(widen(input))
    require(raw.NotEqual(diagonal_of(triangles), 0), lambda: NOT_INVERTIBLE)
    return [cast(triangles, input.dtype), cast(order, output_idx_type)]


@host("Qr", types=INEXACT, returns=(None, None))
def qr(input: Tensor, *, full_matrices: bool = False) -> list[Tensor]:
    matrix_dims(input)
    factors: Any = np.linalg.qr(in_double(input), "complete" if full_matrices else "reduced")
    return [rounded(factor, input.dtype) for factor in factors]


@qr.shape
def _qr_shapes(input: Tensor, *, full_matrices: bool) -> list[Dims]:
    batch, rows, columns = matrix_dims(input)
    inner = rows if full_matrices else smaller(rows, columns)
    return [(*batch, rows, inner), (*batch, inner, columns)]


@qr.decomposition
def _qr_by_ops(input: Tensor, *, full_matrices: bool) -> list[Tensor]:
    q_shape, _ = _qr_shapes(input, full_matrices=full_matrices)
    return [cast(factor, input.dtype) for factor in qr_factors(widen(input), q_shape[-1])]


@qr.gradient
def _qr_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    """A wide matrix is a square one, followed by columns that Q only rotates."""
    (x,), (q, r) = call.inputs, call.outputs
    _, rows, columns = matrix_dims(x)
    if call.attrs["full_matrices"] and (UNKNOWN in (rows, columns) or less(columns, rows)):
        raise NotImplementedError(
            f"Qr has no gradient for the shape {x.shape} with full_matrices=True, as the extra "
            "columns of a tall matrix's Q are arbitrary. Pass full_matrices=False."
        )
    g_q, g_r = filled_in(gradients, call.outputs)
    size = dim_of(q, -1)
    square, g_square, g_rest = r[..., :size], g_r[..., :size], g_r[..., size:]
    g_q += times(x[..., size:], g_rest, adj_y=True)
    half = lower_half(times(square, g_square, adj_y=True) - times(g_q, q, adj_x=True))
    scaled = g_q + times(q, half + adjoint_of(half))
    first = adjoint_of(triangular_solve(square, adjoint_of(scaled), lower=False))
    return [raw.ConcatV2([first, times(q, g_rest)], -1)]
