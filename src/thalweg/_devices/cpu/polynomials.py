"""Transcendental functions of float32 vectors, as inline polynomials.

Each is within 4 units in the last place of the true value (`tests/test_cpu_math.py`), and gives
NaN and infinity where the C library does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from thalweg._devices.cpu.llvm_text import Value

# The logarithm of 2 in two parts. The first is short enough that multiples of it are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this rounds a small float to an integer, which is left in its low bits.
_ROUNDER = 1.5 * 2**23

# (exp(r) - 1 - r) / r**2, fitted for |r| <= log(2) / 2.
_EXP = [0.4999999815, 0.1666654349, 0.0416672004, 0.0083665383, 0.0013882518]
# (atanh(s) / s - 1) / s**2 in s**2: its Taylor series.
_ATANH = [1 / n for n in range(3, 11, 2)]
# erf(x) / x in x**2 for |x| < 1, and log2(erfc(x)) in x - 1 from there to 4: fitted.
_ERF_NEAR = [
    1.128379166e00,
    -3.761262667e-01,
    1.128359472e-01,
    -2.685421201e-02,
    5.189087424e-03,
    -8.016864292e-04,
    7.875875079e-05,
]
_ERF_FAR = [-2.668416839, -3.807212386, -1.216519361, -5.918790091e-2, 1.302179161e-2, -1.659711e-3]
# 2**r for |r| <= 1/2, fitted as closely as erfc needs.
_EXP2 = [1.000000072, 0.693146967, 0.240221197, 0.055507133, 0.009675542, 0.001327647]


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.function.constant(coefficients[-1], x.scalar, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = x.function.intrinsic("fmuladd", total, x, coefficient)
    return total


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN passes through."""
    x = x.function.select(x > high, high, x)
    return x.function.select(x < low, low, x)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """An integer n and a small fraction m for which exp(x) = 2**n * (1 + m)."""
    f = x.function
    shifted = f.intrinsic("fmuladd", x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = f.intrinsic("fmuladd", whole, -_LN2_LOW, f.intrinsic("fmuladd", whole, -_LN2_HIGH, x))
    fraction = f.intrinsic("fmuladd", _horner(rest, _EXP), rest * rest, rest)
    return shifted.convert("bitcast", "i32") - 0x4B400000, fraction


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).convert("bitcast", "float")


def _scaled(x: Value, exponent: Value) -> Value:
    """x * 2**exponent in two steps, since the power alone may overflow or underflow."""
    half = exponent >> 1
    return x * _power_of_two(half) * _power_of_two(exponent - half)


def exp(x: Value) -> Value:
    exponent, fraction = _exp_parts(_clamp(x, -104, 89))
    return _scaled(fraction + 1, exponent)


def expm1(x: Value) -> Value:
    f = x.function
    exponent, fraction = _exp_parts(_clamp(x, -20, 89))
    power = _power_of_two(exponent)
    result = f.select(
        x > 20, _scaled(fraction + 1, exponent), f.intrinsic("fmuladd", power, fraction, power - 1)
    )
    return f.select(x.equals(0), x, result)


def log(x: Value) -> Value:
    """With x = 2**n * (1 + m) and s = m / (2 + m), log(1 + m) is 2 atanh(s)."""
    f = x.function
    bits = x.convert("bitcast", "i32")
    # Converting a subnormal number's bits from an integer scales it by 2**149.
    is_subnormal = bits < 0x00800000
    bits = f.select(is_subnormal, bits.convert("sitofp", "float").convert("bitcast", "i32"), bits)
    exponent = (bits - 0x3F3504F3) >> 23
    fraction = (bits - (exponent << 23)).convert("bitcast", "float") - 1
    whole = f.select(is_subnormal, exponent - 149, exponent).convert("sitofp", "float")
    s = fraction / (fraction + 2)
    near_one = fraction - s * (fraction - 2 * s * s * _horner(s * s, _ATANH))
    result = f.intrinsic(
        "fmuladd", whole, _LN2_HIGH, f.intrinsic("fmuladd", whole, _LN2_LOW, near_one)
    )
    result = f.select(x < math.inf, result, x)
    return f.select(x.equals(0), -math.inf, f.select(x < 0, math.nan, result))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected by what the rounding lost."""
    f = x.function
    total = x + 1
    lost = f.select((total > 0) & (total < 2**24), (x - (total - 1)) / total, 0)
    return f.select(x.equals(0), x, log(total) + lost)


def tanh(x: Value) -> Value:
    f = x.function
    exponent, fraction = _exp_parts(_clamp(f.intrinsic("fabs", x), 0, 10) * -2)
    power = _power_of_two(exponent)
    less_one = f.intrinsic("fmuladd", power, fraction, power - 1)
    return f.intrinsic("copysign", less_one / (less_one + 2), x)


def erf(x: Value) -> Value:
    f = x.function
    size = f.intrinsic("fabs", x)
    size = f.select(size > 4, 4, size)
    logarithm = _horner(size - 1, _ERF_FAR)
    shifted = logarithm + (_ROUNDER + 127)
    power = (shifted.convert("bitcast", "i32") << 23).convert("bitcast", "float")
    far = 1 - _horner(logarithm - (shifted - (_ROUNDER + 127)), _EXP2) * power
    return f.intrinsic(
        "copysign", f.select(size < 1, size * _horner(size * size, _ERF_NEAR), far), x
    )


FUNCTIONS = {"Exp": exp, "Expm1": expm1, "Log": log, "Log1p": log1p, "Tanh": tanh, "Erf": erf}
