"""Convolutions and their gradients, each a contraction over sliding windows."""

from __future__ import annotations

from collections.abc import Iterable
from operator import add, mul
from typing import Any

from thalweg._core.dtypes import FLOATS, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, ceil_divide, differ, merge, same, show
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._ops.contraction import contract
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import shape_of
from thalweg._ops.slicing import part
from thalweg._ops.windows import Layout, spread_space


class _Convolution:
    """One convolution's sizes. Channels are split into groups, of which there is often one.

    Labels: n for the batch, xyz for places, uvw within a window, g for the group, and c and f
    for the channels in and out of a group.
    """

    def __init__(self, layout: Layout, image: Dims, filter: Dims, depthwise: bool) -> None:
        self.layout = layout
        self.image = layout.shape(image)
        if len(filter) != layout.rank:
            raise invalid(f"the filter needs {layout.rank} dimensions, but is {show(filter)}.")
        *sizes, self.inputs, outputs = filter
        channels = self.image[-1]
        if depthwise:
            is_wrong = differ(channels, self.inputs)
            self.groups, self.inputs, self.outputs = self.inputs, 1, outputs
        else:
            self.groups = 1 if channels is UNKNOWN else _ratio(channels, self.inputs)
            self.outputs = outputs // self.groups
            is_wrong = differ(self.groups * self.inputs, channels)
            is_wrong = is_wrong or differ(self.groups * self.outputs, outputs)
        if is_wrong:
            raise invalid(f"the filter {show(filter)} does not fit the channels of {show(image)}.")
        self.geometry = layout.geometry(self.image[1:-1], tuple(sizes))
        self.total_outputs = outputs * self.groups if depthwise else outputs
        self.filter = filter
        self.places, self.window = "xyz"[: len(sizes)], "uvw"[: len(sizes)]

    def _grouped(self, tensor: Tensor, width: Dim) -> Tensor:
        return raw.Reshape(widen(tensor), (*dims(tensor)[:-1], self.groups, width))

    def _image_windows(self, image: Tensor) -> Tensor:
        grouped = self._grouped(self.layout.channels_last(image), self.inputs)
        return self.geometry.windows(grouped, 0)

    def _grouped_filter(self, filter: Tensor) -> Tensor:
        shape = (*self.geometry.sizes, self.inputs, self.groups, self.outputs)
        return raw.Reshape(widen(filter), shape)

    def _grouped_gradient(self, g: Tensor) -> Tensor:
        g = self.layout.channels_last(g)
        merge(dims(g), self.result, "the shapes of the gradient and of the convolution's result")
        return self._grouped(g, self.outputs)

    @property
    def result(self) -> Dims:
        return (self.image[0], *self.geometry.counts, self.total_outputs)

    def forward(self, image: Tensor, filter: Tensor) -> Tensor:
        xyz, uvw = self.places, self.window
        windows, weights = self._image_windows(image), self._grouped_filter(filter)
        result = contract(windows, f"n{xyz}{uvw}gc", weights, f"{uvw}cgf", f"n{xyz}gf")
        return self.layout.restore(cast(raw.Reshape(result, self.result), image.dtype))

    def image_gradient(self, filter: Tensor, g: Tensor) -> Tensor:
        geometry = self.geometry
        is_strided = max(geometry.strides) > 1 and max(geometry.dilations) == 1
        has_phases = is_strided and all(isinstance(size, int) for size in geometry.sizes)
        gradient = self._phased_gradient if has_phases else self._spread_gradient
        result = gradient(self._grouped_filter(filter), self._grouped_gradient(g))
        return self.layout.restore(cast(raw.Reshape(result, self.image), g.dtype))

    def _spread_gradient(self, filter: Tensor, g: Tensor) -> Tensor:
        """The gradient is spread out by the strides, then convolved with the mirrored filter."""
        xyz, uvw, geometry = self.places, self.window, self.geometry
        reaches = geometry.reaches
        starts = tuple(reach - low for reach, low in zip(reaches, geometry.before, strict=True))
        space = tuple(size + reach for size, reach in zip(geometry.space, reaches, strict=True))
        windows = raw._Windows(
            spread_space(g, 0, starts, geometry.strides, space),
            counts=geometry.space,
            sizes=geometry.sizes,
            strides=(1,) * len(uvw),
            dilations=geometry.dilations,
        )
        mirrored = raw.ReverseV2(filter, range(len(uvw)))
        return contract(windows, f"n{xyz}{uvw}gf", mirrored, f"{uvw}cgf", f"n{xyz}gc")

    def _phased_gradient(self, filter: Tensor, g: Tensor) -> Tensor:
        """The same without the zeros: places that are a stride apart meet the same few taps.

        A place's phase, labelled pqr, is its remainder by the stride. Along each axis, the first
        phases may have one tap more than the others, and then get a product of their own.
        """
        xyz, uvw, geometry = self.places, self.window, self.geometry
        count, strides, ones = len(xyz), geometry.strides, (1,) * len(xyz)
        pqr = "pqr"[:count]
        taps = tuple(map(ceil_divide, geometry.sizes, strides))
        counts = tuple(map(ceil_divide, map(add, geometry.space, geometry.before), strides))
        starts = tuple(n - 1 for n in taps)
        padded = spread_space(g, 0, starts, ones, tuple(map(add, counts, starts)))
        windows = raw._Windows(padded, counts=counts, sizes=taps, strides=ones, dilations=ones)
        whole_sizes = tuple(map(mul, taps, strides))
        whole = spread_space(raw.ExpandDims(filter, 0), 0, (0,) * count, ones, whole_sizes)
        by_phase = raw.Reshape(whole, (*_interleaved(taps, strides), *dims(filter)[count:]))
        mirrored = raw.ReverseV2(by_phase, range(0, 2 * count, 2))

        def phases(windows: Tensor, weights: Tensor, axis: int) -> Tensor:
            if axis == count:
                right = "".join(_interleaved(uvw, pqr)) + "cgf"
                return contract(windows, f"n{xyz}{uvw}gf", weights, right, f"n{xyz}{pqr}gc")
            fewer, longer = divmod(geometry.sizes[axis], strides[axis])
            if not longer:
                return phases(windows, weights, axis + 1)
            tap, phase, others = 1 + count + axis, 2 * axis + 1, strides[axis] - longer
            first = phases(windows, part(weights, phase, 0, longer), axis + 1)
            if not fewer:
                rest = zeros((*dims(first)[:tap], others, *dims(first)[tap + 1 :]), first.dtype)
            else:
                shorter = part(part(weights, phase, longer, others), phase - 1, 1, fewer)
                rest = phases(part(windows, tap, 1, fewer), shorter, axis + 1)
            return raw.ConcatV2([first, rest], tap)

        order = _interleaved(range(1, count + 1), range(count + 1, 2 * count + 1))
        channels = 2 * count + 1, 2 * count + 2
        result = raw.Transpose(phases(windows, mirrored, 0), (0, *order, *channels))
        result = raw.Reshape(result, (self.image[0], *map(mul, counts, strides), self.image[-1]))
        for axis, span in enumerate(zip(geometry.before, geometry.space, strict=True), 1):
            result = part(result, axis, *span)
        return result

    def filter_gradient(self, image: Tensor, g: Tensor) -> Tensor:
        xyz, uvw = self.places, self.window
        windows, gradient = self._image_windows(image), self._grouped_gradient(g)
        result = contract(windows, f"n{xyz}{uvw}gc", gradient, f"n{xyz}gf", f"{uvw}cgf")
        return cast(raw.Reshape(result, self.filter), g.dtype)


def _interleaved(first: Iterable[Any], second: Iterable[Any]) -> list[Any]:
    return [entry for pair in zip(first, second, strict=True) for entry in pair]


def _ratio(channels: Dim, per_group: Dim) -> Dim:
    """The number of groups. It is at least 1, so that sizes that do not fit can be reported."""
    if same(per_group, 0) or same(channels, per_group) or same(channels // per_group, 0):
        return 1
    return channels // per_group


def _define(name: str, suffix: str, spatial_rank: int, *, depthwise: bool = False) -> None:
    def sizes(image: Dims, filter: Dims, attrs: dict[str, Any]) -> _Convolution:
        return _Convolution(Layout(spatial_rank, attrs), image, filter, depthwise)

    @composite(name, types=FLOATS | {int32})
    def forward(input: Tensor, filter: Tensor, **attrs: Any) -> Tensor:
        return sizes(dims(input), dims(filter), attrs).forward(input, filter)

    @composite(f"{name}BackpropInput{suffix}", static=("input_sizes",), types=FLOATS)
    def to_input(input_sizes: Dims, filter: Tensor, out_backprop: Tensor, **attrs: Any) -> Tensor:
        return sizes(input_sizes, dims(filter), attrs).image_gradient(filter, out_backprop)

    @composite(f"{name}BackpropFilter{suffix}", static=("filter_sizes",), types=FLOATS)
    def to_filter(input: Tensor, filter_sizes: Dims, out_backprop: Tensor, **attrs: Any) -> Tensor:
        return sizes(dims(input), filter_sizes, attrs).filter_gradient(input, out_backprop)

    @forward.gradient
    def _(call: Call, g: Tensor) -> list[Any]:
        image, filter = call.inputs
        return [
            lambda: to_input(shape_of(image), filter, g, **call.attrs),
            lambda: to_filter(image, shape_of(filter), g, **call.attrs),
        ]

    @to_input.gradient
    def _(call: Call, g: Tensor) -> list[Any]:
        _, filter, upstream = call.inputs
        return [
            None,
            lambda: to_filter(g, shape_of(filter), upstream, **call.attrs),
            lambda: forward(g, filter, **call.attrs),
        ]

    @to_filter.gradient
    def _(call: Call, g: Tensor) -> list[Any]:
        image, _, upstream = call.inputs
        return [
            lambda: to_input(shape_of(image), g, upstream, **call.attrs),
            None,
            lambda: forward(image, g, **call.attrs),
        ]


_define("Conv2D", "", 2)
_define("Conv3D", "V2", 3)
_define("DepthwiseConv2dNative", "", 2, depthwise=True)
