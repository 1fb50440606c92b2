"""Random ops that take a seed, where their successors take a key and a counter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import (
    FLOATS,
    INDICES,
    REALS,
    DType,
    float32,
    float64,
    int32,
    int64,
    uint64,
)
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import Dims, ceil_divide
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.random import PHILOX, key_and_counter, uniform, uniform_bits

# A key and a counter.
Stream = Sequence[Tensor]
_SEEDED: dict[str, Any] = {"static": ("shape",), "own": {"seed": INDICES}}


def seed_from(stream: Stream) -> Tensor:
    """A seed for a stateless op."""
    return uniform_bits([2], *stream, PHILOX, dtype=int64)


def followed_by(shape: Any, parameters: Tensor) -> Tensor:
    """The shape of a result that has `shape` samples for each of the parameters."""
    return raw.ConcatV2([cast(convert(shape, hint=int32), int32), raw.Shape(parameters)], 0)


def _define(name: str, default: DType) -> None:
    @composite(name, returns="dtype", **_SEEDED)
    def op(shape: Dims, seed: Tensor, *, dtype: DType = default) -> Tensor:
        return getattr(raw, f"{name}V2")(shape, *key_and_counter(seed), PHILOX, dtype=dtype)


for _name in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
    _define(_name, float32)
_define("StatelessRandomUniformFullInt", uint64)


@composite("StatelessRandomUniformInt", types=INDICES, **_SEEDED)
def integers(shape: Dims, seed: Tensor, minval: Tensor, maxval: Tensor) -> Tensor:
    return raw.StatelessRandomUniformIntV2(shape, *key_and_counter(seed), PHILOX, minval, maxval)


@composite("StatelessRandomGammaV2", types=FLOATS, **_SEEDED)
def gamma(shape: Dims, seed: Tensor, alpha: Tensor) -> Tensor:
    return raw.StatelessRandomGammaV3(shape, *key_and_counter(seed), PHILOX, alpha)


@composite("StatelessRandomGetAlg", returns=int32)
def algorithm() -> Tensor:
    return convert(PHILOX, int32)


@composite("StatelessRandomGetKeyCounterAlg", types=INDICES, returns=(uint64, uint64, int32))
def key_counter_and_algorithm(seed: Tensor) -> list[Tensor]:
    return [*key_and_counter(seed), algorithm()]


def categorical_reserve(shape: Sequence[Any]) -> list[Any]:
    """Reserving as much as TensorFlow does keeps the later calls' numbers the same as its."""
    return [shape[0], 8 * ceil_divide(shape[1], 4)]


def categorical(
    logits: Any, num_samples: Any, dtype: DType, stream_for: Callable[[list[Any]], Stream]
) -> Tensor:
    """Looks uniform numbers up in each row's running total. Logits that are not finite weigh 0."""
    if dtype not in INDICES:
        raise ValueError(f"`dtype` must be int32 or int64, but is {dtype.name}.")
    scores = raw.EnsureShape(cast(raw.StopGradient(logits), float64), shape=[None, None])
    scores = raw.SelectV2(raw.IsFinite(scores), scores, -np.inf)
    greatest = raw.Maximum(raw.Max(scores, 1, keep_dims=True), float64.min)
    totals = raw.Cumsum(raw.Exp(scores - greatest), 1)
    shape = [dim_of(scores, 0), cast(convert(num_samples), int32)]
    numbers = uniform(shape, *stream_for(shape), PHILOX, dtype=float64)
    return raw.UpperBound(totals, numbers * totals[:, -1, None], out_type=dtype)


@composite(
    "StatelessMultinomial",
    own={"num_samples": {int32}, "seed": INDICES},
    types=REALS,
    returns="output_dtype",
)
def multinomial(
    logits: Tensor, num_samples: Tensor, seed: Tensor, *, output_dtype: DType = int64
) -> Tensor:
    return categorical(logits, num_samples, output_dtype, lambda shape: key_and_counter(seed))
