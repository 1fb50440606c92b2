"""Exponentials, logarithms, trigonometry and the error function."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._core.dtypes import FLOATS, INEXACT
from thalweg._core.registry import Op, Rule, raw
from thalweg._core.tensor import Array
from thalweg._ops.elementwise import derivative, elementwise, widened

_COST = 20


def _function(name: str, reference: Any, rule: Rule, types: Any = INEXACT) -> Op:
    op = elementwise(name, types=types, cost=_COST)(lambda x: reference(widened(x)))
    derivative(op, rule)
    return op


def _bell(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * exp(-x * x)


exp = _function("Exp", np.exp, lambda g, y, x: g * y)
_function("Expm1", np.expm1, lambda g, y, x: g * exp(x))
_function("Log", np.log, lambda g, y, x: g / x)
_function("Log1p", np.log1p, lambda g, y, x: g / (1 + x))
_function("Sin", np.sin, lambda g, y, x: g * raw.Cos(x))
_function("Cos", np.cos, lambda g, y, x: -g * raw.Sin(x))
_function("Tan", np.tan, lambda g, y, x: g / raw.Square(raw.Cos(x)))
_function("Asin", np.arcsin, lambda g, y, x: g / raw.Sqrt(1 - x * x))
_function("Acos", np.arccos, lambda g, y, x: -g / raw.Sqrt(1 - x * x))
_function("Atan", np.arctan, lambda g, y, x: g / (1 + x * x))
_function("Sinh", np.sinh, lambda g, y, x: g * raw.Cosh(x))
_function("Cosh", np.cosh, lambda g, y, x: g * raw.Sinh(x))
_function("Tanh", np.tanh, lambda g, y, x: g * (1 - y * y))
_function("Asinh", np.arcsinh, lambda g, y, x: g / raw.Cosh(y))
_function("Acosh", np.arccosh, lambda g, y, x: g / raw.Sinh(y))
_function("Atanh", np.arctanh, lambda g, y, x: g / (1 - x * x))
_function("Erf", np.frompyfunc(math.erf, 1, 1), lambda g, y, x: g * _bell(x), FLOATS)
_function("Erfc", np.frompyfunc(math.erfc, 1, 1), lambda g, y, x: -g * _bell(x), FLOATS)


@elementwise("Atan2", types=FLOATS, cost=_COST)
def atan2(y: Array, x: Array) -> Any:
    return np.arctan2(widened(y), widened(x))


derivative(
    atan2,
    lambda g, _, y, x: g * x / (x * x + y * y),
    lambda g, _, y, x: -g * y / (x * x + y * y),
)
