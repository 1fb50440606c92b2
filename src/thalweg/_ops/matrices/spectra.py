"""Singular values and eigenvalues. On the CPU, a vector's sign or phase is LAPACK's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.dtypes import HALVES, INEXACT
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN, Dims, less, smaller
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require
from thalweg._ops.complex_numbers import complex_type
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import conjugate, dim_of, filled_in
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import (
    adjoint_array,
    adjoint_of,
    diagonal_matrix,
    diagonal_of,
    in_double,
    lower_half,
    matrix_dims,
    rounded,
    square_dims,
    times,
    without_imaginary,
)
from thalweg._ops.matrices.jacobi import NOT_CONVERGED, eigen_parts, singular_parts

# Stands for vectors that were not asked for.
_OMITTED = np.zeros(0)
_NOT_FINITE = "the matrix cannot be decomposed, as it holds NaN or infinity."


def _converged(function: Callable[..., Any], matrices: Array, **options: Any) -> Any:
    # LAPACK can give finite eigenvalues for such a matrix.
    if not np.isfinite(matrices).all():
        raise invalid(_NOT_FINITE)
    try:
        return function(matrices, **options)
    except np.linalg.LinAlgError:
        raise invalid(NOT_CONVERGED) from None


def _safe_reciprocal(x: Tensor) -> Tensor:
    """Zero at zero, so that repeated values give a finite gradient."""
    return raw.DivNoNan(1, x)


def _reciprocal_gaps(values: Tensor) -> Tensor:
    return _safe_reciprocal(values[..., None, :] - values[..., None])


@host("Svd", types=INEXACT, returns=(None, None, None))
def svd(input: Tensor, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Tensor]:
    """A matrix with an element that is not finite gives NaN throughout."""
    matrix_dims(input)
    matrices = in_double(input)
    is_spoilt = ~np.isfinite(matrices).all((-2, -1))
    matrices[is_spoilt] = 0
    found = _converged(np.linalg.svd, matrices, full_matrices=full_matrices, compute_uv=compute_uv)
    parts = [found.S, found.U, adjoint_array(found.Vh)] if compute_uv else [found]
    for part in parts:
        part[is_spoilt] = np.nan
    return [rounded(part, input.dtype) for part in [*parts, _OMITTED, _OMITTED][:3]]


@svd.shape
def _svd_shapes(input: Tensor, *, compute_uv: bool, full_matrices: bool) -> list[Dims]:
    batch, rows, columns = matrix_dims(input)
    count = smaller(rows, columns)
    vectors = [(*batch, size, size if full_matrices else count) for size in (rows, columns)]
    return [(*batch, count), *(vectors if compute_uv else [(0,), (0,)])]


@svd.decomposition
def _svd_by_ops(input: Tensor, *, compute_uv: bool, full_matrices: bool) -> list[Tensor]:
    _, rows, columns = matrix_dims(input)
    is_wide = less(rows, columns)
    is_sound = raw.All(raw.IsFinite(abs(input)), (-2, -1), keep_dims=True)
    tall = widen(where(is_sound, adjoint_of(input) if is_wide else input, 0))
    values, *vectors = singular_parts(tall, dims(tall)[-2 if full_matrices and compute_uv else -1])
    values = cast(where(is_sound[..., 0], values, np.nan), input.dtype)
    if not compute_uv:
        return [values, *[zeros((0,), input.dtype)] * 2]
    u, v = (cast(where(is_sound, each, np.nan), input.dtype) for each in vectors)
    return [values, v, u] if is_wide else [values, u, v]


def _beyond_span(vectors: Tensor, g: Tensor, count: Any) -> Tensor:
    """The part of the gradient of the first `count` vectors that turns them out of their span."""
    first, extra = vectors[..., :count], vectors[..., count:]
    own = g[..., :count] - times(first, times(first, g[..., :count], adj_x=True))
    return own - times(extra, times(g[..., count:], first, adj_x=True))


@svd.gradient
def _svd_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    (x,), has_vectors = call.inputs, call.attrs["compute_uv"]
    s, all_u, all_v = outputs = call.outputs if has_vectors else svd(x)
    count = dim_of(s, -1)
    u, v = all_u[..., :count], all_v[..., :count]
    g_s, g_u, g_v = filled_in(gradients, outputs)
    g_s = without_imaginary(g_s)
    if not has_vectors or (gradients[1] is None and gradients[2] is None):
        return [times(u * g_s[..., None, :], v, adj_y=True)]
    _, rows, columns = matrix_dims(x)
    if call.attrs["full_matrices"] and (UNKNOWN in (rows, columns) or abs(rows - columns) > 1):
        raise NotImplementedError(
            f"Svd has no gradient for the shape {x.shape} with full_matrices=True, as the extra "
            "singular vectors are arbitrary. Pass full_matrices=False."
        )
    turn_u, turn_v = (times(y, g[..., :count], adj_x=True) for y, g in ((u, g_u), (v, g_v)))
    skew_u, skew_v = turn_u - adjoint_of(turn_u), turn_v - adjoint_of(turn_v)
    inverse_s = _safe_reciprocal(s)
    inner = _reciprocal_gaps(s * s) * (skew_u * s[..., None, :] + s[..., None] * skew_v)
    inner += diagonal_matrix(g_s + 0.5 * diagonal_of(skew_u) * inverse_s)
    result = times(times(u, inner), v, adj_y=True)
    if not less(rows, columns + 1):
        result += times(_beyond_span(all_u, g_u, count) * inverse_s[..., None, :], v, adj_y=True)
    if not less(columns, rows + 1):
        result += times(u * inverse_s[..., None, :], _beyond_span(all_v, g_v, count), adj_y=True)
    return [result]


@host("SelfAdjointEigV2", types=INEXACT, returns=(None, None))
def eigh(input: Tensor, *, compute_v: bool = True) -> list[Tensor]:
    """Reads the lower triangle."""
    square_dims(input)
    lower = np.tril(in_double(input))
    if compute_v:
        parts = _converged(np.linalg.eigh, lower)
    else:
        parts = _converged(np.linalg.eigvalsh, lower), _OMITTED
    return [rounded(part, input.dtype) for part in parts]


@eigh.decomposition
def _eigh_by_ops(input: Tensor, *, compute_v: bool) -> list[Tensor]:
    square_dims(input)
    lower = raw.MatrixBandPart(widen(input), -1, 0)
    require(raw.IsFinite(abs(lower)), lambda: _NOT_FINITE)
    values, vectors = (cast(part, input.dtype) for part in eigen_parts(lower))
    return [values, vectors if compute_v else zeros((0,), input.dtype)]


@host("Eig", types=INEXACT - HALVES, returns=(complex_type, complex_type))
def eig(input: Tensor, *, compute_v: bool = True) -> list[Tensor]:
    """The eigenvalues are not sorted."""
    square_dims(input)
    values, vectors = _converged(np.linalg.eig, in_double(input))
    vectors = vectors if compute_v else _OMITTED
    return [rounded(part, complex_type(input.dtype)) for part in (values, vectors)]


@eig.shape
@eigh.shape
def _eigen_shapes(input: Tensor, *, compute_v: bool) -> list[Dims]:
    batch, size = square_dims(input)
    return [(*batch, size), (*batch, size, size) if compute_v else (0,)]


def _eigen_parts(call: Call, g_values: Tensor | None, g_vectors: Tensor | None) -> list[Tensor]:
    """The eigenvectors, and the gradient in their basis."""
    has_vectors = call.attrs["compute_v"]
    values, vectors = call.outputs if has_vectors else call.op(call.inputs[0])
    inner = diagonal_matrix(*filled_in([g_values], [values]))
    if has_vectors and g_vectors is not None:
        turn = times(vectors, g_vectors, adj_x=True)
        if call.op is eig:
            # Vectors that are not orthogonal need a correction to keep their length.
            stretch = without_imaginary(diagonal_of(turn))[..., None, :]
            turn -= times(vectors, vectors, adj_x=True) * stretch
        inner += conjugate(_reciprocal_gaps(values)) * turn
    return [vectors, inner]


@eigh.gradient
def _eigh_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    vectors, inner = _eigen_parts(call, *gradients)
    whole = times(vectors, times(inner, vectors, adj_y=True))
    return [lower_half(whole + adjoint_of(whole))]


@eig.gradient
def _eig_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    vectors, inner = _eigen_parts(call, *gradients)
    whole = raw.MatrixSolve(vectors, times(inner, vectors, adj_y=True), adjoint=True)
    return [cast(whole, call.inputs[0].dtype)]
