"""The regularised incomplete gamma and beta functions, computed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from thalweg._core.dtypes import FLOATS, float64
from thalweg._core.registry import Call, Op, Rule, composite, raw
from thalweg._core.sizes import Dims, broadcast
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import derivative
from thalweg._ops.logic import where
from thalweg._ops.special.fractions import fraction, fraction_rate
from thalweg._ops.special.series import polynomial

# Beyond this, a continued fraction is slow and the first terms of Temme's expansion suffice.
_LARGE_SHAPE = 1e6


def _common_shape(*inputs: Tensor) -> Dims:
    return broadcast(*map(dims, inputs))


def _is_odd(n: Tensor) -> Tensor:
    return raw.Floor(n / 2) < n / 2


class _ModerateGamma:
    """The lower or the upper part of the integral, whichever has the faster fraction."""

    def __init__(self, a: Tensor, x: Tensor) -> None:
        self.a, self.x = a, x
        # The lower fraction's first step cancels at `a + 1`, which would spoil its derivative.
        self.is_lower = x < a + 0.9
        self._is_needed = (a > 0) & (a < _LARGE_SHAPE) & (x > 0) & (x < math.inf)
        # The lower fraction is divided by `a`, so that nothing cancels where that is tiny.
        self._shape = where(self.is_lower, a + 1, a)
        self._first = where(self.is_lower, 1, x - a + 1)
        factor = raw.Exp(a * raw.Log(x) - x - raw.Lgamma(self._shape))
        self.part = factor / fraction(self._first, self._term, self._is_needed)

    def _term(self, n: Tensor) -> tuple[Tensor, Tensor]:
        a, x, half = self.a, self.x, raw.Floor(n / 2)
        multiple = where(n < 2, -1, where(_is_odd(n), -(a + half), half))
        numerator = where(self.is_lower, multiple * x, n * (a - n))
        return numerator, where(self.is_lower, a + n, x - a + (2 * n + 1))

    def slope(self) -> Tensor:
        """The derivative of the lower part by `a`."""
        sign = where(self.is_lower, raw.OnesLike(self.a), -1)

        def slopes(n: Tensor) -> tuple[Tensor, Tensor]:
            return where(self.is_lower, where(_is_odd(n) & (n > 1), -self.x, 0), n), sign

        rate = fraction_rate(self._first, self._term, raw.Minimum(sign, 0), slopes, self._is_needed)
        return sign * self.part * (raw.Log(self.x) - raw.Digamma(self._shape) - rate)


class _LargeGamma:
    """The same integral, from the normal distribution that the gamma one approaches."""

    def __init__(self, a: Tensor, x: Tensor) -> None:
        gap = self._gap = (x - a) / a
        is_near = abs(gap) < 1e-3
        series = gap * gap * polynomial([1, -2 / 3, 1 / 2, -2 / 5, 1 / 3], gap)
        eta = raw.Sign(gap) * raw.Sqrt(where(is_near, series, 2 * (gap - raw.Log1p(gap))))
        self._density = raw.Exp(-a * eta * eta / 2) / raw.Sqrt(2 * math.pi * a)
        self.rest = self._density * where(is_near, eta / 12 - 1 / 3, 1 / gap - 1 / eta)
        self.score = eta * raw.Sqrt(a / 2)

    def slope(self) -> Tensor:
        ratio = where(raw.Equal(self._gap, 0), 1, raw.Log1p(self._gap) / self._gap)
        return raw.MulNoNan(ratio, -self._density)


def _gamma_op(name: str, at_zero: int, at_infinity: int) -> Callable[[Rule], Op]:
    """Defines an op from a function that gives its values for moderate and for large `a`."""

    def define(function: Rule) -> Op:
        @composite(name, types=FLOATS)
        def op(a: Tensor, x: Tensor) -> Tensor:
            shape, limit = cast(a, float64), cast(x, float64)
            values = function(_ModerateGamma(shape, limit), _LargeGamma(shape, limit))
            result = where(shape < _LARGE_SHAPE, *values)
            result = where(raw.Equal(x, 0) | raw.IsInf(a), at_zero, result)
            result = where(raw.IsInf(x), at_infinity, result)
            is_defined = (a > 0) & (x >= 0) & (raw.IsFinite(a) | raw.IsFinite(x))
            return cast(where(is_defined, result, math.nan), x.dtype)

        op.shape(_common_shape)
        return op

    return define


@_gamma_op("Igamma", at_zero=0, at_infinity=1)
def igamma(moderate: _ModerateGamma, large: _LargeGamma) -> list[Tensor]:
    part = where(moderate.is_lower, moderate.part, 1 - moderate.part)
    return [part, raw.Erfc(-large.score) / 2 - large.rest]


@_gamma_op("Igammac", at_zero=1, at_infinity=0)
def igammac(moderate: _ModerateGamma, large: _LargeGamma) -> list[Tensor]:
    part = where(moderate.is_lower, 1 - moderate.part, moderate.part)
    return [part, raw.Erfc(large.score) / 2 + large.rest]


@_gamma_op("IgammaGradA", at_zero=0, at_infinity=0)
def igamma_slope(moderate: _ModerateGamma, large: _LargeGamma) -> list[Tensor]:
    return [moderate.slope(), large.slope()]


@igamma_slope.gradient
def _no_gradient(call: Call, g: Tensor) -> Any:
    raise LookupError("No gradient is defined for the op IgammaGradA. Use tf.stop_gradient.")


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return raw.Exp(raw.Xlogy(a - 1, x) - x - raw.Lgamma(a))


derivative(
    igamma, lambda g, _, a, x: g * igamma_slope(a, x), lambda g, _, a, x: g * _gamma_density(a, x)
)
derivative(
    igammac,
    lambda g, _, a, x: -g * igamma_slope(a, x),
    lambda g, _, a, x: -g * _gamma_density(a, x),
)


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)


def _incomplete_beta(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    """The fraction converges quickly below the mean. Above it, the function's symmetry is used."""
    is_defined = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    factor = raw.Exp(a * raw.Log(x) + b * raw.Log1p(-x) - _log_beta(a, b))
    is_below = x < (a + 1) / (a + b + 2)
    a, b, x = where(is_below, a, b), where(is_below, b, a), where(is_below, x, 1 - x)

    def term(n: Tensor) -> tuple[Tensor, float]:
        m = raw.Floor(n / 2)
        product = where(_is_odd(n), -(a + m) * (a + b + m), m * (b - m))
        return product * x / ((a + n - 1) * (a + n)), 1

    part = factor / a / fraction(raw.OnesLike(x), term, is_defined)
    return where(is_defined, where(is_below, part, 1 - part), math.nan)


@composite("Betainc", types=FLOATS)
def betainc(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return cast(_incomplete_beta(*(cast(each, float64) for each in (a, b, x))), x.dtype)


def _beta_derivative(g: Tensor, _: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return g * raw.Exp(raw.Xlogy(a - 1, x) + raw.Xlog1py(b - 1, -x) - _log_beta(a, b))


betainc.shape(_common_shape)
# As in TensorFlow, the parameters have no gradient.
derivative(betainc, None, None, _beta_derivative)
