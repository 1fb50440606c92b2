"""Ops that decode and encode image files. A decoder goes by the content, whatever its own name."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, float32, int32, string, uint8, uint16
from thalweg._core.errors import NotBuiltError, NotStatic, invalid
from thalweg._core.registry import host, known
from thalweg._core.sizes import UNKNOWN, Dims, same, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, rank, unwrap, wrap
from thalweg._ops.arguments import checked_dims, ranked_dims, require_choice
from thalweg._ops.image import formats

_DENSITY_UNITS = {"in": 1, "cm": 2}
# Where a JPEG's JFIF header says what unit its densities have.
_UNIT_OFFSET = 13


def _data(contents: Tensor) -> bytes:
    ranked_dims(contents, "contents", 0)
    return unwrap(contents)


def _as_tensor(pixels: Array, dtype: DType) -> Tensor:
    if dtype not in (uint8, uint16, float32):
        raise invalid(f"`dtype` must be uint8, uint16 or float32, but is {dtype.name}.")
    if dtype is float32:
        pixels = pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    elif pixels.dtype != dtype._numpy:
        pixels = pixels >> 8 if dtype is uint8 else pixels * np.uint16(257)
    return EagerTensor(np.ascontiguousarray(pixels, dtype._numpy), dtype)


def _still(data: bytes, channels: int, **options: Any) -> Array:
    frames = formats.decode(data, channels, **options)
    if len(frames) != 1:
        raise invalid(f"the file has {len(frames)} frames. Use tf.io.decode_image.")
    return frames[0]


def _still_shape(contents: Tensor, *, channels: int = 0, **_: Any) -> Dims:
    return (*ranked_dims(contents, "contents", 0), UNKNOWN, UNKNOWN, channels or UNKNOWN)


@host("DecodeImage", types={string}, returns="dtype")
def decode_image(
    contents: Tensor, *, channels: int = 0, dtype: DType = uint8, expand_animations: bool = True
) -> Tensor:
    data = _data(contents)
    has_frames = expand_animations and formats.format_of(data) in ("Gif", "WebP")
    frames = formats.decode(data, channels, first_only=not has_frames)
    if dtype is uint16 and formats.format_of(data) != "Png":
        # Only a PNG's 255 becomes 65535.
        frames = frames.astype(np.uint16) << 8
    return _as_tensor(frames if has_frames else frames[0], dtype)


@decode_image.shape
def _decoded_shape(contents: Tensor, *, expand_animations: bool, **attrs: Any) -> Dims:
    shape = _still_shape(contents, **attrs)
    if expand_animations:
        raise NotStatic
    return shape


@host("DecodePng", types={string}, returns="dtype")
def decode_png(contents: Tensor, *, channels: int = 0, dtype: DType = uint8) -> Tensor:
    return _as_tensor(_still(_data(contents), channels), dtype)


@host("DecodeBmp", types={string}, returns=uint8)
def decode_bmp(contents: Tensor, *, channels: int = 0) -> Tensor:
    return decode_png(contents, channels=channels)


@host("DecodeWebP", types={string}, returns="dtype")
def decode_webp(contents: Tensor, *, channels: int = 0, dtype: DType = uint8) -> Tensor:
    return _as_tensor(formats.decode(_data(contents), channels), dtype)


@host("DecodeGif", types={string}, returns=uint8)
def decode_gif(contents: Tensor) -> Tensor:
    return decode_webp(contents, channels=3)


@host("DecodeJpeg", types={string}, returns=uint8)
def decode_jpeg(
    contents: Tensor,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Tensor:
    """`dct_method` is a hint: the accurate method is used wherever Pillow offers it."""
    require_choice("dct_method", dct_method, ("", "INTEGER_FAST", "INTEGER_ACCURATE"))
    if ratio not in (1, 2, 4, 8):
        raise invalid(f"`ratio` must be 1, 2, 4 or 8, but is {ratio}.")
    if acceptable_fraction < 1 and not try_recover_truncated:
        raise NotBuiltError("`acceptable_fraction` without try_recover_truncated=True")
    data = _data(contents) + (formats.END_OF_JPEG if try_recover_truncated else b"")
    return _as_tensor(_still(data, channels, ratio=ratio, fancy_upscaling=fancy_upscaling), uint8)


@host("DecodeAndCropJpeg", own={"crop_window": {int32}}, types={string}, returns=uint8)
def decode_and_crop_jpeg(contents: Tensor, crop_window: Tensor, **options: Any) -> Tensor:
    checked_dims(crop_window, "crop_window", (4,))
    top, left, height, width = window = known(crop_window)
    pixels = np.asarray(decode_jpeg(contents, **options))
    crop = pixels[top : top + height, left : left + width]
    if min(top, left, height - 1, width - 1) < 0 or crop.shape[:2] != (height, width):
        raise invalid(f"the window {show(window)} is not inside the image {show(pixels.shape)}.")
    return _as_tensor(crop, uint8)


@decode_and_crop_jpeg.shape
def _cropped_shape(contents: Tensor, crop_window: Tensor, **attrs: Any) -> Dims:
    is_vector = checked_dims(crop_window, "crop_window", (4,)) == crop_window._dims
    size = known(crop_window, partial=True)[2:] if is_vector else (UNKNOWN, UNKNOWN)
    return (*size, _still_shape(contents, **attrs)[2])


for _op in (decode_png, decode_bmp, decode_jpeg):
    _op.shape(_still_shape)
decode_webp.shape(lambda contents, **attrs: (UNKNOWN, *_still_shape(contents, **attrs)))
decode_gif.shape(lambda contents: (UNKNOWN, *_still_shape(contents, channels=3)))


@host("ExtractJpegShape", types={string}, returns="output_type")
def extract_jpeg_shape(contents: Tensor, *, output_type: DType = int32) -> Tensor:
    with formats.opened(_data(contents)) as image:
        if image.format != "JPEG":
            raise invalid(f"expected JPEG data, but got {image.format}.")
        return convert([image.height, image.width, len(image.getbands())], output_type)


extract_jpeg_shape.shape(lambda contents, output_type: (*ranked_dims(contents, "contents", 0), 3))


def _check_pixels(image: Tensor, channel_counts: tuple[int, ...]) -> None:
    shape = dims(image)[-3:]
    if (
        len(shape) < 3
        or shape[2] not in (*channel_counts, UNKNOWN)
        or any(same(n, 0) for n in shape)
    ):
        raise invalid(
            f"expected rows and columns of pixels, with a number of channels in {channel_counts}, "
            f"but the shape is {show(dims(image))}."
        )


@host("EncodeJpeg", types={uint8}, returns=string)
def encode_jpeg(
    image: Tensor,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Tensor:
    _jpeg_shape(image, format=format)
    require_choice("density_unit", density_unit, _DENSITY_UNITS)
    if not 0 <= quality <= 100:
        raise invalid(f"`quality` must be in [0, 100], but is {quality}.")
    data = formats.encode(
        np.asarray(image),
        "JPEG",
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling and dims(image)[2] == 3 else "4:4:4",
        dpi=(x_density, y_density),
        xmp=xmp_metadata if isinstance(xmp_metadata, bytes) else xmp_metadata.encode(),
    )
    unit = bytes([_DENSITY_UNITS[density_unit]])
    return wrap(data[:_UNIT_OFFSET] + unit + data[_UNIT_OFFSET + 1 :], string)


@host("EncodeJpegVariableQuality", static=("quality",), types={uint8}, returns=string)
def encode_jpeg_with_quality(images: Tensor, quality: Any) -> Tensor:
    if isinstance(quality, tuple):
        raise invalid(f"`quality` must be a scalar, but is {quality}.")
    return encode_jpeg(images, quality=quality)


@encode_jpeg.shape
@encode_jpeg_with_quality.shape
def _jpeg_shape(image: Tensor, *quality: Any, format: str = "", **_: Any) -> Dims:
    channel_counts = {"": (1, 3), "grayscale": (1,), "rgb": (3,)}
    require_choice("format", format, channel_counts)
    if image._dims is not None:
        checked_dims(image, "image", (UNKNOWN,) * 3)
        _check_pixels(image, channel_counts[format])
    return ()


@host("EncodePng", types={uint8, uint16}, returns=string)
def encode_png(image: Tensor, *, compression: int = -1) -> Tensor:
    """One file for each image of a batch."""
    files = np.empty(_png_shape(image, compression=compression), object)
    for index in np.ndindex(files.shape):
        pixels = np.asarray(image)[index]
        if image.dtype is uint16:
            files[index] = formats.encode_deep_png(pixels, compression)
        else:
            files[index] = formats.encode(pixels, "PNG", compress_level=compression)
    return EagerTensor(files, string)


@encode_png.shape
def _png_shape(image: Tensor, *, compression: int) -> Dims:
    if not -1 <= compression <= 9:
        raise invalid(f"`compression` must be in [-1, 9], but is {compression}.")
    _check_pixels(image, (1, 2, 3, 4))
    return dims(image)[: rank(image) - 3]
