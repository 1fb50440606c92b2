"""The global seed, and the Philox streams that stateful random ops draw from."""

from __future__ import annotations

import itertools
import random
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, uint64
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._runtime.variables import Variable

_LIMIT = 2**31 - 1
_DEFAULT_GLOBAL_SEED = 87654321
# A call reserves this many blocks of the stream for each number that it draws.
BLOCKS_PER_NUMBER = 256


class _Seeds:
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.eager_op_seeds = random.Random(seed)
        # Tracing has a source of its own, and so leaves the eager numbers as they are.
        self.traced_op_seeds = random.Random(None if seed is None else f"traced {seed}")
        # Eager calls of one kind that are given the same seed share a stream.
        self.eager_positions: dict[Hashable, Variable] = {}


_seeds = _Seeds(None)
# Graphs whose ops must not repeat another graph's numbers.
independent_graphs: weakref.WeakSet[Graph] = weakref.WeakSet()
_traced_positions: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def set_seed(seed: int | None) -> None:
    """Sets the global seed, and restarts every stream, those of traced functions too."""
    global _seeds
    _seeds = _Seeds(None if seed is None else int(seed))
    with eagerly():
        for storage in list(_traced_positions.values()):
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


def _new_position() -> Variable:
    with eagerly():
        return Variable(0, dtype=uint64, trainable=False, name="random_position")


def count_of(shape: Any) -> Tensor:
    return raw.Prod(raw.Cast(convert(shape, hint=int64), DstT=uint64), 0)


def draw(shape: Any, op_seed: int | None, kind: Hashable = None) -> tuple[Tensor, Tensor]:
    """A key and counter for random numbers of this shape."""
    return reserve(count_of(shape) * BLOCKS_PER_NUMBER, op_seed, kind)


def reserve(blocks: Tensor, op_seed: int | None, kind: Hashable) -> tuple[Tensor, Tensor]:
    """A key and counter for the next blocks of a stream, whose position is a variable."""
    pair = key, stream = seed_pair(op_seed)
    position = _new_position()
    if not state.context.is_eager:
        _traced_positions[id(position._storage)] = position._storage
    elif op_seed is not None:
        position = _seeds.eager_positions.setdefault((pair, kind), position)
    counter = raw.Pack([position.value(), convert(stream, uint64)])
    position.assign_add(blocks)
    return convert([key], uint64), counter
