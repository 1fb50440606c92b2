"""Gives a program its sizes and its memory, and runs it on a device."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from thalweg import _devices
from thalweg._core import dtypes
from thalweg._core.cache import BoundedCache
from thalweg._core.errors import ResourceExhaustedError, locate
from thalweg._core.program import Buffer, Jump, Launch, Program
from thalweg._core.settings import counters
from thalweg._core.source import user_source
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Array
from thalweg._devices.interface import Device, Memory, Outcome, Timeline
from thalweg._runtime import profiler
from thalweg._runtime.layout import Layout

_REMEMBERED_LAYOUTS = 64
_FIRST_CAPACITY = 2
# Each thread keeps its largest arena, which all programs share.
_spare = threading.local()


class Launcher:
    def __init__(self, program: Program, device_name: str, capacities: Iterable[Symbol]) -> None:
        self.program = program
        self._device_name = device_name
        self._capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._layouts: BoundedCache[Layout] = BoundedCache(_REMEMBERED_LAYOUTS)
        used = {buffer for launch in program.launches for buffer in launch.buffers}
        used.update(c.unless for c in program.commands if isinstance(c, Jump) and c.unless)
        self.used = [at for at, buffer in enumerate(program.inputs) if buffer in used]
        inputs = [program.inputs[at] for at in self.used]
        self._external = [*program.outputs, *inputs, *program.constants]

    @cached_property
    def device(self) -> Device:
        return _devices.load(self._device_name)

    @cached_property
    def kernels(self) -> dict[Launch, Any]:
        with profiler.timed("compiler", "generating code"):
            return {launch: self.device.compile(launch.kernel) for launch in self.program.launches}

    @cached_property
    def _constants(self) -> list[Memory]:
        return list(map(self.device.upload, self.program.constants.values()))

    def private_copy(self, array: Array) -> Array:
        memory = self.device.allocate(array.nbytes)
        copy = self.device.download(memory, dtypes.as_dtype(array.dtype), array.shape)
        copy[...] = array
        return copy

    def layout(self, sizes: dict[Symbol, int]) -> Layout:
        sizes = self._capacities | sizes
        key = tuple(sizes.values())
        return self._layouts.get(key) or self._layouts.put(
            key, Layout(self.program, self._external, sizes, self.device, self.kernels)
        )

    def run(self, inputs: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array] | None:
        """The outputs, or None if a check failed. Updated inputs are written in place."""
        if not self.program.commands and not self.program.outputs:
            return []
        try:
            return self._run(inputs, self._capacities | sizes)
        except MemoryError as error:
            exhausted = ResourceExhaustedError(None, None, f"out of memory. {error}")
            locate(exhausted, "a compiled function", user_source())
            raise exhausted from None

    def _run(self, inputs: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array] | None:
        device, layout = self.device, self.layout(sizes)
        uploaded = {at: device.upload(inputs[at]) for at in self.used}
        arena_size, arena = self._take_arena(layout.arena_size)
        results = [device.allocate(layout.places[buffer].size) for buffer in self.program.outputs]
        regions = [arena, *results, *uploaded.values(), *self._constants]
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
        _spare.arena = device, arena_size, arena
        for at in self.program.updated:
            if uploaded.get(at, inputs[at]) is not inputs[at]:
                inputs[at][...] = self._view(layout, regions, self.program.inputs[at])
        outputs = enumerate(self.program.outputs, 1)
        return [device.download(regions[at], b.dtype, layout.shapes[b]) for at, b in outputs]

    def _take_arena(self, needed: int) -> tuple[int, Memory]:
        """Takes the spare arena away, in case a signal handler runs another program meanwhile."""
        owner, size, arena = _spare.__dict__.pop("arena", (None, 0, None))
        if owner is self.device and size >= needed:
            return size, arena
        del arena
        return needed, self.device.allocate(needed)

    def _view(self, layout: Layout, regions: Sequence[Memory], buffer: Buffer) -> Array:
        region, offset, size = layout.places[buffer]
        raw_bytes = self.device.download(regions[region], dtypes.uint8, (offset + size,))
        return raw_bytes[offset:].view(buffer.dtype._numpy).reshape(layout.shapes[buffer])

    def _grow(
        self, old: Layout, regions: list[Memory], position: int, sizes: dict[Symbol, int]
    ) -> Layout:
        """Enlarges a list's capacity, and moves what is live into memory laid out for that."""
        launch = self.program.commands[position]
        assert isinstance(launch, Launch) and launch.grows is not None
        # The kernel has stored the size that it needs, in the last of its buffers.
        needed = int(self._view(old, regions, launch.buffers[-1]).item())
        self._capacities[launch.grows] = sizes[launch.grows] = max(2 * sizes[launch.grows], needed)
        new = self.layout(sizes)
        lengths = [new.arena_size, *(new.places[buffer].size for buffer in self.program.outputs)]
        blocks = [np.zeros(length, np.uint8) for length in lengths]
        live = [
            b for b, (first, last) in self.program.lifetimes.items() if first <= position <= last
        ]
        for buffer in live + self.program.outputs:
            region, offset, size = new.places[buffer]
            target = blocks[region][offset : offset + size].view(buffer.dtype._numpy)
            corner = tuple(map(slice, old.shapes[buffer]))
            target.reshape(new.shapes[buffer])[corner] = self._view(old, regions, buffer)
        regions[: len(blocks)] = map(self.device.upload, blocks)
        return new
