"""A compiled cluster: kernel launches and jumps over buffers whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from thalweg._core.dtypes import DType
from thalweg._core.kernel import Kernel, SortKernel, SweepKernel, VendorKernel
from thalweg._core.sizes import Dims, product
from thalweg._core.source import Source
from thalweg._core.symbolic import Size, Symbol
from thalweg._core.tensor import Array
from thalweg._core.tiles import Tiles

# Every device is handed these. It gets the other kinds only if it asks for them.
PlainKernel: TypeAlias = Kernel | SortKernel
AnyKernel: TypeAlias = PlainKernel | SweepKernel | VendorKernel


@dataclass(eq=False)
class Buffer:
    dtype: DType
    dims: Dims

    @property
    def bytes(self) -> Size:
        return product(self.dims) * self.dtype.size


@dataclass(eq=False)
class Launch:
    kernel: AnyKernel
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    # The primitives that were fused into the kernel, for people to read.
    label: str = ""
    # If set, failure means that this capacity is too small: enlarge it and launch again.
    grows: Symbol | None = None
    source: Source | None = None


@dataclass(eq=False)
class Sweep:
    """Runs `launches` for each of `slices` independent slices, while the slice is in cache."""

    slices: Size
    # The symbol that stands for the slice's number in the launches' sizes.
    number: Symbol
    launches: list[Launch]
    # Buffers that hold one slice, each with the first and last launch during which it is live.
    lifetimes: dict[Buffer, tuple[int, int]]
    # Where those buffers lie. Its size follows from theirs, and from the number of workers.
    scratch: Buffer


@dataclass(eq=False)
class Jump:
    """Goes on at command `target`, always or only if the boolean in `unless` is false."""

    target: int
    unless: Buffer | None = None
    # For the jump out of a loop: how many times it is passed before it is taken, if that is known.
    trips: Size | None = None


Command: TypeAlias = Launch | Sweep | Jump


@dataclass(eq=False)
class Program:
    commands: list[Command]
    inputs: list[Buffer]
    # The positions of the inputs that are variables, and that the program writes.
    updated: Sequence[int]
    outputs: list[Buffer]
    constants: dict[Buffer, Array]
    # Buffers in the arena, each with the first and last command during which it is live.
    lifetimes: dict[Buffer, tuple[int, int]] = field(default_factory=dict)
    # The inputs, outputs and constants that are not in row-major order.
    tiles: dict[Buffer, Tiles] = field(default_factory=dict)

    @property
    def launches(self) -> list[Launch]:
        return [launch for command in self.commands for launch in launches_of(command)]

    @property
    def used_buffers(self) -> set[Buffer]:
        flags = {c.unless for c in self.commands if isinstance(c, Jump) and c.unless}
        return flags | {buffer for launch in self.launches for buffer in launch.buffers}


def launches_of(command: Command) -> list[Launch]:
    if isinstance(command, Sweep):
        return command.launches
    return [command] if isinstance(command, Launch) else []
