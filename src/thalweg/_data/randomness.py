"""Random numbers that depend on the seeds and on an element's place, but never on timing."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.resident import on_host
from thalweg._core.tensor import EagerTensor, Tensor, TensorLike, unwrap, wrap
from thalweg._data.stage import Run
from thalweg._ops.random import random_bits
from thalweg._ops.state import Storage
from thalweg._runtime import seeds

_WORDS_PER_BLOCK = 4
_MOST_BLOCKS = 4096
# These ask for seeds from the operating system, each time that the op runs.
_NO_SEEDS = (0, 0)


def seed_inputs(seed: Any) -> tuple[Any, Any]:
    """The inputs `seed` and `seed2` of a dataset op, from the user's seed and the global one."""
    if isinstance(seed, TensorLike):
        return seeds.seed_pair(1)[0], seed
    return _NO_SEEDS if seed is None and seeds._seeds.seed is None else seeds.seed_pair(seed)


def _words(key: int, stream: int, first_block: int = 0) -> Iterator[int]:
    """Philox's 32-bit words, made in ever larger chunks."""

    def chunks(start: int, blocks: int) -> Iterator[list[int]]:
        while True:
            inputs = np.array([key % 2**64, start % 2**64, stream % 2**64], np.uint64)
            yield random_bits.function(inputs[:1], inputs[1:], blocks=blocks).ravel().tolist()
            start, blocks = start + blocks, min(4 * blocks, _MOST_BLOCKS)

    return itertools.chain.from_iterable(chunks(first_block, 64))


class RandomWords:
    """Gives each pass over a stage its stream of random integers, the same as TensorFlow's."""

    def __init__(self, seed: int, seed2: int, *, varies: bool) -> None:
        is_seeded = (seed, seed2) != _NO_SEEDS
        self._seeds = (seed, seed2) if is_seeded else (int.from_bytes(os.urandom(8)), 0)
        self._varies = varies
        self._runs = itertools.count()

    def for_pass(self, run: Run) -> Iterator[int]:
        if not self._varies:
            return _words(*self._seeds)
        runs, repeats = run.number_pass(self, self._runs.__next__)
        block, skipped = divmod(2 * (runs + (repeats << 32)), _WORDS_PER_BLOCK)
        return _words(*itertools.islice(_words(*self._seeds, block), skipped, skipped + 2))


class _ElementPosition(Storage):
    """Stands in for a random op's position in its stream, during the call for one element."""


def is_stream_position(tensor: Tensor) -> bool:
    if tensor.dtype is not dtypes.resource:
        return False
    storage = unwrap(tensor)
    return isinstance(storage, _ElementPosition) or storage in seeds.traced_streams


def element_positions(handle: Tensor, run: Run) -> Callable[[int], Tensor]:
    """For one pass, gives each element a place of its own in a random op's stream.

    The op's real position only counts the runs, so `tf.random.set_seed` starts them anew.
    """
    storage: Storage = unwrap(handle)

    def next_run() -> int:
        with storage.lock:
            number = int(on_host(storage.array))
            storage.array, storage.is_shared = np.array((number + 1) % 2**64, np.uint64), True
        return number

    this_pass = run.number_pass(storage, next_run)

    def position(number: int) -> Tensor:
        digest = hashlib.blake2b(b"%d %d %d" % (*this_pass, number), digest_size=8).digest()
        start = EagerTensor(np.array(int.from_bytes(digest), np.uint64), dtypes.uint64)
        own = _ElementPosition(start, run, trainable=False)
        return wrap(own, dtypes.resource, handle._content)

    return position
