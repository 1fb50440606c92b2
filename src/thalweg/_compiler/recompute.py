"""Computes a huge product again in each chain that reads it, so that it is never stored whole.

The scores of attention are such a product. Its backward pass then keeps only each row's maximum and
sum from the forward pass, and holds the scores of one head at a time.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from dataclasses import replace

from thalweg._compiler.chains import Chain, is_product, typical, typical_volume
from thalweg._compiler.tasks import AnyTask, Region, Task
from thalweg._core.kernel import Expr, Load, walk
from thalweg._core.program import Buffer
from thalweg._core.sizes import product
from thalweg._core.symbolic import symbols

# Computing them again costs about a tenth more time, which only this many elements justify.
_HUGE = 1 << 24
_MIN_GROWTH = 4


def _is_plain(task: AnyTask) -> bool:
    return isinstance(task, Task) and task.is_dense and not task.starts_from


def _expands(task: Task) -> bool:
    """Whether the task is a batch of products whose result dwarfs their factors."""
    code, size = task.kernel, typical_volume(task.kernel.axes)
    if not is_product(task) or code.reduction is None or size < _HUGE:
        return False
    factors = [x for x in walk([code.reduction]) if isinstance(x, Load)]
    is_batched = any(all(a in symbols(x.index) for x in factors) for a in code.axes)
    sizes = (product(map(typical, factor.buffer.dims)) for factor in factors)
    return is_batched and _MIN_GROWTH * max(sizes) <= size


def _renamed(task: Task, names: dict[Buffer, Buffer]) -> Task:
    def change(expr: Expr) -> Expr:
        is_renamed = isinstance(expr, Load) and expr.buffer in names
        return replace(expr, buffer=names[expr.buffer]) if is_renamed else expr  # type: ignore[attr-defined, call-arg]

    return replace(task, kernel=task.kernel.rewritten(change))


class Recomputation:
    """The `tasks` of a region that have no place of their own, and copies of them in chains."""

    def __init__(self, region: Region) -> None:
        self.tasks: dict[AnyTask, int] = {}
        self._producers: dict[Buffer, Task] = {}
        # For each reader, a chain of its own, and for each chain, its copies of those tasks.
        self.started: dict[AnyTask, Chain] = {}
        self._copies: dict[Chain, dict[Task, Task]] = defaultdict(dict)
        stored: set[AnyTask] = set()
        while misfits := self._choose(region, stored):
            stored |= misfits

    def _choose(self, region: Region, stored: set[AnyTask]) -> set[AnyTask]:
        """Gives the tasks that must be stored after all, since a reader cannot be sliced."""
        self.tasks, self._producers = {}, {}
        misfits: set[AnyTask] = set()
        for position, task in enumerate(region.tasks):
            sources = self.sources(task)
            if not (isinstance(task, Task) and _is_plain(task)):
                misfits.update(sources)
                continue
            sizes = {typical_volume(each.kernel.axes) for each in (task, *sources)}
            follows = sources and task.kernel.reduction is None and len(sizes) == 1
            if task not in stored and (follows or (not sources and _expands(task))):
                self.tasks[task] = position
                self._producers.update(dict.fromkeys(task.writes, task))
                if not set(task.writes).isdisjoint(region.results):
                    misfits.update([task, *sources])
            elif sources and (chain := self._started(task, sources[0])):
                self.started[task] = chain
            else:
                misfits.update(sources)
        return misfits

    def sources(self, reader: AnyTask) -> list[Task]:
        """What must be computed again for this reader, in order."""
        found: set[Task] = set()
        pending = list(reader.reads)
        while pending:
            task = self._producers.get(pending.pop())
            if task is not None and task not in found:
                found.add(task)
                pending += task.reads
        return sorted(found, key=self.tasks.__getitem__)

    def _started(self, reader: Task, root: Task) -> Chain | None:
        first = _renamed(root, {buffer: replace(buffer) for buffer in root.writes})
        chain = Chain(first, recomputes=True)
        self._copies[chain] = {root: first}
        return self.extended(chain, reader)

    def extended(self, chain: Chain, reader: Task) -> Chain | None:
        """A copy of the chain that ends with the reader, if they share any of their sources."""
        sources, copies = self.sources(reader), dict(self._copies.get(chain, {}))
        like = next((copies[task] for task in sources if task in copies), None)
        if like is None:
            return None
        longer = copy.copy(chain)
        names = {a: b for x, y in copies.items() for a, b in zip(x.writes, y.writes, strict=True)}
        for task in sources:
            if task not in copies:
                names |= {buffer: replace(buffer) for buffer in task.writes}
                twin = copies[task] = _renamed(task, names)
                is_root = longer.producers.keys().isdisjoint(twin.reads)
                if not (longer.adopts(twin, like) if is_root else longer.admits(twin)):
                    return None
        self._copies[longer] = copies
        return longer if longer.admits(_renamed(reader, names)) else None
