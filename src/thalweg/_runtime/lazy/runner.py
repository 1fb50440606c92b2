"""Runs a batch op by op the first time that one like it is met, and compiled from then on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg._core import settings
from thalweg._core.cache import BoundedCache
from thalweg._core.dtypes import int64
from thalweg._core.errors import OpError
from thalweg._core.graph import Graph
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._runtime.executor import Executor
from thalweg._runtime.lazy.batch import Batch, Outcome
from thalweg._runtime.lazy.family import Family, Traced, family_key, sizes_of

_REMEMBERED_GRAPHS = 128


class _Compiled(NamedTuple):
    executor: Executor
    traced: Traced

    def run(self, batch: Batch) -> list[Tensor]:
        _, numbers, order = self.traced
        sizes = sizes_of(batch) if numbers else ()
        scalars = [EagerTensor(np.array(sizes[at], np.int64), int64) for at in numbers]
        return self.executor.run([*scalars, *(batch.inputs[at] for at in order)])


@dataclass
class _Known:
    family: Family
    # None until a size has changed, and if some call must know one that has.
    general: _Compiled | None = None


class Runner:
    def __init__(self) -> None:
        self._exact: BoundedCache[_Compiled | bool] = BoundedCache(_REMEMBERED_GRAPHS)
        self._families: BoundedCache[_Known] = BoundedCache(_REMEMBERED_GRAPHS)

    def executor(self, graph: Graph, *, sizes_vary: bool) -> Executor:
        return Executor(graph, always_compile=True, sizes_vary=sizes_vary)

    def run(self, batch: Batch, wanted: Collection[int], after_failure: Collection[int]) -> Outcome:
        """`after_failure` are further results, which are needed only if an entry fails."""
        outputs = batch.with_loose_ends(wanted)
        if compiled := self._compiled(batch, outputs):
            with suppress(OpError):
                values = dict(zip(outputs, compiled.run(batch), strict=True))
                return Outcome(values, len(batch.entries))
        return batch.one_by_one(batch.inputs, {*wanted, *after_failure})

    def _compiled(self, batch: Batch, outputs: tuple[int, ...]) -> _Compiled | None:
        key = tuple(batch.entries), outputs
        earlier = self._exact.get(key)
        if isinstance(earlier, _Compiled):
            return earlier
        sizes, relation = sizes_of(batch), (family_key(batch), outputs)
        known = self._families.get(relation) or self._families.put(relation, _Known(Family(sizes)))
        if known.family.widen(sizes):
            known.general = None
            # A call that cannot do without its sizes may say so in any way.
            with suppress(Exception):
                known.general = self._compile(known.family, batch, outputs, is_general=True)
        # The first sizes are likely the usual ones, and so they get code of their own.
        found = None if sizes == known.family.first else known.general
        if found is None:
            if earlier or settings.current().compile == "always":
                found = self._compile(known.family, batch, outputs, is_general=False)
            self._exact.put(key, found or True)
        known.family.note_inputs(batch)
        return found

    def _compile(
        self, family: Family, batch: Batch, outputs: Sequence[int], *, is_general: bool
    ) -> _Compiled:
        traced = family.trace(batch, outputs, is_general=is_general)
        return _Compiled(self.executor(traced.graph, sizes_vary=is_general), traced)
