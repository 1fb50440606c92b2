"""Random numbers that depend on the seeds and on an element's place, but never on timing."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.resident import on_host
from thalweg._core.tensor import EagerTensor, Tensor, TensorLike, unwrap, wrap
from thalweg._data.stage import Run, Start
from thalweg._ops.random import random_bits
from thalweg._ops.state import Storage
from thalweg._state import seeds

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


class _Call(threading.local):
    # While a function of the pipeline runs: its start, its pass and the element's number.
    place: tuple[int, ...] | None = None


current_call = _Call()


def fresh_start() -> Start:
    """A dataset made for an element follows from that element's place, so it can be made again."""
    if current_call.place is None:
        return (int.from_bytes(os.urandom(8)),)
    current_call.place = (_hashed(*current_call.place),)
    return current_call.place


def _hashed(*numbers: int) -> int:
    text = b" ".join(b"%d" % number for number in numbers)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


class RandomWords:
    """Gives each pass over a stage its stream of random integers, the same as TensorFlow's."""

    def __init__(self, seed: int, seed2: int, *, varies: bool) -> None:
        is_seeded = (seed, seed2) != _NO_SEEDS
        self._seeds: Start = (seed, seed2) if is_seeded else (*fresh_start(), 0)
        self._varies = varies
        self._runs = itertools.count()

    def next_start(self) -> Start:
        return *self._seeds, next(self._runs)

    def resume(self, start: Start) -> None:
        """Later iterators carry on from the one that had this start."""
        self._seeds, self._runs = start[:2], itertools.count(start[2] + 1)

    def for_pass(self, run: Run) -> Iterator[int]:
        (key, stream, runs), repeats = run.number_pass(self, self.next_start)
        if self._varies:
            block, skipped = divmod(2 * (runs + (repeats << 32)), _WORDS_PER_BLOCK)
            key, stream = itertools.islice(_words(key, stream, block), skipped, skipped + 2)
        return _words(key, stream)


class _ElementPosition(Storage):
    """Stands in for a random op's position in its stream, during the call for one element."""


def is_stream_position(tensor: Tensor) -> bool:
    if tensor.dtype is not dtypes.resource:
        return False
    storage = unwrap(tensor)
    return isinstance(storage, _ElementPosition) or storage in seeds.traced_streams


def next_stream_start(storage: Storage) -> Start:
    with storage.lock:
        number = int(on_host(storage.array))
        storage.array, storage.is_shared = np.array((number + 1) % 2**64, np.uint64), True
    return (number,)


def element_positions(handle: Tensor, run: Run) -> Callable[[int], Tensor]:
    """For one pass, gives each element a place of its own in a random op's stream.

    The op's real position only counts the runs, so `tf.random.set_seed` starts them anew.
    """
    storage: Storage = unwrap(handle)
    (runs,), repeats = run.number_pass(storage, partial(next_stream_start, storage))

    def position(number: int) -> Tensor:
        start = EagerTensor(np.array(_hashed(runs, repeats, number), np.uint64), dtypes.uint64)
        own = _ElementPosition(start, run, trainable=False)
        return wrap(own, dtypes.resource, handle._content)

    return position
