"""Diagonals, transposes, and products with vectors."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.linalg import matmul
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.creation import zero
from thalweg._ops.matrices.common import adjoint_of, diagonal_of, transposed
from thalweg._ops.operators import pair


def _padding(value: Any, like: Tensor) -> Any:
    return zero(like.dtype) if isinstance(value, int) and value == 0 else value


@export("linalg.diag")
def diag(
    diagonal: Any,
    name: Any = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    x = convert(diagonal)
    return raw.MatrixDiagV3(x, k, num_rows, num_cols, _padding(padding_value, x), align=align)


@export("linalg.diag_part")
def diag_part(
    input: Any,
    name: Any = "diag_part",
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    x = convert(input)
    return raw.MatrixDiagPartV3(x, k, _padding(padding_value, x), align=align)


@export("linalg.set_diag")
def set_diag(
    input: Any, diagonal: Any, name: Any = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    return raw.MatrixSetDiagV3(input, diagonal, k, align=align)


@export("linalg.tensor_diag")
def tensor_diag(diagonal: Any, name: Any = None) -> Tensor:
    return raw.Diag(diagonal)


@export("linalg.tensor_diag_part")
def tensor_diag_part(input: Any, name: Any = None) -> Tensor:
    return raw.DiagPart(input)


@export("linalg.trace")
def trace(x: Any, name: Any = None) -> Tensor:
    return raw.Sum(diagonal_of(convert(x)), -1)


@export("linalg.matrix_transpose")
def matrix_transpose(a: Any, name: Any = "matrix_transpose", conjugate: bool = False) -> Tensor:
    return (adjoint_of if conjugate else transposed)(convert(a))


@export("linalg.adjoint")
def adjoint(matrix: Any, name: Any = None) -> Tensor:
    return adjoint_of(convert(matrix))


@export("linalg.matvec")
def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: Any = None,
) -> Tensor:
    """`a_is_sparse` and `b_is_sparse` are hints, and have no effect."""
    a, b = pair(a, b)
    product = matmul(a, raw.ExpandDims(b, -1), transpose_a=transpose_a, adjoint_a=adjoint_a)
    return raw.Squeeze(product, squeeze_dims=(-1,))


@export("linalg.cross")
def cross(a: Any, b: Any, name: Any = None) -> Tensor:
    return raw.Cross(a, b)
