"""Ops that rearrange, cut and join."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast
from thalweg._ops.operators import slice_arguments
from thalweg._torch.crossing import inverse
from thalweg._torch.lowering.shapes import (
    Size,
    as_tensor,
    broadcast,
    channels_first,
    channels_last,
    counting,
    fixed,
    is_exactly,
    is_image,
    moved,
    narrowed,
    reshaped,
    size,
    sizes,
    transposed,
)
from thalweg._torch.lowering.table import Types, lowers

# PyTorch's way to say that a slice has no end.
_ENDLESS = 1 << 62

lowers("clone alias detach lift_fresh lift_fresh_copy")(lambda x: x)
lowers("view _unsafe_view")(reshaped)
lowers("permute")(lambda x, order: transposed(x, [axis % rank(x) for axis in order]))
lowers("t")(lambda x: transposed(x, reversed(range(rank(x)))))
lowers("unsqueeze")(raw.ExpandDims)
lowers("flip")(lambda x, axes: raw.ReverseV2(x, list(axes)) if rank(x) else x)
lowers("copy")(lambda x, source: broadcast(source, sizes(x)))


@lowers("transpose.int")
def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(rank(x)))
    if order:
        order[first], order[second] = order[second], order[first]
    return transposed(x, order)


@lowers("squeeze.dim squeeze.dims")
def squeeze(x: Tensor, named: int | Sequence[int]) -> Tensor:
    axes = [named] if isinstance(named, int) else named
    short = tuple(axis % rank(x) for axis in axes if rank(x) and fixed(size(x, axis)) == 1)
    return raw.Squeeze(x, squeeze_dims=short) if short else x


@lowers("expand")
def expand(x: Tensor, shape: Sequence[Size], implicit: bool) -> Tensor:
    entries = enumerate(shape, -len(shape))
    return broadcast(x, [size(x, axis) if is_exactly(n, -1) else n for axis, n in entries])


@lowers("repeat")
def repeat(x: Tensor, counts: Sequence[Size]) -> Tensor:
    return raw.Tile(reshaped(x, [1] * (len(counts) - rank(x)) + sizes(x)), list(counts))


def _key(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> tuple[slice, ...]:
    end = None if isinstance(end, int) and end >= _ENDLESS else end
    return (*[slice(None)] * (axis % rank(x)), slice(start, end, fixed(step)))


@lowers("slice.Tensor")
def take_slice(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> Tensor:
    *_, last = key = _key(x, axis, start, end, step)
    is_whole = last.stop is None and (start is None or is_exactly(start, 0)) and step == 1
    return x if is_whole else x[key]


@lowers("select.int")
def select(x: Tensor, axis: int, index: Size) -> Tensor:
    return x[(*[slice(None)] * (axis % rank(x)), index)]


def replaced(x: Tensor, key: Sequence[Any], part: Tensor) -> Tensor:
    bounds, masks = slice_arguments(tuple(key))
    return raw.TensorStridedSliceUpdate(x, *bounds, cast(part, x.dtype), **masks)


@lowers("slice_scatter")
def slice_scatter(x: Tensor, part: Tensor, axis: int, *bounds: Size) -> Tensor:
    return replaced(x, _key(x, axis, *bounds), part)


@lowers("select_scatter")
def select_scatter(x: Tensor, part: Tensor, axis: int, index: Size) -> Tensor:
    return replaced(x, [*[slice(None)] * (axis % rank(x)), index], part)


@lowers("split_with_sizes")
def split(x: Tensor, lengths: Sequence[Size], axis: int) -> list[Tensor]:
    starts = itertools.accumulate(lengths, initial=0)
    return [narrowed(x, axis % rank(x), *span) for span in zip(starts, lengths, strict=False)]


def _diagonal_places(x: Tensor, offset: int, *axes: int) -> tuple[list[int], Tensor, Tensor]:
    """An order with the two axes last, `x` in it with those two as one, and places along that."""
    pair = [axis % rank(x) for axis in axes]
    order = [axis for axis in range(rank(x)) if axis not in pair] + pair
    *batch, rows, columns = (size(x, axis) for axis in order)
    count = max(min(fixed(rows) + min(offset, 0), fixed(columns) - max(offset, 0)), 0)
    places = counting(count) * (columns + 1) + max(offset, -offset * columns)
    return order, reshaped(transposed(x, order), [*batch, rows * columns]), places


@lowers("diagonal")
def diagonal(x: Tensor, *which: int) -> Tensor:
    _, flat, places = _diagonal_places(x, *which)
    return raw.GatherV2(flat, places, -1)


@lowers("diagonal_scatter")
def diagonal_scatter(x: Tensor, part: Tensor, *which: int) -> Tensor:
    order, flat, places = _diagonal_places(x, *which)
    rows, updates = moved(flat, -1, 0), moved(cast(part, x.dtype), -1, 0)
    flat = moved(raw.TensorScatterUpdate(rows, raw.ExpandDims(places, 1), updates), 0, -1)
    return transposed(reshaped(flat, [size(x, axis) for axis in order]), inverse(order))


@lowers("unfold")
def unfold(x: Tensor, axis: int, length: int, step: int) -> Tensor:
    if not rank(x):
        return broadcast(x, [length])
    starts = counting((size(x, axis) - length) // step + 1) * step
    windows = raw.GatherV2(x, raw.ExpandDims(starts, 1) + counting(length), axis)
    return moved(windows, axis % rank(x) + 1, -1)


@lowers("cat", is_typed=True)
def concatenate(types: Types, tensors: Sequence[Tensor], axis: int) -> Tensor:
    # An empty vector may stand among tensors of any rank.
    (count,), (dtype,) = types.ranks, types.results
    parts = [as_tensor(x, dtype or x.dtype) for x in tensors if rank(x) == count]
    if len(parts) == 1:
        return parts[0]
    if not any(map(is_image, parts)):
        return raw.ConcatV2(parts, axis)
    last_axis = (0, count - 1, *range(1, count - 1))[axis]
    return channels_first(raw.ConcatV2(list(map(channels_last, parts)), last_axis))


def _triangle(x: Tensor, offset: Size, test: Any) -> Tensor:
    rows, columns = (counting(size(x, axis)) for axis in (-2, -1))
    is_kept = test(columns - raw.ExpandDims(rows, 1), convert(offset, int64))
    return raw.SelectV2(is_kept, x, as_tensor(0, x.dtype))


lowers("tril")(lambda x, offset: _triangle(x, offset, raw.LessEqual))
lowers("triu")(lambda x, offset: _triangle(x, offset, raw.GreaterEqual))
