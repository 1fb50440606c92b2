"""Element-wise arithmetic."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, INEXACT, NUMBERS, REALS
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import larger, merge, smaller
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.elementwise import derivative, elementwise, widened
from thalweg._ops.logic import where


@elementwise("AddV2", types=NUMBERS | {dtypes.string}, on_sizes=True)
def add(x: Array, y: Array) -> Any:
    return np.add(x, y)


@elementwise("Sub", types=NUMBERS, on_sizes=True)
def subtract(x: Array, y: Array) -> Any:
    return np.subtract(x, y)


@elementwise("Mul", types=NUMBERS, on_sizes=True)
def multiply(x: Array, y: Array) -> Any:
    return np.multiply(x, y)


@elementwise("RealDiv", types=INEXACT, cost=4)
def divide(x: Array, y: Array) -> Any:
    return np.divide(x, y)


@elementwise("Neg", types=NUMBERS, on_sizes=True)
def negative(x: Array) -> Any:
    return np.negative(x)


derivative(add, lambda g, *_: g, lambda g, *_: g)
derivative(subtract, lambda g, *_: g, lambda g, *_: -g)
derivative(multiply, lambda g, _, x, y: g * y, lambda g, _, x, y: g * x)
derivative(divide, lambda g, _, x, y: g / y, lambda g, z, x, y: -g * (z / y))
derivative(negative, lambda g, *_: -g)


def _check_divisor(divisor: Array) -> None:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise invalid("Integer division by zero.")


def _has_no_zero_divisor(x: Tensor, y: Tensor) -> Tensor | None:
    return raw.NotEqual(y, 0) if y.dtype.is_integer else None


def _divide_sizes(x: Any, y: Any) -> Any:
    """Polynomials divide only by what is surely positive."""
    positive = larger(y, 1)
    if positive != y:
        raise invalid("The divisor is not a size.")
    return x // y


_floor_divide_sizes = np.frompyfunc(_divide_sizes, 2, 1)


@elementwise("FloorDiv", types=REALS, on_sizes=_floor_divide_sizes, cost=8)
def floor_divide(x: Array, y: Array) -> Any:
    _check_divisor(y)
    if x.dtype.kind in "iu":
        return x // y
    x, y = widened(x), widened(y)
    # A negative quotient may underflow to -0, whose floor is not -1.
    is_tiny = (np.abs(x) < np.abs(y)) & np.isfinite(y) & (x != 0) & ((x < 0) != (y < 0))
    return np.where(is_tiny, -1, np.floor(x / y))


@elementwise(
    "FloorMod", types=REALS, on_sizes=lambda x, y: x - _floor_divide_sizes(x, y) * y, cost=20
)
def floor_mod(x: Array, y: Array) -> Any:
    _check_divisor(y)
    rest = np.fmod(widened(x), widened(y))
    return np.where((rest != 0) & ((rest < 0) != (y < 0)), rest + widened(y), rest)


@elementwise("TruncateMod", types=REALS, cost=20)
def truncate_mod(x: Array, y: Array) -> Any:
    _check_divisor(y)
    return np.fmod(widened(x), widened(y))


@composite("TruncateDiv", types=REALS)
def truncate_divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_integer:
        return floor_divide(x - truncate_mod(x, y), y)
    return _truncate(x / y)


def _truncate(x: Tensor) -> Tensor:
    return where(x < 0, ceil(x), floor(x))


for _division in (floor_divide, floor_mod, truncate_mod):
    _division.precondition(_has_no_zero_divisor)
floor_divide.without_gradient()
truncate_divide.without_gradient()
derivative(floor_mod, lambda g, *_: g, lambda g, _, x, y: -g * (x // y))
derivative(truncate_mod, lambda g, *_: g, lambda g, _, x, y: -g * truncate_divide(x, y))


@composite("DivNoNan", types=INEXACT)
def divide_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return where(raw.Equal(y, 0), 0, x / y)


@composite("MulNoNan", types=INEXACT)
def multiply_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return where(raw.Equal(y, 0), 0, x * y)


derivative(
    divide_no_nan,
    lambda g, _, x, y: divide_no_nan(g, y),
    lambda g, z, x, y: -g * divide_no_nan(z, y),
)
derivative(
    multiply_no_nan,
    lambda g, _, x, y: multiply_no_nan(g, y),
    lambda g, _, x, y: multiply_no_nan(x, g),
)


@elementwise("Maximum", types=REALS, on_sizes=np.frompyfunc(larger, 2, 1))
def maximum(x: Array, y: Array) -> Any:
    return np.maximum(widened(x), widened(y))


@elementwise("Minimum", types=REALS, on_sizes=np.frompyfunc(smaller, 2, 1))
def minimum(x: Array, y: Array) -> Any:
    return np.minimum(widened(x), widened(y))


# At a tie, the first input takes the whole gradient.
derivative(maximum, lambda g, _, x, y: where(x >= y, g, 0), lambda g, _, x, y: where(x >= y, 0, g))
derivative(minimum, lambda g, _, x, y: where(x <= y, g, 0), lambda g, _, x, y: where(x <= y, 0, g))


@elementwise("Pow", types=NUMBERS, cost=60)
def power(x: Array, y: Array) -> Any:
    if y.dtype.kind == "i" and (y < 0).any():
        raise invalid("Integers to negative integer powers are not allowed.")
    base, exponent = widened(x), widened(y)
    if exponent.dtype.kind == "f" and (is_root := exponent == 0.5).any():
        # NumPy may take a square root for this, which differs at -inf and at -0.
        base = np.where(is_root & ((base == 0) | np.isinf(base)), np.abs(base), base)
    return np.power(base, exponent)


@power.precondition
def _has_no_negative_exponent(x: Tensor, y: Tensor) -> Tensor | None:
    return y >= 0 if y.dtype.is_integer else None


def _exponent_gradient(g: Tensor, z: Tensor, x: Tensor, y: Tensor) -> Tensor:
    has_logarithm = raw.NotEqual(x, 0) if x.dtype.is_complex else x > 0
    return g * z * raw.Log(where(has_logarithm, x, 1))


derivative(power, lambda g, _, x, y: g * y * power(x, y - 1), _exponent_gradient)


@elementwise("Abs", types=REALS)
def absolute(x: Array) -> Any:
    return np.abs(x)


@composite("Sign", types=NUMBERS)
def sign(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        # A complex division would overflow on a subnormal modulus.
        modulus = raw.ComplexAbs(x)
        return raw.Complex(*(divide_no_nan(part(x), modulus) for part in (raw.Real, raw.Imag)))
    zero_or_nan = where(raw.Equal(x, 0), 0, x)
    return where(x > 0, 1, where(x < 0, convert(-1, x.dtype), zero_or_nan))


derivative(absolute, lambda g, _, x: g * sign(x))
derivative(sign, lambda g, _, x: raw.ZerosLike(x))


@elementwise("Floor", types=FLOATS)
def floor(x: Array) -> Any:
    return np.floor(x)


@composite("Ceil", types=FLOATS)
def ceil(x: Tensor) -> Tensor:
    return -floor(-x)


@elementwise("Rint", types=FLOATS)
def round_to_even(x: Array) -> Any:
    return np.rint(x)


@composite("Round", types=REALS)
def round_any(x: Tensor) -> Tensor:
    return x if x.dtype.is_integer else round_to_even(x)


for _step_function in (floor, ceil, round_to_even, round_any):
    _step_function.without_gradient()


@elementwise("Sqrt", types=INEXACT, cost=4)
def sqrt(x: Array) -> Any:
    return np.sqrt(x)


@composite("Rsqrt", types=INEXACT)
def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


@composite("Reciprocal", types=INEXACT)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@composite("Square", types=NUMBERS)
def square(x: Tensor) -> Tensor:
    return x * x


derivative(sqrt, lambda g, y, _: 0.5 * g / y)
derivative(rsqrt, lambda g, y, _: -0.5 * (g * y) * (y * y))
derivative(reciprocal, lambda g, y, _: -g * y * y)
derivative(square, lambda g, _, x: g * (2 * x))


@composite("SquaredDifference", types=NUMBERS)
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * (raw.Conj(difference) if x.dtype.is_complex else difference)


@composite("AddN", many="inputs", types=NUMBERS | {dtypes.variant})
def add_n(inputs: list[Tensor]) -> Tensor:
    if inputs[0].dtype is dtypes.variant:
        return reduce(raw._ListAdd, inputs)
    for tensor in inputs[1:]:
        merge(dims(inputs[0]), dims(tensor), "the shapes of all inputs")
    return reduce(add, inputs)


@add_n.gradient
def _add_n_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [g] * len(call.inputs)
