"""Resizing, warps, colours, boxes and measures. Most compute in float32, so they are in KINKS."""

import numpy as np
import tensorflow as tf
from op_cases import a, f, i

im, v1 = tf.image, tf.compat.v1.image
SMOOTH, KINKS = {}, {}
SEED = (3, 8)


def picture(*shape, seed=0):
    return f(*shape, low=0, high=1, seed=seed)


def pixels(*shape, seed=0):
    return f(*shape, low=0, high=255.9, seed=seed).astype("uint8")


def boxes(*shape):
    corners = f(*shape, 2, low=0, high=0.4)
    return np.concatenate([corners, corners + f(*shape, 2, low=0.3, high=0.7, seed=1)], -1)


def warp(x, transforms, interpolation, fill_mode):
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=x,
        transforms=transforms,
        output_shape=[4, 6],
        fill_value=3.0,
        interpolation=interpolation,
        fill_mode=fill_mode,
    )


def fixed(function):
    return lambda *xs: function(*map(tf.stop_gradient, xs))


for method in "bilinear nearest bicubic lanczos3 lanczos5 gaussian mitchellcubic".split():
    KINKS[f"resize_{method}"] = lambda x, m=method: im.resize(x, [3, 7], m), picture(2, 7, 3, 1)
for method in ["bilinear", "bicubic", "lanczos3"]:
    KINKS[f"antialias_{method}"] = (
        lambda x, m=method: im.resize(x, [3, 4], m, antialias=True),
        picture(11, 3, 2),
    )
for mode in ["CONSTANT", "REFLECT", "WRAP", "NEAREST"]:
    KINKS[f"warp_{mode.lower()}"] = (
        fixed(lambda x, t, mode=mode: [warp(x, t, way, mode) for way in ("BILINEAR", "NEAREST")]),
        picture(2, 3, 4, 1),
        a([[1.9, 0.7, -6.3, -0.6, 1.3, 1.2, 0.02, 0.01], [1, 0, 0.5, 0, 1, -1.5, 0, 0]]),
    )

KINKS |= {
    "resize_area": (fixed(lambda x: im.resize(x, [3, 7], "area")), picture(2, 7, 3, 1)),
    "resize_to_a_tensor": (
        lambda x, y: im.resize(x, tf.shape(y)),
        picture(2, 3, 2),
        np.zeros((5, 2), "int32"),
    ),
    "resize_bytes": (
        lambda x: [
            im.resize(x, [3, 5], "nearest"),
            im.resize(x, [9, 9], preserve_aspect_ratio=True),
        ],
        pixels(4, 2, 1),
    ),
    "resize_with_pad": (lambda x: im.resize_with_pad(x, 5, 4), picture(3, 7, 1)),
    "resize_legacy": (
        lambda x: [
            v1.resize_bilinear(x, [5, 2], align_corners=True),
            v1.resize_bicubic(x, [5, 2]),
            v1.resize_nearest_neighbor(x, [5, 2], align_corners=True),
        ],
        picture(1, 3, 4, 1),
    ),
    "crop_and_resize": (
        lambda x, b: im.crop_and_resize(x, b, [1, 0, 1], [3, 2], extrapolation_value=2),
        picture(2, 4, 5, 2),
        a([[0.1, 0.2, 0.8, 0.9], [0.9, -0.3, 0.2, 0.6], [0.3, 0.3, 1.2, 0.4]]),
    ),
    "crop_and_resize_nearest": (
        lambda x, which: im.crop_and_resize(x, boxes(2), which, [1, 3], "nearest"),
        pixels(2, 4, 5, 1),
        i([1, 0]),
    ),
    "glimpse": (
        fixed(
            lambda x, at: [
                im.extract_glimpse(x, [3, 2], at, centered, normalized, "zero")
                for centered in (False, True)
                for normalized in (False, True)
            ]
        ),
        picture(2, 5, 4, 1),
        a([[0.3, 0.6], [-0.7, 1.2]]),
    ),
    "convert_dtype": (
        fixed(
            lambda x, n: [
                im.convert_image_dtype(x, tf.uint8, saturate=True),
                *(im.convert_image_dtype(n, to) for to in (tf.float32, tf.int8, tf.uint16)),
            ]
        ),
        a([-0.2, 0, 0.5, 1, 1.7]),
        a([0, 1, 128, 255], "uint8"),
    ),
    "adjust_bytes": (
        lambda x: [
            im.adjust_brightness(x, 0.2),
            im.adjust_contrast(x, 1.7),
            im.adjust_gamma(x, 0.6, 1.2),
            im.adjust_hue(x, -0.27),
            im.adjust_saturation(x, 1.4),
            im.rgb_to_grayscale(x),
            im.per_image_standardization(x),
        ],
        pixels(2, 3, 3),
    ),
    "adjust_floats": (
        fixed(
            lambda x: [
                im.adjust_contrast(x, 0.4),
                im.adjust_hue(x, 0.6),
                im.adjust_saturation(x, 3),
            ]
        ),
        picture(2, 2, 3, 3),
    ),
    "hsv": (
        fixed(lambda x: [im.rgb_to_hsv(x), im.hsv_to_rgb(x)]),
        np.concatenate([picture(5, 3), a([[0, 0, 0], [1, 1, 1], [1, 0, 1], [0, 0.5, 0.5]])]),
    ),
    "random_flips": (
        lambda x: [
            im.stateless_random_flip_left_right(x, SEED),
            im.stateless_random_flip_up_down(x[0], SEED),
            im.stateless_random_crop(x, [2, 1, 2, 1], SEED),
        ],
        picture(4, 2, 3, 1),
    ),
    "random_colours": (
        fixed(
            lambda x: [
                im.stateless_random_brightness(x, 0.3, SEED),
                im.stateless_random_contrast(x, 0.5, 2, SEED),
                im.stateless_random_hue(x, 0.4, SEED),
                im.stateless_random_saturation(x, 0.5, 2, SEED),
            ]
        ),
        picture(2, 2, 3),
    ),
    "random_boxes": (
        lambda size: [
            list(im.stateless_sample_distorted_bounding_box(size, boxes(1, 2), (n, 1), n / 5))
            for n in range(6)
        ],
        i([60, 90, 3]),
    ),
    "suppression": (
        fixed(
            lambda b, s: [
                im.non_max_suppression(b, s, 9, 0.4, 0.1),
                im.non_max_suppression_with_scores(b, s, 9, 0.4, 0.1, 0.5),
                im.non_max_suppression_padded(b, s, 9, 0.4),
                im.non_max_suppression_overlaps(b @ tf.transpose(b), s, 5, 1.1),
            ]
        ),
        boxes(12),
        picture(12),
    ),
    "suppression_in_batches": (
        fixed(
            lambda b, s: [
                im.non_max_suppression_padded(b, s[..., 0], 5, 0.3, 0.2, True),
                list(im.combined_non_max_suppression(b[:, :, None], s, 2, 7, 0.3, 0.2)),
            ]
        ),
        boxes(2, 6),
        picture(2, 6, 3),
    ),
    "draw_boxes": (
        fixed(lambda x, b: im.draw_bounding_boxes(x, b, [[1.0], [2.0]])),
        np.zeros((1, 6, 7, 1), "float32"),
        a([[[0.2, 0.2, 0.9, 0.7], [-0.5, 0.5, 0.5, 1.5], [0.9, 0, 0.1, 1]]]),
    ),
    "psnr": (lambda x, y: im.psnr(x, y, 1.0), picture(2, 3, 2, 1), picture(3, 2, 1)),
    "ssim": (
        lambda x, y: [im.ssim(x, y, 1.0, 3), im.ssim(x, y, 1.0, 4, return_index_map=True)],
        picture(5, 4, 2),
        picture(5, 4, 2, seed=1),
    ),
    "ssim_multiscale": (
        lambda x, y: im.ssim_multiscale(x, x + 0.3 * y, 1.0, (0.4, 0.6), 2),
        picture(1, 5, 4, 1),
        picture(1, 5, 4, 1, seed=1),
    ),
    "standardize": (im.per_image_standardization, picture(2, 2, 3, 1)),
}

SMOOTH |= {
    "turns": (
        lambda x, k: [im.flip_left_right(x), im.flip_up_down(x), im.transpose(x), im.rot90(x, k)],
        f(2, 3, 1),
        i(-1),
    ),
    "crops": (
        lambda x: [
            im.central_crop(x, 0.5),
            im.crop_to_bounding_box(x, 1, 0, 2, 2),
            im.pad_to_bounding_box(x, 1, 0, 6, 3),
            im.resize_with_crop_or_pad(x, 2, 5),
        ],
        f(1, 5, 2, 1),
    ),
    "linear_colours": (
        lambda x: [im.rgb_to_yiq(x), im.yiq_to_rgb(x), im.rgb_to_yuv(x), im.yuv_to_rgb(x)],
        picture(2, 3),
    ),
    "grayscale": (lambda x: im.grayscale_to_rgb(im.rgb_to_grayscale(x)), picture(2, 2, 3)),
    "rgb_to_hsv": (im.rgb_to_hsv, picture(6, 3)),
    "edges": (
        lambda x: [im.image_gradients(x), im.sobel_edges(x), im.total_variation(x)],
        f(1, 3, 4, 2),
    ),
    "patches": (
        lambda x: [
            im.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 1, 1], "SAME"),
            im.extract_patches(x, [1, 2, 2, 1], [1, 1, 1, 1], [1, 2, 2, 1], "VALID"),
        ],
        f(2, 3, 4, 2),
    ),
}
