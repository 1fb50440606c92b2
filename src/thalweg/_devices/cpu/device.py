"""The CPU behind the device interface."""

from __future__ import annotations

import ctypes
import zlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thalweg._core import dtypes, memory
from thalweg._core.cache import SharingCache
from thalweg._core.dtypes import DType
from thalweg._core.program import PlainKernel
from thalweg._core.symbolic import Size, Symbol, evaluate
from thalweg._core.tensor import Array
from thalweg._devices import backend
from thalweg._devices.backend import (
    AnyCommand,
    HostBackend,
    JumpCommand,
    Outcome,
    Place,
    SweepCommand,
    Timeline,
)
from thalweg._devices.cpu import jit, machine, team
from thalweg._devices.cpu.emit import emit
from thalweg._devices.cpu.points import ALL_TASKS
from thalweg._devices.cpu.pool import Pool
from thalweg._devices.cpu.product_plan import panel_shape
from thalweg._devices.cpu.target import Target, host_target

_SPARE_KERNELS = 256
# A kernel that does less than this is over before optimising it could be repaid.
_WORTH_OPTIMISING = 300

Pairs = list[tuple[int, int]]


@dataclass(eq=False)
class _NativeKernel:
    # The text is several times the size of the code, and only `explain` reads it.
    compressed_source: bytes
    library: Any
    sizes: tuple[Symbol, ...]
    tasks: Size
    work: Size

    @property
    def source(self) -> str:
        return zlib.decompress(self.compressed_source).decode()


def _pair(place: Place) -> tuple[int, int]:
    is_scratch = place.region == backend.SCRATCH
    return machine.SCRATCH if is_scratch else place.region + machine.FIRST_REGION, place.offset


def _number(size: int | None) -> tuple[int, int]:
    return (machine.SLICE, 0) if size is None else (machine.NOTHING, size)


class _NativeProgram:
    """Commands in the form that `machine.py` reads."""

    workspace = 0

    def __init__(self, device: CpuDevice, commands: Sequence[AnyCommand]) -> None:
        self._device = device
        # These keep the kernels and the sweeps' words in memory.
        self._commands = commands
        self._bodies: list[_NativeProgram] = []
        headers: list[int] = []
        arguments: list[int] = []
        self.most_arguments = 1
        self.work = 0
        for command in commands:
            header, pairs = self._encoded(command)
            headers += [*header, machine.COMMAND_WORDS * len(commands) + len(arguments), len(pairs)]
            arguments += [word for pair in pairs for word in pair]
            self.most_arguments = max(self.most_arguments, len(pairs))
            self.work += header[machine.WORK]
        self._words = array("q", headers + arguments)
        self.address = self._words.buffer_info()[0]

    def _encoded(self, command: AnyCommand) -> tuple[list[int], Pairs]:
        if isinstance(command, JumpCommand):
            flag = [_pair(command.unless)] if command.unless else []
            return [machine.JUMP, command.target, 0, 0], flag
        if isinstance(command, SweepCommand):
            return self._encoded_sweep(command)
        kernel, places, sizes, _ = command
        values = {symbol: size or 0 for symbol, size in zip(kernel.sizes, sizes, strict=True)}
        tasks = ALL_TASKS if None in sizes else evaluate(kernel.tasks, values)
        work = min(evaluate(kernel.work, values), 2**50)
        pairs = [*map(_pair, places), *map(_number, sizes)]
        return [machine.LAUNCH, kernel.library["kernel"], tasks, work], pairs

    def _encoded_sweep(self, command: SweepCommand) -> tuple[list[int], Pairs]:
        body = _NativeProgram(self._device, command.launches)
        self._bodies.append(body)
        pairs = [_number(body.address), (machine.TABLE, 0), _number(len(command.launches))]
        pairs += [_number(body.most_arguments), _pair(command.scratch)]
        pairs.append(_number(command.scratch.size // self._device.workers))
        work = min(body.work * command.slices, 2**50)
        return [machine.LAUNCH, self._device.runtime["sweep"], command.slices, work], pairs

    def run(
        self, regions: Sequence[Array], start: int, timeline: Timeline | None
    ) -> tuple[Outcome, int]:
        arrays = array("Q", map(id, regions))
        log = None if timeline is None else array("q", [1]) * machine.LOG_WORDS
        result = self._device.run_anywhere(
            self.address,
            len(self._commands),
            *arrays.buffer_info(),
            start,
            self.most_arguments,
            0 if log is None else log.buffer_info()[0],
        )
        if log is not None and timeline is not None:
            timeline += [(log[at], log[at + 1] * 10**9 + log[at + 2]) for at in range(1, log[0], 3)]
        return Outcome(result % 4), result // 4


class CpuDevice(HostBackend):
    prefers_numpy = True

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self._kernels: SharingCache[_NativeKernel] = SharingCache(_SPARE_KERNELS)
        self._routines: dict[str, Any] = {}
        self.runtime = jit.load(machine.source(target), target, ["run", "sweep", "copy", "work"])
        self.run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 9)(self.runtime["run"])
        self.pool = Pool(self.runtime["work"])

    @property
    def workers(self) -> int:
        return self.pool.size

    def run_anywhere(self, *arguments: int) -> int:
        """Runs a program on the pool's threads, or on those that the caller has lent."""
        openmp = backend.lent_threads.get()
        if openmp is None:
            return self.run(self.pool.address(), *arguments)
        threads = min(openmp.threads(), self.workers)
        return team.run(openmp, threads, self.target, self.runtime, *arguments)

    def supports(self, dtype: DType) -> bool:
        if dtype is dtypes.float16:
            return self.target.has_float16
        return super().supports(dtype)

    def panel_width(self, dtype: DType, columns: int) -> int:
        return panel_shape(dtype, columns, self.target).width

    def compile(self, kernel: PlainKernel) -> _NativeKernel:
        key = str(kernel)
        return self._kernels.get(key) or self._kernels.put(key, self._load(kernel))

    def _load(self, kernel: PlainKernel) -> _NativeKernel:
        emitted = emit(kernel, self.target)
        for name, source in emitted.routines.items():
            if name not in self._routines:
                self._routines.setdefault(name, jit.load(source, self.target, [name]))
        imports = {name: self._routines[name][name] for name in emitted.routines}
        is_tiny = kernel.work in range(_WORTH_OPTIMISING)
        library = jit.load(emitted.source, self.target, ["kernel"], imports, optimise=not is_tiny)
        text = zlib.compress("\n".join([emitted.source, *emitted.routines.values()]).encode(), 1)
        return _NativeKernel(text, library, kernel.sizes, emitted.tasks, kernel.work)

    def copy(self, source: Array, destination: Array) -> None:
        """Copies bytes with all the threads."""
        pieces, rest = divmod(len(source), machine.COPY_PIECE)
        header = [machine.LAUNCH, self.runtime["copy"], pieces, len(source)]
        pairs = [machine.FIRST_REGION, 0, machine.FIRST_REGION + 1, 0]
        words = array("q", [*header, machine.COMMAND_WORDS, 2, *pairs])
        arrays = array("Q", [id(source), id(destination)])
        self.run(self.pool.address(), words.buffer_info()[0], 1, *arrays.buffer_info(), 0, 2, 0)
        destination[len(source) - rest :] = source[len(source) - rest :]

    def link(self, commands: Sequence[AnyCommand]) -> _NativeProgram:
        return _NativeProgram(self, commands)


def create() -> CpuDevice:
    device = CpuDevice(host_target())
    memory.large_copier = device.copy
    return device
