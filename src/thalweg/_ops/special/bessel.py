"""Bessel functions of orders 0 and 1: power series near zero, and Hankel's series far from it."""

from __future__ import annotations

import math
from functools import partial
from math import inf, pi

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.logic import where
from thalweg._ops.special.series import EULER_GAMMA, polynomial, special

_POWER_TERMS = range(36)
_HANKEL_TERMS = range(26)
# Where Hankel's series take over. For J and Y, both series are good to about 1e-12 there.
_FAR_MODIFIED = 20
_FAR_OSCILLATING = 13
_TRAPEZOID_STEP = 0.15
_TRAPEZOID_POINTS = 26


def _power_coefficients(order: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in _POWER_TERMS]


def _hankel_coefficients(order: int) -> list[float]:
    factors = [(4 * order**2 - (2 * k + 1) ** 2) / (8 * (k + 1)) for k in _HANKEL_TERMS]
    return [math.prod(factors[:k], start=1.0) for k in _HANKEL_TERMS]


def _series(coefficients: list[float], order: int, sign: int, x: Tensor) -> Tensor:
    total = polynomial(coefficients, sign * x * x / 4)
    return total * x / 2 if order else total


def _first_kind(order: int, sign: int, x: Tensor) -> Tensor:
    """The power series of I for a sign of 1, and of J for -1."""
    return _series(_power_coefficients(order), order, sign, x)


def _logarithmic_part(order: int, sign: int, x: Tensor) -> Tensor:
    """What the series of K and Y have besides their pole."""

    def digamma(k: int) -> float:
        return sum(1 / j for j in range(1, k + 1)) - EULER_GAMMA

    plain = enumerate(_power_coefficients(order))
    weighted = [(digamma(k) + digamma(k + order)) / 2 * value for k, value in plain]
    return raw.Log(x / 2) * _first_kind(order, sign, x) - _series(weighted, order, sign, x)


def _scaled_i(order: int, x: Tensor) -> Tensor:
    size = abs(x)
    far = polynomial(_hankel_coefficients(order), -1 / size) / raw.Sqrt(2 * pi * size)
    near = _first_kind(order, 1, x) * raw.Exp(-size)
    return where(size < _FAR_MODIFIED, near, far * raw.Sign(x) if order else far)


def _i(order: int, x: Tensor) -> Tensor:
    # Two factors, since exp(x) overflows a little before the result does.
    growth = raw.Exp(abs(x) / 2)
    return where(raw.IsInf(x), x if order else abs(x), _scaled_i(order, x) * growth * growth)


def _scaled_k(order: int, x: Tensor) -> Tensor:
    """Between the two series, where both lose digits, it integrates exp(-x cosh t) cosh(n t)."""
    part = _logarithmic_part(order, 1, x)
    near = (1 / x + part if order else -part) * raw.Exp(x)
    points = [_TRAPEZOID_STEP * k for k in range(1, _TRAPEZOID_POINTS)]
    heights = [raw.Exp(x * (1 - math.cosh(t))) * math.cosh(order * t) for t in points]
    middle = (raw.AddN(heights) + 0.5) * _TRAPEZOID_STEP
    far = polynomial(_hankel_coefficients(order), 1 / x) * raw.Sqrt(pi / 2 / x)
    return where(raw.Equal(x, 0), inf, where(x < 2, near, where(x < _FAR_MODIFIED, middle, far)))


def _k(order: int, x: Tensor) -> Tensor:
    return _scaled_k(order, x) * raw.Exp(-x)


def _waves(order: int, x: Tensor) -> tuple[Tensor, Tensor]:
    """J and Y of a large positive argument. The phase is shifted after the sine is taken."""
    coefficients, inverse_square = _hankel_coefficients(order), -1 / (x * x)
    even = polynomial(coefficients[::2], inverse_square)
    odd = polynomial(coefficients[1::2], inverse_square) / x
    angle = where(raw.IsInf(x), 0, x)
    total, gap = raw.Sin(angle) + raw.Cos(angle), raw.Sin(angle) - raw.Cos(angle)
    cosine, sine = (gap, -total) if order else (total, gap)
    scale = raw.Rsqrt(pi * x)
    return scale * (even * cosine - odd * sine), scale * (even * sine + odd * cosine)


def _j(order: int, x: Tensor) -> Tensor:
    far = _waves(order, abs(x))[0]
    near = _first_kind(order, -1, x)
    return where(abs(x) < _FAR_OSCILLATING, near, far * raw.Sign(x) if order else far)


def _y(order: int, x: Tensor) -> Tensor:
    part = _logarithmic_part(order, -1, x)
    near = 2 / pi * (part - 1 / x if order else part)
    return where(raw.Equal(x, 0), -inf, where(x < _FAR_OSCILLATING, near, _waves(order, x)[1]))


def _over(y: Tensor, x: Tensor) -> Tensor:
    """`y / x` for a function of the first kind and order 1, whose slope at zero is a half."""
    is_zero = raw.Equal(x, 0)
    return where(is_zero, 0.5, y / where(is_zero, 1, x))


_DERIVATIVES = {
    "BesselI0": lambda g, y, x: g * raw.BesselI1(x),
    "BesselI1": lambda g, y, x: g * (raw.BesselI0(x) - _over(y, x)),
    "BesselI0e": lambda g, y, x: g * (raw.BesselI1e(x) - raw.Sign(x) * y),
    "BesselI1e": lambda g, y, x: g * (raw.BesselI0e(x) - raw.Sign(x) * y - _over(y, x)),
    "BesselK0": lambda g, y, x: -g * raw.BesselK1(x),
    "BesselK1": lambda g, y, x: -g * (raw.BesselK0(x) + y / x),
    "BesselK0e": lambda g, y, x: g * (y - raw.BesselK1e(x)),
    "BesselK1e": lambda g, y, x: g * (y - y / x - raw.BesselK0e(x)),
    "BesselJ0": lambda g, y, x: -g * raw.BesselJ1(x),
    "BesselJ1": lambda g, y, x: g * (raw.BesselJ0(x) - _over(y, x)),
    "BesselY0": lambda g, y, x: -g * raw.BesselY1(x),
    "BesselY1": lambda g, y, x: g * (raw.BesselY0(x) - y / x),
}
_KINDS = {"I{}": _i, "I{}e": _scaled_i, "K{}": _k, "K{}e": _scaled_k, "J{}": _j, "Y{}": _y}
for _pattern, _function in _KINDS.items():
    for _order in (0, 1):
        _name = f"Bessel{_pattern.format(_order)}"
        special(_name, _DERIVATIVES[_name])(partial(_function, _order))
