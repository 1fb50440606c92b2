"""Rows and columns at places that a loop computes, for algorithms written in whole-matrix steps.

A row or a column keeps both of its axes, and one number for each matrix has the shape
`[..., 1, 1]`, so all of them broadcast against the matrices. Products are written as sums, since
a device may compute a matrix product with fewer digits.
"""

from __future__ import annotations

import numpy as np

from thalweg._core.dtypes import DType, working_type
from thalweg._core.registry import raw
from thalweg._core.sizes import Dim, Dims
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import conjugate
from thalweg._ops.gather_scatter import scatter
from thalweg._ops.logic import where


def row_numbers(x: Tensor) -> Tensor:
    return positions(dims(x)[-2:], 0)


def column_numbers(x: Tensor) -> Tensor:
    return positions(dims(x)[-2:], 1)


def row(x: Tensor, at: Tensor) -> Tensor:
    return raw.GatherV2(x, at, -2)[..., None, :]


def column(x: Tensor, at: Tensor) -> Tensor:
    return raw.GatherV2(x, at, -1)[..., None]


def with_row(x: Tensor, at: Tensor, new: Tensor) -> Tensor:
    return scatter(x, at, new[..., 0, :], axis=rank(x) - 2, combine=None)


def with_column(x: Tensor, at: Tensor, new: Tensor) -> Tensor:
    return scatter(x, at, new[..., 0], axis=rank(x) - 1, combine=None)


def reordered(x: Tensor, order: Tensor, axis: int) -> Tensor:
    """Each matrix with its rows or columns in an order of its own."""
    return raw.GatherV2(x, order, axis, batch_dims=rank(x) - 2)


def identities(batch: Dims, rows: Dim, columns: Dim, dtype: DType) -> Tensor:
    is_diagonal = raw.Equal(positions((rows, columns), 0), positions((rows, columns), 1))
    return raw.BroadcastTo(cast(is_diagonal, dtype), (*batch, rows, columns))


def epsilon(dtype: DType) -> float:
    return float(np.finfo(working_type(dtype)._numpy).eps)


def real(x: Tensor) -> Tensor:
    return cast(x, x.dtype.real_dtype)


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    """The product with real numbers."""
    return x * cast(factor, x.dtype)


def divided(x: Tensor, divisor: Tensor) -> Tensor:
    """The quotient by real numbers, of which zero leaves `x` as it is."""
    return x / cast(where(raw.Equal(divisor, 0), 1, divisor), x.dtype)


def inner(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of each column of `x` with that of `y`."""
    return raw.Sum(conjugate(x) * y, -2, keep_dims=True)


def largest(x: Tensor, axis: int | tuple[int, ...] = (-2, -1)) -> Tensor:
    return raw.Maximum(raw.Max(abs(x), axis, keep_dims=True), 0)


def lengths(x: Tensor) -> Tensor:
    """Each column's length. It is scaled first, so that its squares stay in range."""
    scale = largest(x, -2)
    unit = divided(x, scale)
    return scale * raw.Sqrt(real(inner(unit, unit)))
