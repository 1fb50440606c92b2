"""The square root and the logarithm of a matrix, through its Schur form."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thalweg._core.dtypes import COMPLEX, INEXACT
from thalweg._core.registry import Call, host, raw
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.matrices.common import (
    adjoint_array,
    adjoint_of,
    in_double,
    rounded,
    square_dims,
    square_shape,
)
from thalweg._ops.matrices.newton_root import newton_root

_EPSILON = np.finfo(np.float64).eps
# Within this distance of the identity, this many nodes give a logarithm to full precision.
_NEAR_IDENTITY, _NODES = 0.25, 8


def _noise(matrix: Array) -> float:
    """How far rounding may have moved an element of the matrix's Schur form."""
    return 8 * len(matrix) * _EPSILON * np.abs(matrix).max(initial=0)


def _schur(matrix: Array) -> tuple[Array, Array]:
    """A unitary basis, and the triangle that the matrix is in that basis.

    NumPy has no Schur form, but orthonormalised eigenvectors give one. Where they are nearly
    dependent only the first columns come out triangular, and the rest is done again.
    """
    basis, triangle = np.eye(len(matrix), dtype=complex), matrix.astype(complex)
    negligible, done = _noise(matrix), 0
    while (unfinished := (np.abs(np.tril(triangle, -1)[:, done:]) > negligible).any(0)).any():
        done += int(unfinished.argmax())
        turn = np.linalg.qr(np.linalg.eig(triangle[done:, done:]).eigenvectors).Q
        triangle[done:] = adjoint_array(turn) @ triangle[done:]
        triangle[:, done:] = triangle[:, done:] @ turn
        basis[:, done:] = basis[:, done:] @ turn
        done += 1
    return basis, np.triu(triangle)


def _triangle_root(triangle: Array, noise: float = 0) -> Array:
    """Björck and Hammarling's recurrence, one diagonal at a time."""
    root = np.diag(np.sqrt(np.diag(triangle)))
    for distance in range(1, len(root)):
        rows = np.arange(len(root) - distance)
        columns, between = rows + distance, rows[:, None] + np.arange(1, distance)
        known = (root[rows[:, None], between] * root[between, columns[:, None]]).sum(1)
        rest = triangle[rows, columns] - known
        entries = rest / (root[rows, rows] + root[columns, columns])
        # Between two zero eigenvalues, dividing would make a rounding error any size at all.
        is_noise = (np.abs(rest) <= noise) & ~(np.abs(entries) <= np.sqrt(noise))
        root[rows, columns] = np.where(is_noise, 0, entries)
    return root


def _triangle_logarithm(triangle: Array) -> Array:
    """Takes roots until the identity is near, then integrates log(1 + x) by Gauss's rule."""
    if not np.diag(triangle).all():
        return np.full_like(triangle, np.nan)
    identity, scale = np.eye(len(triangle)), 1.0
    while _NEAR_IDENTITY < np.abs(triangle - identity).sum(0).max(initial=0) < np.inf:
        triangle, scale = _triangle_root(triangle), 2 * scale
    step = triangle - identity
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    terms = np.linalg.solve(identity + (nodes[:, None, None] + 1) / 2 * step, step)
    return np.tensordot(scale / 2 * weights, terms, 1)


def _applied(function: Callable[[Array], Array], input: Tensor) -> Array:
    matrices = in_double(input)
    results = np.full(matrices.shape, np.nan, complex)
    with np.errstate(all="ignore"):
        for index in np.ndindex(square_dims(input)[0]):
            if np.isfinite(matrices[index]).all():
                basis, triangle = _schur(matrices[index])
                results[index] = basis @ function(triangle) @ adjoint_array(basis)
    return results


@host("MatrixSquareRoot", types=INEXACT)
def square_root(input: Tensor) -> Tensor:
    """A real matrix whose principal root is not real gives NaN."""
    roots = _applied(lambda triangle: _triangle_root(triangle, _noise(triangle)), input)
    if input.dtype.is_complex:
        return rounded(roots, input.dtype)
    # Rounding can leave a zero eigenvalue slightly negative, and its root slightly imaginary.
    slack = np.sqrt(roots.shape[-1] * (np.finfo(f"f{input.dtype.size}").eps + 32 * _EPSILON))
    real, imaginary = (np.hypot.reduce(x, (-2, -1), initial=0) for x in (roots.real, roots.imag))
    roots[imaginary > slack * real] = np.nan
    return rounded(roots.real, input.dtype)


@square_root.gradient
def _square_root_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """The root of [[A, G], [0, A]] has the derivative along G in its corner."""
    matrix = adjoint_of(call.inputs[0])
    sizes = [raw.Max(abs(raw.StopGradient(x)), [-2, -1], keep_dims=True) for x in (g, matrix)]
    scale = cast(raw.DivNoNan(*sizes), g.dtype)
    rows = [[matrix, raw.DivNoNan(g, scale)], [raw.ZerosLike(g), matrix]]
    root = square_root(raw.ConcatV2([raw.ConcatV2(row, -1) for row in rows], -2))
    size = dim_of(g, -1)
    return [root[..., :size, size:] * scale]


@host("MatrixLogarithm", types=COMPLEX)
def logarithm(input: Tensor) -> Tensor:
    return rounded(_applied(_triangle_logarithm, input), input.dtype)


square_root.decomposition(newton_root)
square_root.shape(square_shape)
logarithm.shape(square_shape)
