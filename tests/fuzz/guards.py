"""A CPU device on which each buffer of each kernel lies between two pages that cannot be touched.

A buffer can be flush with only one of its guards, so every command runs twice, once at each end.
The slack at the other end holds a pattern, which must survive. A stray access kills the process.
"""

import contextlib
import ctypes
import dataclasses
import itertools
import mmap
from functools import cache
from unittest import mock

import numpy as np

from thalweg import _devices
from thalweg._devices.backend import JumpCommand, Outcome, Place, SweepCommand, bytes_of
from thalweg._devices.cpu import tiled_product
from thalweg._devices.cpu.device import CpuDevice
from thalweg._devices.cpu.llvm_text import size_of
from thalweg._devices.cpu.target import TARGETS, host_target

# Wide enough that an access which is off by whole rows still lands in it.
_GUARD_BYTES = 1 << 24
_PATTERN = 0xA5
# Kernels read this to find their scratch memory.
_at_end = ctypes.c_int64()
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


@cache
def _fenced(pages, number):
    """The `number`th block of this many pages."""
    size = pages * mmap.PAGESIZE
    mapping = mmap.mmap(-1, size + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    whole = np.frombuffer(mapping, np.uint8)
    for start in (0, _GUARD_BYTES + size):
        assert _protect(whole.ctypes.data + start, _GUARD_BYTES, 0) == 0
    return whole[_GUARD_BYTES : _GUARD_BYTES + size]


def _staged(size, number, at_end):
    """Memory for a buffer, and the slack beside it."""
    block = _fenced(1 << (size // mmap.PAGESIZE).bit_length(), number)
    block[:] = _PATTERN
    cut = len(block) - size
    return (block[cut:], block[:cut]) if at_end else (block[:size], block[size:])


def _launches(command):
    """A sweep is written out, so that what it keeps in scratch memory is guarded too."""
    if not isinstance(command, SweepCommand):
        return [command]
    return [
        launch._replace(sizes=tuple(number if size is None else size for size in launch.sizes))
        for number in range(command.slices)
        for launch in command.launches
    ]


class _GuardedCommand:
    def __init__(self, link, command):
        launches = _launches(command)
        self._places = [*dict.fromkeys(place for each in launches for place in each.buffers)]
        own = {place: Place(at, 0, place.size) for at, place in enumerate(self._places)}
        self._native = link([x._replace(buffers=tuple(map(own.get, x.buffers))) for x in launches])

    def run(self, regions):
        # Scratch memory, whose region is negative, holds nothing before or after its sweep.
        homes = {
            at: bytes_of(regions[region])[offset : offset + size]
            for at, (region, offset, size) in enumerate(self._places)
            if region >= 0
        }
        for at_end in (False, True):
            _at_end.value = at_end
            staged = [_staged(place.size, at, at_end) for at, place in enumerate(self._places)]
            for at, home in homes.items():
                staged[at][0][:] = home
            outcome, _ = self._native.run([buffer for buffer, _ in staged], 0, None)
            is_intact = all((slack == _PATTERN).all() for _, slack in staged)
            assert is_intact, "a kernel wrote outside its buffer"
        for at, home in homes.items():
            # An input may be read-only.
            if not np.array_equal(home, staged[at][0]):
                home[:] = staged[at][0]
        return outcome


class _GuardedProgram:
    workspace = 0

    def __init__(self, link, commands):
        self._commands = [
            command if isinstance(command, JumpCommand) else _GuardedCommand(link, command)
            for command in commands
        ]

    def run(self, regions, start, timeline):
        at = start
        while at < len(self._commands):
            command = self._commands[at]
            if isinstance(command, JumpCommand):
                flag = command.unless
                at = (
                    at + 1
                    if flag and bytes_of(regions[flag.region])[flag.offset]
                    else command.target
                )
            elif command.run(regions) is Outcome.FAILED:
                return Outcome.FAILED, at
            else:
                at += 1
        return Outcome.DONE, at


class _GuardedScratch(tiled_product._Scratch):
    """What a product keeps on the stack, such as its packed panels, lies between guards instead."""

    def __init__(self, plan, f):
        numbers, on_stack = itertools.count(), f.allocate

        def allocate(kind, count):
            if count == 1:
                return on_stack(kind, count)
            size, number = size_of(kind) * count, ("stack", next(numbers))
            first, last = (_staged(size, number, at_end)[0].ctypes.data for at_end in (False, True))
            flag = f.constant(ctypes.addressof(_at_end)).convert("inttoptr", "ptr")
            return (f.load(flag, "i64") * (last - first) + first).convert("inttoptr", "ptr")

        with mock.patch.object(f, "allocate", allocate):
            super().__init__(plan, f)


class GuardedCpu(CpuDevice):
    def _load(self, kernel):
        """With no work to share it runs on one thread, which has the scratch memory to itself."""
        with mock.patch.object(tiled_product, "_Scratch", _GuardedScratch):
            return dataclasses.replace(super()._load(kernel), work=0)

    def link(self, commands):
        return _GuardedProgram(super().link, commands)


@cache
def instruction_sets():
    """Those that this processor can run, by name."""
    host = host_target()
    return {
        name: host if target.vector_bytes == host.vector_bytes else target
        for name, target in TARGETS.items()
        if target.is_x86 == host.is_x86 and target.vector_bytes <= host.vector_bytes
    }


@cache
def _device(name):
    return GuardedCpu(instruction_sets()[name])


@contextlib.contextmanager
def guarded(name):
    """What is first compiled for the CPU in this block is for that instruction set, and guarded."""
    with mock.patch.object(_devices, "load", lambda _: _device(name)):
        yield
