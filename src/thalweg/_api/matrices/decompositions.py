"""Factors, spectra and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.matrices.common import diagonal_matrix, diagonal_of
from thalweg._ops.operators import boolean_mask, pair


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


class Lu(NamedTuple):
    lu: Tensor
    p: Tensor


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


@export("linalg.cholesky")
def cholesky(input: Any, name: Any = None) -> Tensor:
    return raw.Cholesky(input)


@export("linalg.qr")
def qr(input: Any, full_matrices: bool = False, name: Any = None) -> Qr:
    return Qr(*raw.Qr(input, full_matrices=full_matrices))


@export("linalg.lu")
def lu(input: Any, output_idx_type: Any = dtypes.int32, name: Any = None) -> Lu:
    return Lu(*raw.Lu(input, output_idx_type=as_dtype(output_idx_type)))


@export("linalg.svd")
def svd(tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: Any = None) -> Any:
    """Gives `s, u, v`, where the matrix is `u @ diag(s) @ adjoint(v)`, or `s` alone."""
    s, u, v = raw.Svd(tensor, compute_uv=compute_uv, full_matrices=full_matrices)
    values = cast(s, s.dtype.real_dtype)
    return (values, u, v) if compute_uv else values


@export("linalg.eig", "eig")
def eig(tensor: Any, name: Any = None) -> tuple[Tensor, ...]:
    return tuple(raw.Eig(tensor))


@export("linalg.eigvals", "eigvals")
def eigvals(tensor: Any, name: Any = None) -> Tensor:
    return raw.Eig(tensor, compute_v=False)[0]


@export("linalg.eigh")
def eigh(tensor: Any, name: Any = None) -> tuple[Tensor, ...]:
    return tuple(raw.SelfAdjointEigV2(tensor))


@export("linalg.eigvalsh")
def eigvalsh(tensor: Any, name: Any = None) -> Tensor:
    return raw.SelfAdjointEigV2(tensor, compute_v=False)[0]


@export("linalg.eigh_tridiagonal")
def eigh_tridiagonal(
    alpha: Any,
    beta: Any,
    eigvals_only: bool = True,
    select: str = "a",
    select_range: Any = None,
    tol: Any = None,
    name: Any = None,
) -> Any:
    """Works on the dense matrix, to full precision, which meets any `tol`."""
    if select not in ("a", "i", "v"):
        raise ValueError(f"`select` must be 'a', 'i' or 'v', but is {select!r}.")
    if select != "a" and (select_range is None or select_range[0] > select_range[1]):
        raise ValueError(f"`select_range` must be a rising pair, but is {select_range}.")
    main, beside = pair(alpha, beta)
    matrix = diagonal_matrix(main) + raw.Pad(diagonal_matrix(beside), [[1, 0], [0, 1]])
    values, vectors = raw.SelfAdjointEigV2(matrix, compute_v=not eigvals_only)
    values = cast(values, values.dtype.real_dtype)
    if select == "a":
        return values if eigvals_only else (values, vectors)
    low, high = select_range
    keys, low = (raw.Range(0, raw.Size(values), 1), low - 1) if select == "i" else (values, low)
    is_kept = (keys > low) & (keys <= high)
    values = boolean_mask(values, is_kept)
    return values if eigvals_only else (values, boolean_mask(vectors, is_kept, 1))


@export("linalg.det")
def det(input: Any, name: Any = None) -> Tensor:
    return raw.MatrixDeterminant(input)


@export("linalg.slogdet")
def slogdet(input: Any, name: Any = None) -> LogMatrixDeterminant:
    return LogMatrixDeterminant(*raw.LogMatrixDeterminant(input))


@export("linalg.logdet")
def logdet(matrix: Any, name: Any = None) -> Tensor:
    """For Hermitian positive definite matrices."""
    roots = diagonal_of(cholesky(convert(matrix)))
    return 2 * raw.Sum(raw.Log(cast(roots, roots.dtype.real_dtype)), -1)
