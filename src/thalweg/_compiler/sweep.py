"""Runs a chain of kernels slice by slice, so that what passes between them never leaves the cache.

Kernels that work row by row can share slices although they cannot merge: softmax and layer
normalisation then make one pass over memory, and attention holds only a slice of its scores.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from thalweg._compiler.tasks import AnyTask, Region, SweepTask, Task, all_regions, by_depth
from thalweg._core import dtypes, kernel
from thalweg._core.kernel import Expr, Load
from thalweg._core.program import Buffer
from thalweg._core.sizes import ceil_divide, example, product
from thalweg._core.symbolic import Size, Symbol, stride, substitute, symbols

# In elements of the largest buffer that the chain's kernels pass on.
_SLICE = 1 << 12
_LARGEST_SLICE = 1 << 17
_SMALLEST_CHAIN = 1 << 16
_MIN_SLICES = 4
# A product packs its other operand again for each slice, which this many rows repay.
_PRODUCT_ROWS = 96
_MAX_KERNELS = 24

# For each dimension along which a chain can be sliced, one kernel's own axis.
Axes = dict[int, Symbol]


def _typical(size: Size) -> int:
    """A size that varies may well grow."""
    return size if isinstance(size, int) else max(example(size), 64)


def _volume(axes: Sequence[Symbol]) -> int:
    return int(product(_typical(kernel.extent(axis)) for axis in axes))


def _is_product(task: Task) -> bool:
    return "Contract" in task.labels and task.kernel.reduction is not None


def _sliceable(task: Task) -> list[Symbol]:
    """Slicing an axis along which a reduction's vectors would run leaves them too short."""
    code = task.kernel
    inside = kernel.walk([code.reduction] if code.reduction else [])
    loads = [x for x in inside if isinstance(x, Load)]
    reduced = set(code.reduction.axes if code.reduction else ())
    loads = [load for load in loads if symbols(load.index) & reduced]
    axes = code.axes[:-1] if _is_product(task) else code.axes
    return [axis for axis in axes if all(stride(load.index, axis) != 1 for load in loads)]


def _point(load: Load, producer: Task) -> kernel.Point:
    """The point at which the producer wrote the element that `load` reads."""
    return kernel.unflatten(load.index, [kernel.extent(axis) for axis in producer.kernel.axes])


class _Chain:
    def __init__(self, task: Task) -> None:
        self.members: dict[Task, Axes] = {task: dict(enumerate(_sliceable(task)))}
        self.dimensions = list(self.members[task])
        self.producers = dict.fromkeys(task.writes, task)

    def _shared_axes(self, task: Task) -> Axes:
        """The dimensions along which every point of `task` reads only its own slice."""
        own = {axis.value: axis for axis in _sliceable(task)}
        found: dict[int, set[Symbol | None]] = defaultdict(set)
        for load in task.kernel.loads:
            if load.buffer in self.producers:
                producer = self.producers[load.buffer]
                point = dict(zip(producer.kernel.axes, _point(load, producer), strict=True))
                for dimension in self.dimensions:
                    theirs = self.members[producer][dimension]
                    axis = None if load.offset else own.get(point[theirs])  # type: ignore[arg-type]
                    found[dimension].add(axis if axis and axis.extent == theirs.extent else None)
        pairs = [(dimension, axes.pop()) for dimension, axes in found.items() if len(axes) == 1]
        shared = {dimension: axis for dimension, axis in pairs if axis is not None}
        return shared if len(set(shared.values())) == len(shared) else {}

    def admits(self, task: Task) -> bool:
        shared = self._shared_axes(task)
        rows = _volume(list(shared.values()))
        largest = max(_volume(member.kernel.axes) for member in (*self.members, task))
        if rows < _MIN_SLICES or largest // rows > _LARGEST_SLICE:
            return False
        everyone = self.members | {task: shared}
        products = [(t, [everyone[t][d] for d in shared]) for t in everyone if _is_product(t)]
        if len(everyone) > _MAX_KERNELS or not all(_gains(*pair) for pair in products):
            return False
        self.members, self.dimensions = everyone, list(shared)
        self.producers |= dict.fromkeys(task.writes, task)
        return True

    def swept(self, readers: dict[Buffer, set[AnyTask | None]]) -> Sequence[AnyTask]:
        tasks = list(self.members)
        largest = max(_volume(task.kernel.axes) for task in tasks)
        has_reduction = any(task.kernel.reduction and not _is_product(task) for task in tasks)
        if len(tasks) < 2 or not has_reduction or largest < _SMALLEST_CHAIN:
            return tasks
        slicing = _Slicing(self, largest)
        if _typical(slicing.slices) < _MIN_SLICES:
            return tasks
        own = {
            buffer: Buffer(buffer.dtype, slicing.extents(producer))
            for buffer, producer in self.producers.items()
            if readers[buffer] <= self.members.keys()
        }
        reads = dict.fromkeys(b for task in tasks for b in task.reads if b not in self.producers)
        writes = [b for b in self.producers if b not in own] + [Buffer(dtypes.uint8, (0,))]
        sliced = [slicing.applied(task, own) for task in tasks]
        return [
            SweepTask(slicing.slices, slicing.number, sliced, [*own.values()], [*reads], writes)
        ]


def _gains(task: Task, axes: list[Symbol]) -> bool:
    """Whether each slice of a product has a matrix of its own, or a small one as attention has."""
    code = task.kernel
    assert code.reduction is not None
    loads = [x for x in kernel.walk([code.reduction]) if isinstance(x, Load)]
    matrices = [load for load in loads if code.axes[-1] in symbols(load.index)]
    if any(symbols(load.index) & set(axes) for load in matrices):
        return True
    is_packed = any(load.panel_width for load in matrices)
    narrowest = min(_volume(code.reduction.axes), _volume(code.axes[-1:]))
    widest = max(_volume(code.reduction.axes), _volume(code.axes[-1:]))
    return not is_packed and widest >= 8 * narrowest and _volume(axes) >= 8 * narrowest


class _Slicing:
    """A slice is one index of the outer dimensions, a piece of the next, and all of the rest."""

    def __init__(self, chain: _Chain, largest: int) -> None:
        self._chain = chain
        first = next(iter(chain.members.values()))
        extents = {dimension: kernel.extent(first[dimension]) for dimension in chain.dimensions}
        total = _volume([first[dimension] for dimension in extents])
        rows = max(_SLICE * total // largest, 1)
        if any(map(_is_product, chain.members)):
            rows = max(min(_PRODUCT_ROWS, _LARGEST_SLICE * 4 * total // largest), rows)
        *self._outer, self._cut = chain.dimensions
        while self._outer and _typical(extents[self._cut]) * 2 <= rows:
            if not isinstance(extents[self._cut], int):
                break
            rows //= _typical(extents[self._cut])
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
            pairs = zip(producer.kernel.axes, _point(expr, producer), strict=True)
            point = [substitute(at, local if axis in sliced else values) for axis, at in pairs]
            buffer = own[expr.buffer]
            return replace(expr, buffer=buffer, index=kernel.flatten(point, buffer.dims))

        kept = {axis: () for axis in values} | {axes[self._cut]: inner}
        nest = tuple(new for axis in task.kernel.axes for new in kept.get(axis, (axis,)))
        return replace(task, kernel=replace(task.kernel.rewritten(change), axes=nest))


def sweep(root: Region) -> None:
    regions = list(all_regions(root))
    readers: dict[Buffer, set[AnyTask | None]] = defaultdict(set)
    for region in regions:
        for buffer in region.results:
            readers[buffer].add(None)
        for task in region.tasks:
            for buffer in task.reads:
                readers[buffer].add(task)
    for region in regions:
        groups = sorted(_chains(region.tasks), key=lambda pair: pair[0])
        region.tasks = [
            task
            for _, group in groups
            for task in (group.swept(readers) if isinstance(group, _Chain) else [group])
        ]


def _chains(tasks: list[AnyTask]) -> list[tuple[int, _Chain | AnyTask]]:
    """A task joins only the latest chain that it reads from, so no cycle can form."""
    groups: list[tuple[int, _Chain | AnyTask]] = []
    made_in: dict[Buffer, int] = {}
    for position, task in by_depth(tasks):
        home = max((made_in.get(buffer, -1) for buffer in task.reads), default=-1)
        latest = groups[home][1] if home >= 0 else None
        if not isinstance(task, Task) or not task.is_dense or task.starts_from:
            home = len(groups)
            groups.append((position, task))
        elif not (isinstance(latest, _Chain) and latest.admits(task)):
            home = len(groups)
            groups.append((position, _Chain(task)))
        made_in.update(dict.fromkeys(task.writes, home))
    return groups
