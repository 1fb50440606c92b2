"""Decoding and encoding images."""

import io
import struct
import zlib

import numpy as np
import pytest
from helpers import assert_close
from PIL import Image

import thalweg as tf

Invalid = tf.errors.InvalidArgumentError
ROWS, COLUMNS = np.mgrid[:19, :27]
RGBA = np.stack([ROWS * 12, COLUMNS * 9, (ROWS + COLUMNS) * 5, 255 - ROWS], -1).astype("uint8")
RGB = RGBA[..., :3]


def written(pixels, format, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def distance(first, second):
    return np.abs(np.asarray(first, float) - second).max()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_png_loses_nothing(channels, dtype):
    pixels = RGBA[..., :channels].astype(dtype) * (251 if dtype == "uint16" else 1)
    assert_close(tf.io.decode_png(tf.io.encode_png(pixels), dtype=dtype), pixels)


def test_a_batch_becomes_a_png_each():
    files = tf.io.encode_png(np.stack([RGB, RGB[::-1]]))
    assert_close(tf.io.decode_png(files[1]), RGB[::-1])


def test_channels_and_depths_are_converted():
    file = written(RGB, "PNG")
    assert distance(tf.io.decode_png(file, 1)[..., 0], RGB @ [0.299, 0.587, 0.114]) < 1.01
    assert (tf.io.decode_png(file, 4).numpy()[..., 3] == 255).all()
    assert_close(tf.io.decode_png(written(RGBA, "PNG"), 3), RGB)
    assert_close(tf.io.decode_png(written(RGB[..., 0], "PNG"), 3), RGB[..., [0, 0, 0]])
    assert_close(tf.io.decode_png(file, dtype=tf.uint16), RGB * np.uint16(257))
    assert_close(tf.io.decode_image(file, dtype=tf.float32), RGB / np.float32(255))
    assert tf.io.decode_png(written(RGB, "PNG", "P", transparency=0)).shape == (19, 27, 4)


def test_jpeg_options_take_effect():
    file = tf.io.encode_jpeg(RGB)
    whole = tf.io.decode_jpeg(file)
    assert distance(whole, RGB) < 16
    assert tf.io.is_jpeg(file) and not tf.io.is_jpeg(written(RGB, "PNG"))
    assert tf.io.extract_jpeg_shape(file).numpy().tolist() == [19, 27, 3]
    assert tf.io.decode_jpeg(file, channels=1, ratio=8).shape == (3, 4, 1)
    assert distance(whole, tf.io.decode_jpeg(file, fancy_upscaling=False).numpy()) > 0
    assert_close(tf.io.decode_and_crop_jpeg(file, [2, 3, 9, 8]), whole[2:11, 3:11])
    assert distance(tf.image.adjust_jpeg_quality(RGB, 5), RGB) > 16
    dense = tf.io.encode_jpeg(RGB, density_unit="cm", x_density=7, xmp_metadata="note")
    info = Image.open(io.BytesIO(dense.numpy())).info
    assert (info["jfif_unit"], info["jfif_density"], info["xmp"]) == (2, (7, 300), b"note")


def test_animations_have_an_axis_of_frames():
    frames = {"save_all": True, "append_images": [Image.fromarray(RGB[::-1])], "lossless": True}
    gif, webp = written(RGB, "GIF", **frames), written(RGB, "WEBP", **frames)
    assert tf.io.decode_gif(gif).shape == tf.io.decode_image(gif).shape == (2, 19, 27, 3)
    assert_close(tf.io.decode_webp(webp, 3), np.stack([RGB, RGB[::-1]]))
    assert_close(tf.io.decode_image(webp, 3, expand_animations=False), RGB)
    with pytest.raises(Invalid, match="2 frames"):
        tf.io.decode_png(gif)


def test_a_decoder_goes_by_the_content():
    assert_close(tf.io.decode_jpeg(written(RGB, "PNG")), RGB)
    assert_close(tf.io.decode_bmp(written(RGBA, "BMP")), RGBA)


def test_files_are_decoded_and_resized_in_a_graph(tier):
    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def load(file):
        image = tf.io.decode_image(file, 3, expand_animations=False)
        assert image.shape.as_list() == [None, None, 3]
        return tf.image.resize(image, [4, 5])

    assert_close(load(written(RGBA, "PNG")), tf.image.resize(RGB, [4, 5]))


def test_a_truncated_jpeg_is_an_error_unless_recovery_is_asked_for():
    file = written(RGB, "JPEG")[:-40]
    with pytest.raises(Invalid, match="JPEG data are damaged"):
        tf.io.decode_jpeg(file)
    assert tf.io.decode_jpeg(file, try_recover_truncated=True).shape == (19, 27, 3)


@pytest.mark.parametrize(("file", "words"), [(b"", "it is empty"), (b"<html>", "<html>")])
def test_other_files_are_described(file, words):
    with pytest.raises(Invalid, match=words):
        tf.io.decode_image(file)


def test_a_header_cannot_ask_for_any_amount_of_memory():
    file = bytearray(written(RGB, "PNG"))
    file[16:24] = struct.pack(">II", 10**6, 10**6)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    with pytest.raises(Invalid, match="too large"):
        tf.io.decode_png(bytes(file))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "BMP", "WEBP"])
def test_damage_gives_pixels_or_an_invalid_argument_error(format):
    file, generator = written(RGB, format), np.random.default_rng(0)
    errors = 0
    for _ in range(60):
        damaged = bytearray(file[: generator.integers(30, 2 * len(file))])
        damaged[generator.integers(len(damaged))] ^= 1 << generator.integers(8)
        try:
            assert tf.io.decode_image(bytes(damaged), 3).shape[-1] == 3
        except Invalid:
            errors += 1
    assert errors
