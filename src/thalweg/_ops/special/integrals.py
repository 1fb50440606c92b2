"""Dawson's, the exponential, Fresnel's and Spence's integrals."""

from __future__ import annotations

import math
from math import factorial, inf, pi

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.logic import where
from thalweg._ops.special.series import EULER_GAMMA, bernoulli, polynomial, special

# The power series of Dawson's and the exponential integral serve up to this exponent.
_FAR = 38
_POWER_TERMS = range(105)
_FRESNEL_FAR = 2.2
_FRESNEL_TERMS = range(44)


@special("Dawsn", lambda g, y, x: g * (1 - 2 * x * y))
def dawsn(x: Tensor) -> Tensor:
    square = x * x
    near = polynomial([1 / (factorial(k) * (2 * k + 1)) for k in _POWER_TERMS], square)
    far = polynomial([math.prod(range(1, 2 * k, 2)) / 2**k for k in range(_FAR)], 1 / square)
    return where(square < _FAR, near * x * raw.Exp(-square), far / x / 2)


@special("Expint", lambda g, y, x: g * raw.Exp(x) / x)
def expint(x: Tensor) -> Tensor:
    """As in TensorFlow, the domain is the positive numbers."""
    near = polynomial([1 / (factorial(k) * k) if k else EULER_GAMMA for k in _POWER_TERMS], x)
    growth = raw.Exp(x / 2)
    far = polynomial([float(factorial(k)) for k in range(_FAR)], 1 / x) * growth / x * growth
    return where(x < _FAR, near + raw.Log(x), where(raw.IsInf(x), inf, far))


def _fresnel(x: Tensor, parity: int) -> Tensor:
    """The cosine integral for a parity of 0, and the sine integral for 1."""
    size = abs(x)
    phase = pi / 2 * size * size
    terms = [(-1) ** (k // 2) / (factorial(k) * (2 * k + 1)) for k in _FRESNEL_TERMS]
    near = polynomial(terms[parity::2], phase * phase) * size * (phase if parity else 1)
    # The continued fraction of erfc on the diagonal, in real and imaginary parts.
    start = math.sqrt(pi) / 2 * size
    real, imaginary = start, -start
    for k in reversed(_FRESNEL_TERMS):
        scale = (k + 1) / 2 / (real * real + imaginary * imaginary)
        real, imaginary = start + scale * real, -start - scale * imaginary
    scale = 1 / (2 * math.sqrt(pi) * (real * real + imaginary * imaginary))
    along, across = scale * (real + imaginary), scale * (real - imaginary)
    cosine, sine = raw.Cos(phase), raw.Sin(phase)
    rest = along * sine + across * cosine if parity else along * cosine - across * sine
    far = 0.5 - where(raw.IsInf(phase), 0, rest)
    return raw.Sign(x) * where(size < _FRESNEL_FAR, near, far)


special("FresnelCos", lambda g, y, x: g * raw.Cos(pi / 2 * x * x))(lambda x: _fresnel(x, 0))
special("FresnelSin", lambda g, y, x: g * raw.Sin(pi / 2 * x * x))(lambda x: _fresnel(x, 1))


def _spence_derivative(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    is_one = raw.Equal(x, 1)
    return g * where(is_one, -1, raw.Log(x) / where(is_one, 1, 1 - x))


@special("Spence", _spence_derivative)
def spence(x: Tensor) -> Tensor:
    """Inverting and reflecting bring `x` near 1, where a series in its logarithm is quick."""
    is_large = x > 2
    inner = where(is_large, 1 / x, x)
    is_small = inner < 0.5
    logarithm = raw.Log(inner)
    u = -where(is_small, raw.Log1p(-inner), logarithm)
    result = u * polynomial([float(bernoulli(n) / factorial(n + 1)) for n in range(18)], u)
    result = where(is_small, pi**2 / 6 + raw.MulNoNan(logarithm, u) - result, result)
    return where(is_large, -result - logarithm * logarithm / 2, result)
