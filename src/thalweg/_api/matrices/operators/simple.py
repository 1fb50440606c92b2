"""Operators that are dense, triangular or diagonal.

After its own arguments, each takes `is_non_singular`, `is_self_adjoint`, `is_positive_definite`,
`is_square` and `name`.
"""

from __future__ import annotations

from typing import Any

from thalweg._api.matrices.operators.base import (
    BuiltIn,
    LinearOperator,
    batched_shape,
    held,
    log_magnitude,
)
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float32, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.matrices.common import diagonal_matrix, diagonal_of


class LinearOperatorFullMatrix(BuiltIn):
    def __init__(self, matrix: Any, *hints: Any, **named_hints: Any) -> None:
        self.matrix = held(matrix)
        self.matrix.shape.with_rank_at_least(2)
        super().__init__(self.matrix.dtype, *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        return raw.Shape(self.matrix)

    def _to_dense(self) -> Tensor:
        return convert(self.matrix)


class Triangular(BuiltIn):
    """The eigenvalues are on the diagonal."""

    def _eigvals(self) -> Tensor:
        return self.diag_part()

    def _determinant(self) -> Tensor:
        return raw.Prod(self.diag_part(), -1)

    def _log_abs_determinant(self) -> Tensor:
        return raw.Sum(log_magnitude(self.diag_part()), -1)

    def assert_non_singular(self, name: Any = None) -> None:
        self._assert(abs(self.diag_part()) > 0, "invertible")


class LinearOperatorLowerTriangular(Triangular):
    def __init__(self, tril: Any, *hints: Any, **named_hints: Any) -> None:
        self.tril = held(tril)
        self.tril.shape.with_rank_at_least(2)
        super().__init__(self.tril.dtype, *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        return raw.Shape(self.tril)

    def _to_dense(self) -> Tensor:
        return raw.MatrixBandPart(self.tril, -1, 0)

    def _diag_part(self) -> Tensor:
        return diagonal_of(convert(self.tril))

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return raw.MatrixTriangularSolve(self.tril, x, adjoint=adjoint)


class _Diagonal(Triangular):
    """A subclass defines `_diag_part`."""

    def __init__(self, dtype: Any, *hints: Any, **named_hints: Any) -> None:
        super().__init__(dtype, *hints, **named_hints)
        self._imply(is_self_adjoint=not self.dtype.is_complex)

    def _scales(self, adjoint: bool) -> Tensor:
        return (conjugate(self.diag_part()) if adjoint else self.diag_part())[..., None]

    def _to_dense(self) -> Tensor:
        return diagonal_matrix(self.diag_part())

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        return x * self._scales(adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return x / self._scales(adjoint)

    def cholesky(self, name: Any = None) -> LinearOperator:
        if not (self.is_self_adjoint and self.is_positive_definite):
            return super().cholesky()
        return LinearOperatorDiag(raw.Sqrt(self.diag_part()), True, True, True)


class LinearOperatorDiag(_Diagonal):
    def __init__(self, diag: Any, *hints: Any, **named_hints: Any) -> None:
        self.diag = held(diag)
        self.diag.shape.with_rank_at_least(1)
        super().__init__(self.diag.dtype, *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        shape = raw.Shape(self.diag)
        return raw.ConcatV2([shape, shape[-1:]], 0)

    def _diag_part(self) -> Tensor:
        return convert(self.diag)


class LinearOperatorScaledIdentity(_Diagonal):
    """Shapes are checked whatever `assert_proper_shapes` says."""

    def __init__(
        self,
        num_rows: Any,
        multiplier: Any,
        is_non_singular: bool | None = None,
        is_self_adjoint: bool | None = None,
        is_positive_definite: bool | None = None,
        is_square: bool | None = True,
        assert_proper_shapes: bool = False,
        name: str | None = None,
    ) -> None:
        self._size, self.multiplier = num_rows, held(multiplier)
        hints = is_non_singular, is_self_adjoint, is_positive_definite, is_square
        super().__init__(self.multiplier.dtype, *hints, name)

    def _shape_tensor(self) -> Tensor:
        return batched_shape([raw.Shape(self.multiplier)], self._size, self._size)

    def _diag_part(self) -> Tensor:
        return raw.BroadcastTo(self.multiplier[..., None], self.shape_tensor()[:-1])


def _as_batch(batch_shape: Any) -> Tensor:
    return convert([] if batch_shape is None else batch_shape, hint=int32)


class LinearOperatorIdentity(LinearOperatorScaledIdentity):
    def __init__(
        self, num_rows: Any, batch_shape: Any = None, dtype: Any = None, *hints: Any, **named: Any
    ) -> None:
        ones = raw.OnesLike(zeros(_as_batch(batch_shape), as_dtype(dtype or float32)))
        super().__init__(num_rows, ones, *hints, **named)
        self._imply(is_non_singular=True, is_self_adjoint=True, is_positive_definite=True)


class LinearOperatorZeros(Triangular):
    def __init__(
        self,
        num_rows: Any,
        num_columns: Any = None,
        batch_shape: Any = None,
        dtype: Any = None,
        is_non_singular: bool | None = False,
        is_self_adjoint: bool | None = True,
        is_positive_definite: bool | None = False,
        is_square: bool | None = True,
        assert_proper_shapes: bool = False,
        name: str | None = None,
    ) -> None:
        if is_non_singular or is_positive_definite:
            raise ValueError("An operator of zeros is singular.")
        self._batch = _as_batch(batch_shape)
        self._sizes = num_rows, num_rows if num_columns is None else num_columns
        super().__init__(dtype or float32, False, is_self_adjoint, False, is_square, name)

    def _shape_tensor(self) -> Tensor:
        return batched_shape([self._batch], *self._sizes)

    def _diag_part(self) -> Tensor:
        shape = batched_shape([self._batch], raw.Minimum(*self._sizes), 0)
        return zeros(shape[:-1], self.dtype)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        batches = [self._batch, raw.Shape(x)[:-2]]
        return zeros(batched_shape(batches, self._sizes[adjoint], dim_of(x, -1)), self.dtype)
