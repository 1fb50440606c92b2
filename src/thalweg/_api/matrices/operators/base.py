"""The interface of an operator. Whatever a subclass leaves out is done on the dense matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from thalweg._api.creation import as_count, eye
from thalweg._api.exports import EXPORTS, export
from thalweg._api.matrices import decompositions
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int32
from thalweg._core.errors import NotDense, NotStatic, refuse
from thalweg._core.registry import known, raw
from thalweg._core.shapes import Dimension, TensorShape
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.matrices.common import adjoint_of, diagonal_of, times
from thalweg._state.module import Module
from thalweg._state.variables import Variable

Method = Callable[..., Tensor]
# Where an argument holds the vectors that an operator acts on.
Layout = Literal["columns", "rows", "vectors"]


def held(value: Any) -> Any:
    """A variable stays one, so that the operator follows its changes and has its gradient."""
    return value if isinstance(value, Variable) else convert(value)


def batched_shape(batches: list[Any], rows: Any, columns: Any) -> Tensor:
    batch = convert([], int32)
    for each in batches:
        batch = raw.BroadcastArgs(batch, each)
    return raw.ConcatV2([batch, [as_count(rows), as_count(columns)]], 0)


def with_batch(x: Tensor, batch: Any, axes: int = 2) -> Tensor:
    """Broadcasts all but the last `axes` axes against a batch shape."""
    shape = raw.Shape(x)
    return raw.BroadcastTo(
        x, raw.ConcatV2([raw.BroadcastArgs(shape[:-axes], batch), shape[-axes:]], 0)
    )


def log_magnitude(x: Tensor) -> Tensor:
    return raw.Log(abs(x))


@export("linalg.LinearOperator")
class LinearOperator(Module):
    """A batch of matrices. A subclass defines `_matmul`, and `_shape` or `_shape_tensor`.

    The `is_` arguments are promises, and are not checked against the elements.
    """

    def __init__(
        self,
        dtype: Any,
        graph_parents: Any = None,
        is_non_singular: bool | None = None,
        is_self_adjoint: bool | None = None,
        is_positive_definite: bool | None = None,
        is_square: bool | None = None,
        name: str | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        refuse("tf.linalg.LinearOperator", graph_parents=graph_parents or None)
        super().__init__(name or type(self).__name__)
        if is_positive_definite and is_non_singular is False:
            raise ValueError("A positive definite operator is never singular.")
        self.is_non_singular = is_positive_definite or is_non_singular
        if (self.is_non_singular or is_self_adjoint) and is_square is False:
            raise ValueError("An operator that is non-singular or self-adjoint is square.")
        self.is_self_adjoint, self.is_positive_definite = is_self_adjoint, is_positive_definite
        self._is_square = self.is_non_singular or is_self_adjoint or is_square
        self.dtype: DType = as_dtype(dtype)
        self.parameters = parameters

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        raise NotDense(f"{self.name} is not a tensor. Use its methods, or call to_dense().")

    def _shape(self) -> TensorShape:
        try:
            sizes = known(self._shape_tensor(), partial=True)
        except NotStatic:
            return TensorShape(None)
        return TensorShape([None if size is UNKNOWN else size for size in sizes])

    def _shape_tensor(self) -> Tensor:
        if type(self)._shape is LinearOperator._shape:
            raise NotImplementedError(f"{self.name} must define `_shape` or `_shape_tensor`.")
        return convert(self.shape, int32)

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._shape())

    @property
    def batch_shape(self) -> TensorShape:
        return self.shape[:-2]

    @property
    def tensor_rank(self) -> int | None:
        return self.shape.rank

    @property
    def domain_dimension(self) -> Any:
        return Dimension(self.shape[-1])

    @property
    def range_dimension(self) -> Any:
        return Dimension(self.shape[-2])

    @property
    def is_square(self) -> bool | None:
        rows, columns = self.shape[-2], self.shape[-1]
        if rows is None or columns is None:
            return self._is_square
        if self._is_square not in (None, rows == columns):
            raise ValueError(f"The shape {self.shape} contradicts is_square={self._is_square}.")
        return bool(rows == columns)

    def shape_tensor(self, name: Any = None) -> Tensor:
        return convert(self._shape_tensor())

    def batch_shape_tensor(self, name: Any = None) -> Tensor:
        return self.shape_tensor()[:-2]

    def tensor_rank_tensor(self, name: Any = None) -> Tensor:
        return raw.Size(self.shape_tensor())

    def domain_dimension_tensor(self, name: Any = None) -> Tensor:
        return self.shape_tensor()[-1]

    def range_dimension_tensor(self, name: Any = None) -> Tensor:
        return self.shape_tensor()[-2]

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        raise NotImplementedError(f"{self.name} must define `_matmul`.")

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        matrices = with_batch(self.to_dense(), raw.Shape(rhs)[:-2])
        rhs = with_batch(adjoint_of(rhs) if adjoint_arg else rhs, self.batch_shape_tensor())
        return raw.MatrixSolve(matrices, rhs, adjoint=adjoint)

    def _apply(self, method: Method, x: Any, adjoint: bool, layout: Layout) -> Any:
        """Runs `_matmul` or `_solve` on an argument that it checks."""
        x = convert(x, hint=self.dtype)
        if x.dtype is not self.dtype:
            raise TypeError(f"{self.name} has dtype {self.dtype.name}, but got {x.dtype.name}.")
        sizes = {self.shape[-2 if adjoint else -1], x.shape[-2 if layout == "columns" else -1]}
        if len(sizes - {None}) > 1:
            raise ValueError(f"{self.name} has shape {self.shape}, and cannot act on {x.shape}.")
        if layout == "vectors":
            return method(x[..., None], adjoint=adjoint, adjoint_arg=False)[..., 0]
        return method(x, adjoint=adjoint, adjoint_arg=layout == "rows")

    def matmul(
        self, x: Any, adjoint: bool = False, adjoint_arg: bool = False, name: Any = None
    ) -> Any:
        """The product with another operator is an operator."""
        if isinstance(x, LinearOperator):
            factors = [self.H if adjoint else self, x.H if adjoint_arg else x]
            return _built_in("Composition")(factors)
        return self._apply(self._matmul, x, adjoint, "rows" if adjoint_arg else "columns")

    def __matmul__(self, other: Any) -> Any:
        return self.matmul(other)

    def matvec(self, x: Any, adjoint: bool = False, name: Any = None) -> Any:
        return self._apply(self._matmul, x, adjoint, "vectors")

    def solve(
        self, rhs: Any, adjoint: bool = False, adjoint_arg: bool = False, name: Any = None
    ) -> Any:
        self._require_invertible(NotImplementedError)
        if isinstance(rhs, LinearOperator):
            return self.inverse().matmul(rhs, adjoint, adjoint_arg)
        return self._apply(self._solve, rhs, adjoint, "rows" if adjoint_arg else "columns")

    def solvevec(self, rhs: Any, adjoint: bool = False, name: Any = None) -> Any:
        self._require_invertible(NotImplementedError)
        return self._apply(self._solve, rhs, adjoint, "vectors")

    def _require_invertible(self, error: type[Exception]) -> None:
        if self.is_square is False or self.is_non_singular is False:
            raise error(f"{self.name} has no inverse: it is singular, or not square.")

    def _require_square(self) -> None:
        if self.is_square is False:
            raise NotImplementedError(f"{self.name} must be square, but has shape {self.shape}.")

    def adjoint(self, name: Any = None) -> LinearOperator:
        return self if self.is_self_adjoint else _built_in("Adjoint")(self)

    H = property(adjoint)

    def inverse(self, name: Any = None) -> LinearOperator:
        return _built_in("Inversion")(self)

    def cholesky(self, name: Any = None) -> LinearOperator:
        if not (self.is_self_adjoint and self.is_positive_definite):
            raise ValueError("`cholesky` needs is_self_adjoint and is_positive_definite to be set.")
        return _built_in("LowerTriangular")(raw.Cholesky(self.to_dense()), is_non_singular=True)

    def _to_dense(self) -> Tensor:
        size, batch = self.domain_dimension_tensor(), self.batch_shape_tensor()
        return self._matmul(with_batch(eye(size, dtype=self.dtype), batch))

    def _diag_part(self) -> Tensor:
        return diagonal_of(self.to_dense())

    def _trace(self) -> Tensor:
        return raw.Sum(self.diag_part(), -1)

    def _determinant(self) -> Tensor:
        return raw.MatrixDeterminant(self.to_dense())

    def _log_abs_determinant(self) -> Tensor:
        return raw.LogMatrixDeterminant(self.to_dense())[1]

    def _eigvals(self) -> Tensor:
        return raw.SelfAdjointEigV2(self.to_dense(), compute_v=False)[0]

    def to_dense(self, name: Any = None) -> Tensor:
        return self._to_dense()

    def diag_part(self, name: Any = None) -> Tensor:
        return self._diag_part()

    def trace(self, name: Any = None) -> Tensor:
        return self._trace()

    def add_to_tensor(self, x: Any, name: Any = None) -> Tensor:
        return self.to_dense() + x

    def determinant(self, name: Any = None) -> Tensor:
        self._require_square()
        return self._determinant()

    def log_abs_determinant(self, name: Any = None) -> Tensor:
        self._require_square()
        return cast(self._log_abs_determinant(), self.dtype)

    def eigvals(self, name: Any = None) -> Tensor:
        if not self.is_self_adjoint:
            raise NotImplementedError("`eigvals` needs is_self_adjoint to be set.")
        return self._eigvals()

    def cond(self, name: Any = None) -> Tensor:
        values = decompositions.svd(self.to_dense(), compute_uv=False)
        return values[..., 0] / values[..., -1]

    def _assert(self, condition: Tensor, quality: str) -> None:
        raw.Assert(raw.All(raw.Reshape(condition, [-1]), 0), [f"{self.name} is not {quality}."])

    def assert_non_singular(self, name: Any = None) -> None:
        cond = self.cond()
        size = cast(raw.Maximum(self.domain_dimension_tensor(), 100), cond.dtype)
        self._assert(cond * size * np.finfo(cond.dtype._numpy).eps < 1, "invertible")

    def assert_positive_definite(self, name: Any = None) -> None:
        dense = self.to_dense()
        values = decompositions.eigvalsh(dense + adjoint_of(dense))
        self._assert(cast(values, self.dtype.real_dtype) > 0, "positive definite")

    def assert_self_adjoint(self, name: Any = None) -> None:
        dense = self.to_dense()
        self._assert(raw.Equal(dense, adjoint_of(dense)), "self-adjoint")


def _built_in(kind: str) -> Callable[..., LinearOperator]:
    """The subclasses are defined after this module, and so are found by name."""
    return EXPORTS[f"linalg.LinearOperator{kind}"]


class BuiltIn(LinearOperator):
    """What the operators of `tf.linalg` share: their last five arguments, and their export.

    A subclass defines `_shape_tensor`, and `_times` or `_to_dense`.
    """

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__package__) and cls.__name__.startswith("LinearOperator"):
            export(f"linalg.{cls.__name__}")(cls)

    def __init__(self, dtype: Any, *hints: Any, **named_hints: Any) -> None:
        super().__init__(dtype, None, *hints, **named_hints)
        self._static_shape = super()._shape()
        self._is_square = self.is_square

    def _shape(self) -> TensorShape:
        return self._static_shape

    def _imply(self, **hints: bool | None) -> None:
        """Sets the hints that are certain to be true."""
        for hint in (hint for hint, holds in hints.items() if holds):
            if getattr(self, hint) is False:
                raise ValueError(f"{self.name} cannot have {hint}=False.")
            setattr(self, hint, True)

    def _times(self, x: Tensor, adjoint: bool) -> Tensor:
        return times(self.to_dense(), x, adj_x=adjoint)

    def _inverse_times(self, x: Tensor, adjoint: bool) -> Tensor:
        return super()._solve(x, adjoint)

    def _matmul(self, x: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._times(adjoint_of(x) if adjoint_arg else x, adjoint)

    def _solve(self, rhs: Tensor, adjoint: bool = False, adjoint_arg: bool = False) -> Tensor:
        return self._inverse_times(adjoint_of(rhs) if adjoint_arg else rhs, adjoint)
