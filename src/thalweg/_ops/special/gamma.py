"""The logarithm of the gamma function, its derivatives, and the Hurwitz zeta function."""

from __future__ import annotations

import math
from functools import reduce
from math import inf, nan, pi

from thalweg._core.dtypes import FLOATS, float64
from thalweg._core.registry import composite, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import derivative
from thalweg._ops.logic import where
from thalweg._ops.special.series import bernoulli, is_whole, polynomial, special

# From this argument on, asymptotic series with these orders are exact in float64.
_LARGE = 10
_ORDERS = range(2, 18, 2)
_STIRLING = [float(bernoulli(n) / (n * (n - 1))) for n in _ORDERS]
_DIGAMMA = [0.0, *(float(bernoulli(n) / n) for n in _ORDERS)]


def _half_turns(x: Tensor) -> Tensor:
    """`pi * x`, less whole multiples of pi. Removing those first loses nothing."""
    return pi * (x - raw.Rint(x))


@special("Lgamma", lambda g, y, x: g * raw.Digamma(x))
def lgamma(x: Tensor) -> Tensor:
    positive = where(x < 0, 1 - x, x)
    is_small = positive < _LARGE
    z = where(is_small, positive + _LARGE, positive)
    rising = reduce(raw.Mul, (positive + step for step in range(_LARGE)))
    series = polynomial(_STIRLING, 1 / (z * z)) / z + (math.log(2 * pi) - 1) / 2
    result = (z - 0.5) * (raw.Log(z) - 1) + series - raw.Log(where(is_small, abs(rising), 1))
    result = where(x < 0, math.log(pi) - raw.Log(abs(raw.Sin(_half_turns(x)))) - result, result)
    return where(raw.IsInf(x), inf, where(raw.Equal(x, 1) | raw.Equal(x, 2), 0, result))


@special("Digamma", lambda g, y, x: g * raw.Polygamma(1, x))
def digamma(x: Tensor) -> Tensor:
    positive = where(x < 0, 1 - x, x)
    z = positive + _LARGE
    steps = reduce(raw.AddV2, (1 / (positive + step) for step in range(_LARGE)))
    result = raw.Log(z) - 0.5 / z - polynomial(_DIGAMMA, 1 / (z * z)) - steps
    result = where(x < 0, result - pi / raw.Tan(_half_turns(x)), result)
    return where((x <= 0) & is_whole(x), nan, result)


def _zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    """The first terms, and the Euler-Maclaurin formula for the rest."""
    # An infinite `s` would multiply terms that are zero.
    s = raw.Minimum(s, 1e300)
    total = reduce(raw.AddV2, ((q + step) ** -s for step in range(_LARGE)))
    z = q + _LARGE
    power = z**-s
    total += z ** (1 - s) / (s - 1) + power / 2
    term = power * s / z
    for n in _ORDERS:
        total += term * float(bernoulli(n) / math.factorial(n))
        term = term * ((s + (n - 1)) / z) * ((s + n) / z)
    return total


def _alternating(n: Tensor) -> Tensor:
    return 1 - 2 * (n % 2)


@composite("Zeta", types=FLOATS)
def zeta(x: Tensor, q: Tensor) -> Tensor:
    s, start = cast(x, float64), cast(q, float64)
    fraction = start - raw.Floor(start)
    result = _zeta_of_positive(s, where(start < 0, fraction, start))
    # The terms with a negative base, read backwards, are the head of another series.
    # Its largest terms may cancel those of the first, so they are added before the rest.
    both = result + _alternating(s) * _zeta_of_positive(s, 1 - fraction)
    reflected = both - _alternating(s) * _zeta_of_positive(s, 1 - start)
    result = where(start < 0, where(is_whole(s), reflected, nan), result)
    is_pole = (start <= 0) & is_whole(start)
    result = where(is_pole, where(raw.Equal(s % 2, 0), inf, raw.ZerosLike(s) + nan), result)
    return cast(where(raw.Equal(s, 1), inf, where(s < 1, nan, result)), x.dtype)


@composite("Polygamma", types=FLOATS)
def polygamma(a: Tensor, x: Tensor) -> Tensor:
    n, point = cast(a, float64), cast(x, float64)
    higher = -_alternating(n) * raw.Exp(lgamma(n + 1)) * zeta(n + 1, point)
    result = where(raw.Equal(n, 0), digamma(point), higher)
    return cast(where((n >= 0) & is_whole(n), result, nan), x.dtype)


derivative(zeta, None, lambda g, _, x, q: -g * x * zeta(x + 1, q))
derivative(polygamma, None, lambda g, _, a, x: g * polygamma(a + 1, x))
