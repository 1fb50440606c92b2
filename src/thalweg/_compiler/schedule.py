"""Puts tasks in order, so that as many results as possible can overwrite what they replace."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence

from thalweg._compiler.tasks import AnyTask, ControlTask, Region, Task, can_stop
from thalweg._core.program import Buffer


def schedule(region: Region, destinations: Sequence[Buffer | None], *, delay_writes: bool) -> None:
    """Sorts `region` by its dependencies. `destinations` is where each result will end up."""
    for task in region.tasks:
        for inner in task.regions:
            is_body = isinstance(task, ControlTask) and task.is_loop and inner is task.regions[1]
            schedule(inner, task.writes if is_body else (), delay_writes=delay_writes)
    producer = {buffer: at for at, task in enumerate(region.tasks) for buffer in task.writes}
    required = [{producer[b] for b in task.reads if b in producer} for task in region.tasks]
    # Checks and loops keep their order, since an earlier check may be what stops a later loop.
    stops = [at for at, task in enumerate(region.tasks) if can_stop(task)]
    for earlier, later in itertools.pairwise(stops):
        required[later].add(earlier)
    preferred = [set[int]() for _ in region.tasks]
    if delay_writes:
        replaced = dict(zip(region.results, destinations, strict=False))
        preferred = _readers_first(region.tasks, replaced, stops[-1:])
    region.tasks = [region.tasks[at] for at in _sorted(required, preferred)]


def _readers_first(
    tasks: list[AnyTask], replaced: dict[Buffer, Buffer | None], last_stop: list[int]
) -> list[set[int]]:
    readers: dict[Buffer | None, list[int]] = defaultdict(list)
    for at, task in enumerate(tasks):
        for buffer in task.reads:
            readers[buffer].append(at)
    preferred = []
    for at, task in enumerate(tasks):
        old = [replaced[buffer] for buffer in task.writes if replaced.get(buffer)]
        waits = set(last_stop if old else ())
        if isinstance(task, Task):
            old += task.starts_from.values()
        preferred.append(waits.union(*(readers[buffer] for buffer in old)) - {at})
    return preferred


def _sorted(required: list[set[int]], preferred: list[set[int]]) -> list[int]:
    """The earliest task that waits for nothing; failing that, for nothing that is required."""
    waits = [[set(before) for before in required], [set(before) for before in preferred]]
    followers: dict[int, set[int]] = defaultdict(set)
    for at in range(len(required)):
        for before in required[at] | preferred[at]:
            followers[before].add(at)
    ready = [(bool(preferred[at]), at) for at in range(len(required)) if not required[at]]
    heapq.heapify(ready)
    order: dict[int, None] = {}
    while ready:
        _, at = heapq.heappop(ready)
        if at not in order:
            order[at] = None
            for follower in followers[at]:
                for kind in waits:
                    kind[follower].discard(at)
                if not waits[0][follower]:
                    heapq.heappush(ready, (bool(waits[1][follower]), follower))
    assert len(order) == len(required), "the tasks depend on each other in a cycle"
    return list(order)
