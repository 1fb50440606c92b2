"""Turns instructions into a program's commands, with each kernel in its standard form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from thalweg._compiler.flatten import Copy, Goto, Instruction, Label
from thalweg._compiler.loops import blocked, simplest_loops, standard_form
from thalweg._compiler.represent import in_tiles
from thalweg._compiler.tasks import OpaqueTask, SweepTask, Task
from thalweg._core import dtypes, kernel
from thalweg._core.program import Buffer, Command, Jump, Launch, Sweep
from thalweg._core.sizes import product
from thalweg._core.symbolic import Size, Symbol, substitute, symbols
from thalweg._core.tiles import Tiles


class Commands:
    """
    Args:
        homes: The buffer in which each merged buffer lives.
        whole_sweeps: Whether the device takes a sweep as one kernel.
    """

    def __init__(
        self,
        code: Sequence[Instruction],
        homes: Mapping[Buffer, Buffer],
        tiles: Mapping[Buffer, Tiles],
        *,
        tidy_loops: bool,
        whole_sweeps: bool,
    ) -> None:
        self._homes, self._tidy_loops, self._whole_sweeps = homes, tidy_loops, whole_sweeps
        self._tiles = {
            buffer: (tiles[self._home(buffer)], self._home(buffer))
            for buffer in (*tiles, *homes)
            if self._home(buffer) in tiles
        }
        # The command at which each instruction takes effect.
        self.places = list(accumulate(map(self._is_kept, code), initial=0))
        self._labels = {x: self.places[at] for at, x in enumerate(code) if isinstance(x, Label)}
        self.commands = list(map(self._command, filter(self._is_kept, code)))

    def _home(self, buffer: Buffer) -> Buffer:
        return self._homes.get(buffer, buffer)

    def _at_home(self, launch: Launch) -> Launch:
        return replace(launch, buffers=tuple(map(self._home, launch.buffers)))

    def _is_kept(self, instruction: Instruction) -> bool:
        if isinstance(instruction, Copy):
            return self._home(instruction.source) is not self._home(instruction.target)
        return not isinstance(instruction, Label)

    def _command(self, instruction: Instruction) -> Command:
        match instruction:
            case Goto(label=label, unless=condition, trips=trips):
                return Jump(self._labels[label], condition and self._home(condition), trips)
            case Copy(source=source, target=target):
                return self._copy(source, target)
            case OpaqueTask(kernel=code, reads=reads, writes=writes, sizes=sizes, label=name):
                launch = Launch(code, (*reads, *writes), sizes, name, source=instruction.source)
                return self._at_home(launch)
            case SweepTask():
                sweep = self._sweep(instruction)
                return _as_one_kernel(sweep) if self._whole_sweeps else sweep
        assert isinstance(instruction, Task)
        return self._launch(instruction)

    def _launch(self, task: Task) -> Launch:
        code = in_tiles(task.kernel, self._tiles) if self._tiles else task.kernel
        if self._tidy_loops:
            # Many threads want their neighbours along the last axis, whatever the cache does.
            code = simplest_loops(code) if self._whole_sweeps else blocked(simplest_loops(code))
        launch = standard_form(code)
        label = " ".join(task.labels) or "move"
        return self._at_home(replace(launch, label=label, grows=task.grows, source=task.source))

    def _copy(self, source: Buffer, target: Buffer) -> Launch:
        size = product(target.dims)
        if source in self._tiles or target in self._tiles:
            axes, (index,) = kernel.new_axes([size])
            ends = (kernel.Load(target.dtype, buffer, index) for buffer in (target, source))
            return self._launch(Task(kernel.Kernel(axes, (kernel.Store(*ends),)), ("copy",)))
        item_size = dtypes.stored_type(target.dtype).size
        size *= target.dtype.size // item_size
        code = _plain_copy(item_size, size == 1)
        return self._at_home(Launch(code, (source, target), () if size == 1 else (size,), "copy"))

    def _sweep(self, task: SweepTask) -> Sweep:
        launches = list(map(self._launch, task.tasks))
        uses = [(buffer, at) for at, each in enumerate(launches) for buffer in each.buffers]
        firsts, lasts = dict(reversed(uses)), dict(uses)
        lifetimes = {buffer: (firsts[buffer], lasts[buffer]) for buffer in task.own}
        return Sweep(task.slices, task.number, launches, lifetimes, task.writes[-1])


@cache
def _plain_copy(item_size: int, is_scalar: bool) -> kernel.Kernel:
    """One kernel copies every buffer that has elements of this size."""
    dtype, count = dtypes.integer_type(item_size), Symbol("n0")
    axes = () if is_scalar else (Symbol("i0", extent=count.value),)
    index = axes[0].value if axes else 0
    store = kernel.Store(kernel.Load(dtype, 1, index), kernel.Load(dtype, 0, index))
    return kernel.Kernel(axes, (store,), buffers=(dtype, dtype), sizes=(count,) if axes else ())


def _as_one_kernel(sweep: Sweep) -> Launch:
    used = (buffer for launch in sweep.launches for buffer in launch.buffers)
    outer = list(dict.fromkeys(buffer for buffer in used if buffer not in sweep.lifetimes))
    numbers = {buffer: at for at, buffer in enumerate(outer)}
    # A slice's buffer takes the place of a dead one of its own kind.
    slots: list[Buffer] = []
    for buffer, (first, _) in sorted(sweep.lifetimes.items(), key=lambda item: item[1]):
        dead = (at for at, old in enumerate(slots) if sweep.lifetimes[old][1] < first)
        kind = buffer.dtype, buffer.bytes
        slot = next((at for at in dead if (slots[at].dtype, slots[at].bytes) == kind), len(slots))
        slots[slot : slot + 1] = [buffer]
        numbers[buffer] = len(outer) + slot

    sizes = [sweep.slices, *(slot.bytes for slot in slots)]
    sizes += [size for launch in sweep.launches for size in launch.sizes]
    given = sorted({symbol for size in sizes for symbol in symbols(size)} - {sweep.number}, key=str)
    own = [Symbol(f"m{at}", least=int(symbol.bounds[0])) for at, symbol in enumerate(given)]
    names: dict[Symbol, Size] = {old: new.value for old, new in zip(given, own, strict=True)}
    axis = Symbol("each_slice", extent=substitute(sweep.slices, names))
    names[sweep.number] = axis.value

    def part(launch: Launch) -> kernel.SweepPart:
        assert isinstance(launch.kernel, kernel.Kernel)
        values = tuple(substitute(size, names) for size in launch.sizes)
        return kernel.SweepPart(launch.kernel, tuple(numbers[b] for b in launch.buffers), values)

    def stored(slot: Buffer) -> tuple[dtypes.DType, Size]:
        dtype = dtypes.stored_type(slot.dtype)
        return dtype, substitute(slot.bytes // dtype.size, names)

    local = tuple(map(stored, slots))
    kinds = tuple(dtypes.stored_type(buffer.dtype) for buffer in outer)
    code = kernel.SweepKernel(axis, tuple(map(part, sweep.launches)), kinds, local, tuple(own))
    label = ", ".join(launch.label for launch in sweep.launches)
    values = tuple(symbol.value for symbol in given)
    return Launch(code, tuple(outer), values, label, source=sweep.launches[0].source)
