"""A program with a value for every symbol: its buffers have places, and its commands are linked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from thalweg._compiler.memory import place
from thalweg._core.kernel import Kernel, extent
from thalweg._core.program import Buffer, Command, Jump, Launch, Program, Sweep, launches_of
from thalweg._core.sizes import show
from thalweg._core.symbolic import Symbol, evaluate
from thalweg._devices import backend
from thalweg._devices.backend import Backend, JumpCommand, LaunchCommand, Place, SweepCommand
from thalweg._runtime.profiler import Activity


class Placement:
    """Region 0 is the arena, and each of the `external` buffers is a region after it."""

    def __init__(
        self,
        program: Program,
        external: Sequence[Buffer],
        sizes: dict[Symbol, int],
        workers: int,
        kernels: Mapping[Launch, Any],
    ) -> None:
        self._program, self._sizes, self._kernels = program, sizes, kernels
        self.shapes: dict[Buffer, tuple[int, ...]] = {}
        self.places: dict[Buffer, Place] = {}
        for command in program.commands:
            if isinstance(command, Sweep):
                needed = self._pack(command.lifetimes, backend.SCRATCH)
                self.shapes[command.scratch] = (needed * workers,)
        self.temporary_bytes = self._pack(program.lifetimes, 0)
        self.places |= {b: Place(at, 0, self._length(b)) for at, b in enumerate(external, 1)}
        self.commands = list(map(self._bound, program.commands))

    def _length(self, buffer: Buffer) -> int:
        if buffer not in self.shapes:
            self.shapes[buffer] = tuple(int(evaluate(size, self._sizes)) for size in buffer.dims)
        shape, tiles = self.shapes[buffer], self._program.tiles.get(buffer)
        return math.prod(shape if tiles is None else tiles.stored_shape(shape)) * buffer.dtype.size

    def _pack(self, lifetimes: Mapping[Buffer, tuple[int, int]], region: int) -> int:
        lengths = {buffer: self._length(buffer) for buffer in lifetimes}
        offsets, total = place(lifetimes, lengths)
        self.places |= {b: Place(region, offset, lengths[b]) for b, offset in offsets.items()}
        return total

    def _bound(self, command: Command) -> backend.AnyCommand:
        if isinstance(command, Jump):
            trips = None if command.trips is None else evaluate(command.trips, self._sizes)
            flag = self.places[command.unless] if command.unless else None
            return JumpCommand(command.target, flag, trips)
        if isinstance(command, Launch):
            return self._launch(command, None)
        launches = [self._launch(launch, command.number.value) for launch in command.launches]
        slices = evaluate(command.slices, self._sizes)
        return SweepCommand(slices, launches, self.places[command.scratch])

    def _launch(self, launch: Launch, number: object) -> LaunchCommand:
        places = tuple(self.places[buffer] for buffer in launch.buffers)
        sizes = tuple(None if n == number else evaluate(n, self._sizes) for n in launch.sizes)
        return LaunchCommand(self._kernels[launch], places, sizes, launch.grows is not None)


class Layout(Placement):
    """A placement that a device has linked."""

    def __init__(
        self,
        program: Program,
        external: Sequence[Buffer],
        sizes: dict[Symbol, int],
        device: Backend,
        kernels: Mapping[Launch, Any],
    ) -> None:
        super().__init__(program, external, sizes, device.workers, kernels)
        self.executable = device.link(self.commands)
        self.arena_size = self.temporary_bytes + self.executable.workspace

    @cached_property
    def activities(self) -> list[Activity | None]:
        """What each command is, for the profiler."""
        return [None if isinstance(c, Jump) else self._activity(c) for c in self._program.commands]

    def _activity(self, command: Launch | Sweep) -> Activity:
        sizes, slices = self._sizes, 1
        if isinstance(command, Sweep):
            sizes, slices = sizes | {command.number: 0}, evaluate(command.slices, sizes)

        def own_sizes(launch: Launch) -> dict[Symbol, int]:
            values = (evaluate(size, sizes) for size in launch.sizes)
            return dict(zip(launch.kernel.sizes, values, strict=True))

        launches = launches_of(command)
        flops = slices * sum(evaluate(each.kernel.flops, own_sizes(each)) for each in launches)
        main = max(launches, key=lambda each: evaluate(each.kernel.work, own_sizes(each)))
        nests = main.kernel.nests if isinstance(main.kernel, Kernel) else []
        loops = [show(evaluate(extent(a), own_sizes(main)) for a in nest) for nest in nests]
        shape = " over ".join(loops) + (f" in each of {slices} slices" if slices > 1 else "")
        name = ", ".join(launch.label for launch in launches)
        return Activity("kernel", name, shape, flops, main.source)
