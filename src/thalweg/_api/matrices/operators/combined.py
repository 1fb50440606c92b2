"""Operators that are made of other operators. Their last arguments are the usual hints."""

from __future__ import annotations

import itertools
import math
from typing import Any

from thalweg._api.matrices.operators.base import (
    BuiltIn,
    LinearOperator,
    batched_shape,
    held,
    with_batch,
)
from thalweg._api.matrices.operators.simple import LinearOperatorFullMatrix
from thalweg._api.matrices.solving import identity_like
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.matrices.common import adjoint_of, times, transposed


class Combination(BuiltIn):
    # The hints that hold for the whole if they hold for every part.
    _inherited: tuple[str, ...] = ("is_non_singular", "is_self_adjoint", "is_positive_definite")

    def __init__(self, parts: list[LinearOperator], *hints: Any, **named_hints: Any) -> None:
        types = {part.dtype.name for part in parts}
        if len(types) != 1:
            error = TypeError if parts else ValueError
            raise error(f"Expected operators of one dtype, but they have {sorted(types)}.")
        self._parts = parts
        super().__init__(parts[0].dtype, *hints, **named_hints)
        self._imply(**{hint: all(getattr(x, hint) for x in parts) for hint in self._inherited})

    def _shape_with(self, rows: Any, columns: Any) -> Tensor:
        return batched_shape([part.batch_shape_tensor() for part in self._parts], rows, columns)

    def _has_square_parts(self) -> bool:
        return all(part.is_square for part in self._parts)


class _Wrapper(Combination):
    def __init__(self, operator: LinearOperator, *hints: Any, **named_hints: Any) -> None:
        self.operator = operator
        super().__init__([operator], *hints, **named_hints)

    def _shape_tensor(self) -> Tensor:
        shape = self.operator.shape_tensor()
        return self._shape_with(shape[-1], shape[-2])


class LinearOperatorAdjoint(_Wrapper):
    def _times(self, x: Tensor, adjoint: bool) -> Any:
        return self.operator.matmul(x, not adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Any:
        return self.operator.solve(x, not adjoint)

    def _to_dense(self) -> Tensor:
        return adjoint_of(self.operator.to_dense())

    def _determinant(self) -> Tensor:
        return conjugate(self.operator.determinant())

    def _log_abs_determinant(self) -> Tensor:
        return self.operator.log_abs_determinant()


class LinearOperatorInversion(_Wrapper):
    def __init__(self, operator: LinearOperator, *hints: Any, **named_hints: Any) -> None:
        operator._require_invertible(ValueError)
        super().__init__(operator, *hints, **named_hints)

    def _times(self, x: Tensor, adjoint: bool) -> Any:
        return self.operator.solve(x, adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Any:
        return self.operator.matmul(x, adjoint)

    def _determinant(self) -> Tensor:
        return 1 / self.operator.determinant()

    def _log_abs_determinant(self) -> Tensor:
        return -self.operator.log_abs_determinant()


class Product(Combination):
    """The determinant is a product of powers of the parts', if they are square."""

    def __init__(self, operators: Any, *hints: Any, **named_hints: Any) -> None:
        self.operators = list(operators)
        super().__init__(self.operators, *hints, **named_hints)

    def _power(self, part: LinearOperator) -> Any:
        return 1

    def _determinant(self) -> Any:
        if not self._has_square_parts():
            return super()._determinant()
        return math.prod(part.determinant() ** self._power(part) for part in self._parts)

    def _log_abs_determinant(self) -> Any:
        if not self._has_square_parts():
            return super()._log_abs_determinant()
        return sum(part.log_abs_determinant() * self._power(part) for part in self._parts)


class LinearOperatorComposition(Product):
    _inherited = ("is_non_singular",)

    def _shape_tensor(self) -> Tensor:
        for left, right in itertools.pairwise(self._parts):
            left.shape[-1:].assert_is_compatible_with(right.shape[-2:-1])
        first, last = self._parts[0], self._parts[-1]
        return self._shape_with(first.range_dimension_tensor(), last.domain_dimension_tensor())

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        for part in self._parts if adjoint else reversed(self._parts):
            x = part.matmul(x, adjoint)
        return x

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        if not self._has_square_parts():
            return super()._inverse_times(x, adjoint)
        for part in reversed(self._parts) if adjoint else self._parts:
            x = part.solve(x, adjoint)
        return x


class LinearOperatorKronecker(Product):
    _inherited = ("is_non_singular", "is_self_adjoint")

    def __init__(self, operators: Any, *hints: Any, **named_hints: Any) -> None:
        super().__init__(operators, *hints, **named_hints)
        are_definite = all(part.is_positive_definite for part in self._parts)
        self._imply(is_positive_definite=are_definite and self.is_self_adjoint)

    def _shape_tensor(self) -> Tensor:
        sizes = raw.Prod([part.shape_tensor()[-2:] for part in self._parts], 0)
        return self._shape_with(sizes[0], sizes[1])

    def _power(self, part: LinearOperator) -> Tensor:
        return cast(self.domain_dimension_tensor() // part.domain_dimension_tensor(), self.dtype)

    def _factor_by_factor(self, method: str, x: Tensor, adjoint: bool) -> Tensor:
        """The rows are a grid. Each factor acts on its first axis, which then becomes the last."""
        columns = dim_of(x, -1)
        x = with_batch(x, self.batch_shape_tensor())
        batch = raw.Shape(x)[:-2]
        for part in self._parts:
            size = part.shape_tensor()[-2 if adjoint else -1]
            rest = dim_of(x, -2) * dim_of(x, -1) // size
            x = raw.Reshape(x, batched_shape([batch], size, rest))
            x = transposed(getattr(part, method)(x, adjoint))
        rows = self.shape_tensor()[-1 if adjoint else -2]
        return transposed(raw.Reshape(x, batched_shape([batch], columns, rows)))

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._factor_by_factor("matmul", x, adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return self._factor_by_factor("solve", x, adjoint)


class LinearOperatorLowRankUpdate(Combination):
    """`base_operator + u @ diag(diag_update) @ adjoint(v)`. By default `v` is `u`."""

    _inherited = ()

    def __init__(
        self,
        base_operator: LinearOperator,
        u: Any,
        diag_update: Any = None,
        v: Any = None,
        is_diag_update_positive: bool | None = None,
        *hints: Any,
        **named_hints: Any,
    ) -> None:
        self.base_operator, self.u = base_operator, held(u)
        self.v = self.u if v is None else held(v)
        self.diag_update = None if diag_update is None else held(diag_update)
        if diag_update is None and is_diag_update_positive is False:
            raise ValueError("Without a `diag_update`, `is_diag_update_positive` cannot be False.")
        self.is_diag_update_positive = diag_update is None or is_diag_update_positive
        super().__init__([base_operator], *hints, **named_hints)
        is_symmetric = v is None and not self.dtype.is_complex
        self._imply(is_self_adjoint=is_symmetric and base_operator.is_self_adjoint)
        if v is None and self.is_diag_update_positive and base_operator.is_self_adjoint:
            definite = base_operator.is_positive_definite
            self._imply(is_positive_definite=definite, is_non_singular=definite)

    def _factors(self, adjoint: bool = False) -> tuple[Tensor, Tensor]:
        """The update is the first, times the adjoint of the second."""
        left = self.u if self.diag_update is None else self.u * self.diag_update[..., None, :]
        return (convert(self.v), convert(left)) if adjoint else (convert(left), convert(self.v))

    def _shape_tensor(self) -> Tensor:
        shape = self.base_operator.shape_tensor()
        batches = [shape[:-2], *(raw.Shape(factor)[:-2] for factor in self._factors())]
        return batched_shape(batches, shape[-2], shape[-1])

    def _times(self, x: Tensor, adjoint: bool) -> Any:
        left, right = self._factors(adjoint)
        return self.base_operator.matmul(x, adjoint) + times(left, times(right, x, adj_x=True))

    def _capacitance(self, adjoint: bool = False) -> LinearOperator:
        """The small matrix of Woodbury's identity."""
        left, right = self._factors(adjoint)
        inner = times(right, self.base_operator.solve(left, adjoint), adj_x=True)
        return LinearOperatorFullMatrix(inner + identity_like(inner))

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Any:
        left, right = self._factors(adjoint)
        plain = self.base_operator.solve(x, adjoint)
        weights = self._capacitance(adjoint).solve(times(right, plain, adj_x=True))
        return plain - self.base_operator.solve(times(left, weights), adjoint)

    def _determinant(self) -> Tensor:
        return self.base_operator.determinant() * self._capacitance().determinant()

    def _log_abs_determinant(self) -> Tensor:
        return self.base_operator.log_abs_determinant() + self._capacitance().log_abs_determinant()
