"""Comparisons, selection, and logical and bitwise ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import sizes
from thalweg._core.dtypes import BOOLEAN, FLOATS, INTEGERS, REALS, bool_
from thalweg._core.errors import NotStatic
from thalweg._core.registry import composite
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.elementwise import derivative, elementwise


def _comparing_sizes(question: Callable[[Any, Any], bool]) -> Any:
    def compare(x: Any, y: Any) -> bool:
        if x is sizes.UNKNOWN or y is sizes.UNKNOWN:
            raise NotStatic
        return question(x, y)

    return np.frompyfunc(compare, 2, 1)


@elementwise("Equal", returns=bool_, on_sizes=_comparing_sizes(sizes.same))
def equal(x: Array, y: Array) -> Any:
    return np.equal(x, y)


@elementwise("Less", types=REALS, returns=bool_, on_sizes=_comparing_sizes(sizes.less))
def less(x: Array, y: Array) -> Any:
    return np.less(x, y)


@elementwise(
    "LessEqual",
    types=REALS,
    returns=bool_,
    on_sizes=_comparing_sizes(lambda x, y: not sizes.less(y, x)),
)
def less_equal(x: Array, y: Array) -> Any:
    return np.less_equal(x, y)


@composite("NotEqual", returns=bool_)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return logical_not(equal(x, y))


@composite("Greater", types=REALS, returns=bool_)
def greater(x: Tensor, y: Tensor) -> Tensor:
    return less(y, x)


@composite("GreaterEqual", types=REALS, returns=bool_)
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    return less_equal(y, x)


@composite("IsNan", types=FLOATS, returns=bool_)
def is_nan(x: Tensor) -> Tensor:
    return not_equal(x, x)


@composite("IsInf", types=FLOATS, returns=bool_)
def is_inf(x: Tensor) -> Tensor:
    return equal(abs(x), np.inf)


@composite("IsFinite", types=FLOATS, returns=bool_)
def is_finite(x: Tensor) -> Tensor:
    return abs(x) < np.inf


@elementwise("SelectV2", own={"condition": BOOLEAN}, on_sizes=True)
def where(condition: Array, t: Array, e: Array) -> Any:
    return np.where(condition, t, e)


derivative(
    where,
    None,
    lambda g, _, condition, t, e: where(condition, g, 0),
    lambda g, _, condition, t, e: where(condition, 0, g),
)


@elementwise("LogicalAnd", types=BOOLEAN)
def logical_and(x: Array, y: Array) -> Any:
    return x & y


@elementwise("LogicalOr", types=BOOLEAN)
def logical_or(x: Array, y: Array) -> Any:
    return x | y


@elementwise("LogicalNot", types=BOOLEAN)
def logical_not(x: Array) -> Any:
    return ~x


@elementwise("BitwiseAnd", types=INTEGERS)
def bitwise_and(x: Array, y: Array) -> Any:
    return x & y


@elementwise("BitwiseOr", types=INTEGERS)
def bitwise_or(x: Array, y: Array) -> Any:
    return x | y


@elementwise("BitwiseXor", types=INTEGERS)
def bitwise_xor(x: Array, y: Array) -> Any:
    return x ^ y


@composite("Invert", types=INTEGERS)
def invert(x: Tensor) -> Tensor:
    return bitwise_xor(x, -1)


def _clamped(shift: Array) -> Array:
    return np.clip(shift, 0, 8 * shift.itemsize - 1)


@elementwise("LeftShift", types=INTEGERS)
def left_shift(x: Array, y: Array) -> Any:
    return x << _clamped(y)


@elementwise("RightShift", types=INTEGERS)
def right_shift(x: Array, y: Array) -> Any:
    return x >> _clamped(y)
