"""Ops on the state of a `tf.random.Generator`: a counter's two words and a key, in a variable."""

from __future__ import annotations

from typing import Any

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import INDICES, REALS, DType, int64, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import Dim, Dims, product
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.random import BLOCKS_PER_NUMBER, PHILOX, advanced, check_algorithm
from thalweg._ops.seeded import Stream, seed_from
from thalweg._ops.shape import as_shape
from thalweg._ops.state import assign, value_of

_STATE: dict[str, Any] = {
    "own": {"resource": {dtypes.resource}, "delta": {int64, uint64}},
    "stateful": "writes",
}
_DRAW = _STATE | {"static": ("alg", "shape")}


@composite("RngReadAndSkip", returns=int64, static=("alg",), **_STATE)
def read_and_skip(resource: Tensor, alg: Dim, delta: Tensor) -> Tensor:
    """Moves on as drawing `delta` numbers would, and gives the earlier state."""
    check_algorithm(alg)
    before = value_of(resource)
    if before.dtype is not int64:
        raise invalid(f"a generator's state must be int64, but is {before.dtype.name}.")
    checked_dims(before, "resource", (3,))
    words = cast(before, uint64)
    counter = advanced(words[:2], cast(delta, uint64) * BLOCKS_PER_NUMBER)
    assign(resource, cast(raw.ConcatV2([counter, words[2:]], 0), int64))
    return before


@composite("RngSkip", returns=(), static=("alg",), **_STATE)
def skip(resource: Tensor, alg: Dim, delta: Tensor) -> None:
    read_and_skip(resource, alg, delta)


def _stream(resource: Tensor, alg: Dim, shape: Dims) -> Stream:
    words = cast(read_and_skip(resource, alg, convert(product(as_shape(shape)), int64)), uint64)
    return words[2:], words[:2]


def _define(name: str, stateless: str) -> None:
    @composite(name, returns="dtype", **_DRAW)
    def op(resource: Tensor, alg: Dim, shape: Dims, *, dtype: DType) -> Tensor:
        return getattr(raw, stateless)(shape, *_stream(resource, alg, shape), PHILOX, dtype=dtype)


_define("StatefulUniform", "StatelessRandomUniformV2")
_define("StatefulUniformFullInt", "StatelessRandomUniformFullIntV2")
_define("StatefulStandardNormalV2", "StatelessRandomNormalV2")
_define("StatefulTruncatedNormal", "StatelessTruncatedNormalV2")


@composite("StatefulUniformInt", types=INDICES, **_DRAW)
def integers(resource: Tensor, alg: Dim, shape: Dims, minval: Tensor, maxval: Tensor) -> Tensor:
    stream = _stream(resource, alg, shape)
    return raw.StatelessRandomUniformIntV2(shape, *stream, PHILOX, minval, maxval)


@composite("StatefulRandomBinomial", types=REALS, returns="dtype", **_DRAW)
def binomial(
    resource: Tensor, alg: Dim, shape: Dims, counts: Tensor, probs: Tensor, *, dtype: DType
) -> Tensor:
    seed = seed_from(_stream(resource, alg, (1,)))
    return raw.StatelessRandomBinomial(shape, seed, counts, probs, dtype=dtype)
