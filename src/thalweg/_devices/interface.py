"""What a device provides. It sees buffers and kernels, and no TensorFlow op."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from thalweg._core.dtypes import DType
from thalweg._core.memory import aligned_bytes
from thalweg._core.program import AnyKernel
from thalweg._core.tensor import Array

# Whatever a device uses to stand for a block of its memory.
Memory = Any


class CompiledKernel(Protocol):
    @property
    def source(self) -> str:
        """The generated code, for people to read."""


# The region of a buffer in the scratch memory of whichever worker runs a sweep's slice.
SCRATCH = -1


class Place(NamedTuple):
    """A buffer: some bytes of one of the memory regions that a run is given."""

    region: int
    offset: int
    size: int


class LaunchCommand(NamedTuple):
    kernel: Any
    buffers: tuple[Place, ...]
    # In a sweep, None stands for the number of the slice.
    sizes: tuple[int | None, ...]


class SweepCommand(NamedTuple):
    """Runs `launches`, in order, for each of `slices` independent slices."""

    slices: int
    launches: Sequence[LaunchCommand]
    # An equal part for each of the device's workers.
    scratch: Place


class JumpCommand(NamedTuple):
    """Goes on at command `target`, always or only if the byte at `unless` is zero."""

    target: int
    unless: Place | None


AnyCommand: TypeAlias = LaunchCommand | SweepCommand | JumpCommand
# Each command that a run reached, with the time then in nanoseconds of the monotonic clock.
Timeline: TypeAlias = list[tuple[int, int]]


class Outcome(enum.IntEnum):
    DONE = 0
    # A kernel reported failure.
    FAILED = 1
    # A long loop gave way, so that Python can see signals. The run can be resumed.
    PAUSED = 2


class Executable(Protocol):
    def run(
        self, regions: Sequence[Memory], start: int, timeline: Timeline | None
    ) -> tuple[Outcome, int]:
        """Runs from command `start`. Also gives the command at which it stopped."""


class Device(ABC):
    @property
    def workers(self) -> int:
        """How many slices of a sweep run at once."""
        return 1

    @abstractmethod
    def supports(self, dtype: DType) -> bool:
        """Whether kernels may use this dtype. Ops on other dtypes stay on the host."""

    @abstractmethod
    def panel_width(self, dtype: DType, columns: int) -> int:
        """The form in which products like a matrix stored: in panels of this many columns."""

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """A block of `size` bytes."""

    @abstractmethod
    def upload(self, array: Array) -> Memory:
        """The elements of `array` in row-major order. It may share the array's memory."""

    @abstractmethod
    def download(self, memory: Memory, dtype: DType, shape: tuple[int, ...]) -> Array:
        """The start of a block as an array. It may share the block's memory."""

    @abstractmethod
    def compile(self, kernel: AnyKernel) -> CompiledKernel: ...

    @abstractmethod
    def link(self, commands: Sequence[AnyCommand]) -> Executable:
        """Prepares commands, whose kernels came from `compile`, to be run many times."""


class HostMemoryDevice(Device):
    """A device that computes in the host's own memory, so that nothing need be copied."""

    def allocate(self, size: int) -> Array:
        return aligned_bytes(size)

    def upload(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy()

    def download(self, memory: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype._numpy, memory.reshape(-1).view(np.uint8))
