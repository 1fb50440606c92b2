"""Finds the dimensions along which a chain of kernels can be cut into independent slices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from thalweg._compiler.tasks import Task
from thalweg._core import kernel
from thalweg._core.kernel import Load
from thalweg._core.sizes import example, product
from thalweg._core.symbolic import Size, Symbol, stride, symbols

MIN_SLICES = 4
_MAX_KERNELS = 24


class Limits(NamedTuple):
    """Slices are measured in elements of the largest buffer that the chain's kernels pass on."""

    usual_slice: int
    largest_slice: int
    takes_products: bool

    def measure(self, task: Task) -> int:
        """A group's threads share a reduction's terms, so there those count too."""
        nests = task.kernel.nests[:1] if self.takes_products else task.kernel.nests
        return typical_volume([axis for nest in nests for axis in nest])


# A slice is held in a processor's cache, or in the local memory of a group of threads.
CACHE = Limits(1 << 12, 1 << 17, takes_products=True)
GROUP = Limits(1 << 11, 1 << 13, takes_products=False)

# For each dimension along which a chain can be sliced, one kernel's own axis.
Axes = dict[int, Symbol]


def typical(size: Size) -> int:
    """A size that varies may well grow."""
    return size if isinstance(size, int) else max(example(size), 64)


def typical_volume(axes: Sequence[Symbol]) -> int:
    return int(product(typical(kernel.extent(axis)) for axis in axes))


def is_product(task: Task) -> bool:
    return "Contract" in task.labels and task.kernel.reduction is not None


def _sliceable(task: Task) -> list[Symbol]:
    """Slicing an axis along which a reduction's vectors would run leaves them too short."""
    code = task.kernel
    inside = kernel.walk([code.reduction] if code.reduction else [])
    loads = [x for x in inside if isinstance(x, Load)]
    reduced = set(code.reduction.axes if code.reduction else ())
    loads = [load for load in loads if symbols(load.index) & reduced]
    axes = code.axes[:-1] if is_product(task) else code.axes
    return [axis for axis in axes if all(stride(load.index, axis) != 1 for load in loads)]


def written_point(load: Load, producer: Task) -> kernel.Point:
    """The point at which the producer wrote the element that `load` reads."""
    return kernel.unflatten(load.index, [kernel.extent(axis) for axis in producer.kernel.axes])


class Chain:
    """One that `recomputes` is there to save memory, so its slices need not fit the cache."""

    def __init__(self, task: Task, limits: Limits = CACHE, *, recomputes: bool = False) -> None:
        self.limits = limits
        self.recomputes = recomputes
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
                point = dict(zip(producer.kernel.axes, written_point(load, producer), strict=True))
                for dimension in self.dimensions:
                    theirs = self.members[producer][dimension]
                    axis = None if load.offset else own.get(point[theirs])  # type: ignore[arg-type]
                    found[dimension].add(axis if axis and axis.extent == theirs.extent else None)
        pairs = [(dimension, axes.pop()) for dimension, axes in found.items() if len(axes) == 1]
        shared = {dimension: axis for dimension, axis in pairs if axis is not None}
        return shared if len(set(shared.values())) == len(shared) else {}

    def admits(self, task: Task) -> bool:
        return self._add(task, self._shared_axes(task))

    def _add(self, task: Task, shared: Axes) -> bool:
        rows = typical_volume(list(shared.values()))
        largest = max(map(self.limits.measure, (*self.members, task)))
        if rows < MIN_SLICES:
            return False
        if largest // rows > self.limits.largest_slice and not self.recomputes:
            return False
        everyone = self.members | {task: shared}
        products = [(t, [everyone[t][d] for d in shared]) for t in everyone if is_product(t)]
        if products and not self.limits.takes_products:
            return False
        if len(everyone) > _MAX_KERNELS or not all(_gains(*pair) for pair in products):
            return False
        self.members, self.dimensions = everyone, list(shared)
        self.producers = self.producers | dict.fromkeys(task.writes, task)
        return True

    def adopts(self, task: Task, like: Task) -> bool:
        """Takes in a task that reads nothing of the chain's, sliced as a member of its shape is."""
        pairs = dict(zip(like.kernel.axes, task.kernel.axes, strict=False))
        extents = [list(map(kernel.extent, each.kernel.axes)) for each in (like, task)]
        if extents[0] != extents[1]:
            return False
        return self._add(task, {d: pairs[self.members[like][d]] for d in self.dimensions})


def _matrices(code: kernel.Kernel) -> list[Load]:
    assert code.reduction is not None
    loads = [x for x in kernel.walk([code.reduction]) if isinstance(x, Load)]
    return [load for load in loads if code.axes[-1] in symbols(load.index)]


def is_batch(task: Task, axis: Symbol) -> bool:
    """Whether a product has another matrix for each index of the axis."""
    return any(axis in symbols(load.index) for load in _matrices(task.kernel))


def _gains(task: Task, axes: list[Symbol]) -> bool:
    """Whether each slice of a product has a matrix of its own, or a small one as attention has."""
    code = task.kernel
    assert code.reduction is not None
    if any(is_batch(task, axis) for axis in axes):
        return True
    is_packed = any(load.panel_width for load in _matrices(code))
    narrowest = min(typical_volume(code.reduction.axes), typical_volume(code.axes[-1:]))
    widest = max(typical_volume(code.reduction.axes), typical_volume(code.axes[-1:]))
    return not is_packed and widest >= 8 * narrowest and typical_volume(axes) >= 8 * narrowest
