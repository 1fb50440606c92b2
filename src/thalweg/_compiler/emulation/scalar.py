"""Python's operators on kernel expressions, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import DType
from thalweg._core.kernel import Expr

_COMPARISONS = ("Less", "LessEqual", "Equal")


def _operator(op: str, *, is_reflected: bool = False) -> Callable[[Scalar, Scalar | float], Scalar]:
    def method(self: Scalar, other: Scalar | float) -> Scalar:
        return call(op, other, self) if is_reflected else call(op, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Scalar:
    expr: Expr

    __add__ = _operator("AddV2")
    __radd__ = _operator("AddV2", is_reflected=True)
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", is_reflected=True)
    __mul__ = _operator("Mul")
    __rmul__ = _operator("Mul", is_reflected=True)
    __truediv__ = _operator("RealDiv")
    __lshift__ = _operator("LeftShift")
    __rshift__ = _operator("RightShift")
    __lt__ = _operator("Less")
    __gt__ = _operator("Less", is_reflected=True)
    equals = _operator("Equal")

    def __and__(self, other: Scalar | int) -> Scalar:
        return call("LogicalAnd" if self.dtype.is_bool else "BitwiseAnd", self, other)

    def __or__(self, other: Scalar | int) -> Scalar:
        return call("LogicalOr" if self.dtype.is_bool else "BitwiseOr", self, other)

    def __invert__(self) -> Scalar:
        return call("LogicalNot", self)

    def __neg__(self) -> Scalar:
        return call("Neg", self)

    def __abs__(self) -> Scalar:
        return call("Abs", self)

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def like(self, value: Scalar | float) -> Scalar:
        """A Python number takes this one's dtype."""
        return value if isinstance(value, Scalar) else Scalar(kernel.constant(value, self.dtype))

    def cast(self, dtype: DType) -> Scalar:
        return Scalar(kernel.cast(self.expr, dtype))

    def reinterpret(self, dtype: DType) -> Scalar:
        return Scalar(kernel.compute("_Reinterpret", self.expr, dtype=dtype))

    def bits(self) -> Scalar:
        return self.reinterpret(dtypes.integer_type(self.dtype.size))

    def has_minus_sign(self) -> Scalar:
        """Unlike a comparison with 0, this is true of -0."""
        return self.bits() < 0

    def is_nan(self) -> Scalar:
        return ~self.equals(self)


def _matched(*operands: Scalar | float) -> list[Expr]:
    model = next(operand for operand in operands if isinstance(operand, Scalar))
    return [model.like(operand).expr for operand in operands]


def call(op: str, *operands: Scalar | float) -> Scalar:
    dtype = dtypes.bool_ if op in _COMPARISONS else None
    return Scalar(kernel.compute(op, *_matched(*operands), dtype=dtype))


def where(condition: Scalar, chosen: Scalar | float, otherwise: Scalar | float) -> Scalar:
    return Scalar(kernel.select(condition.expr, *_matched(chosen, otherwise)))


def with_sign_of(size: Scalar, model: Scalar) -> Scalar:
    return where(model.has_minus_sign(), -abs(size), abs(size))
