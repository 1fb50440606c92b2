"""Reads and writes one tensor's elements in the value of the storage that it is a view of.

PyTorch keeps the sizes and strides, so a view costs nothing until an op reads it. Nearly every
view is a reshape, a slice, a transpose and a broadcast. The rest are gathered by their places.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._torch.crossing import Order, dense_order, inverse
from thalweg._torch.lowering.movement import replaced
from thalweg._torch.lowering.shapes import (
    Size,
    broadcast,
    reshaped,
    sizes,
    transposed,
)
from thalweg._torch.lowering.strided import Irregular


class Varying(int):
    """A size or a position, which a graph may take as an argument."""


def _varying(numbers: Sequence[int]) -> tuple[Varying, ...]:
    return tuple(map(Varying, numbers))


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    @classmethod
    def plain(cls, dtype: torch.dtype, shape: Sequence[int]) -> Layout:
        return cls.of(torch.empty(shape, dtype=dtype, device="meta"))

    @property
    def order(self) -> Order:
        """For a dense layout."""
        return dense_order(self.shape, self.strides) or ()

    @property
    def overlaps(self) -> bool:
        return any(n > 1 and not stride for n, stride in zip(self.shape, self.strides, strict=True))


class Whole(NamedTuple):
    def read(self, value: Tensor) -> Tensor:
        return value

    def write(self, value: Any, part: Tensor) -> Tensor:
        return part


class Regular(NamedTuple):
    order: Order
    blocks: tuple[Size, ...]
    # Both are empty if the view has every element.
    starts: tuple[Size, ...]
    lengths: tuple[Size, ...]
    arrangement: Order
    distinct: tuple[Size, ...]
    # It is empty if nothing is repeated.
    shape: tuple[Size, ...]

    def read(self, value: Tensor) -> Tensor:
        value = reshaped(transposed(value, self.order), self.blocks)
        if self.starts:
            value = raw.Slice(value, convert(list(self.starts), int64), list(self.lengths))
        value = reshaped(transposed(value, self.arrangement), self.distinct)
        return broadcast(value, self.shape) if self.shape else value

    def write(self, value: Tensor, part: Tensor) -> Tensor:
        stored, lengths = transposed(value, self.order), self.lengths or self.blocks
        part = reshaped(part, [lengths[axis] for axis in self.arrangement])
        part = transposed(part, inverse(self.arrangement))
        if self.starts:
            key = [slice(at, at + n) for at, n in zip(self.starts, lengths, strict=True)]
            part = replaced(reshaped(stored, self.blocks), key, part)
        return transposed(reshaped(part, sizes(stored)), inverse(self.order))


View = Whole | Regular | Irregular


def view_of(base: Layout, target: Layout) -> View:
    """`base` is dense and fills the storage."""
    is_alike = tuple(base.shape) == tuple(target.shape) and not target.offset
    if is_alike and dense_order(target.shape, target.strides) == base.order:
        return Whole()
    return _regular(base, target) or Irregular(
        base.order, _varying(target.shape), _varying(target.strides), Varying(target.offset)
    )


def _regular(base: Layout, target: Layout) -> Regular | None:
    """Cuts the storage into nested blocks, with a level for each of the view's strides."""
    _, shape, strides, offset = target
    moving = [axis for axis, size in enumerate(shape) if size != 1 and strides[axis]]
    levels = sorted(moving, key=lambda axis: -strides[axis])
    steps, lengths = [strides[axis] for axis in levels], [shape[axis] for axis in levels]
    if steps[-1:] != [1]:
        steps, lengths = [*steps, 1], [*lengths, 1]
    outer, blocks, starts = math.prod(base.shape), [], []
    for step, length in zip(steps, lengths, strict=True):
        start, offset = divmod(offset, step)
        if 0 in shape or outer % step or start + length > outer // step:
            return None
        blocks.append(outer // step)
        starts.append(start)
        outer = step
    is_whole = lengths == blocks
    distinct = [size if axis in moving else 1 for axis, size in enumerate(shape)]
    return Regular(
        base.order,
        _varying(blocks),
        () if is_whole else _varying(starts),
        () if is_whole else _varying(lengths),
        (*map(levels.index, moving), *range(len(levels), len(blocks))),
        _varying(distinct),
        () if distinct == list(shape) else _varying(shape),
    )
