"""A compiled cluster: kernel launches and jumps over buffers whose sizes may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from thalweg._core.dtypes import DType
from thalweg._core.kernel import Kernel, SortKernel
from thalweg._core.sizes import Dims, product
from thalweg._core.symbolic import Size, Symbol
from thalweg._core.tensor import Array

AnyKernel: TypeAlias = Kernel | SortKernel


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


@dataclass(eq=False)
class Jump:
    """Goes on at command `target`, always or only if the boolean in `unless` is false."""

    target: int
    unless: Buffer | None = None


Command: TypeAlias = Launch | Jump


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

    @property
    def launches(self) -> list[Launch]:
        return [command for command in self.commands if isinstance(command, Launch)]
