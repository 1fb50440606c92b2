"""Distributions with parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._api.random import Stream, draw_uniform, seeded
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float64
from thalweg._core.registry import raw
from thalweg._core.sizes import ceil_divide
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.random import PHILOX
from thalweg._runtime import seeds


def seed_from(stream: Stream) -> Tensor:
    """A seed for a stateless op."""
    return raw.StatelessRandomUniformFullIntV2([2], *stream, PHILOX, dtype=dtypes.int64)


def _followed_by(shape: Any, parameters: Tensor) -> Tensor:
    return raw.ConcatV2(
        [cast(convert(shape, hint=dtypes.int32), dtypes.int32), raw.Shape(parameters)], 0
    )


def _categorical(logits: Any, num_samples: Any, dtype: Any, stream_for: Any) -> Tensor:
    """Looks uniform numbers up in each row's running total. Logits that are not finite weigh 0."""
    dtype, scores = as_dtype(dtype or dtypes.int64), raw.StopGradient(logits)
    if dtype not in dtypes.INDICES:
        raise ValueError(f"`dtype` must be int32 or int64, but is {dtype.name}.")
    scores = raw.EnsureShape(cast(scores, float64), shape=[None, None])
    scores = raw.SelectV2(raw.IsFinite(scores), scores, -np.inf)
    largest = raw.Maximum(raw.Max(scores, 1, keep_dims=True), float64.min)
    totals = raw.Cumsum(raw.Exp(scores - largest), 1)
    shape = [dim_of(scores, 0), cast(convert(num_samples), dtypes.int32)]
    targets = draw_uniform(shape, stream_for(shape), 0, totals[:, -1, None], float64)
    return raw.UpperBound(totals, targets, out_type=dtype)


@export("random.categorical")
def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: Any = None
) -> Tensor:
    def stream_for(shape: list[Any]) -> Stream:
        # Reserving as much as TensorFlow does keeps the later calls' numbers the same as its.
        return seeds.draw([shape[0], 8 * ceil_divide(shape[1], 4)], seed, categorical)

    return _categorical(logits, num_samples, dtype, stream_for)


@export("random.stateless_categorical")
def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: Any = None
) -> Tensor:
    return _categorical(logits, num_samples, dtype, lambda shape: seeded(seed))


def _gamma_parameters(alpha: Any, beta: Any, dtype: Any) -> list[Tensor]:
    return [convert(x, as_dtype(dtype)) for x in (alpha, 1 if beta is None else beta)]


def _gamma(shape: Any, stream: Stream, alpha: Tensor, beta: Tensor) -> Tensor:
    """Samples that would round to zero become the least normal number, so they have a log."""
    samples = raw.StatelessRandomGammaV3(shape, *stream, PHILOX, alpha) / beta
    return raw.Maximum(samples, alpha.dtype._range().tiny)


@export("random.gamma")
def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: Any = None,
) -> Tensor:
    """Draws `shape` samples for each pair of parameters."""
    alpha, beta = _gamma_parameters(alpha, beta, dtype)
    return _gamma(_followed_by(shape, alpha + beta), seeds.draw([1], seed), alpha, beta)


@export("random.stateless_gamma")
def stateless_gamma(
    shape: Any,
    seed: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    name: Any = None,
) -> Tensor:
    return _gamma(shape, seeded(seed), *_gamma_parameters(alpha, beta, dtype))


@export("random.poisson")
def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: Any = None, name: Any = None
) -> Tensor:
    """Draws `shape` samples for each rate."""
    rates = convert(lam)
    return stateless_poisson(
        _followed_by(shape, rates), seed_from(seeds.draw([1], seed)), rates, dtype
    )


@export("random.stateless_poisson")
def stateless_poisson(
    shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: Any = None
) -> Tensor:
    return raw.StatelessRandomPoisson(shape, seed, lam, dtype=as_dtype(dtype))


@export("random.stateless_binomial")
def stateless_binomial(
    shape: Any,
    seed: Any,
    counts: Any,
    probs: Any,
    output_dtype: Any = dtypes.int32,
    name: Any = None,
) -> Tensor:
    chances = convert(probs, hint=dtypes.float32)
    return raw.StatelessRandomBinomial(shape, seed, counts, chances, dtype=as_dtype(output_dtype))


@export("random.stateless_parameterized_truncated_normal")
def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: Any = None,
) -> Tensor:
    return raw.StatelessParameterizedTruncatedNormal(shape, seed, means, stddevs, minvals, maxvals)
