"""The global seed, and the Philox streams that stateful random ops draw from."""

from __future__ import annotations

import itertools
import random
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from thalweg._core.context import eagerly, placed_on, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, resource, uint64
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.tensor import EagerTensor, Tensor, unwrap
from thalweg._ops.random import BLOCKS_PER_NUMBER
from thalweg._ops.state import Storage
from thalweg._state.variables import Variable, plain_variables

_LIMIT = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321


class _Seeds:
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.eager_op_seeds = random.Random(seed)
        # Tracing has a source of its own, and so leaves the eager numbers as they are.
        self.traced_op_seeds = random.Random(None if seed is None else f"traced {seed}")
        # Eager calls of one kind that are given the same seed share a stream.
        self.eager_streams: dict[Hashable, Stream] = {}


_seeds = _Seeds(None)
# Graphs whose ops must not repeat another graph's numbers.
independent_graphs: weakref.WeakSet[Graph] = weakref.WeakSet()
# The positions of the streams that graphs draw from, with their seeds. Zeros mean unseeded.
traced_streams: weakref.WeakKeyDictionary[Storage, tuple[int, int]] = weakref.WeakKeyDictionary()


def set_seed(seed: int | None) -> None:
    """Sets the global seed, and restarts every stream, those of traced functions too."""
    global _seeds
    _seeds = _Seeds(None if seed is None else int(seed))
    with eagerly():
        for storage in list(traced_streams):
            with storage.lock:
                storage.array, storage.is_shared = np.zeros((), np.uint64), True


def seed_pair(op_seed: int | None) -> tuple[int, int]:
    """The key and the stream number for one op."""
    graph = state.context if isinstance(state.context, Graph) else None
    if op_seed is None and _seeds.seed is not None and graph and graph not in independent_graphs:
        # As in TensorFlow, each graph numbers its ops from 0.
        op_seed = next(graph.derived.setdefault(seed_pair, itertools.count()))
    if op_seed is None:
        source = _seeds.eager_op_seeds if state.context.is_eager else _seeds.traced_op_seeds
        key = source.randint(0, _LIMIT) if _seeds.seed is None else _seeds.seed
        op_seed = source.randint(0, _LIMIT)
    else:
        key = _DEFAULT_GLOBAL_SEED if _seeds.seed is None else _seeds.seed
    pair = key % _LIMIT, int(op_seed) % _LIMIT
    return (0, _LIMIT) if pair == (0, 0) else pair


class Stream:
    """A Philox stream, whose position is a variable."""

    def __init__(self, pair: tuple[int, int]) -> None:
        self._pair = pair
        with eagerly(), placed_on(None if state.task else state.device), plain_variables():
            self._position = Variable(0, dtype=uint64, trainable=False, name="random_position")

    @classmethod
    def of_node(
        cls, pair: tuple[int, int] | None, stand_in: tuple[int, int] | None = None
    ) -> Stream:
        """The stream of a node in a graph. `stand_in` is used if it has no seeds."""
        source = random.SystemRandom()
        stream = cls(pair or stand_in or (source.getrandbits(63), source.getrandbits(63)))
        traced_streams[stream._position._storage] = pair or (0, 0)
        return stream

    def take(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """A key and counter for the next blocks."""
        key, number = (np.array(seed % 2**64, np.uint64) for seed in self._pair)
        counter = raw.Pack([self._position.value(), convert(number)])
        self._position.assign_add(blocks)
        return convert(key[None]), counter


def seeds_of(tensor: Tensor) -> tuple[int, int] | None:
    """The seeds, if this is the handle of a graph's stream."""
    is_handle = isinstance(tensor, EagerTensor) and tensor.dtype is resource
    return traced_streams.get(unwrap(tensor)) if is_handle else None


def restarted(tensor: Tensor) -> Tensor:
    """For a seeded stream's handle, that of one which starts again. Any other tensor stays."""
    pair = seeds_of(tensor)
    return Stream.of_node(pair)._position.handle if pair and any(pair) else tensor


def count_of(shape: Any) -> Tensor:
    return raw.Prod(raw.Cast(convert(shape, hint=int64), DstT=uint64), 0)


def blocks_to_shuffle(rows: Tensor) -> Tensor:
    """Every row but the last takes one word, and a block has four."""
    return (count_of(raw.Shape(rows)[:1]) + 2) // 4


def draw(shape: Any, op_seed: int | None, kind: Hashable = None) -> tuple[Tensor, Tensor]:
    """A key and counter for random numbers of this shape."""
    return reserve(count_of(shape) * BLOCKS_PER_NUMBER, op_seed, kind)


def reserve(blocks: Tensor, op_seed: int | None, kind: Hashable) -> tuple[Tensor, Tensor]:
    """A key and counter for the next blocks of an op's stream."""
    pair = seed_pair(op_seed)
    if not state.context.is_eager:
        is_seeded = op_seed is not None or _seeds.seed is not None
        return Stream.of_node(pair if is_seeded else None, pair).take(blocks)
    stream = Stream(pair)
    if op_seed is not None:
        stream = _seeds.eager_streams.setdefault((pair, kind), stream)
    return stream.take(blocks)
