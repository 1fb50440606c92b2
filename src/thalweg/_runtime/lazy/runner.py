"""Runs a batch op by op the first time that one like it is met, and compiled from then on."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import settings
from thalweg._core.cache import BoundedCache
from thalweg._core.dtypes import int64
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.resident import held
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import EagerTensor, Spec, Tensor, dims, rank
from thalweg._runtime.executor import Executor
from thalweg._runtime.lazy.batch import Batch, Entry, Form, Outcome
from thalweg._runtime.lazy.pattern import Pattern, Sized

_REMEMBERED_GRAPHS = 128


class _Compiled(NamedTuple):
    executor: Executor
    # The places of the batch's inputs, in the graph's order. The `numbers` go before them.
    order: list[int]
    # The places among the batch's sizes of those that the graph takes as scalars.
    numbers: list[int]


class _Family:
    """Batches that differ only in their sizes."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.pattern = Pattern.of(sizes)
        self.general: _Compiled | None = None
        # Some call in it must know a size that has changed.
        self.needs_sizes = False
        self.last_inputs: list[Callable[[], Any]] = []


def _sized(form: Form) -> Sized:
    return form.kind if isinstance(form.kind, Sized) else Sized(form.kind, ())


def _sizes_of(batch: Batch) -> list[int]:
    """Those of the inputs, and then those of the calls."""
    own = (_sized(entry.form).sizes for entry in batch.entries)
    return list(itertools.chain(*map(dims, batch.inputs), *own))


class Runner:
    def __init__(self) -> None:
        self._exact: BoundedCache[_Compiled | bool] = BoundedCache(_REMEMBERED_GRAPHS)
        self._families: BoundedCache[_Family] = BoundedCache(_REMEMBERED_GRAPHS)

    def executor(self, graph: Graph, *, sizes_vary: bool) -> Executor:
        return Executor(graph, always_compile=True, sizes_vary=sizes_vary)

    def run(self, batch: Batch, wanted: Collection[int], after_failure: Collection[int]) -> Outcome:
        """`after_failure` are further results, which are needed only if an entry fails."""
        outputs = batch.with_loose_ends(wanted)
        if compiled := self._compiled(batch, outputs):
            sizes = _sizes_of(batch) if compiled.numbers else []
            numbers = [EagerTensor(np.array(sizes[at], np.int64), int64) for at in compiled.numbers]
            try:
                results = compiled.executor.run([*numbers, *(batch.inputs[at] for at in compiled.order)])
                return Outcome(dict(zip(outputs, results, strict=True)), len(batch.entries))
            except OpError:
                pass
        return batch.one_by_one(batch.inputs, {*wanted, *after_failure})

    def _compiled(self, batch: Batch, outputs: tuple[int, ...]) -> _Compiled | None:
        key = tuple(batch.entries), outputs
        known = self._exact.get(key)
        if isinstance(known, _Compiled):
            return known
        sizes, relation = _sizes_of(batch), _relation(batch, outputs)
        family = self._families.get(relation)
        is_due = settings.current().compile == "always"
        if family is None:
            family = self._families.put(relation, _Family(sizes))
        elif tuple(sizes) == family.pattern.first or family.needs_sizes:
            is_due = is_due or known is not None
        elif general := self._general(family, batch, outputs, sizes):
            return general
        found = self._trace(batch, outputs, family, Pattern.of(sizes)) if is_due else None
        self._exact.put(key, found or True)
        family.last_inputs = [weakref.ref(held(tensor)) for tensor in batch.inputs]
        return found

    def _general(
        self, family: _Family, batch: Batch, outputs: Sequence[int], sizes: Sequence[int]
    ) -> _Compiled | None:
        pattern = family.pattern.widened(sizes)
        if pattern != family.pattern:
            try:
                family.general, family.pattern = self._trace(batch, outputs, family, pattern), pattern
            except (NotStatic, TypeError, ValueError):
                family.general, family.needs_sizes = None, True
        return family.general

    def _trace(
        self, batch: Batch, outputs: Sequence[int], family: _Family, pattern: Pattern
    ) -> _Compiled:
        outer = Graph("weights")
        graph, places = Graph("lazy", outer), itertools.count()
        shapes = [list(itertools.islice(places, rank(tensor))) for tensor in batch.inputs]
        first_of_calls = sum(map(len, shapes))
        numbers = sorted({at for at in pattern.leaders if at is not None and at >= first_of_calls})
        plain, steady, inputs = [], [], []
        with graph.as_default():
            varying = {at: graph.add_parameter(Spec(int64, ())) for at in numbers}
            for at, (tensor, shape) in enumerate(zip(batch.inputs, shapes, strict=True)):
                known = (pattern.first[n] if pattern.leaders[n] is None else UNKNOWN for n in shape)
                spec = Spec(tensor.dtype, tuple(known))
                # What came last time too is taken for a weight, and captured so as to get forms.
                is_same = bool(family.last_inputs) and family.last_inputs[at]() is held(tensor)
                is_steady = is_same and bool(shape) and tensor.dtype.is_floating and spec.dims == dims(tensor)
                inputs.append(graph.capture(outer.add_parameter(spec)) if is_steady else graph.add_parameter(spec))
                (steady if is_steady else plain).append(at)
                for axis, place in enumerate(shape):
                    if pattern.leaders[place] == place:
                        varying[place] = raw.Shape(inputs[-1], out_type=int64)[axis]
            pairs = zip(pattern.first[first_of_calls:], pattern.leaders[first_of_calls:], strict=True)
            sizes = [first if leader is None else varying[leader] for first, leader in pairs]
            values, _, error = _resized(batch, sizes).one_by_one(inputs, outputs)
            if error is not None:
                raise error
            graph.finish([values[place] for place in outputs])
        return _Compiled(self.executor(graph, sizes_vary=bool(varying)), plain + steady, numbers)


def _relation(batch: Batch, outputs: tuple[int, ...]) -> Hashable:
    calls = [(_sized(form).family, form.device, operands) for form, operands in batch.entries]
    return tuple(calls), tuple((x.dtype, rank(x)) for x in batch.inputs), outputs


def _resized(batch: Batch, sizes: Sequence[Any]) -> Batch:
    resized, remaining = Batch(), iter(sizes)
    resized.sources = batch.sources
    for form, operands in batch.entries:
        if own := list(itertools.islice(remaining, len(_sized(form).sizes))):
            form = replace(form, function=partial(form.function, sizes=own))  # type: ignore[call-arg]
        resized.entries.append(Entry(form, operands))
    return resized
