"""Runs a chain of kernels slice by slice, so that what passes between them never leaves the cache.

Kernels that work row by row can share slices although they cannot merge: softmax and layer
normalisation then make one pass over memory, and attention holds only a slice of its scores.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from thalweg._compiler.chains import (
    MIN_SLICES,
    Chain,
    Limits,
    is_batch,
    is_product,
    typical,
    typical_volume,
    written_point,
)
from thalweg._compiler.recompute import Recomputation
from thalweg._compiler.tasks import AnyTask, Region, SweepTask, Task, all_regions, by_depth
from thalweg._core import dtypes, kernel
from thalweg._core.kernel import Expr, Load
from thalweg._core.program import Buffer
from thalweg._core.sizes import ceil_divide, product
from thalweg._core.symbolic import Size, Symbol, substitute

# In elements of the largest buffer that the chain's kernels pass on.
_SMALLEST_CHAIN = 1 << 16
# A product packs its other operand again for each slice, which this many rows repay.
_PRODUCT_ROWS = 96


def _swept(chain: Chain, readers: dict[Buffer, set[AnyTask | None]]) -> Sequence[AnyTask]:
    tasks = list(chain.members)
    largest = max(map(chain.limits.measure, tasks))
    has_reduction = any(task.kernel.reduction and not is_product(task) for task in tasks)
    if len(tasks) < 2 or not (has_reduction or chain.recomputes) or largest < _SMALLEST_CHAIN:
        return tasks
    slicing = _Slicing(chain, largest)
    if typical(slicing.slices) < MIN_SLICES:
        return tasks
    own = {
        buffer: Buffer(buffer.dtype, slicing.extents(producer))
        for buffer, producer in chain.producers.items()
        if readers[buffer] <= chain.members.keys()
    }
    reads = dict.fromkeys(b for task in tasks for b in task.reads if b not in chain.producers)
    writes = [b for b in chain.producers if b not in own] + [Buffer(dtypes.uint8, (0,))]
    sliced = [slicing.applied(task, own) for task in tasks]
    return [SweepTask(slicing.slices, slicing.number, sliced, [*own.values()], [*reads], writes)]


class _Slicing:
    """A slice is one index of the outer dimensions, a piece of the next, and all of the rest."""

    def __init__(self, chain: Chain, largest: int) -> None:
        self._chain = chain
        first = next(iter(chain.members.values()))
        extents = {dimension: kernel.extent(first[dimension]) for dimension in chain.dimensions}
        total = typical_volume([first[dimension] for dimension in extents])
        rows = max(chain.limits.usual_slice * total // largest, 1)
        *self._outer, self._cut = chain.dimensions
        products = filter(is_product, chain.members)
        if not all(is_batch(task, chain.members[task][self._cut]) for task in products):
            most = chain.limits.largest_slice * 4 * total // largest
            rows = max(min(_PRODUCT_ROWS, most), rows)
        while self._outer and typical(extents[self._cut]) * 2 <= rows:
            if not isinstance(extents[self._cut], int):
                break
            rows //= typical(extents[self._cut])
            self._cut = self._outer.pop()
        whole = extents[self._cut]
        pieces = ceil_divide(whole, rows)
        if isinstance(whole, int):
            # Equal pieces have a constant size, which gives better kernels.
            near = range(max(whole // rows, 1), whole // max(rows // 2, 1) + 1)
            pieces = next((count for count in near if whole % count == 0), pieces)
        grid = [*(extents[dimension] for dimension in self._outer), pieces]
        self.slices: Size = product(grid)
        self.number = Symbol("slice")
        *self._fixed, piece = kernel.unflatten(self.number.value, grid)
        self._start = piece * whole // pieces
        self._length = (piece + 1) * whole // pieces - self._start
        self._room = ceil_divide(whole, pieces)

    def extents(self, task: Task) -> tuple[Size, ...]:
        """The shape of a buffer that holds one slice of what `task` writes."""
        axes = self._chain.members[task]
        shrunk = {axes[dimension]: 1 for dimension in self._outer} | {axes[self._cut]: self._room}
        return tuple(shrunk.get(axis, kernel.extent(axis)) for axis in task.kernel.axes)

    def applied(self, task: Task, own: dict[Buffer, Buffer]) -> Task:
        axes = self._chain.members[task]
        inner, (within,) = kernel.new_axes([self._length])
        values = dict(zip((axes[dimension] for dimension in self._outer), self._fixed, strict=True))
        values[axes[self._cut]] = self._start + within
        local = dict.fromkeys(values, 0) | {axes[self._cut]: within}

        def change(expr: Expr) -> Expr:
            if not isinstance(expr, Load) or expr.buffer not in own:
                return kernel.reindexed(expr, values)
            producer = self._chain.producers[expr.buffer]
            sliced = [self._chain.members[producer][each] for each in (*self._outer, self._cut)]
            pairs = zip(producer.kernel.axes, written_point(expr, producer), strict=True)
            point = [substitute(at, local if axis in sliced else values) for axis, at in pairs]
            buffer = own[expr.buffer]
            return replace(expr, buffer=buffer, index=kernel.flatten(point, buffer.dims))

        kept = {axis: () for axis in values} | {axes[self._cut]: inner}
        nest = tuple(new for axis in task.kernel.axes for new in kept.get(axis, (axis,)))
        return replace(task, kernel=replace(task.kernel.rewritten(change), axes=nest))


def sweep(root: Region, limits: Limits) -> None:
    for region in list(all_regions(root)):
        groups = [group for _, group in sorted(_chains(region, limits), key=lambda pair: pair[0])]
        readers: dict[Buffer, set[AnyTask | None]] = defaultdict(set)
        for buffer in region.results:
            readers[buffer].add(None)
        for group in groups:
            for task in group.members if isinstance(group, Chain) else [group]:
                for buffer in task.reads:
                    readers[buffer].add(task)
        region.tasks = [
            task
            for group in groups
            for task in (_swept(group, readers) if isinstance(group, Chain) else [group])
        ]


def _chains(region: Region, limits: Limits) -> list[tuple[int, Chain | AnyTask]]:
    """A task joins only the latest chain that it reads from, so no cycle can form."""
    groups: list[tuple[int, Chain | AnyTask]] = []
    made_in: dict[Buffer, int] = {}
    recomputation = Recomputation(region if limits.takes_products else Region())
    for position, task in by_depth(region.tasks):
        if task in recomputation.tasks:
            continue
        sources = recomputation.sources(task)
        reads = [buffer for each in (*sources, task) for buffer in each.reads]
        home = max((made_in.get(buffer, -1) for buffer in reads), default=-1)
        latest = groups[home][1] if home >= 0 else None
        if not isinstance(task, Task) or not task.is_dense or task.starts_from:
            home = len(groups)
            groups.append((position, task))
        elif sources:
            for at in range(max(home, 0), len(groups)):
                chain = groups[at][1]
                if isinstance(chain, Chain) and (longer := recomputation.extended(chain, task)):
                    home, groups[at] = at, (groups[at][0], longer)
                    break
            else:
                home = len(groups)
                groups.append((position, recomputation.started[task]))
        elif not (isinstance(latest, Chain) and not latest.recomputes and latest.admits(task)):
            home = len(groups)
            groups.append((position, Chain(task, limits)))
        made_in.update(dict.fromkeys(task.writes, home))
    return groups
