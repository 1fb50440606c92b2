"""Max and average pooling, and their gradients."""

from __future__ import annotations

import itertools
from typing import Any

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import FLOATS, REALS, DType
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import Dims, merge, product
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import shape_of
from thalweg._ops.slicing import part
from thalweg._ops.windows import Layout, spread_space


class _Pool:
    """One pooling's sizes. Its methods take and give tensors whose channels come last."""

    def __init__(self, spatial_rank: int, image: Dims, attrs: dict[str, Any]) -> None:
        self.layout = Layout(spatial_rank, attrs)
        self.image = self.layout.shape(image)
        self.geometry = self.layout.geometry(self.image[1:-1], self.layout.spatial("ksize"))
        self.window_axes = tuple(range(1 + spatial_rank, 1 + 2 * spatial_rank))

    def windows(self, image: Tensor, fill: Any) -> Tensor:
        return self.geometry.windows(self.layout.channels_last(image), fill)

    def per_window(self, pooled: Tensor) -> Tensor:
        """A tensor of the result's shape, made ready to broadcast against the windows."""
        pooled = self.layout.channels_last(pooled)
        expected = (self.image[0], *self.geometry.counts, self.image[-1])
        shape = merge(dims(pooled), expected, "the shapes of the gradient and of the pooled image")
        return raw.Reshape(pooled, (*shape[:-1], *[1] * len(self.window_axes), shape[-1]))

    def is_first_maximum(self, image: Tensor, pooled: Tensor) -> Tensor:
        size = product(self.geometry.sizes)
        places = raw.Reshape(raw._Iota(size=size, dtype=dtypes.int32), (*self.geometry.sizes, 1))
        is_maximum = raw.Equal(self.windows(image, float("nan")), self.per_window(pooled))
        first = raw.Min(raw.SelectV2(is_maximum, places, size), self.window_axes, keep_dims=True)
        return raw.Equal(first, places)

    def sizes(self, dtype: DType) -> Tensor:
        """How many elements of each window are not padding."""
        ones = raw.Fill((1, *self.geometry.space, 1), raw.Cast(1, DstT=dtype))
        return raw.Sum(self.geometry.windows(ones, 0), self.window_axes, keep_dims=True)

    def fold(self, windows: Tensor) -> Tensor:
        """Adds each element of the windows to the place in the image that it came from."""
        geometry, count = self.geometry, len(self.window_axes)
        batch, channels = self.image[0], self.image[-1]
        windows = raw.BroadcastTo(windows, (batch, *geometry.counts, *geometry.sizes, channels))
        starts = tuple(-low for low in geometry.before)
        if geometry.sizes == geometry.strides:
            pairs = [entry for axis in range(1, count + 1) for entry in (axis, axis + count)]
            tiles = raw.Transpose(windows, (0, *pairs, 2 * count + 1))
            space = [n * size for n, size in zip(geometry.counts, geometry.sizes, strict=True)]
            image = raw.Reshape(tiles, (batch, *space, channels))
            return self.layout.restore(spread_space(image, 0, starts, (1,) * count, geometry.space))
        layers = []
        for offsets in itertools.product(*map(range, geometry.sizes)):
            layer = windows
            for axis, offset in zip(self.window_axes, offsets, strict=True):
                layer = part(layer, axis, offset, 1)
            layer = raw.Squeeze(layer, squeeze_dims=self.window_axes)
            shifted = tuple(start + offset for start, offset in zip(starts, offsets, strict=True))
            layers.append(spread_space(layer, 0, shifted, geometry.strides, geometry.space))
        return self.layout.restore(raw.AddN(layers))


def _define_max_pool(name: str, spatial_rank: int) -> None:
    @composite(name, types=REALS)
    def forward(input: Tensor, **attrs: Any) -> Tensor:
        pool = _Pool(spatial_rank, dims(input), attrs)
        windows = pool.windows(input, kernel.identity("Maximum", input.dtype))
        return pool.layout.restore(raw.Max(windows, pool.window_axes))

    @composite(f"{name}Grad", types=FLOATS)
    def backward(orig_input: Tensor, orig_output: Tensor, grad: Tensor, **attrs: Any) -> Tensor:
        """In a tie, the first maximum of a window takes the whole gradient."""
        pool = _Pool(spatial_rank, dims(orig_input), attrs)
        is_chosen = pool.is_first_maximum(orig_input, orig_output)
        return pool.fold(raw.SelectV2(is_chosen, pool.per_window(grad), 0))

    @composite(f"{name}GradGrad", types=FLOATS)
    def pick(orig_input: Tensor, orig_output: Tensor, grad: Tensor, **attrs: Any) -> Tensor:
        pool = _Pool(spatial_rank, dims(orig_input), attrs)
        is_chosen = pool.is_first_maximum(orig_input, orig_output)
        chosen = raw.SelectV2(is_chosen, pool.windows(grad, 0), 0)
        return pool.layout.restore(raw.Sum(chosen, pool.window_axes))

    forward.gradient(lambda call, g: [backward(call.inputs[0], call.output, g, **call.attrs)])
    backward.gradient(lambda call, g: [None, None, pick(*call.inputs[:2], g, **call.attrs)])
    pick.gradient(lambda call, g: [None, None, backward(*call.inputs[:2], g, **call.attrs)])


def _define_average_pool(name: str, spatial_rank: int) -> None:
    @composite(name, types=FLOATS)
    def forward(value: Tensor, **attrs: Any) -> Tensor:
        pool = _Pool(spatial_rank, dims(value), attrs)
        totals = raw.Sum(pool.windows(widen(value), 0), pool.window_axes, keep_dims=True)
        means = raw.Squeeze(totals / pool.sizes(totals.dtype), squeeze_dims=pool.window_axes)
        return pool.layout.restore(cast(means, value.dtype))

    @composite(f"{name}Grad", static=("orig_input_shape",), types=FLOATS)
    def backward(orig_input_shape: Dims, grad: Tensor, **attrs: Any) -> Tensor:
        pool = _Pool(spatial_rank, orig_input_shape, attrs)
        shares = pool.per_window(widen(grad))
        return cast(pool.fold(shares / pool.sizes(shares.dtype)), grad.dtype)

    @forward.gradient
    def _(call: Call, g: Tensor) -> list[Tensor]:
        return [backward(shape_of(call.inputs[0]), g, **call.attrs)]

    backward.gradient(lambda call, g: [None, forward(g, **call.attrs)])


_define_max_pool("MaxPool", 2)
_define_max_pool("MaxPool3D", 3)
_define_average_pool("AvgPool", 2)
_define_average_pool("AvgPool3D", 3)
