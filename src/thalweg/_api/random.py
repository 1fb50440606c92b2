"""Random numbers. A stateful function is its stateless twin, with another source of keys."""

from __future__ import annotations

import enum
from functools import partial
from numbers import Real
from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import NotBuiltError
from thalweg._core.registry import known, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import dim_of
from thalweg._ops.random import PHILOX
from thalweg._state import seeds

# A key and a counter.
Stream = tuple[Tensor, Tensor]
_UNIFORM_TYPES = dtypes.FLOATS | dtypes.INDICES | {dtypes.uint32, dtypes.uint64}
export("random.set_seed")(seeds.set_seed)


@export("random.Algorithm", "random.experimental.Algorithm")
class Algorithm(enum.Enum):
    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def as_algorithm(alg: Any) -> Algorithm:
    """Accepts a member, its name or its number."""
    if isinstance(alg, str):
        names = {each.name.replace("_", ""): each for each in Algorithm}
        alg = names.get(alg.upper().replace("_", "").replace("-", ""), alg)
    return Algorithm(known(alg))


def seeded(seed: Any, alg: Any = None) -> Stream:
    if alg is not None and as_algorithm(alg) is Algorithm.THREEFRY:
        raise NotBuiltError(f"The random algorithm alg={alg!r}")
    key, counter = raw.StatelessRandomGetKeyCounter(seed)
    return key, counter


def draw_uniform(shape: Any, stream: Stream, minval: Any, maxval: Any, dtype: Any) -> Tensor:
    """Integers with both bounds None cover their dtype's whole range."""
    dtype = as_dtype(dtype)
    if dtype not in _UNIFORM_TYPES:
        raise ValueError(f"Uniform numbers are floats or wide integers, not {dtype.name}.")
    if dtype.is_integer:
        if minval is None and maxval is None:
            return raw.StatelessRandomUniformFullIntV2(shape, *stream, PHILOX, dtype=dtype)
        if minval is None or maxval is None:
            raise ValueError(f"Random numbers of dtype {dtype.name} need both bounds, or neither.")
        bounds = convert(minval, dtype), convert(maxval, dtype)
        return raw.StatelessRandomUniformIntV2(shape, *stream, PHILOX, *bounds)
    numbers = raw.StatelessRandomUniformV2(shape, *stream, PHILOX, dtype=dtype)
    if isinstance(minval, int) and minval == 0 and maxval is None:
        return numbers
    low, high = convert(minval, dtype), convert(1 if maxval is None else maxval, dtype)
    return numbers * (high - low) + low


@export("random.uniform")
def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: Any = None,
    name: Any = None,
) -> Tensor:
    return draw_uniform(shape, seeds.draw(shape, seed, as_dtype(dtype)), minval, maxval, dtype)


@export("random.stateless_uniform")
def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: Any = None,
    alg: Any = "auto_select",
) -> Tensor:
    return draw_uniform(shape, seeded(seed, alg), minval, maxval, dtype)


def draw_normal(op: Any, shape: Any, stream: Stream, mean: Any, stddev: Any, dtype: Any) -> Tensor:
    return op(shape, *stream, PHILOX, dtype=as_dtype(dtype)) * stddev + mean


def _export_normal(name: str, op: Any) -> None:
    def stateful(
        shape: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        seed: Any = None,
        name: Any = None,
    ) -> Tensor:
        stream = seeds.draw(shape, seed, (op, as_dtype(dtype)))
        return draw_normal(op, shape, stream, mean, stddev, dtype)

    def stateless(
        shape: Any,
        seed: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: Any = None,
        alg: Any = "auto_select",
    ) -> Tensor:
        return draw_normal(op, shape, seeded(seed, alg), mean, stddev, dtype)

    export_function(stateful, f"random.{name}")
    export_function(stateless, f"random.stateless_{name}")


_export_normal("normal", raw.StatelessRandomNormalV2)
_export_normal("truncated_normal", raw.StatelessTruncatedNormalV2)


def _shuffled(value: Tensor, stream: Stream) -> Tensor:
    """Gathers the rows, so that they have a gradient."""
    if value.ndim == 0:
        return value
    order = raw.StatelessShuffle(raw.Range(0, dim_of(value, 0), 1), *stream, PHILOX)
    return raw.GatherV2(value, order, 0)


@export("random.shuffle")
def shuffle(value: Any, seed: Any = None, name: Any = None) -> Tensor:
    rows = convert(value)
    return _shuffled(rows, seeds.reserve(seeds.blocks_to_shuffle(rows), seed, shuffle))


@export("random.experimental.stateless_shuffle")
def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: Any = None) -> Tensor:
    return _shuffled(convert(value), seeded(seed, alg))


@export("nn.experimental.general_dropout")
def general_dropout(
    x: Any, rate: Any, uniform_sampler: Any, noise_shape: Any = None, name: Any = None
) -> Tensor:
    """`uniform_sampler(shape=..., dtype=...)` gives numbers from 0 to 1."""
    values = convert(x)
    if not values.dtype.is_floating:
        raise ValueError(f"Dropout needs a floating dtype, but `x` has {values.dtype.name}.")
    is_outside = isinstance(rate, Real) and not 0 <= float(rate) < 1
    if is_outside or getattr(rate, "ndim", None):
        raise ValueError(f"`rate` must be one number in [0, 1), but is {rate}.")
    shape = raw.Shape(values) if noise_shape is None else noise_shape
    if isinstance(shape, list | tuple | TensorShape):
        aligned = enumerate(shape, -len(shape))
        shape = [dim_of(values, axis) if size is None else size for axis, size in aligned]
    noise = uniform_sampler(shape=shape, dtype=values.dtype)
    kept = values * (1 / convert(1 - rate, values.dtype))
    return raw.SelectV2(noise >= rate, kept, 0)


@export("nn.dropout")
def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: Any = None, name: Any = None
) -> Tensor:
    return general_dropout(x, rate, partial(uniform, seed=seed), noise_shape)


@export("nn.experimental.stateless_dropout")
def stateless_dropout(
    x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None, name: Any = None
) -> Tensor:
    return general_dropout(x, rate, partial(stateless_uniform, seed=seed, alg=rng_alg), noise_shape)
