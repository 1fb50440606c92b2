"""Samplers that reject and retry. They run on the host, keyed by a block of Philox."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._core.dtypes import FLOATS, INDICES, REALS, DType, float64, int64, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, host, raw
from thalweg._core.sizes import Dim, Dims, broadcast, merge
from thalweg._core.tensor import Array, EagerTensor, Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import unbroadcast
from thalweg._ops.random import PHILOX, key_and_counter, uniform_bits
from thalweg._ops.shape import as_shape

_SEEDED: dict[str, Any] = {"static": ("shape",), "own": {"seed": INDICES}}
# The largest rate or count that NumPy's samplers accept.
_MOST = 9e18


def _sampler(key: Tensor, counter: Tensor, alg: Dim = PHILOX) -> np.random.RandomState:
    """NumPy promises that this class's algorithms never change, so a seed keeps its numbers."""
    words = uniform_bits([2], key, counter, alg, dtype=uint64)
    return np.random.RandomState(np.random.Philox(key=np.asarray(words)))


def _sample_shape(shape: Dims, *parameters: Tensor) -> Dims:
    whole = broadcast(as_shape(shape), *(x._dims for x in parameters if x._dims is not None))
    merge(shape, whole, "`shape` and its broadcast with the parameters' shapes")
    return shape


def _spread(shape: Dims, *parameters: Tensor) -> list[Array]:
    _sample_shape(shape, *parameters)
    return [np.broadcast_to(np.asarray(x).astype(float), shape) for x in parameters]


def _as_tensor(samples: Any, dtype: DType) -> Tensor:
    samples = np.asarray(samples)
    return cast(EagerTensor(samples, float64 if samples.dtype.kind == "f" else int64), dtype)


@host(
    "StatelessRandomGammaV3",
    static=("shape", "alg"),
    own={"key": {uint64}, "counter": {uint64}},
    types=FLOATS,
)
def gamma(shape: Dims, key: Tensor, counter: Tensor, alg: Dim, alpha: Tensor) -> Tensor:
    (alphas,) = _spread(shape, alpha)
    samples = _sampler(key, counter, alg).standard_gamma(np.where(alphas >= 0, alphas + 0, np.nan))
    return _as_tensor(samples, alpha.dtype)


gamma.shape(lambda shape, key, counter, alg, alpha: _sample_shape(shape, alpha))


@composite("RandomGammaGrad", types=FLOATS)
def gamma_slope(alpha: Tensor, sample: Tensor) -> Tensor:
    """How a sample moves with `alpha` while its quantile stays fixed."""
    a, x = cast(alpha, float64), cast(sample, float64)
    density = raw.Exp((a - 1) * raw.Log(x) - x - raw.Lgamma(a))
    return cast(raw.SelectV2(raw.Equal(x, 0), 0, -raw.IgammaGradA(a, x) / density), alpha.dtype)


@gamma.gradient
def _gamma_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    alpha = call.inputs[-1]
    return [None] * 4 + [unbroadcast(g * gamma_slope(alpha, call.output), alpha)]


@host("StatelessRandomPoisson", types=REALS, returns="dtype", **_SEEDED)
def poisson(shape: Dims, seed: Tensor, lam: Tensor, *, dtype: DType) -> Tensor:
    (rates,) = _spread(shape, lam)
    is_usual = (rates >= 0) & (rates < _MOST)
    samples = _sampler(*key_and_counter(seed)).poisson(np.where(is_usual, rates, 0))
    return _as_tensor(np.where(is_usual, samples, np.maximum(rates, 0)), dtype)


@host("StatelessRandomBinomial", types=REALS, returns="dtype", **_SEEDED)
def binomial(shape: Dims, seed: Tensor, counts: Tensor, probs: Tensor, *, dtype: DType) -> Tensor:
    trials, chances = _spread(shape, counts, probs)
    is_usual = (trials < _MOST) & ~np.isnan(chances)
    samples = _sampler(*key_and_counter(seed)).binomial(
        np.where(is_usual, trials, 0).clip(0).astype(np.int64),
        np.where(is_usual, chances, 0).clip(0, 1),
    )
    return _as_tensor(np.where(is_usual, samples, trials * chances), dtype)


for _op in (poisson, binomial):
    _op.shape(lambda shape, seed, *parameters, dtype: _sample_shape(shape, *parameters))
    _op.without_gradient()


def _propose(sampler: np.random.RandomState, low: Array, high: Array) -> tuple[Array, Array]:
    """One round of Robert's method (1995), for intervals that lie mostly above zero.

    A narrow interval gets a uniform proposal, a tail an exponential one, and the rest a normal.
    """
    nearest = np.maximum(low, 0)
    is_narrow = (high - low) * np.maximum(nearest, 1) < 2
    rate = nearest / 2 + np.hypot(nearest / 2, 1)
    flat = low + (high - low) * sampler.random_sample(len(low))
    tail = nearest + sampler.standard_exponential(len(low)) / rate
    cases = [is_narrow, low >= 0]
    proposal = np.select(cases, [flat, tail], sampler.standard_normal(len(low)))
    penalty = np.select(cases, [(flat - nearest) * (flat + nearest), (tail - rate) ** 2], 0)
    is_inside = (low <= proposal) & (proposal <= high)
    return proposal, is_inside & (2 * sampler.standard_exponential(len(low)) >= penalty)


@host("StatelessParameterizedTruncatedNormal", types=FLOATS, **_SEEDED)
def truncated_normal(
    shape: Dims, seed: Tensor, means: Tensor, stddevs: Tensor, minvals: Tensor, maxvals: Tensor
) -> Tensor:
    mean, spread, least, most = (
        x.ravel() for x in _spread(shape, means, stddevs, minvals, maxvals)
    )
    sampler = _sampler(*key_and_counter(seed))
    with np.errstate(all="ignore"):
        low, high = (least - mean) / spread, (most - mean) / spread
        if not np.all((spread > 0) & (least < most) & (low < np.inf) & (high > -np.inf)):
            raise invalid("need finite means, stddevs > 0 and minvals < maxvals.")
        sign = np.where(-low > high, -1, 1)
        low, high = np.sort([sign * low, sign * high], 0)
        samples, pending = np.empty(len(low)), np.arange(len(low))
        while len(pending):
            samples[pending], is_accepted = _propose(sampler, low[pending], high[pending])
            pending = pending[~is_accepted]
    return _as_tensor(
        (mean + spread * sign * samples).clip(least, most).reshape(shape), means.dtype
    )


truncated_normal.shape(lambda shape, seed, *parameters: _sample_shape(shape, *parameters))


def _log_tail(z: Tensor) -> Tensor:
    """The logarithm of the chance that a normal number exceeds `z`."""
    far = -z * z / 2 - raw.Log(z * math.sqrt(2 * math.pi)) - 1 / (z * z)
    return raw.SelectV2(z > 35, far, raw.Log(raw.Erfc(z / math.sqrt(2)) / 2))


@truncated_normal.gradient
def _truncated_normal_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    """A sample moves with the parameters so that its quantile stays fixed."""
    mean, spread, *bounds = (cast(x, float64) for x in call.inputs[2:])
    z, low, high = ((x - mean) / spread for x in (cast(call.output, float64), *bounds))
    side = raw.SelectV2(-low > high, -raw.OnesLike(z), 1)
    tails = [_log_tail(side * x) for x in (low, z, high)]
    largest = raw.Maximum(tails[0], tails[2])
    at_low, at_z, at_high = (raw.Exp(tail - largest) for tail in tails)
    quantile = (at_low - at_z) / (at_low - at_high)
    for_low = raw.MulNoNan(raw.Exp((z * z - low * low) / 2), 1 - quantile)
    for_high = raw.MulNoNan(raw.Exp((z * z - high * high) / 2), quantile)
    for_spread = z - raw.MulNoNan(low, for_low) - raw.MulNoNan(high, for_high)
    slopes = zip(
        [1 - for_low - for_high, for_spread, for_low, for_high], call.inputs[2:], strict=True
    )
    return [None, None, *(unbroadcast(g * cast(slope, g.dtype), x) for slope, x in slopes)]
