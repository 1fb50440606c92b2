"""What the runtime asks of a logical device: the host's own, or one that a plugin drives."""

from __future__ import annotations

import enum
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from thalweg._core.dtypes import REALS, DType
from thalweg._core.graph import Node
from thalweg._core.memory import aligned_bytes
from thalweg._core.resident import Resident, on_host
from thalweg._core.tensor import CPU_NAME, Array, Spec, Tensor
from thalweg._core.tiles import Tiles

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
    # Whether the run is resumed here after a failure, so that nothing later may have run.
    is_resumed: bool = False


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
    # For the jump out of a loop: how many times it is passed before it is taken, if that is known.
    trips: int | None = None


AnyCommand: TypeAlias = LaunchCommand | SweepCommand | JumpCommand
# Each command that a run reached, with the time then in nanoseconds of the monotonic clock.
Timeline: TypeAlias = list[tuple[int, int]]


class OpenMp(NamedTuple):
    """Another library's threads: `GOMP_parallel`, the address of `omp_get_thread_num`, a count."""

    parallel: Callable[[int, int, int, int], None]
    thread_number: int
    threads: Callable[[], int]


# While this is set, the CPU runs its programs on those threads.
lent_threads: ContextVar[OpenMp | None] = ContextVar("lent_threads", default=None)


class Outcome(enum.IntEnum):
    DONE = 0
    # A kernel reported failure.
    FAILED = 1
    # A long loop gave way, so that Python can see signals. The run can be resumed.
    PAUSED = 2


class Executable(Protocol):
    @property
    def workspace(self) -> int:
        """How many bytes it needs for itself, at the end of region 0."""

    def run(
        self, regions: Sequence[Memory], start: int, timeline: Timeline | None
    ) -> tuple[Outcome, int]:
        """Runs from command `start`. Also gives the command at which it stopped."""


class UsualPreferences:
    """What the compiler asks of a device, answered for one that has no wishes of its own."""

    prefers_numpy = False
    is_wide = False
    vendor_ops: Mapping[str, Collection[str]] = {}

    def supports(self, dtype: DType) -> bool:
        """Whether kernels may use this dtype. Ops on other dtypes stay on the host."""
        return dtype in REALS or dtype.is_bool

    def panel_width(self, dtype: DType, columns: int) -> int:
        """The form in which products like a matrix stored: in panels of this many columns."""
        return columns

    def representation(self, dtype: DType, rank: int) -> Tiles | None:
        return None

    def takes(self, op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
        return False

    def rewrite(self, node: Node, value_of: Callable[[Tensor], Tensor]) -> Any:
        return None


class Backend(UsualPreferences, ABC):
    """One logical device, as the compiler and the runtime see it."""

    name = CPU_NAME
    # Whether arrays lie in memory of the device's own.
    is_remote = False
    skipped_passes: frozenset[str] = frozenset()

    def __init__(self) -> None:
        # Each thread keeps its largest arena, which all programs share.
        self.spare: Any = threading.local()

    @property
    def workers(self) -> int:
        """How many slices of a sweep run at once."""
        return 1

    @abstractmethod
    def allocate(self, size: int) -> Memory:
        """A block of `size` bytes."""

    @abstractmethod
    def memory_of(self, array: Any) -> Memory:
        """A block that holds the array's elements, to be read. It may be the array's own."""

    @abstractmethod
    def array_in(self, memory: Memory, dtype: DType, shape: tuple[int, ...]) -> Any:
        """The array that a block holds from its start."""

    @abstractmethod
    def moved_here(self, array: Any) -> Any:
        """The array itself, if it is on this device, and otherwise a copy."""

    @abstractmethod
    def private_copy(self, array: Any) -> Any:
        """A copy on this device, which a program may write."""

    @abstractmethod
    def read(self, memory: Memory, offset: int, into: Array) -> None:
        """Fills a contiguous array on the host."""

    @abstractmethod
    def write(self, memory: Memory, offset: int, array: Array) -> None: ...

    @abstractmethod
    def compile(self, kernel: Any) -> CompiledKernel: ...

    @abstractmethod
    def link(self, commands: Sequence[AnyCommand]) -> Executable:
        """Prepares commands, whose kernels came from `compile`, to be run many times."""


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class HostBackend(Backend):
    """A device that computes in the host's own memory, so that nothing need be copied."""

    def allocate(self, size: int) -> Array:
        return aligned_bytes(size)

    def memory_of(self, array: Array | Resident) -> Array:
        if isinstance(array, Resident):
            return on_host(array)
        return array if array.flags.c_contiguous else array.copy()

    def array_in(self, memory: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype._numpy, bytes_of(memory))

    def moved_here(self, array: Array | Resident) -> Array:
        return on_host(array)

    def private_copy(self, array: Array | Resident) -> Array:
        if isinstance(array, Resident):
            return on_host(array)
        copy = np.ndarray(array.shape, array.dtype, self.allocate(array.nbytes))
        copy[...] = array
        return copy

    def read(self, memory: Array, offset: int, into: Array) -> None:
        bytes_of(into)[:] = bytes_of(memory)[offset : offset + into.nbytes]

    def write(self, memory: Array, offset: int, array: Array) -> None:
        bytes_of(memory)[offset : offset + array.nbytes] = bytes_of(array)
