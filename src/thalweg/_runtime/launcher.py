"""Gives a program its sizes and its memory, and runs it on a device."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thalweg._core.cache import BoundedCache
from thalweg._core.program import Buffer, Launch, Program
from thalweg._core.settings import counters
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Array
from thalweg._devices.backend import Backend, Memory, Outcome, Timeline
from thalweg._runtime import profiler
from thalweg._runtime.layout import Layout

_REMEMBERED_LAYOUTS = 64
_FIRST_CAPACITY = 2


class Launcher:
    def __init__(self, program: Program, backend: Backend, capacities: Iterable[Symbol]) -> None:
        self.program, self.backend = program, backend
        self._capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._layouts: BoundedCache[Layout] = BoundedCache(_REMEMBERED_LAYOUTS)
        used = program.used_buffers
        self.used = [at for at, buffer in enumerate(program.inputs) if buffer in used]
        inputs = [program.inputs[at] for at in self.used]
        self._external = [*program.outputs, *inputs, *program.constants]

    @cached_property
    def kernels(self) -> dict[Launch, Any]:
        with profiler.timed("compiler", "generating code"):
            return {launch: self.backend.compile(launch.kernel) for launch in self.program.launches}

    @cached_property
    def _constants(self) -> list[Memory]:
        return list(map(self.backend.memory_of, self.program.constants.values()))

    def layout(self, sizes: dict[Symbol, int]) -> Layout:
        sizes = self._capacities | sizes
        key = tuple(sizes.values())
        return self._layouts.get(key) or self._layouts.put(
            key, Layout(self.program, self._external, sizes, self.backend, self.kernels)
        )

    def run(self, inputs: Sequence[Any], sizes: dict[Symbol, int]) -> list[Any] | None:
        """The outputs, or None if a check failed. Updated inputs are written in place."""
        if not self.program.commands and not self.program.outputs:
            return []
        sizes = self._capacities | sizes
        backend, layout = self.backend, self.layout(sizes)
        given = [backend.memory_of(inputs[at]) for at in self.used]
        arena_size, arena = self._take_arena(layout.arena_size)
        regions = [arena, *self._new_outputs(layout), *given, *self._constants]
        outcome, position, profile = Outcome.PAUSED, 0, profiler.current
        counters["kernels_run"] += len(self.kernels)
        while outcome is not Outcome.DONE:
            counters["device_calls"] += 1
            timeline: Timeline | None = None if profile is None else []
            outcome, position = layout.executable.run(regions, position, timeline)
            for (at, start), (_, stop) in itertools.pairwise(timeline or ()):
                if profile is not None and (activity := layout.activities[at]) is not None:
                    profile.note(activity, start, stop)
            if outcome is Outcome.FAILED:
                failed = self.program.commands[position]
                if not isinstance(failed, Launch) or failed.grows is None:
                    return None
                layout = self._grow(layout, regions, position, sizes)
        backend.spare.arena = arena_size, arena
        outputs = enumerate(self.program.outputs, 1)
        return [backend.array_in(regions[at], b.dtype, layout.shapes[b]) for at, b in outputs]

    def _new_outputs(self, layout: Layout) -> list[Memory]:
        return [self.backend.allocate(layout.places[b].size) for b in self.program.outputs]

    def _take_arena(self, needed: int) -> tuple[int, Memory]:
        """Takes the spare arena away, in case a signal handler runs another program meanwhile."""
        size, arena = vars(self.backend.spare).pop("arena", (-1, None))
        if size >= needed:
            return size, arena
        del arena
        return needed, self.backend.allocate(needed)

    def _read(self, layout: Layout, regions: Sequence[Memory], buffer: Buffer) -> Array:
        region, offset, size = layout.places[buffer]
        stored = np.empty(size // buffer.dtype.size, buffer.dtype._numpy)
        self.backend.read(regions[region], offset, stored)
        shape, tiles = layout.shapes[buffer], self.program.tiles.get(buffer)
        return stored.reshape(shape) if tiles is None else tiles.restore(stored, shape)

    def _grow(
        self, old: Layout, regions: list[Memory], position: int, sizes: dict[Symbol, int]
    ) -> Layout:
        """Enlarges a list's capacity, and moves what is live into memory laid out for that."""
        launch = self.program.commands[position]
        assert isinstance(launch, Launch) and launch.grows is not None
        # The kernel has stored the size that it needs, in the last of its buffers.
        needed = int(self._read(old, regions, launch.buffers[-1]).item())
        self._capacities[launch.grows] = sizes[launch.grows] = max(2 * sizes[launch.grows], needed)
        new = self.layout(sizes)
        blocks = [self.backend.allocate(new.arena_size), *self._new_outputs(new)]
        live = [
            b for b, (first, last) in self.program.lifetimes.items() if first <= position <= last
        ]
        for buffer in live + self.program.outputs:
            larger = np.zeros(new.shapes[buffer], buffer.dtype._numpy)
            larger[tuple(map(slice, old.shapes[buffer]))] = self._read(old, regions, buffer)
            region, offset, _ = new.places[buffer]
            tiles = self.program.tiles.get(buffer)
            self.backend.write(blocks[region], offset, tiles.arrange(larger) if tiles else larger)
        regions[: len(blocks)] = blocks
        return new
