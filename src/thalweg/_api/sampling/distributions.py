"""Distributions with parameters."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.random import Stream, seeded
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops import seeded as drawing
from thalweg._ops.casting import cast
from thalweg._ops.random import PHILOX
from thalweg._ops.seeded import followed_by, seed_from
from thalweg._state import seeds


@export("random.categorical")
def categorical(
    logits: Any, num_samples: Any, dtype: Any = None, seed: Any = None, name: Any = None
) -> Tensor:
    def stream_for(shape: list[Any]) -> Stream:
        return seeds.draw(drawing.categorical_reserve(shape), seed, categorical)

    return drawing.categorical(logits, num_samples, as_dtype(dtype or dtypes.int64), stream_for)


@export("random.stateless_categorical")
def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: Any = None
) -> Tensor:
    return raw.StatelessMultinomial(
        logits,
        cast(convert(num_samples), dtypes.int32),
        seed,
        output_dtype=as_dtype(dtype or dtypes.int64),
    )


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
    return _gamma(followed_by(shape, alpha + beta), seeds.draw([1], seed), alpha, beta)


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
        followed_by(shape, rates), seed_from(seeds.draw([1], seed)), rates, dtype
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
