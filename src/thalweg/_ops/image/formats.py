"""Image files, read and written by Pillow, with TensorFlow's rules for channels and depths."""

from __future__ import annotations

import importlib
import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from thalweg._core.errors import invalid
from thalweg._core.tensor import Array

# The first bytes of each format, by the name of Pillow's plugin for it.
_SIGNATURES = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG\r\n\x1a\n",
    "Gif": rb"GIF8",
    "Bmp": rb"BM",
    "WebP": rb"RIFF....WEBP",
}
# As in TensorFlow, a small file cannot ask for any amount of memory.
_MOST_PIXELS = 1 << 29
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
# Pillow keeps only the high bytes of 16-bit colours. Read like this, the low ones take their place.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
# The parts of red, green and blue in grey, out of 2¹⁵, as libpng has them.
_GREY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)
END_OF_JPEG = b"\xff\xd9"


def format_of(data: bytes) -> str:
    for name, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return name
    found = f"it starts with {data[:16]!r}" if data else "it is empty"
    raise invalid(f"Unknown image file format: {found}. Expected JPEG, PNG, GIF, BMP or WebP.")


@contextmanager
def opened(data: bytes) -> Iterator[Any]:
    """Yields Pillow's image, and reports what goes wrong while it is read."""
    name = format_of(data)
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    bomb = importlib.import_module("PIL.Image").DecompressionBombError
    try:
        with getattr(plugin, f"{name}ImageFile")(io.BytesIO(data)) as image:
            if image.width * image.height * getattr(image, "n_frames", 1) >= _MOST_PIXELS:
                raise invalid(f"an image of {image.height} by {image.width} pixels is too large.")
            yield image
    except (OSError, SyntaxError, ValueError, EOFError, LookupError, struct.error, bomb) as error:
        raise invalid(f"{len(data)} bytes of {name.upper()} data are damaged: {error}") from None


def _array(image: Any) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _with_channels(pixels: Array, channels: int) -> Array:
    """Adds or drops colour and alpha. With 0 channels, the pixels stay as they are."""
    own = pixels.shape[-1]
    if channels in (0, own):
        return pixels
    colour = pixels[..., : 1 if own < 3 else 3]
    if channels == 1 and own >= 3:
        rounding = 1 << 14 if pixels.dtype == np.uint16 else 0
        return ((colour @ _GREY_WEIGHTS + rounding) >> 15).astype(pixels.dtype)[..., None]
    result = np.full((*pixels.shape[:-1], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    result[..., :3] = colour
    if channels == 4 and own == 2:
        result[..., 3] = pixels[..., 1]
    return result


def _jpeg_pixels(image: Any, channels: int, ratio: int, fancy_upscaling: bool) -> Array:
    if channels == 1:
        image.draft("L", None)
    if (ratio, fancy_upscaling) != (1, True):
        # `draft` would choose the ratio itself, and cannot go below one pixel.
        size = image._size = tuple(-(-length // ratio) for length in image.size)
        image.tile = [image.tile[0]._replace(extents=(0, 0, *size))]
        image.decoderconfig = (ratio, not fancy_upscaling)
    return _array(image.convert("RGB") if image.mode == "CMYK" else image)


def _png_pixels(image: Any, data: bytes, channels: int) -> Array:
    layout = image.tile[0].args
    if layout in _LOW_BYTES:
        with opened(data) as again:
            again.tile = [again.tile[0]._replace(args=_LOW_BYTES[layout])]
            high, low = _array(image).astype(np.uint16), _array(again)
        return (high[..., ::3] << 8 | low[..., 1::2]) if layout == "LA;16B" else high << 8 | low
    if layout == "I;16B":
        return _array(image).astype(np.uint16)
    if "transparency" in image.info and (image.mode == "P" or channels == 4):
        return _array(image.convert("RGBA"))
    return _array(image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))


def _bmp_pixels(image: Any, channels: int) -> Array:
    if image.mode == "P" and channels < 3:
        return _array(image)
    tile = image.tile[0]
    if tile.args[0] == "BGRX":
        # TensorFlow takes the fourth byte for alpha, whatever the header says.
        image._mode, image.tile = "RGBA", [tile._replace(args=("BGRA", *tile.args[1:]))]
    return _array(image.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))


def _animation(image: Any, first_only: bool) -> Array:
    frames = []
    for number in range(1 if first_only else image.n_frames):
        image.seek(number)
        frames.append(_array(image.convert("RGBA") if image.format == "GIF" else image))
    pixels = np.stack(frames)
    # Where a GIF is transparent, it is black.
    return pixels[..., :3] * (pixels[..., 3:] > 0) if image.format == "GIF" else pixels


def decode(
    data: bytes,
    channels: int,
    *,
    first_only: bool = False,
    ratio: int = 1,
    fancy_upscaling: bool = True,
) -> Array:
    """The frames of a file, as `[frames, height, width, channels]` of 8 or 16 bits."""
    if channels not in (0, 1, 3, 4):
        raise invalid(f"`channels` must be 0, 1, 3 or 4, but is {channels}.")
    with opened(data) as image:
        if image.format == "JPEG":
            frames = _jpeg_pixels(image, channels, ratio, fancy_upscaling)[None]
        elif image.format == "PNG":
            frames = _png_pixels(image, data, channels)[None]
        elif image.format == "BMP":
            frames = _bmp_pixels(image, channels)[None]
        else:
            frames = _animation(image, first_only)
    return _with_channels(frames, channels)


def encode(pixels: Array, format: str, **options: Any) -> bytes:
    from PIL import Image

    height, width, channels = pixels.shape
    file = io.BytesIO()
    try:
        image = Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())
        image.save(file, format, **options)
    except (OSError, ValueError) as error:
        raise invalid(f"cannot write {height} by {width} pixels as {format}: {error}") from None
    return file.getvalue()


def encode_deep_png(pixels: Array, compression: int) -> bytes:
    """A PNG of 16 bits a channel, which Pillow can write only for grey."""

    def chunk(content: bytes) -> bytes:
        length, checksum = len(content) - 4, zlib.crc32(content)
        return struct.pack(">I", length) + content + struct.pack(">I", checksum)

    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 16, _PNG_COLOUR_TYPES[channels])
    unfiltered = b"".join(b"\0" + row.tobytes() for row in pixels.astype(">u2"))
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(unfiltered, compression), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
