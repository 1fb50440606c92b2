"""What a device provides. It sees buffers and kernels, and no TensorFlow op."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from thalweg._core.dtypes import DType
from thalweg._core.program import AnyKernel
from thalweg._core.tensor import Array

# Whatever a device uses to stand for a block of its memory.
Memory = Any


class CompiledKernel(Protocol):
    @property
    def source(self) -> str:
        """The generated code, for people to read."""


class Place(NamedTuple):
    """A buffer: some bytes of one of the memory regions that a run is given."""

    region: int
    offset: int
    size: int


class LaunchCommand(NamedTuple):
    kernel: Any
    buffers: tuple[Place, ...]
    sizes: tuple[int, ...]


class JumpCommand(NamedTuple):
    """Goes on at command `target`, always or only if the byte at `unless` is zero."""

    target: int
    unless: Place | None


class Outcome(enum.IntEnum):
    DONE = 0
    # A kernel reported failure.
    FAILED = 1
    # A long loop gave way, so that Python can see signals. The run can be resumed.
    PAUSED = 2


class Executable(Protocol):
    def run(self, regions: Sequence[Memory], start: int) -> tuple[Outcome, int]:
        """Runs from command `start`. Also gives the command at which it stopped."""


class Device(ABC):
    @abstractmethod
    def supports(self, dtype: DType) -> bool:
        """Whether kernels may use this dtype. Ops on other dtypes stay on the host."""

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
    def link(self, commands: Sequence[LaunchCommand | JumpCommand]) -> Executable:
        """Prepares commands, whose kernels came from `compile`, to be run many times."""


class HostMemoryDevice(Device):
    """A device that computes in the host's own memory, so that nothing need be copied."""

    _ALIGNMENT = 64

    def allocate(self, size: int) -> Array:
        if size < 4096:
            return np.empty(size, np.uint8)
        block = np.empty(size + self._ALIGNMENT, np.uint8)
        start = -block.__array_interface__["data"][0] % self._ALIGNMENT
        return block[start : start + size]

    def upload(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy()

    def download(self, memory: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype._numpy, memory.reshape(-1).view(np.uint8))
