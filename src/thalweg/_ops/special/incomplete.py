"""The regularised incomplete gamma and beta functions.

Each element needs its own number of terms, so they run on the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, DType
from thalweg._core.registry import host, raw
from thalweg._core.sizes import broadcast
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims
from thalweg._ops.elementwise import derivative

_MAX_TERMS = 100_000
_TOLERANCE = 1e-15
_TINY = 1e-300
# A function of `a + step * i` has the step times its derivative as its imaginary part.
_COMPLEX_STEP = 1e-30
# Beyond this, a continued fraction is slow and the first terms of Temme's expansion suffice.
_LARGE_SHAPE = 1e6


def _by_op(op: Any, array: Array) -> Array:
    return np.asarray(op(convert(array)))


def _fraction(first: Array, term: Callable[..., tuple[Any, Any]], *parameters: Array) -> Array:
    """`1 / (first + a1 / (b1 + ...))` by Lentz's method, where `term(n, ...)` gives `an, bn`."""
    result = np.full_like(first, np.nan)
    places: Array = np.arange(len(first))
    value, above, below = first, first, np.zeros_like(first)
    was_steady = np.zeros(len(first), bool)
    for n in range(1, _MAX_TERMS):
        if not len(places):
            break
        numerator, denominator = term(n, *(each[places] for each in parameters))
        above, below = denominator + numerator / above, denominator + numerator * below
        above, below = np.where(above == 0, _TINY, above), 1 / np.where(below == 0, _TINY, below)
        change = above * below
        value = value * change
        is_steady = ~(abs(change.real - 1) > _TOLERANCE)
        is_steady &= ~(
            abs(change.imag) > _TOLERANCE * _COMPLEX_STEP + abs(value.imag / value) * 1e-14
        )
        # Odd and even terms may differ greatly in size.
        is_done = is_steady & was_steady
        result[places[is_done]] = 1 / value[is_done]
        places, value, above, below, was_steady = (
            each[~is_done] for each in (places, value, above, below, is_steady)
        )
    return result


def _lower_term(n: int, a: Array, x: Array) -> tuple[Array, Array]:
    return (-(a + n // 2) if n % 2 else n // 2) * x, a + n


def _upper_term(n: int, a: Array, x: Array) -> tuple[Array, Array]:
    return n * (a - n), x - a + (2 * n + 1)


def _moderate_gamma(a: Array, x: Array) -> Array:
    """The lower part, the upper part, and the derivative of the lower part by `a`."""
    is_lower = x < a + 1
    shape = a + _COMPLEX_STEP * 1j
    fraction = np.empty_like(shape)
    for chosen, first, term in (
        (is_lower, shape, _lower_term),
        (~is_lower, x - shape + 1, _upper_term),
    ):
        fraction[chosen] = _fraction(first[chosen], term, shape[chosen], x[chosen])
    factor = np.exp(a * np.log(x) - x - _by_op(raw.Lgamma, a))
    part = factor * fraction.real
    slope = part * (np.log(x) - _by_op(raw.Digamma, a)) + factor * fraction.imag / _COMPLEX_STEP
    return np.where(is_lower, [part, 1 - part, slope], [1 - part, part, -slope])


def _large_gamma(a: Array, x: Array) -> Array:
    """The same three, from the normal distribution that the gamma one approaches."""
    gap = (x - a) / a
    is_near = abs(gap) < 1e-3
    cubic = 1 + gap * (-2 / 3 + gap * (1 / 2 + gap * (-2 / 5 + gap / 3)))
    eta = np.sign(gap) * np.sqrt(np.where(is_near, gap * gap * cubic, 2 * (gap - np.log1p(gap))))
    density = np.exp(-a * eta * eta / 2) / np.sqrt(2 * math.pi * a)
    rest = density * np.where(is_near, eta / 12 - 1 / 3, 1 / gap - 1 / eta)
    score = eta * np.sqrt(a / 2)
    slope = -density * np.where(gap == 0, 1, np.log1p(gap) / gap)
    lower, upper = _by_op(raw.Erfc, -score) / 2 - rest, _by_op(raw.Erfc, score) / 2 + rest
    return np.array([lower, upper, np.where(density == 0, 0, slope)])


def _flat_doubles(*tensors: EagerTensor) -> list[Array]:
    shape = broadcast(*map(dims, tensors))
    return [np.broadcast_to(x._value, shape).astype(np.float64).reshape(-1) for x in tensors]


def _shaped(values: Array, dtype: DType, *inputs: Tensor) -> Tensor:
    return EagerTensor(values.astype(dtype._numpy).reshape(broadcast(*map(dims, inputs))), dtype)


@np.errstate(all="ignore")
def _incomplete_gamma(a: Array, x: Array) -> Array:
    parts = np.full((3, len(a)), np.nan)
    parts[:, (a > 0) & ((x == 0) | ((x > 0) & np.isinf(a) & np.isfinite(x)))] = [[0], [1], [0]]
    parts[:, (a > 0) & np.isfinite(a) & (x == np.inf)] = [[1], [0], [0]]
    is_inside = (a > 0) & (x > 0) & np.isfinite(a) & np.isfinite(x)
    for method, applies in ((_moderate_gamma, a < _LARGE_SHAPE), (_large_gamma, a >= _LARGE_SHAPE)):
        chosen = is_inside & applies
        parts[:, chosen] = method(a[chosen], x[chosen])
    return parts


def _gamma_op(name: str, row: int) -> Any:
    @host(name, types=FLOATS)
    def op(a: EagerTensor, x: EagerTensor) -> Tensor:
        return _shaped(_incomplete_gamma(*_flat_doubles(a, x))[row], x.dtype, a, x)

    op.shape(lambda a, x: broadcast(dims(a), dims(x)))
    return op


igamma = _gamma_op("Igamma", 0)
igammac = _gamma_op("Igammac", 1)
igamma_slope = _gamma_op("IgammaGradA", 2)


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


def _beta_term(n: int, a: Array, b: Array, x: Array) -> tuple[Array, int]:
    m = n // 2
    product = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
    return product * x / ((a + n - 1) * (a + n)), 1


def _log_beta(a: Tensor, b: Tensor) -> Tensor:
    return raw.Lgamma(a) + raw.Lgamma(b) - raw.Lgamma(a + b)


@np.errstate(all="ignore")
def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """The fraction converges quickly below the mean. Above it, the function's symmetry is used."""
    x = np.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), x, np.nan)
    log_beta = np.asarray(_log_beta(convert(a), convert(b)))
    factor = np.exp(a * np.log(x) + b * np.log1p(-x) - log_beta)
    is_below = x < (a + 1) / (a + b + 2)
    a, b, x = np.where(is_below, [a, b, x], [b, a, 1 - x])
    part = factor / a * _fraction(np.ones_like(x), _beta_term, a, b, x)
    return np.where(is_below, part, 1 - part)


@host("Betainc", types=FLOATS)
def betainc(a: EagerTensor, b: EagerTensor, x: EagerTensor) -> Tensor:
    return _shaped(_incomplete_beta(*_flat_doubles(a, b, x)), x.dtype, a, b, x)


def _beta_derivative(g: Tensor, _: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return g * raw.Exp(raw.Xlogy(a - 1, x) + raw.Xlog1py(b - 1, -x) - _log_beta(a, b))


betainc.shape(lambda *inputs: broadcast(*map(dims, inputs)))
# As in TensorFlow, the parameters have no gradient.
derivative(betainc, None, None, _beta_derivative)
