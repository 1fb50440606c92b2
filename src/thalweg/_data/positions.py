"""An iterator's position: how many elements it gave, and where its randomness started.

A pipeline gives the same elements whenever those starts are the same, whatever its threads do. So
running it again finds the place, and no stage needs a way to store its buffers.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.errors import FailedPreconditionError, damaged
from thalweg._core.graph import Graph
from thalweg._core.tensor import EagerTensor, unwrap
from thalweg._data.randomness import RandomWords, fresh_start, is_stream_position, next_stream_start
from thalweg._data.stage import Items, Run, Stage, Start
from thalweg._ops.state import Storage


def _within(value: Any) -> list[Any]:
    if isinstance(value, Stage):
        return [value.words, value.origin]
    if isinstance(value, EagerTensor) and value.dtype is dtypes.variant:
        return list(np.asarray(value._value).flat)
    if isinstance(value, EagerTensor) and is_stream_position(value):
        return [unwrap(value)]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def _parts(stage: Stage) -> Iterator[Any]:
    """All that a pipeline is made of, in an order that is the same in every process."""
    stack, seen = [stage], set()
    while stack:
        value = stack.pop()
        if id(value) not in seen:
            seen.add(id(value))
            stack += _within(value)
            yield value


def _sources(stage: Stage) -> list[Any]:
    return [part for part in _parts(stage) if isinstance(part, RandomWords | Storage | Graph)]


def _ops(stage: Stage) -> list[str]:
    return [part.origin[0] for part in _parts(stage) if isinstance(part, Stage) and part.origin]


def _draw(source: Any) -> Callable[[], Start]:
    if isinstance(source, RandomWords):
        return source.next_start
    return partial(next_stream_start, source) if isinstance(source, Storage) else fresh_start


def describe(stage: Stage, run: Run, taken: int) -> bytes:
    """A source that the run has not reached draws its start now."""
    starts = [run.number_pass(source, _draw(source), passes=0)[0] for source in _sources(stage)]
    return json.dumps({"ops": _ops(stage), "taken": taken, "starts": starts}).encode()


def _parsed(position: bytes) -> tuple[Any, int, list[Start]]:
    try:
        fields = json.loads(position)
        taken, starts = fields["taken"], list(map(tuple, fields["starts"]))
        if not all(type(x) is int for x in itertools.chain([taken], *starts)) or taken < 0:
            raise ValueError
        return fields["ops"], taken, starts
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged("An iterator's saved position", "it is not one that Thalweg wrote.") from None


def _mismatch(difference: str) -> FailedPreconditionError:
    reason = f"The saved iterator {difference}. Build the same dataset, or restore without it."
    return FailedPreconditionError(None, None, reason)


def replay(stage: Stage, position: bytes) -> tuple[Run, int, Items]:
    """A new run, the number of elements that it has passed, and the others."""
    ops, taken, starts = _parsed(position)
    sources = _sources(stage)
    if ops != _ops(stage):
        raise _mismatch(f"was made by the ops {ops}, and this one by {_ops(stage)}")
    if list(map(len, starts)) != [3 if isinstance(x, RandomWords) else 1 for x in sources]:
        raise _mismatch("had other random ops than this one")
    run = Run(zip(sources, starts, strict=True))
    # Row numbers are passed without making their elements.
    items = stage.items(run)
    passed = sum(1 for _ in zip(range(taken), items, strict=False))
    if passed < taken:
        raise _mismatch(f"had given {taken} elements, but this dataset has only {passed}")
    for source, start in zip(sources, starts, strict=True):
        if isinstance(source, RandomWords):
            source.resume(start)
    return run, taken, items if stage.rows is None else map(stage.rows, items)
