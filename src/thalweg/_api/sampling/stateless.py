"""Making seeds from seeds, and orders that need no table."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.random import stateless_uniform
from thalweg._core.convert import convert
from thalweg._core.dtypes import uint32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast

# The cipher's key has three words. With this as the first, a seed gives TensorFlow's order.
_FIRST_KEY_WORD = 498247692


@export("random.split", "random.experimental.stateless_split")
def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    parent = convert(seed)
    return stateless_uniform([num, 2], parent, None, None, parent.dtype, alg=alg)


@export("random.fold_in", "random.experimental.stateless_fold_in")
def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    folded = convert(data)
    return raw.Pack([stateless_uniform((), seed, None, None, folded.dtype, alg=alg), folded])


@export("random.experimental.index_shuffle")
def index_shuffle(index: Any, seed: Any, max_index: Any) -> Tensor:
    """Where `index` goes in a random order of the numbers up to `max_index`."""
    words = cast(convert(seed), uint32)
    key = raw.ConcatV2([raw.ZerosLike(words[:1]) + _FIRST_KEY_WORD, words], 0)
    return raw.RandomIndexShuffle(index, key, max_index)
