"""Reading images at coordinates that come from data: warps, crops of boxes and glimpses.

Only TensorFlow's ops are used here, on sizes that may be tensors, so the gradients follow.
"""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import REALS, float32, int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import UNKNOWN, Dims, differ, same, show
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.arguments import checked_dims, require_choice
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require, require_in_range
from thalweg._ops.elementwise import dim_of
from thalweg._ops.image.batches import batch_dims, size_dims
from thalweg._ops.image.resize import interpolated


def _as_float(size: Any) -> Tensor:
    return cast(convert(size), float32)


def _clamped(x: Tensor, highest: Any) -> Tensor:
    return raw.Minimum(raw.Maximum(x, 0), highest)


def _nearest(x: Tensor) -> Tensor:
    """Rounds halves away from zero."""
    whole = raw.Floor(abs(x))
    return raw.Sign(x) * (whole + cast(abs(x) - whole >= 0.5, x.dtype))


def _counting(size: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column numbers of an image of this size, which broadcast together."""
    rows, columns = (cast(raw.Range(0, count, 1), float32) for count in raw.Unpack(size, num=2))
    return raw.ExpandDims(rows, 1), columns


def _per_image(table: Tensor, count: int) -> list[Tensor]:
    """The columns of a table that has a row for each image, as `[batch, 1, 1]`."""
    return list(raw.Unpack(raw.Reshape(table, [dim_of(table, 0), 1, 1, count]), num=count, axis=3))


class _Pixels:
    """Looks up pixels by float coordinates of the shape `[count, height, width]`."""

    def __init__(self, images: Tensor, which: Tensor | None = None) -> None:
        if any(same(length, 0) for length in batch_dims(images)[1:3]):
            raise invalid(f"the images have no pixels: their shape is {show(dims(images))}.")
        batch, height, width, channels = (dim_of(images, axis) for axis in range(4))
        self._table = raw.Reshape(images, [batch * height * width, channels])
        self._height, self._width = (cast(convert(size), int64) for size in (height, width))
        which = raw.Range(0, batch, 1) if which is None else which
        self._first_rows = cast(which, int64)[:, None, None] * self._height
        self.bottom, self.right = _as_float(height - 1), _as_float(width - 1)

    def at(self, y: Tensor, x: Tensor) -> Tensor:
        """Coordinates are whole numbers. Beyond the edge, some pixel of the edge is read."""
        row = self._first_rows + _clamped(cast(y, int64), self._height - 1)
        column = _clamped(cast(x, int64), self._width - 1)
        return raw.GatherV2(self._table, row * self._width + column, 0)

    def where_inside(self, y: Tensor, x: Tensor, values: Tensor, fill: Any) -> Tensor:
        is_inside = (y >= 0) & (y <= self.bottom) & ((x >= 0) & (x <= self.right))
        return raw.SelectV2(raw.ExpandDims(is_inside, -1), values, fill)

    def at_or(self, y: Tensor, x: Tensor, fill: Any) -> Tensor:
        return self.where_inside(y, x, self.at(y, x), fill)


def _filled_coordinate(x: Tensor, last: Tensor, fill_mode: str) -> Tensor:
    length = last + 1
    if fill_mode == "CONSTANT":
        return x
    if fill_mode == "REFLECT":
        x = (x + 0.5) % (2 * length)
        x = raw.Minimum(x, 2 * length - x) - 0.5
    elif fill_mode == "WRAP":
        # TensorFlow counts the turns with a period that is one pixel short.
        turns = raw.Floor(raw.DivNoNan(abs(x), last))
        x = raw.SelectV2(
            x < 0, x + length * (turns + 1), raw.SelectV2(x > last, x - length * turns, x)
        )
    return _clamped(x, last)


_WARP: dict[str, Any] = {"transforms": {float32}, "output_shape": {int32}}


@composite("ImageProjectiveTransformV3", own=_WARP | {"fill_value": REALS}, types=REALS)
def projective_transform(
    images: Tensor,
    transforms: Tensor,
    output_shape: Tensor,
    fill_value: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    """Each transform is a 3 by 3 matrix without its last 1. It maps the result to the input."""
    _warped_shape(images, transforms, output_shape)
    require_choice("interpolation", interpolation, ("NEAREST", "BILINEAR"))
    require_choice("fill_mode", fill_mode, ("CONSTANT", "REFLECT", "WRAP", "NEAREST"))
    checked_dims(fill_value, "fill_value", ())
    pixels, fill = _Pixels(images), cast(raw.StopGradient(fill_value), images.dtype)
    rows, columns = _counting(output_shape)
    matrix = [*_per_image(raw.StopGradient(transforms), 8), 1]
    x, y, depth = (
        matrix[at] * columns + matrix[at + 1] * rows + matrix[at + 2] for at in (0, 3, 6)
    )
    is_at_infinity = raw.Equal(depth, 0)
    y = _filled_coordinate(raw.DivNoNan(y, depth), pixels.bottom, fill_mode)
    x = _filled_coordinate(raw.DivNoNan(x, depth), pixels.right, fill_mode)
    if interpolation == "NEAREST":
        result = pixels.at_or(_nearest(y), _nearest(x), fill)
    else:
        result = cast(_blended(pixels, y, x, fill), images.dtype)
    return raw.SelectV2(raw.ExpandDims(is_at_infinity, -1), fill, result)


def _blended(pixels: _Pixels, y: Tensor, x: Tensor, fill: Tensor) -> Tensor:
    """The four pixels around each point, weighted. Those beyond the edge count as `fill`."""
    top, left = raw.Floor(y), raw.Floor(x)
    dtype = widen(fill).dtype if fill.dtype.is_floating else float32

    def weighted(share: Tensor, values: Tensor) -> Tensor:
        return cast(raw.ExpandDims(share, -1), dtype) * cast(values, dtype)

    def across(row: Tensor) -> Tensor:
        first, second = pixels.at_or(row, left, fill), pixels.at_or(row, left + 1, fill)
        return weighted(left + 1 - x, first) + weighted(x - left, second)

    return weighted(top + 1 - y, across(top)) + weighted(y - top, across(top + 1))


@composite("ImageProjectiveTransformV2", own=_WARP, types=REALS)
def projective_transform_on_zeros(
    images: Tensor,
    transforms: Tensor,
    output_shape: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    return projective_transform(
        images, transforms, output_shape, 0.0, interpolation=interpolation, fill_mode=fill_mode
    )


@projective_transform.shape
@projective_transform_on_zeros.shape
def _warped_shape(images: Tensor, transforms: Tensor, size: Tensor, *_: Any, **attrs: Any) -> Dims:
    batch, _, _, channels = batch_dims(images)
    count, _ = checked_dims(transforms, "transforms", (UNKNOWN, 8))
    if differ(count, 1) and differ(count, batch):
        raise invalid(f"{batch} images need one transform, or one each, but there are {count}.")
    return (batch, *size_dims(size), channels)


def _spaced(start: Tensor, stop: Tensor, numbers: Tensor, count: Tensor, last: Tensor) -> Tensor:
    """Points from `start` to `stop`, as parts of an axis. A single one lies in the middle."""
    step = (stop - start) * last / raw.Maximum(count - 1, 1)
    return raw.SelectV2(count > 1, start * last + numbers * step, 0.5 * (start + stop) * last)


@composite(
    "CropAndResize",
    own={"boxes": {float32}, "box_ind": {int32}, "crop_size": {int32}},
    types=REALS,
    returns=float32,
)
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: Tensor,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    _crops_shape(image, boxes, box_ind, crop_size)
    require_choice("method", method, ("bilinear", "nearest"))
    require_in_range("box_index", box_ind, cast(convert(dim_of(image, 0)), int64))
    require(raw.IsFinite(boxes), lambda: "`boxes` holds a coordinate that is not finite.")
    pixels = _Pixels(image, box_ind)
    top, left, bottom, right = _per_image(boxes, 4)
    rows, columns = _counting(crop_size)
    height, width = raw.Unpack(cast(crop_size, float32), num=2)
    y = _spaced(top, bottom, rows, height, pixels.bottom)
    x = _spaced(left, right, columns, width, pixels.right)

    def across(row: Tensor) -> Tensor:
        start, stop = (cast(pixels.at(row, side(x)), float32) for side in (raw.Floor, raw.Ceil))
        return interpolated(start, stop, raw.ExpandDims(x - raw.Floor(x), -1))

    if method == "nearest":
        crops = cast(pixels.at(_nearest(y), _nearest(x)), float32)
    else:
        downwards = raw.ExpandDims(y - raw.Floor(y), -1)
        crops = interpolated(across(raw.Floor(y)), across(raw.Ceil(y)), downwards)
    return pixels.where_inside(y, x, crops, extrapolation_value)


@crop_and_resize.shape
def _crops_shape(image: Tensor, boxes: Tensor, box_ind: Tensor, size: Tensor, **_: Any) -> Dims:
    count, _ = checked_dims(boxes, "boxes", (UNKNOWN, 4))
    return (*checked_dims(box_ind, "box_index", (count,)), *size_dims(size), batch_dims(image)[3])


@composite("ExtractGlimpseV2", own={"size": {int32}}, types={float32})
def extract_glimpse(
    input: Tensor,
    size: Tensor,
    offsets: Tensor,
    *,
    centered: bool = True,
    normalized: bool = True,
    uniform_noise: bool = False,
    noise: str = "uniform",
) -> Tensor:
    """Beyond the image is noise with each channel's range or moments. Every call has the same."""
    shape = _glimpses_shape(input, size, offsets)
    require_choice("noise", noise, ("uniform", "gaussian", "zero"))
    if uniform_noise and noise != "uniform":
        raise invalid(f"`uniform_noise` contradicts noise={noise!r}. Give only `noise`.")
    extent, window = cast(raw.Shape(input)[1:3], float32), cast(size, float32)
    if normalized and centered:
        offsets = offsets * extent / 2 + extent / 2 - window / 2
    elif normalized:
        offsets = offsets * extent
    elif centered:
        offsets = offsets + extent / 2
    top, left = _per_image(cast(cast(offsets, int32), float32), 2)
    rows, columns = _counting(size)
    fill = _noise(input, shape, noise)
    return _Pixels(input).at_or(top + rows, left + columns, fill)


def _noise(images: Tensor, shape: Dims, kind: str) -> Any:
    if kind == "zero":
        return 0
    seed = raw.StatelessRandomGetKeyCounter([0, 0])
    draw = raw.StatelessRandomUniformV2 if kind == "uniform" else raw.StatelessRandomNormalV2
    numbers = draw(shape, *seed, 1, dtype=float32)
    low, high, mean = (op(images, (1, 2), keep_dims=True) for op in (raw.Min, raw.Max, raw.Mean))
    if kind == "uniform":
        return interpolated(low, high, numbers)
    spread = raw.Sqrt(raw.Mean(raw.SquaredDifference(images, mean), (1, 2), keep_dims=True))
    return raw.Minimum(raw.Maximum(mean + spread * numbers, low), high)


@extract_glimpse.shape
def _glimpses_shape(input: Tensor, size: Tensor, offsets: Tensor, **_: Any) -> Dims:
    batch, _, _, channels = batch_dims(input)
    return (checked_dims(offsets, "offsets", (batch, 2))[0], *size_dims(size), channels)


extract_glimpse.without_gradient()
