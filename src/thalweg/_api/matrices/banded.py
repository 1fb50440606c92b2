"""Matrices that are given by a few diagonals."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.matrices.diagonals import diag_part
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.matrices.common import diagonal_of, transposed


def _padded(diagonal: Tensor, main: Tensor, *, at_start: bool) -> Tensor:
    """A diagonal beside the main one may come without its unused element."""
    missing = dim_of(main, -1) - dim_of(diagonal, -1)
    if isinstance(missing, int) and missing not in (0, 1):
        raise ValueError(f"A diagonal of shape {diagonal.shape} cannot lie beside {main.shape}.")
    filler = raw.ZerosLike(main[..., : raw.Minimum(missing, 1)])
    return raw.ConcatV2([filler, diagonal] if at_start else [diagonal, filler], -1)


def compact_diagonals(diagonals: Any, diagonals_format: str) -> Tensor:
    """The upper, main and lower diagonal as three rows, with each element under its own row."""
    if diagonals_format == "compact":
        return convert(diagonals)
    if diagonals_format == "matrix":
        matrices = convert(diagonals)
        main = diagonal_of(matrices)
        upper, lower = diag_part(matrices[..., 1:]), diag_part(matrices[..., 1:, :])
    elif diagonals_format == "sequence" and len(diagonals) == 3:
        upper, main, lower = map(convert, diagonals)
    else:
        raise ValueError(
            "`diagonals_format` must be 'compact', 'matrix', or 'sequence' with three diagonals, "
            f"but is {diagonals_format!r}."
        )
    rows = [_padded(upper, main, at_start=False), main, _padded(lower, main, at_start=True)]
    return raw.Pack(rows, axis=-2)


@export("linalg.tridiagonal_matmul")
def tridiagonal_matmul(
    diagonals: Any, rhs: Any, diagonals_format: str = "compact", name: Any = None
) -> Tensor:
    compact = compact_diagonals(diagonals, diagonals_format)
    return raw.TridiagonalMatMul(*raw.Split(-2, compact, num_split=3), convert(rhs, compact.dtype))


@export("linalg.tridiagonal_solve")
def tridiagonal_solve(
    diagonals: Any,
    rhs: Any,
    diagonals_format: str = "compact",
    transpose_rhs: bool = False,
    conjugate_rhs: bool = False,
    name: Any = None,
    partial_pivoting: bool = True,
    perturb_singular: bool = False,
) -> Tensor:
    """`rhs` holds a matrix or a vector for each system."""
    compact = compact_diagonals(diagonals, diagonals_format)
    right = convert(rhs, compact.dtype)
    right = conjugate(right) if conjugate_rhs else right
    options = {"partial_pivoting": partial_pivoting, "perturb_singular": perturb_singular}
    if right.ndim is not None and right.ndim + 1 == compact.ndim:
        return raw.TridiagonalSolve(compact, right[..., None], **options)[..., 0]
    return raw.TridiagonalSolve(compact, transposed(right) if transpose_rhs else right, **options)


@export("linalg.banded_triangular_solve")
def banded_triangular_solve(
    bands: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: Any = None
) -> Tensor:
    return raw.BandedTriangularSolve(bands, rhs, lower=lower, adjoint=adjoint)
