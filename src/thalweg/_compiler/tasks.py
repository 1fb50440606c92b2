"""Kernels over named buffers, nested in loops and branches, before they are put in order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from thalweg._core.kernel import Kernel, SortKernel, VendorKernel
from thalweg._core.program import Buffer
from thalweg._core.source import Source
from thalweg._core.symbolic import Size, Symbol


@dataclass(eq=False)
class Region:
    tasks: list[AnyTask] = field(default_factory=list)
    results: list[Buffer] = field(default_factory=list)


@dataclass(eq=False)
class Task:
    """A kernel whose loads and stores name `Buffer`s."""

    kernel: Kernel
    labels: tuple[str, ...]
    # Whether each point writes its own element of every result, so that others can join in.
    is_dense: bool = False
    # For each result that is written only in part, the buffer that it starts as a copy of.
    starts_from: Mapping[Buffer, Buffer] = field(default_factory=dict)
    grows: Symbol | None = None
    source: Source | None = None
    regions: tuple[Region, ...] = ()

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.target.buffer for store in self.kernel.stores))

    @cached_property
    def reads(self) -> list[Buffer]:
        buffers = [load.buffer for load in self.kernel.loads if load.buffer not in self.writes]
        return list(dict.fromkeys([*self.starts_from.values(), *buffers]))


@dataclass(eq=False)
class OpaqueTask:
    """A kernel into which nothing can be fused. It takes whole buffers, in row-major order."""

    kernel: SortKernel | VendorKernel
    label: str
    reads: list[Buffer]
    writes: list[Buffer]
    sizes: tuple[Size, ...]
    source: Source | None
    regions: tuple[Region, ...] = ()


@dataclass(eq=False)
class SweepTask:
    """Tasks that run slice by slice, as a `Sweep` does. The last of `writes` is its scratch."""

    slices: Size
    number: Symbol
    tasks: list[Task]
    own: list[Buffer]
    reads: list[Buffer]
    writes: list[Buffer]
    regions: tuple[Region, ...] = ()


@dataclass(eq=False)
class ControlTask:
    """A branch, whose operand is its condition, or a loop, whose operands start `writes`."""

    is_loop: bool
    operands: list[Buffer]
    regions: tuple[Region, ...]
    writes: list[Buffer]
    trips: Size | None = None

    @cached_property
    def reads(self) -> list[Buffer]:
        inner = [task for region in self.regions for task in region.tasks]
        own = {*self.writes, *(buffer for task in inner for buffer in task.writes)}
        used = [buffer for task in inner for buffer in task.reads]
        used += [buffer for region in self.regions for buffer in region.results]
        return list(dict.fromkeys(b for b in (*self.operands, *used) if b not in own))


AnyTask: TypeAlias = Task | OpaqueTask | SweepTask | ControlTask


def by_depth(tasks: list[AnyTask]) -> list[tuple[int, AnyTask]]:
    """Tasks as early as their inputs allow, so that small side inputs precede a large kernel."""
    ready: dict[Buffer, int] = {}
    depths: list[int] = []
    earlier = None
    # A merged task can stand after its readers, so one pass may not be enough.
    while depths != earlier:
        earlier, depths, last_stop = depths, [], 0
        for task in tasks:
            depth = max((ready.get(buffer, 0) for buffer in task.reads), default=0)
            if can_stop(task):
                depth = last_stop = max(depth, last_stop)
            depths.append(depth)
            ready.update(dict.fromkeys(task.writes, depth + 1))
    return sorted(enumerate(tasks), key=lambda pair: depths[pair[0]])


def can_stop(task: AnyTask) -> bool:
    """Whether the task is a check, a loop or a branch. These keep their order."""
    if isinstance(task, Task):
        return task.kernel.fails is not None and task.grows is None
    return isinstance(task, ControlTask)


def all_regions(region: Region) -> Iterator[Region]:
    yield region
    for task in region.tasks:
        for inner in task.regions:
            yield from all_regions(inner)
