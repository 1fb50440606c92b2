"""The inverses of the error function and of the normal distribution."""

from __future__ import annotations

from math import inf, pi, sqrt

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.logic import where
from thalweg._ops.special.series import special

# The constant of Winitzki's approximation, which is good to two parts in a thousand.
_SHAPE = 0.147
_HALLEY_STEPS = 3


def _root(level: Tensor, complement: Tensor) -> Tensor:
    """Solves `erf(x) = level >= 0`. In the tail only `complement`, or `1 - level`, is exact."""
    is_central = level < 0.5
    depth = -raw.Log(where(is_central, 1 - level * level, complement * (1 + level)))
    offset = 2 / (pi * _SHAPE) - depth / 2
    x = raw.Sqrt(depth / _SHAPE / (raw.Sqrt(offset * offset + depth / _SHAPE) + offset))
    for _ in range(_HALLEY_STEPS):
        excess = where(is_central, raw.Erf(x) - level, complement - raw.Erfc(x))
        # Two factors, since exp(x * x) overflows before erfc(x) vanishes.
        growth = raw.Exp(x * x / 2)
        step = excess * growth * growth * (sqrt(pi) / 2)
        x -= step / (1 + x * step)
    return where(raw.Equal(complement, 0), inf, x)


@special("Erfinv", lambda g, y, x: g * (sqrt(pi) / 2) * raw.Exp(y * y))
def erfinv(x: Tensor) -> Tensor:
    return raw.Sign(x) * _root(abs(x), 1 - abs(x))


@special("Ndtri", lambda g, y, x: g * sqrt(2 * pi) * raw.Exp(y * y / 2))
def ndtri(x: Tensor) -> Tensor:
    level = 2 * x - 1
    return sqrt(2) * raw.Sign(level) * _root(abs(level), 2 * raw.Minimum(x, 1 - x))
