"""Shape checks, conversions to and from LAPACK's types, and the algebra that gradients use."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.dtypes import DType
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, differ, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.creation import zero
from thalweg._ops.elementwise import conjugate


def matrix_dims(x: Tensor) -> tuple[Dims, Dim, Dim]:
    """The batch's dimensions, and the numbers of rows and columns."""
    if rank(x) < 2:
        raise invalid(f"expected a matrix or a batch of them, but the shape is {show(dims(x))}.")
    return dims(x)[:-2], dims(x)[-2], dims(x)[-1]


def square_dims(x: Tensor) -> tuple[Dims, Dim]:
    batch, rows, columns = matrix_dims(x)
    if differ(rows, columns):
        raise invalid(f"expected square matrices, but the shape is {show(dims(x))}.")
    return batch, columns if rows is UNKNOWN else rows


def square_shape(input: Tensor, **attrs: Any) -> Dims:
    batch, size = square_dims(input)
    return (*batch, size, size)


def in_double(x: Tensor) -> Array:
    """A copy of an eager tensor's elements, in the precision that NumPy's LAPACK works in."""
    return np.array(x._value, np.complex128 if x.dtype.is_complex else np.float64)


def rounded(array: Any, dtype: DType) -> Tensor:
    with np.errstate(all="ignore"):
        return EagerTensor(np.asarray(array).astype(dtype._numpy, order="C"), dtype)


def adjoint_array(array: Array) -> Array:
    return np.conj(array.mT)


def transposed(x: Tensor) -> Tensor:
    if x.ndim is None:
        last = raw.Rank(x) - 1
        return raw.Transpose(x, raw.ConcatV2([raw.Range(0, last - 1, 1), [last, last - 1]], 0))
    if x.ndim < 2:
        raise ValueError(f"Expected a matrix or a batch of them, but the shape is {x.shape}.")
    return raw.Transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def adjoint_of(x: Tensor) -> Tensor:
    return conjugate(transposed(x))


def times(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return raw.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


def diagonal_of(x: Tensor) -> Tensor:
    return raw.MatrixDiagPartV3(x, 0, zero(x.dtype))


def diagonal_matrix(x: Tensor) -> Tensor:
    return raw.MatrixDiagV3(x, 0, -1, -1, zero(x.dtype))


def without_imaginary(x: Tensor) -> Tensor:
    return cast(cast(x, x.dtype.real_dtype), x.dtype)


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return raw.MatrixSetDiagV3(raw.MatrixBandPart(x, -1, 0), 0.5 * diagonal_of(x), 0)
