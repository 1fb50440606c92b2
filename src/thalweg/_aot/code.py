"""Writes a plan as one LLVM module: the JIT's kernels, and a function that calls them in turn."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from thalweg._aot import helpers
from thalweg._aot.image import STATE_UNIT, Image, rounded_up
from thalweg._aot.plan import Plan
from thalweg._core.kernel import Kernel, SortKernel
from thalweg._core.program import Launch, PlainKernel
from thalweg._devices import backend
from thalweg._devices.backend import AnyCommand, JumpCommand, LaunchCommand, Place, SweepCommand
from thalweg._devices.cpu.emit import write_body
from thalweg._devices.cpu.llvm_text import Function, Value, module, size_of
from thalweg._devices.cpu.points import ALL_TASKS, LINE_BYTES, KernelFunction
from thalweg._devices.cpu.target import Target
from thalweg._devices.cpu.workers import flushing_subnormals
from thalweg._runtime.layout import Placement

WEIGHTS_SECTION = ".rodata.weights"


class Status(enum.IntEnum):
    OK = 0
    CHECK_FAILED = 1
    NULL_ARGUMENT = 2


class _Kernel(KernelFunction):
    """Keeps its arrays, such as panels, in the arena, since an app's threads may have small stacks.

    Their address follows its other arguments.
    """

    def __init__(self, code: PlainKernel, name: str, target: Target) -> None:
        super().__init__(code, target, name)
        self.slots = len(code.buffers) + len(code.sizes) + 1
        self.can_fail = isinstance(code, Kernel) and code.fails is not None
        self.workspace_bytes = 0
        self._workspace = self.address_at(self.slots - 1)
        write_body(self, code)

    def allocate(self, kind: str, count: int) -> Value:
        if count == 1:
            return super().allocate(kind, count)
        address = self.offset(self._workspace, "i8", self.workspace_bytes)
        self.workspace_bytes += rounded_up(count * size_of(kind))
        return address


class _Body(Function):
    """Runs the commands, and stops at the first that fails.

    Args:
        homes: For each region after the arena, the argument in which it lies and its offset there.
            None stands for the weights.
    """

    def __init__(
        self,
        arguments: int,
        homes: Sequence[tuple[int | None, int]],
        placement: Placement,
        slots: int,
    ) -> None:
        super().__init__("commands", "i32", ["ptr"] * arguments)
        self._table = self.allocate("i64", slots)
        self._homes = [(arguments - 1, 0), *homes]
        self._workspace = Place(0, placement.temporary_bytes, 0)
        for at, command in enumerate(placement.commands):
            self._enter(f"command{at}")
            self._command(command, at)
        self._enter(f"command{len(placement.commands)}")
        self.close(self.constant(Status.OK, "i32"))

    def _enter(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._start(label)

    def _address(self, place: Place) -> Value:
        argument, start = self._homes[place.region]
        base = _weights(self) if argument is None else self.arguments[argument]
        return self.offset(base, "i8", start + place.offset)

    def _command(self, command: AnyCommand, at: int) -> None:
        if isinstance(command, JumpCommand):
            is_taken = self.constant(True, "i1")
            if command.unless is not None:
                is_taken = self.load(self._address(command.unless), "i8").equals(0)
            self.do(f"br {is_taken}, label %command{command.target}, label %past{at}")
            self._start(f"past{at}")
        elif isinstance(command, SweepCommand):
            with self.loop(0, command.slices) as number:
                for launch in command.launches:
                    self._launch(_within(launch, command.scratch), number)
        else:
            self._launch(command, None)

    def _launch(self, launch: LaunchCommand, slice_number: Value | None) -> None:
        kernel: _Kernel = launch.kernel
        words: list[Value | int | None] = [*map(self._address, launch.buffers)]
        words += [slice_number if size is None else size for size in launch.sizes]
        if kernel.workspace_bytes:
            words.append(self._address(self._workspace))
        for slot, word in enumerate(words):
            self.store(self.offset(self._table, "i64", slot), *self.matched(word))
        failed = self.call(kernel.name, "i32", self._table, *self.matched(0, ALL_TASKS, 0))
        if kernel.can_fail:
            with self.when(failed > 0):
                self.finish(self.constant(Status.CHECK_FAILED, "i32"))


def _weights(f: Function) -> Value:
    return Value(f, "@weights", "ptr")


def _blank_weights(size: int) -> str:
    """`externally_initialized` keeps LLVM from counting on the zeros."""
    return (
        f"@weights = internal externally_initialized constant [{max(size, 1)} x i8] "
        f'zeroinitializer, section "{WEIGHTS_SECTION}", align {LINE_BYTES}\n'
    )


def _within(launch: LaunchCommand, scratch: Place) -> LaunchCommand:
    """One thread runs all slices, so they share one scratch."""

    def moved(place: Place) -> Place:
        is_own = place.region == backend.SCRATCH
        return Place(scratch.region, scratch.offset + place.offset, place.size) if is_own else place

    return launch._replace(buffers=tuple(map(moved, launch.buffers)))


def _refuse_null(f: Function, pointer: Value) -> None:
    with f.when(pointer.equals(Value(f, "null", "ptr"))):
        f.finish(f.constant(Status.NULL_ARGUMENT, "i32"))


def _init(name: str, state_bytes: int) -> Function:
    f = Function(f"{name}_init", "i32", ["ptr"])
    if state_bytes:
        _refuse_null(f, f.arguments[0])
        with f.loop(0, state_bytes, STATE_UNIT) as at:
            piece = f.load(f.offset(_weights(f), "i8", at), "i8", STATE_UNIT)
            f.store(f.offset(f.arguments[0], "i8", at), piece)
    f.close(f.constant(Status.OK, "i32"))
    return f


def _run(name: str, body: Function, sizes: Sequence[int], target: Target) -> Function:
    """An argument that has no bytes may be null."""
    f = Function(f"{name}_run", "i32", ["ptr"] * len(sizes))
    for argument, size in zip(f.arguments, sizes, strict=True):
        if size:
            _refuse_null(f, argument)
    *others, arena = f.arguments
    aligned = f.offset(arena, "i8", -arena.convert("ptrtoint", "i64") & LINE_BYTES - 1)
    with flushing_subnormals(f, target):
        status = f.call(body.name, "i32", *others, aligned)
    f.close(status)
    return f


def _kernels(launches: Sequence[Launch], target: Target) -> dict[Launch, _Kernel]:
    distinct: dict[str, _Kernel] = {}
    kernels = {}
    for launch in launches:
        assert isinstance(launch.kernel, Kernel | SortKernel)
        key = str(launch.kernel)
        if key not in distinct:
            distinct[key] = _Kernel(launch.kernel, f"kernel{len(distinct)}", target)
        kernels[launch] = distinct[key]
    return kernels


class Code:
    """The module, in which the weights are still zeros."""

    def __init__(self, name: str, plan: Plan, image: Image, target: Target) -> None:
        passed = [*plan.inputs, *plan.program.outputs]
        state = {variable.buffer for variable in plan.state}
        homes: list[tuple[int | None, int]] = [(at, 0) for at in range(len(passed))]
        homes += [(len(passed) if b in state else None, at) for b, at in image.offsets.items()]
        by_launch = _kernels(plan.program.launches, target)
        placement = Placement(plan.program, [*passed, *image.offsets], plan.sizes, 1, by_launch)

        kernels = list(dict.fromkeys(by_launch.values()))
        needed = placement.temporary_bytes + max((k.workspace_bytes for k in kernels), default=0)
        # The extra line lets the code align the arena, wherever the caller has put it.
        self.arena_bytes = needed + LINE_BYTES
        sizes = [*(placement.places[b].size for b in passed), image.state_bytes, self.arena_bytes]
        self.largest_argument = max(sizes)

        body = _Body(len(sizes), homes, placement, max((k.slots for k in kernels), default=1))
        routines = [routine for kernel in kernels for routine in kernel.routines.values()]
        private = [body, *kernels, *dict.fromkeys(routines), *helpers.needed_on(target)]
        public = _init(name, image.state_bytes), _run(name, body, sizes, target)
        self.source = module(*public, private=private) + _blank_weights(image.size)
