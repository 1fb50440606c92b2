"""The CPU behind the device interface."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes
from thalweg._core.cache import BoundedCache
from thalweg._core.dtypes import DType
from thalweg._core.program import AnyKernel
from thalweg._core.symbolic import Size, Symbol, evaluate
from thalweg._core.tensor import Array
from thalweg._devices.cpu import jit, machine
from thalweg._devices.cpu.emit import emit
from thalweg._devices.cpu.pool import Pool
from thalweg._devices.cpu.target import Target, host_target
from thalweg._devices.interface import HostMemoryDevice, JumpCommand, LaunchCommand, Outcome, Place

_LOADED_KERNELS = 4096


class _NativeKernel(NamedTuple):
    source: str
    library: Any
    sizes: tuple[Symbol, ...]
    tasks: Size
    work: Size


class _NativeProgram:
    """Commands in the form that `machine.py` reads."""

    def __init__(self, device: CpuDevice, commands: Sequence[LaunchCommand | JumpCommand]) -> None:
        self._device = device
        # This keeps the kernels loaded.
        self._commands = commands
        headers: list[int] = []
        arguments: list[int] = []
        self._most_arguments = 1
        for command in commands:
            if isinstance(command, JumpCommand):
                header = [machine.JUMP, command.target, 0, 0]
                places: tuple[Place, ...] = (command.unless,) if command.unless else ()
                sizes: tuple[int, ...] = ()
            else:
                kernel, places, sizes = command
                values = dict(zip(kernel.sizes, sizes, strict=True))
                tasks, work = (evaluate(size, values) for size in (kernel.tasks, kernel.work))
                header = [machine.LAUNCH, kernel.library["kernel"], tasks, min(work, 2**60)]
            pairs = [(place.region + 1, place.offset) for place in places] + [(0, n) for n in sizes]
            headers += [*header, machine.COMMAND_WORDS * len(commands) + len(arguments), len(pairs)]
            arguments += [word for pair in pairs for word in pair]
            self._most_arguments = max(self._most_arguments, len(pairs))
        self._words = array("q", headers + arguments)

    def run(self, regions: Sequence[Array], start: int) -> tuple[Outcome, int]:
        addresses = array("Q", [0, *[region.__array_interface__["data"][0] for region in regions]])
        result = self._device.run(
            self._device.pool.address(),
            self._words.buffer_info()[0],
            len(self._commands),
            addresses.buffer_info()[0],
            start,
            self._most_arguments,
        )
        return Outcome(result % 4), result // 4


class CpuDevice(HostMemoryDevice):
    def __init__(self, target: Target) -> None:
        self.target = target
        self._kernels: BoundedCache[_NativeKernel] = BoundedCache(_LOADED_KERNELS)
        library = self._runtime = jit.load(machine.source(target), target, ["run", "work"])
        self.run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(library["run"])
        self.pool = Pool(library["work"])

    def supports(self, dtype: DType) -> bool:
        if dtype is dtypes.float16:
            return self.target.has_float16
        return dtype in dtypes.REALS or dtype.is_bool

    def compile(self, kernel: AnyKernel) -> _NativeKernel:
        key = str(kernel)
        loaded = self._kernels.get(key)
        if loaded is None:
            source, tasks = emit(kernel, self.target)
            library = jit.load(source, self.target, ["kernel"])
            loaded = self._kernels.put(
                key, _NativeKernel(source, library, kernel.sizes, tasks, kernel.work)
            )
        return loaded

    def link(self, commands: Sequence[LaunchCommand | JumpCommand]) -> _NativeProgram:
        return _NativeProgram(self, commands)


def create() -> CpuDevice:
    return CpuDevice(host_target())
