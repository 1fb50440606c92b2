"""Random orders."""

from __future__ import annotations

import numpy as np

from thalweg._core.dtypes import INTEGERS, int64, uint32, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import host, raw
from thalweg._core.sizes import Dim, Dims, broadcast, less, merge
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.creation import positions
from thalweg._ops.gather_scatter import scatter
from thalweg._ops.iteration import everywhere, until
from thalweg._ops.random import uniform_bits
from thalweg._ops.sorting import argsort

# The round constants of the Simon cipher (Beaulieu and others, 2013).
_SIMON_SEQUENCE = 0x7369F885192C0EF5
_LEAST_WORD = 8


def _after_swaps(targets: Array) -> Array:
    """The order left by swapping each place in turn with its target, which is never before it.

    A Python loop would hold the interpreter's lock for a second in every million places.
    """
    count = len(targets)
    sorted_targets, steps = np.divmod(np.sort(targets * count + np.arange(count)), count or 1)
    is_last = np.diff(sorted_targets, append=count) > 0
    # What a step finds in its own place was left there by the last step that aimed at it.
    found = np.arange(count)
    found[sorted_targets[is_last]] = steps[is_last]
    while not np.array_equal(further := found[found], found):
        found = further
    # A step fetches its target's first value, or what the previous step with that target left.
    order, follows = targets.copy(), ~is_last[:-1]
    order[steps[1:][follows]] = found[steps[:-1][follows]]
    return order


@host("StatelessShuffle", static=("alg",), own={"key": {uint64}, "counter": {uint64}})
def shuffle(value: EagerTensor, key: Tensor, counter: Tensor, alg: Dim) -> Tensor:
    """Fisher and Yates's method, on the first axis."""
    if not dims(value):
        return value
    count = len(value)
    words = np.asarray(uniform_bits([count], key, counter, alg, dtype=uint32))
    targets = np.arange(count) + words % np.arange(count, 0, -1)
    return EagerTensor(value._value.take(_after_swaps(targets), 0), value.dtype)


shuffle.shape(lambda value, key, counter, alg: dims(value))


def _after_swaps_by_ops(targets: Tensor) -> Tensor:
    """The method of `_after_swaps`, with no shape that depends on the targets."""
    steps = argsort(cast(targets, uint64))
    sorted_targets = raw.GatherV2(targets, steps, 0)
    places = positions(dims(targets), 0, int64)
    is_repeated = raw.Equal(sorted_targets[:-1], sorted_targets[1:])
    # A scatter skips the places that are negative.
    last_aims = raw.SelectV2(raw.Pad(is_repeated, [[0, 1]]), -1, sorted_targets)
    (found,) = until(
        lambda found: everywhere(raw.Equal(raw.GatherV2(found, found, 0), found)),
        lambda _, found: [raw.GatherV2(found, found, 0)],
        scatter(places, last_aims, steps, axis=0, combine=None),
    )
    followers = raw.SelectV2(is_repeated, steps[1:], -1)
    return scatter(targets, followers, raw.GatherV2(found, steps[:-1], 0), axis=0, combine=None)


@shuffle.decomposition
def _shuffle_by_ops(value: Tensor, key: Tensor, counter: Tensor, alg: Dim) -> Tensor:
    if not dims(value) or less(dims(value)[0], 2):
        return value
    count = dims(value)[0]
    words = cast(uniform_bits([count], key, counter, alg, dtype=uint32), int64)
    places = positions((count,), 0, int64)
    return raw.GatherV2(value, _after_swaps_by_ops(places + words % (-places + count)), 0)


def _encrypted_index(index: int, key: list[int], limit: int, rounds: int) -> int:
    """Applies the Simon cipher, which permutes blocks of bits, until the result is in range."""
    width = max((limit.bit_length() + 1) // 2, _LEAST_WORD)
    mask = (1 << width) - 1

    def rotated(word: int, by: int) -> int:
        return (word << by | word >> (width - by)) & mask

    keys = [word & mask for word in key]
    for step in range(rounds - len(key)):
        mixed = keys[-3] ^ rotated(keys[-1], width - 3) ^ rotated(keys[-1], width - 4)
        keys.append((mixed ^ 0xFFFFFFFC ^ (_SIMON_SEQUENCE >> step & 1)) & mask)
    left, right = index >> width, index & mask
    while True:
        for word in keys:
            left, right = (
                right,
                left ^ rotated(right, 1) & rotated(right, 8) ^ rotated(right, 2) ^ word,
            )
        if left << width | right <= limit:
            return left << width | right


@host("RandomIndexShuffle", types=INTEGERS, own={"seed": INTEGERS})
def index_shuffle(index: Tensor, seed: Tensor, max_index: Tensor, *, rounds: int = 4) -> Tensor:
    shape = _index_shuffle_shape(index, seed, max_index, rounds=rounds)
    columns = [np.asarray(index), np.asarray(max_index), *np.asarray(seed).astype(np.uint32)]
    rows = zip(*(np.broadcast_to(x, shape).ravel().tolist() for x in columns), strict=True)
    results = []
    for place, limit, *key in rows:
        if not 0 <= place <= limit:
            raise invalid(f"the index {place} is not in [0, max_index], which is [0, {limit}].")
        results.append(limit and _encrypted_index(place, key, limit, rounds))
    return EagerTensor(np.array(results, index.dtype._numpy).reshape(shape), index.dtype)


@index_shuffle.shape
def _index_shuffle_shape(index: Tensor, seed: Tensor, max_index: Tensor, *, rounds: int) -> Dims:
    if rounds < 4 or rounds % 2:
        raise invalid(f"`rounds` must be even and at least 4, but is {rounds}.")
    merge(dims(seed)[:1], (3,), "the seed's first dimension and the expected one")
    return broadcast(dims(index), dims(seed)[1:], dims(max_index))
