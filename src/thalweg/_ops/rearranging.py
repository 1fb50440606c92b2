"""Mirroring, rolling and reversing parts of a tensor, and trading space for batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from thalweg._core.dtypes import INDICES, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import Dim, Dims, axis_index, differ, less, merge, product, same, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import require_in_range
from thalweg._ops.creation import iota, positions
from thalweg._ops.movement import checked_paddings, inverse
from thalweg._ops.shape import as_shape, same_as_first, same_rank
from thalweg._ops.slicing import part


def _mirrored_axes(input: Tensor, paddings: Any) -> Iterator[tuple[int, Dim, Dim]]:
    for axis, (before, after) in enumerate(checked_paddings(input, paddings)):
        if (before, after) != (0, 0):
            yield axis, before, after


def _skipped_edge(mode: str, size: Dim, before: Dim, after: Dim) -> int:
    """A reflection leaves out the element at the edge."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise invalid(f"`mode` must be REFLECT or SYMMETRIC, but is {mode!r}.")
    edge = int(mode == "REFLECT")
    if any(less(0, amount) and less(size - edge, amount) for amount in (before, after)):
        raise invalid(f"paddings of {before} and {after} are too wide to {mode} a size of {size}.")
    return edge


@composite("MirrorPad", static=("paddings",))
def mirror_pad(input: Tensor, paddings: Any, *, mode: str) -> Tensor:
    for axis, before, after in _mirrored_axes(input, paddings):
        size = dims(input)[axis]
        edge = _skipped_edge(mode, size, before, after)
        head = raw.ReverseV2(part(input, axis, edge, before), [axis])
        tail = raw.ReverseV2(part(input, axis, size - edge - after, after), [axis])
        input = raw.ConcatV2([head, input, tail], axis)
    return input


@composite("MirrorPadGrad", static=("paddings",))
def mirror_pad_gradient(input: Tensor, paddings: Any, *, mode: str) -> Tensor:
    """Folds the margins back onto the elements that they mirror."""
    for axis, before, after in _mirrored_axes(input, paddings):
        size = dims(input)[axis] - before - after
        edge = _skipped_edge(mode, size, before, after)
        total = part(input, axis, before, size)
        for start, width, place in ((0, before, edge), (before + size, after, size - edge - after)):
            if not same(width, 0):
                margin = raw.ReverseV2(part(input, axis, start, width), [axis])
                around = [(0, 0)] * rank(input)
                around[axis] = (place, size - place - width)
                total += raw.Pad(margin, around)
        input = total
    return input


mirror_pad.partial_shape(same_rank)
mirror_pad.gradient(lambda call, g: [mirror_pad_gradient(g, call.inputs[1], **call.attrs)])
mirror_pad_gradient.gradient(lambda call, g: [mirror_pad(g, call.inputs[1], **call.attrs)])


@composite("Roll", own={"shift": INDICES}, static=("axis",))
def roll(input: Tensor, shift: Tensor, axis: Any) -> Tensor:
    axes = axis if isinstance(axis, tuple) else (axis,)
    shifts = raw.Reshape(cast(shift, int64), [-1])
    merge(dims(shifts), (len(axes),), "the numbers of shifts and of axes")
    for amount, each in zip(raw.Unpack(shifts, num=len(axes)), axes, strict=True):
        at = axis_index(each, rank(input))
        size = dims(input)[at]
        if not same(size, 0):
            input = raw.GatherV2(input, (iota(size=size, dtype=int64) - amount) % size, at)
    return input


roll.partial_shape(same_as_first)
roll.gradient(lambda call, g: [roll(g, -call.inputs[1], call.inputs[2])])


@composite("ReverseSequence", own={"seq_lengths": INDICES})
def reverse_sequence(
    input: Tensor, seq_lengths: Tensor, *, seq_dim: int, batch_dim: int = 0
) -> Tensor:
    leading = [axis_index(axis, rank(input)) for axis in (batch_dim, seq_dim)]
    if leading[0] == leading[1]:
        raise invalid(f"the batch and the sequence cannot both be axis {seq_dim}.")
    order = [*leading, *(axis for axis in range(rank(input)) if axis not in leading)]
    rows = raw.Transpose(input, order)
    merge(dims(seq_lengths), dims(rows)[:1], "the lengths' shape and the batch size")
    require_in_range("seq_lengths", seq_lengths, dims(rows)[1] + 1)
    steps = positions(dims(rows)[:2], 1, seq_lengths.dtype)
    lengths = raw.ExpandDims(seq_lengths, 1)
    sources = raw.SelectV2(steps < lengths, lengths - 1 - steps, steps)
    return raw.Transpose(raw.GatherV2(rows, sources, 1, batch_dims=1), inverse(order))


reverse_sequence.partial_shape(same_as_first)


@reverse_sequence.gradient
def _reverse_sequence_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [reverse_sequence(g, call.inputs[1], **call.attrs)]


def _block_layout(input: Tensor, blocks: Dims, margins: Any) -> tuple[Any, list[int]]:
    """Margins for every axis, and the order that brings the places in a block to the front."""
    count = len(as_shape(blocks))
    if rank(input) <= count or any(same(block, 0) for block in blocks):
        raise invalid(f"blocks of {show(blocks)} do not fit the shape {show(dims(input))}.")
    others = rank(input) - count - 1
    pairs = margins if isinstance(margins, tuple) else (margins,)
    table = checked_paddings(input, ((0, 0), *pairs, *[(0, 0)] * others))
    end = 2 * count + 1
    return table, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, end + others)]


@composite("SpaceToBatchND", static=("block_shape", "paddings"))
def space_to_batch(input: Tensor, block_shape: Dims, paddings: Any) -> Tensor:
    table, order = _block_layout(input, block_shape, paddings)
    padded = raw.Pad(input, table)
    batch, *sizes = dims(padded)
    pairs = list(zip(sizes, block_shape, strict=False))
    if any(differ(size % block, 0) for size, block in pairs):
        raise invalid(f"blocks of {show(block_shape)} do not divide {show(dims(padded))}.")
    rest = sizes[len(pairs) :]
    cut = [entry for size, block in pairs for entry in (size // block, block)]
    moved = raw.Transpose(raw.Reshape(padded, [batch, *cut, *rest]), order)
    return raw.Reshape(moved, [batch * product(block_shape), *cut[::2], *rest])


@composite("BatchToSpaceND", static=("block_shape", "crops"))
def batch_to_space(input: Tensor, block_shape: Dims, crops: Any) -> Tensor:
    table, order = _block_layout(input, block_shape, crops)
    total, *sizes = dims(input)
    if differ(total % product(block_shape), 0):
        raise invalid(f"blocks of {show(block_shape)} do not divide the batch of {total}.")
    batch = total // product(block_shape)
    moved = raw.Transpose(raw.Reshape(input, [*block_shape, batch, *sizes]), inverse(order))
    joined = [size * block for size, block in zip(sizes, block_shape, strict=False)]
    result = raw.Reshape(moved, [batch, *joined, *sizes[len(joined) :]])
    for axis, (before, after) in enumerate(table):
        size = dims(result)[axis] - before - after
        if less(size, 0):
            raise invalid(f"the crops {crops} are larger than the shape {show(dims(result))}.")
        result = part(result, axis, before, size)
    return result


space_to_batch.gradient(lambda call, g: [batch_to_space(g, *call.inputs[1:])])
batch_to_space.gradient(lambda call, g: [space_to_batch(g, *call.inputs[1:])])
