"""Maxima over windows that also matter for where they are: dilation, and pooling with indices."""

from __future__ import annotations

from typing import Any

from thalweg._core import kernel
from thalweg._core.dtypes import FLOATS, REALS, DType, int32, int64
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import UNKNOWN, Dims, merge, product
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import reshape_like
from thalweg._ops.windows import Geometry, Layout

_WINDOW = (3, 4)


def _pixel_numbers(geometry: Geometry) -> Tensor:
    """For each place in each window, the number of its pixel in the image, or -1 for padding."""
    numbers = raw._Iota(size=product(geometry.space), dtype=int64)
    return geometry.windows(raw.Reshape(numbers, (1, *geometry.space, 1)), -1)


def _is_maximum(windows: Tensor, pixels: Tensor) -> Tensor:
    is_greatest = raw.Equal(windows, raw.Max(windows, _WINDOW, keep_dims=True))
    return (pixels >= 0) & (is_greatest | raw.NotEqual(windows, windows))


def _flat_indices(pixels: Tensor, image: Dims, *, with_batch: bool) -> Tensor:
    """Positions in the flattened image, or batch, of a pixel for each window and channel."""
    indices = pixels * image[3] + positions(image, 3, int64)
    return indices + positions(image, 0, int64) * product(image[1:]) if with_batch else indices


@composite("MaxPoolWithArgmax", types=REALS, returns=(None, "Targmax"))
def max_pool_with_argmax(
    input: Tensor,
    *,
    ksize: Dims,
    strides: Dims,
    padding: str,
    Targmax: DType = int64,
    include_batch_in_index: bool = False,
) -> list[Tensor]:
    attrs = {"ksize": ksize, "strides": strides, "padding": padding}
    layout = Layout(2, attrs)
    geometry = layout.geometry(layout.shape(dims(input))[1:3], layout.spatial("ksize"))
    windows = geometry.windows(input, kernel.identity("Maximum", input.dtype))
    pixels = _pixel_numbers(geometry)
    first = raw.Min(raw.SelectV2(_is_maximum(windows, pixels), pixels, int64.max), _WINDOW)
    indices = _flat_indices(first, dims(input), with_batch=include_batch_in_index)
    return [raw.MaxPool(input, **attrs), cast(indices, Targmax)]


@max_pool_with_argmax.gradient
def _argmax_pool_gradient(call: Call, g: Tensor, _: None) -> list[Tensor]:
    attrs = {name: call.attrs[name] for name in ("ksize", "strides", "padding")}
    return [raw.MaxPoolGrad(call.inputs[0], call.output, g, **attrs)]


class _Dilation:
    """The sums of each window and the filter, of which a dilation takes the greatest."""

    def __init__(self, image: Tensor, filter: Tensor, attrs: dict[str, Any]) -> None:
        layout = Layout(2, attrs | {"dilations": attrs["rates"]})
        self.image = layout.shape(dims(image))
        *sizes, _ = checked_dims(filter, "filter", (UNKNOWN, UNKNOWN, self.image[3]))
        self.geometry = layout.geometry(self.image[1:3], tuple(sizes))
        self.pixels = _pixel_numbers(self.geometry)
        sums = self.geometry.windows(image, 0) + filter
        self.sums = raw.SelectV2(self.pixels >= 0, sums, image.dtype.min)

    def chosen(self) -> Tensor:
        """Marks one place in each window. In a tie it is the first."""
        sizes = self.geometry.sizes
        places = raw.Reshape(raw._Iota(size=product(sizes), dtype=int32), (*sizes, 1))
        candidates = raw.SelectV2(_is_maximum(self.sums, self.pixels), places, product(sizes))
        return raw.Equal(raw.Min(candidates, _WINDOW, keep_dims=True), places)

    def checked(self, g: Tensor) -> Tensor:
        result = (self.image[0], *self.geometry.counts, self.image[3])
        merge(dims(g), result, "the shapes of the gradient and of the dilated image")
        return g


@composite("Dilation2D", types=REALS)
def dilation(input: Tensor, filter: Tensor, **attrs: Any) -> Tensor:
    return raw.Max(_Dilation(input, filter, attrs).sums, _WINDOW)


@composite("Dilation2DBackpropInput", types=FLOATS)
def to_input(input: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any) -> Tensor:
    parts = _Dilation(input, filter, attrs)
    pixels = raw.Max(raw.SelectV2(parts.chosen(), parts.pixels, -1), _WINDOW)
    indices = raw.SelectV2(pixels < 0, -1, _flat_indices(pixels, parts.image, with_batch=True))
    totals = raw.UnsortedSegmentSum(parts.checked(out_backprop), indices, product(parts.image))
    return reshape_like(totals, input)


@composite("Dilation2DBackpropFilter", types=FLOATS)
def to_filter(input: Tensor, filter: Tensor, out_backprop: Tensor, **attrs: Any) -> Tensor:
    parts = _Dilation(input, filter, attrs)
    per_window = parts.checked(out_backprop)[:, :, :, None, None]
    return raw.Sum(raw.SelectV2(parts.chosen(), per_window, 0), (0, 1, 2))


@dilation.gradient
def _dilation_gradient(call: Call, g: Tensor) -> list[Any]:
    return [
        lambda: to_input(*call.inputs, g, **call.attrs),
        lambda: to_filter(*call.inputs, g, **call.attrs),
    ]


@to_input.gradient
@to_filter.gradient
def _no_second_gradient(call: Call, g: Tensor) -> list[Tensor]:
    raise LookupError(f"No gradient is defined for the op {call.op.name}. Use tf.stop_gradient.")
