"""Linear systems, least squares and inverses.

Shapes are checked whatever `validate_args` says.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.creation import eye
from thalweg._api.exports import export
from thalweg._api.matrices.decompositions import cholesky, svd
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int32
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.matrices.common import diagonal_of, times
from thalweg._ops.operators import pair
from thalweg._tracing.control_flow import cond


def identity_like(matrices: Tensor) -> Tensor:
    """One identity matrix, with as many columns as these have."""
    return eye(dim_of(matrices, -1), dtype=matrices.dtype)


@export("linalg.inv")
def inv(input: Any, adjoint: bool = False, name: Any = None) -> Tensor:
    return raw.MatrixInverse(input, adjoint=adjoint)


@export("linalg.solve")
def solve(matrix: Any, rhs: Any, adjoint: bool = False, name: Any = None) -> Tensor:
    return raw.MatrixSolve(matrix, rhs, adjoint=adjoint)


@export("linalg.triangular_solve")
def triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: Any = None
) -> Tensor:
    return raw.MatrixTriangularSolve(matrix, rhs, lower=lower, adjoint=adjoint)


@export("linalg.cholesky_solve")
def cholesky_solve(chol: Any, rhs: Any, name: Any = None) -> Tensor:
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


def _unit_lower(lower_upper: Tensor) -> Tensor:
    ones = raw.OnesLike(diagonal_of(lower_upper))
    return raw.MatrixSetDiagV3(raw.MatrixBandPart(lower_upper, -1, 0), ones, 0)


def rows_in_order(matrices: Tensor, order: Tensor) -> Tensor:
    """Picks the rows of each matrix. The two batches broadcast."""
    leading = raw.BroadcastArgs(raw.Shape(matrices)[:-1], raw.Shape(order))
    matrices = raw.BroadcastTo(matrices, raw.ConcatV2([leading, raw.Shape(matrices)[-1:]], 0))
    order = raw.BroadcastTo(order, leading)
    batch_rank = len(order.shape) - 1
    return raw.GatherV2(matrices, order, batch_rank, batch_dims=batch_rank)


def inverse_order(order: Tensor) -> Tensor:
    return raw.TopKV2(-order, dim_of(order, -1))[1]


@export("linalg.lu_solve")
def lu_solve(
    lower_upper: Any, perm: Any, rhs: Any, validate_args: bool = False, name: Any = None
) -> Tensor:
    factors, rhs = pair(lower_upper, rhs)
    half = triangular_solve(_unit_lower(factors), rows_in_order(rhs, convert(perm)))
    return triangular_solve(factors, half, lower=False)


@export("linalg.lu_matrix_inverse")
def lu_matrix_inverse(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: Any = None
) -> Tensor:
    factors = convert(lower_upper)
    return lu_solve(factors, perm, identity_like(factors))


@export("linalg.lu_reconstruct")
def lu_reconstruct(
    lower_upper: Any, perm: Any, validate_args: bool = False, name: Any = None
) -> Tensor:
    factors = convert(lower_upper)
    shuffled = times(_unit_lower(factors), raw.MatrixBandPart(factors, 0, -1))
    return rows_in_order(shuffled, inverse_order(convert(perm)))


def _rounding_error(matrices: Tensor, dtype: DType) -> Tensor:
    """How far off a singular value may be, as a fraction of the largest."""
    size = raw.Maximum(dim_of(matrices, -2), dim_of(matrices, -1))
    return cast(size, dtype) * float(np.finfo(dtype._numpy).eps)


@export("linalg.matrix_rank")
def matrix_rank(a: Any, tol: Any = None, validate_args: bool = False, name: Any = None) -> Tensor:
    matrices = convert(a)
    values = svd(matrices, compute_uv=False)
    if tol is None:
        tol = _rounding_error(matrices, values.dtype) * values[..., :1]
    return raw.Sum(cast(values > tol, int32), -1)


@export("linalg.pinv")
def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: Any = None) -> Tensor:
    """Singular values up to `rcond` times the largest count as zero."""
    matrices = convert(a)
    values, left, right = svd(matrices)
    if rcond is None:
        rcond = 10 * _rounding_error(matrices, values.dtype)
    cutoff = convert(rcond, values.dtype)[..., None] * values[..., :1]
    kept = cast(raw.SelectV2(values > cutoff, values, 0), matrices.dtype)
    return times(raw.DivNoNan(right, kept[..., None, :]), left, adj_y=True)


@export("linalg.lstsq")
def lstsq(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: Any = None
) -> Tensor:
    """`fast` solves the normal equations, which needs full rank or a regularizer."""
    a, b = pair(matrix, rhs)
    if not fast:
        is_zero = isinstance(l2_regularizer, int | float) and l2_regularizer == 0
        refuse("tf.linalg.lstsq with fast=False", l2_regularizer=not is_zero)
        return times(pinv(a, _rounding_error(a, a.dtype.real_dtype)), b)

    def solve_gram(gram: Tensor, right: Tensor) -> Tensor:
        ridge = cast(convert(l2_regularizer, hint=a.dtype), a.dtype) * identity_like(gram)
        return cholesky_solve(cholesky(gram + ridge), right)

    def tall() -> Tensor:
        return solve_gram(times(a, a, adj_x=True), times(a, b, adj_x=True))

    def wide() -> Tensor:
        return times(a, solve_gram(times(a, a, adj_y=True), b), adj_x=True)

    is_tall = dim_of(a, -2) >= dim_of(a, -1)
    if isinstance(is_tall, bool):
        return tall() if is_tall else wide()
    return cond(is_tall, tall, wide)
