"""Merges kernels that run over the same elements.

This puts a bias and activation, or a whole optimizer update, at the end of the product that
feeds it, and gives a value with several users one kernel instead of one for each.
"""

from __future__ import annotations

from dataclasses import replace

from thalweg._compiler.emulation.kernels import emulate
from thalweg._compiler.tasks import AnyTask, Region, Task, all_regions, by_depth
from thalweg._core import kernel
from thalweg._core.kernel import Expr, Load
from thalweg._core.program import Buffer
from thalweg._core.symbolic import Size, quotients

_MAX_EXPRESSIONS = 200
# Kernels this small cost more to launch and compile than to run, so unrelated ones merge too.
_TINY = 16


def fuse(root: Region) -> None:
    for region in list(all_regions(root)):
        region.tasks = _merge(region.tasks)
    regions = list(all_regions(root))
    needed = {buffer for region in regions for buffer in region.results}
    needed.update(buffer for region in regions for task in region.tasks for buffer in task.reads)
    for region in regions:
        tasks = (_without_dead_stores(task, needed) for task in region.tasks)
        region.tasks = [task for task in tasks if task is not None]


def _merge(tasks: list[AnyTask]) -> list[AnyTask]:
    """A task joins a group only if all that it reads is ready there, so no cycle can form."""
    groups: list[AnyTask] = []
    positions: list[int] = []
    producer: dict[Buffer, int] = {}
    latest_of_size: dict[Size, int] = {}
    for position, task in by_depth(tasks):
        ready_at = max((producer.get(buffer, -1) for buffer in task.reads), default=-1)
        home = None
        if isinstance(task, Task) and task.is_dense:
            size = kernel.volume(task.kernel.axes)
            for candidate in (ready_at, latest_of_size.get(size, -1)):
                merged = _joined(groups[candidate], task) if candidate >= max(ready_at, 0) else None
                if merged is not None:
                    home, groups[candidate] = candidate, merged
                    break
            if home is None and task.kernel.reduction is None:
                latest_of_size[size] = len(groups)
        if home is None:
            home = len(groups)
            groups.append(task)
            positions.append(position)
        producer.update(dict.fromkeys(task.writes, home))
    return [groups[at] for at in sorted(range(len(groups)), key=positions.__getitem__)]


def _joined(group: AnyTask, task: Task) -> Task | None:
    if not isinstance(group, Task) or not group.is_dense or task.kernel.reduction is not None:
        return None
    host, guest = group.kernel, task.kernel
    size = kernel.volume(host.axes)
    is_related = not {*group.reads, *group.writes}.isdisjoint(task.reads)
    if size != kernel.volume(guest.axes) or not (is_related or size in range(_TINY + 1)):
        return None
    if sum(len(emulate(code).expressions) for code in (host, guest)) > _MAX_EXPRESSIONS:
        return None
    position = host.stores[0].target.index
    extents = [kernel.extent(axis) for axis in guest.axes]
    if extents == [kernel.extent(axis) for axis in host.axes]:
        point: tuple[Size, ...] = tuple(axis.value for axis in host.axes)
    else:
        point = kernel.unflatten(position, extents)
    values = dict(zip(guest.axes, point, strict=True))
    stored = {
        x.target.buffer: x.value for x in host.stores if x.target.buffer not in group.starts_from
    }

    def at_host_point(expr: Expr) -> Expr:
        expr = kernel.reindexed(expr, values)
        is_same_element = isinstance(expr, Load) and expr.index == position and not expr.offset
        return stored.get(expr.buffer, expr) if is_same_element else expr  # type: ignore[attr-defined]

    moved = guest.rewritten(at_host_point)
    merged = replace(host, stores=host.stores + moved.stores)
    needed = [*(load.buffer for load in moved.loads), *task.starts_from.values()]
    if not set(needed).isdisjoint(group.writes):
        return None
    if _divisions(merged) > _divisions(host) + _divisions(guest):
        return None
    labels = tuple(dict.fromkeys(group.labels + task.labels))
    starts_from = {**group.starts_from, **task.starts_from}
    return replace(group, kernel=merged, labels=labels, starts_from=starts_from)


def _divisions(code: kernel.Kernel) -> int:
    indices = {index for expr in code.expressions for index in kernel.indices_of(expr)}
    return len({quotient for index in indices for quotient in quotients(index)})


def _without_dead_stores(task: AnyTask, needed: set[Buffer]) -> AnyTask | None:
    if not isinstance(task, Task) or not task.is_dense or needed.issuperset(task.writes):
        return task
    stores = tuple(store for store in task.kernel.stores if store.target.buffer in needed)
    starts_from = {target: x for target, x in task.starts_from.items() if target in needed}
    code = replace(task.kernel, stores=stores)
    return replace(task, kernel=code, starts_from=starts_from) if stores else None
