"""What the special functions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

from thalweg._core.dtypes import FLOATS, float64
from thalweg._core.registry import Op, Rule, composite, raw
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import derivative

EULER_GAMMA = 0.5772156649015329


def special(name: str, rule: Rule) -> Callable[[Rule], Op]:
    """Defines an op from a function of one float64 tensor. `rule` is as for `derivative`."""

    def define(function: Rule) -> Op:
        @composite(name, types=FLOATS)
        def op(x: Tensor) -> Tensor:
            return cast(function(cast(x, float64)), x.dtype)

        op.shape(lambda x: dims(x))
        derivative(op, rule)
        return op

    return define


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The first coefficient is the constant term."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0))
    return -earlier / (n + 1) if n else Fraction(1)


def is_whole(x: Tensor) -> Tensor:
    return raw.Equal(x, raw.Floor(x))
