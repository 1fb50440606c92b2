"""Batches that differ only in their sizes, and the one graph that serves them all.

A size is a constant until a second value for it is seen, as it is in a compiled function.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from thalweg._core.dtypes import int64
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.resident import held
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Spec, Tensor, dims, rank
from thalweg._runtime.lazy.batch import Batch, Entry, Form

# For each size, None if it has never changed. Otherwise the place of the earliest size that has
# always been equal to it.
Leaders = tuple[int | None, ...]


class Sized(NamedTuple):
    """A kind of call whose function also takes `sizes=`, of which any may be a scalar tensor."""

    family: Hashable
    sizes: tuple[int, ...]


class Traced(NamedTuple):
    graph: Graph
    # Its first inputs are scalars. These are their places among the batch's sizes.
    numbers: list[int]
    # The places of the rest among the batch's inputs.
    order: list[int]


def _sized(form: Form) -> Sized:
    return form.kind if isinstance(form.kind, Sized) else Sized(form.kind, ())


def sizes_of(batch: Batch) -> tuple[int, ...]:
    """Those of the inputs, and then those of the calls."""
    own = (_sized(entry.form).sizes for entry in batch.entries)
    return tuple(itertools.chain(*map(dims, batch.inputs), *own))


def family_key(batch: Batch) -> Hashable:
    calls = [(_sized(form).family, form.device, operands) for form, operands in batch.entries]
    return tuple(calls), tuple((tensor.dtype, rank(tensor)) for tensor in batch.inputs)


class Family:
    def __init__(self, first: tuple[int, ...]) -> None:
        self.first = first
        self.leaders: Leaders = (None,) * len(first)
        self._last_inputs: list[Callable[[], Any]] = []

    def note_inputs(self, batch: Batch) -> None:
        self._last_inputs = [weakref.ref(held(tensor)) for tensor in batch.inputs]

    def widen(self, sizes: Sequence[int]) -> bool:
        """Takes in another batch's sizes. True if that calls for a more general graph."""
        before, found = self.leaders, dict[Hashable, int]()
        histories = enumerate(zip(before, self.first, sizes, strict=True))
        self.leaders = tuple(
            None if leader is None and now == then else found.setdefault((leader, then, now), at)
            for at, (leader, then, now) in histories
        )
        return self.leaders != before

    def _is_weight(self, at: int, tensor: Tensor) -> bool:
        """What came last time too is expected to keep coming."""
        is_same = bool(self._last_inputs) and self._last_inputs[at]() is held(tensor)
        return is_same and tensor.dtype.is_floating and rank(tensor) > 0

    def trace(self, batch: Batch, outputs: Sequence[int], *, is_general: bool) -> Traced:
        sizes: list[Any] = list(sizes_of(batch))
        leaders = self.leaders if is_general else (None,) * len(sizes)
        count = sum(map(rank, batch.inputs))
        numbers = [at for at in range(count, len(sizes)) if leaders[at] == at]
        outer, places = Graph("weights"), itertools.count()
        graph, inputs, weights = Graph("lazy", outer), [], []
        with graph.as_default():
            for at in numbers:
                sizes[at] = graph.add_parameter(Spec(int64, ()))
            for at, tensor in enumerate(batch.inputs):
                own = list(itertools.islice(places, rank(tensor)))
                shape = tuple(sizes[n] if leaders[n] is None else UNKNOWN for n in own)
                weights.append(self._is_weight(at, tensor) and UNKNOWN not in shape)
                # A captured tensor gets its forms at once.
                owner = outer if weights[-1] else graph
                inputs.append(graph.capture(owner.add_parameter(Spec(tensor.dtype, shape))))
                for axis, place in enumerate(own):
                    if leaders[place] == place:
                        sizes[place] = raw.Shape(inputs[-1], out_type=int64)[axis]
            given = [sizes[at if leader is None else leader] for at, leader in enumerate(leaders)]
            values, _, error = _resized(batch, given[count:]).one_by_one(inputs, outputs)
            if error is not None:
                raise error
            graph.finish([values[place] for place in outputs])
        return Traced(graph, numbers, sorted(range(len(inputs)), key=weights.__getitem__))


def _resized(batch: Batch, sizes: Sequence[Any]) -> Batch:
    resized, remaining = Batch(), iter(sizes)
    resized.sources = batch.sources
    for form, operands in batch.entries:
        if own := list(itertools.islice(remaining, len(_sized(form).sizes))):
            form = replace(form, function=partial(form.function, sizes=own))
        resized.entries.append(Entry(form, operands))
    return resized
