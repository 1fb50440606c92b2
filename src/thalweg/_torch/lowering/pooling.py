"""Max, average and adaptive pooling, in two or three dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._core import kernel
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast, widen
from thalweg._torch.lowering.convolution import per_axis
from thalweg._torch.lowering.indexing import gather
from thalweg._torch.lowering.padding import padded
from thalweg._torch.lowering.reductions import place_of_extreme
from thalweg._torch.lowering.shapes import (
    Size,
    along,
    as_tensor,
    at_least,
    at_most,
    broadcast,
    channels_first,
    channels_last,
    counting,
    fixed,
    pullback,
    reshaped,
    size,
    sizes,
)
from thalweg._torch.lowering.table import lowers

Ints = Sequence[int]


def _on_images(function: Callable[[Tensor], Tensor], count: int, x: Tensor) -> Tensor:
    """Gives `function` a batch with its channels last, although `x` may be a single image."""
    if rank(x) == count + 2:
        return channels_first(function(channels_last(x)))
    return raw.Squeeze(_on_images(function, count, raw.ExpandDims(x, 0)), squeeze_dims=(0,))


class _Windows:
    def __init__(self, count: int, x: Tensor, settings: Sequence[Ints], rounds_up: bool) -> None:
        given = settings[0], settings[1] or settings[0], *settings[2:]
        self.lengths, self.strides, self.padding, self.gaps = (per_axis(n, count) for n in given)
        self.space = sizes(x)[-count:]
        self.counts, self.margins = [], [(0, 0)] * (count + 2)
        for axis, (whole, stride) in enumerate(zip(self.space, self.strides, strict=True)):
            span, low = self.gaps[axis] * (self.lengths[axis] - 1) + 1, self.padding[axis]
            last = (whole + 2 * low - span + (stride - 1) * rounds_up) // stride
            # No window starts in the padding at the end.
            last = at_most(last, (whole + low - 1) // stride) if rounds_up else last
            high = at_least(last * stride + span - whole - low, 0) if rounds_up else low
            self.counts.append(last + 1)
            self.margins[axis + 1] = low, high

    def pooled(self, name: str, image: Tensor, fill: Any) -> Tensor:
        op = getattr(raw, name if len(self.space) == 2 else f"{name}3D")
        attrs = {"ksize": (1, *self.lengths, 1), "strides": (1, *self.strides, 1)}
        return op(padded(image, self.margins, fill), padding="VALID", **attrs)

    def starts(self, axis: int) -> Any:
        return counting(self.counts[axis]) * self.strides[axis] - self.padding[axis]

    def places(self) -> Tensor:
        """Of each window's elements, in the flattened image. One outside repeats one inside."""
        count, total = len(self.space), as_tensor(0, int64)
        for axis, (whole, gap) in enumerate(zip(self.space, self.gaps, strict=True)):
            starts = along(self.starts(axis), axis, 2 * count)
            taps = starts + along(counting(self.lengths[axis]) * gap, count + axis, 2 * count)
            inside = raw.SelectV2(starts < 0, starts % gap, starts)
            total = total * whole + raw.SelectV2((taps >= 0) & (taps < whole), taps, inside)
        return reshaped(total, [math.prod(self.counts), math.prod(self.lengths)])


def _flattened(x: Tensor, count: int) -> Tensor:
    return reshaped(x, [*sizes(x)[:-count], math.prod(sizes(x)[-count:])])


def max_pool(count: int, x: Tensor, *settings: Any) -> list[Tensor]:
    """The values, and where each was. Whichever is not used is never computed."""
    windows = _Windows(count, x, settings[:4], settings[4])
    shape, places = [*sizes(x)[:-count], *windows.counts], windows.places()
    elements = raw.GatherV2(_flattened(x, count), places, rank(x) - count)
    best = place_of_extreme(raw.ArgMax, elements, -1, keep=True)
    found = reshaped(gather(broadcast(places, sizes(elements)), -1, best), shape)
    if max(windows.gaps) > 1:
        return [reshaped(gather(elements, -1, best), shape), found]
    pool = partial(windows.pooled, "MaxPool", fill=kernel.identity("Maximum", x.dtype))
    return [_on_images(pool, count, x), found]


def max_pool_gradient(count: int, g: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """Finding the maxima again costs less than storing where they were."""
    return pullback(lambda image: max_pool(count, image, *settings[:5])[0], g, x)[0]


def average_pool(count: int, x: Tensor, *settings: Any) -> Tensor:
    rounds_up, counts_padding, divisor = settings[3:]
    windows = _Windows(count, x, [*settings[:3], [1]], rounds_up)
    is_uneven = rounds_up or (any(windows.padding) and not counts_padding)

    def elements_along(axis: int) -> Tensor:
        starts, margin = windows.starts(axis), windows.padding[axis] * counts_padding
        stops = raw.Minimum(starts + windows.lengths[axis], windows.space[axis] + margin)
        return along(stops - raw.Maximum(starts, -margin), axis + 1, count + 2)

    def pool(image: Tensor) -> Tensor:
        means, whole = windows.pooled("AvgPool", image, 0), math.prod(windows.lengths)
        if divisor is not None:
            return means * (whole / divisor)
        if not is_uneven:
            return means
        elements: Any = math.prod(map(elements_along, range(count)))
        return means * (whole / cast(elements, image.dtype))

    return _on_images(pool, count, widen(x))


def _shrunk(image: Tensor, axis: int, length: int) -> Tensor:
    """Averages along one axis, in `length` windows that may overlap and differ in size."""
    whole, shape = fixed(size(image, axis)), sizes(image)
    if whole % length == 0:
        folded = [*shape[:axis], length, whole // length, *shape[axis + 1 :]]
        return raw.Mean(reshaped(image, folded), axis + 1)
    bounds = raw.ExpandDims(counting(length) * whole, 1)
    starts, stops = bounds // length, (bounds + whole + length - 1) // length
    taps = starts + counting(whole // length + 2)
    elements = raw.GatherV2(image, raw.Minimum(taps, whole - 1), axis)
    trailing = [1] * (rank(image) - axis - 1)
    kept = raw.SelectV2(reshaped(taps < stops, [*sizes(taps), *trailing]), elements, 0)
    counts = reshaped(cast(stops - starts, image.dtype), [length, *trailing])
    return raw.Sum(kept, axis + 1) / counts


def adaptive_average_pool(count: int, x: Tensor, space: Sequence[Size]) -> Tensor:
    def pool(image: Tensor) -> Tensor:
        for axis, length in enumerate(per_axis(space, count), 1):
            image = (
                _shrunk(image, axis, length) if length else image[(*[slice(None)] * axis, slice(0))]
            )
        return image

    return _on_images(pool, count, widen(x))


def _define(count: int) -> None:
    lowers(f"max_pool{count}d_with_indices")(partial(max_pool, count))
    lowers(f"max_pool{count}d_with_indices_backward")(partial(max_pool_gradient, count))
    lowers(f"avg_pool{count}d")(partial(average_pool, count))
    lowers(f"_adaptive_avg_pool{count}d")(partial(adaptive_average_pool, count))

    @lowers(f"adaptive_max_pool{count}d_backward")
    def gradient_at_maxima(g: Tensor, x: Tensor, found: Tensor) -> list[Tensor]:
        def chosen(image: Tensor) -> Tensor:
            return gather(_flattened(image, count), -1, _flattened(found, count))

        return pullback(chosen, _flattened(g, count), x)

    @lowers(f"avg_pool{count}d_backward")
    def average_gradient(g: Tensor, x: Tensor, *settings: Any) -> list[Tensor]:
        return pullback(lambda image: average_pool(count, image, *settings), g, x)

    @lowers(f"_adaptive_avg_pool{count}d_backward")
    def adaptive_gradient(g: Tensor, x: Tensor) -> list[Tensor]:
        return pullback(lambda image: adaptive_average_pool(count, image, sizes(g)[-count:]), g, x)


_define(2)
_define(3)
lowers("thalweg::max_pool_backward")(partial(max_pool_gradient, 2))
