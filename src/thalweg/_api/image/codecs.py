"""Decoding and encoding image files. Each name is in both `tf.image` and `tf.io`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from thalweg._api.exports import export
from thalweg._api.image.colour import convert_image_dtype
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float32, int32, uint8, uint16
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _in_both(function: _Function) -> _Function:
    return export(f"image.{function.__name__}", f"io.{function.__name__}")(function)


@_in_both
def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = uint8,
    name: Any = None,
    expand_animations: bool = True,
) -> Tensor:
    """Reads JPEG, PNG, BMP, GIF or WebP. By default, the last two have an axis of frames."""
    dtype = as_dtype(dtype)
    decoded = raw.DecodeImage(
        contents,
        channels=channels or 0,
        dtype=dtype if dtype in (uint8, float32) else uint16,
        expand_animations=expand_animations,
    )
    return decoded if decoded.dtype is dtype else convert_image_dtype(decoded, dtype)


@_in_both
def decode_png(contents: Any, channels: int = 0, dtype: Any = uint8, name: Any = None) -> Tensor:
    return raw.DecodePng(contents, channels=channels or 0, dtype=as_dtype(dtype))


@_in_both
def decode_webp(contents: Any, channels: int = 0, dtype: Any = uint8, name: Any = None) -> Tensor:
    return raw.DecodeWebP(contents, channels=channels or 0, dtype=as_dtype(dtype))


@_in_both
def decode_bmp(contents: Any, channels: int = 0, name: Any = None) -> Tensor:
    return raw.DecodeBmp(contents, channels=channels or 0)


@_in_both
def decode_gif(contents: Any, name: Any = None) -> Tensor:
    return raw.DecodeGif(contents)


@_in_both
def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: Any = None,
) -> Tensor:
    return raw.DecodeJpeg(
        contents,
        channels=channels or 0,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
    )


@_in_both
def decode_and_crop_jpeg(
    contents: Any,
    crop_window: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: Any = None,
) -> Tensor:
    """`crop_window` is the top, the left, the height and the width."""
    return raw.DecodeAndCropJpeg(
        contents,
        convert(crop_window, int32),
        channels=channels or 0,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
    )


@_in_both
def extract_jpeg_shape(contents: Any, output_type: Any = int32, name: Any = None) -> Tensor:
    return raw.ExtractJpegShape(contents, output_type=as_dtype(output_type))


@_in_both
def is_jpeg(contents: Any, name: Any = None) -> Tensor:
    return raw.Equal(raw.Substr(contents, 0, 3), b"\xff\xd8\xff")


@_in_both
def encode_jpeg(
    image: Any,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
    name: Any = None,
) -> Tensor:
    return raw.EncodeJpeg(
        convert(image, uint8),
        format=format,
        quality=int(quality),
        progressive=progressive,
        optimize_size=optimize_size,
        chroma_downsampling=chroma_downsampling,
        density_unit=density_unit,
        x_density=x_density,
        y_density=y_density,
        xmp_metadata=xmp_metadata,
    )


@_in_both
def encode_png(image: Any, compression: int = -1, name: Any = None) -> Tensor:
    """Writes uint8 or uint16 pixels without loss.

    >>> tf.io.decode_png(tf.io.encode_png([[[7], [255]]])).numpy().tolist()
    [[[7], [255]]]
    """
    pixels = convert(image) if hasattr(image, "dtype") else convert(image, uint8)
    return raw.EncodePng(pixels, compression=compression)


@export("image.adjust_jpeg_quality")
def adjust_jpeg_quality(
    image: Any, jpeg_quality: Any, dct_method: str = "", name: Any = None
) -> Tensor:
    """Adds the artefacts of a JPEG of this quality."""
    x = convert(image)
    file = raw.EncodeJpegVariableQuality(convert_image_dtype(x, uint8, saturate=True), jpeg_quality)
    decoded = decode_jpeg(file, x.shape[-1], dct_method=dct_method)
    return convert_image_dtype(decoded, x.dtype, saturate=True)
