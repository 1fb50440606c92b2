"""What `tf.image` does beyond the recorded values: shapes, exactness, randomness and errors."""

import numpy as np
import pytest
from helpers import assert_close, counting, random

import thalweg as tf

Invalid = tf.errors.InvalidArgumentError
METHODS = "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic".split()


def traced_shape(function, *specs):
    return tf.function(function).get_concrete_function(*specs).structured_outputs.shape.as_list()


@pytest.mark.parametrize("method", METHODS)
def test_resizing_knows_its_shape_and_takes_an_empty_batch(method):
    def resize(x):
        return tf.image.resize(x, (4, 6), method, antialias=True)

    assert traced_shape(resize, tf.TensorSpec([None, None, 3])) == [4, 6, 3]
    assert resize(tf.zeros([0, 5, 5, 3])).shape == (0, 4, 6, 3)


@pytest.mark.parametrize(
    "crop",
    [
        lambda x: tf.image.random_crop(x, [4, 6, 3]),
        lambda x: tf.image.crop_to_bounding_box(x, tf.size(x) % 2, 0, 4, 6),
        lambda x: tf.image.pad_to_bounding_box(x, 0, 0, 4, 6),
        lambda x: tf.image.resize_with_crop_or_pad(x, 4, 6),
        lambda x: tf.image.resize_with_pad(x, 4, 6),
    ],
)
def test_a_target_size_is_static_for_an_image_of_any_size(crop):
    assert traced_shape(crop, tf.TensorSpec([None, None, 3])) == [4, 6, 3]


def test_images_of_unknown_rank_can_be_augmented(tier):
    @tf.function(input_signature=[tf.TensorSpec(None, tf.uint8)])
    def augment(x):
        flipped = tf.image.random_flip_left_right(tf.image.adjust_saturation(x, 0.5))
        return tf.image.random_crop(flipped, [2, 2, 3]), tf.image.resize_with_crop_or_pad(x, 1, 2)

    white = np.full((3, 4, 3), 255, "uint8")
    assert_close(augment(white), [white[:2, :2], white[:1, :2]])


def test_white_stays_white_when_resized(tier):
    resize = tf.function(lambda x: tf.cast(tf.image.resize(x, [23, 11]), tf.uint8))
    assert (resize(np.full((7, 29, 1), 255, "uint8")).numpy() == 255).all()


def test_new_image_sizes_compile_nothing(compiled):
    spec = tf.TensorSpec([None, None, 3], tf.uint8)
    resize = tf.function(lambda x: tf.image.resize(x, [4, 4]), input_signature=[spec])
    for size in (5, 6):
        resize(np.zeros((size, size + 2, 3), "uint8"))
    with counting() as counts:
        resize(np.zeros((9, 13, 3), "uint8"))
    assert counts["compiles"] == 0


def test_the_gradient_of_a_warp_is_its_transpose():
    x, g = tf.constant(random(1, 5, 5, 1)), random(1, 4, 6, 1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=[[0.6, 0.3, 0.2, -0.2, 1.3, 0.4, 0.0, 0.0]],
            output_shape=[4, 6],
            fill_value=0,
            interpolation="BILINEAR",
        )
    assert_close(tf.reduce_sum(tape.gradient(y, x, g) * x), tf.reduce_sum(y * g))


@pytest.mark.parametrize("fill_mode", ["CONSTANT", "REFLECT", "WRAP", "NEAREST"])
def test_a_transform_that_is_not_finite_reads_only_the_image(fill_mode, tier):
    warp = tf.function(tf.raw_ops.ImageProjectiveTransformV3)
    transforms = tf.constant([[np.nan, np.inf, 0, 1e30, -1e30, 0, 0, 0]])
    options = {"output_shape": [2, 2], "interpolation": "NEAREST", "fill_mode": fill_mode}
    y = warp(images=tf.ones([1, 2, 2, 1]), transforms=transforms, fill_value=1.0, **options)
    assert (y.numpy() == 1).all()


def test_a_central_fraction_is_not_rounded_to_float32():
    assert tf.image.central_crop(np.ones((10, 5, 1)), 0.6).shape == (6, 3, 1)


def test_a_kernel_may_be_shaped_by_float_tensors():
    size = tf.constant([2.0, 3.0])
    assert tf.reshape(tf.ones(6), (size[0], size[1], 1)).shape == (2, 3, 1)


def test_full_intensity_does_not_overflow():
    assert tf.image.convert_image_dtype([1.0], tf.int32).numpy()[0] > 2**31 - 256
    assert tf.image.convert_image_dtype(np.float16([1]), tf.uint8).numpy()[0] == 255
    assert tf.image.convert_image_dtype(np.uint16([65535]), tf.float16).numpy()[0] == 1


def test_random_changes_vary_between_calls_and_between_images(tier):
    tf.random.set_seed(0)
    batch = np.tile(np.float32([0, 1]).reshape(1, 1, 2, 1), (64, 1, 1, 1))
    flip = tf.function(tf.image.random_flip_left_right)
    first, second = flip(batch).numpy(), flip(batch).numpy()
    assert 16 < first[:, 0, 0].sum() < 48
    assert (first.sum(2) == 1).all() and (first != second).any()


def test_a_sampled_box_is_a_slice_that_covers_the_object():
    tf.random.set_seed(0)
    for _ in range(5):
        _, size, box = tf.image.sample_distorted_bounding_box(
            [40, 50, 3], [[[0.4, 0.4, 0.6, 0.6]]], min_object_covered=1.0
        )
        top, left, bottom, right = box.numpy().ravel()
        assert max(top, left) <= 0.4001 and min(bottom, right) >= 0.5999
        assert size.numpy().tolist() == [round(40 * (bottom - top)), round(50 * (right - left)), -1]


def test_no_boxes_give_no_crops_and_no_selection():
    none = tf.zeros([0, 4])
    assert tf.image.non_max_suppression(none, tf.zeros([0]), 3).shape == (0,)
    assert tf.image.crop_and_resize(tf.ones([1, 3, 3, 2]), none, [], [2, 2]).shape == (0, 2, 2, 2)


def test_noise_beyond_a_glimpse_stays_in_the_range_of_the_image():
    x = random(1, 3, 3, 1)
    for noise in ("uniform", "gaussian"):
        y = tf.image.extract_glimpse(x, [5, 5], [[0, 0]], False, False, noise).numpy()
        assert_close(y[:, :3, :3], x)
        assert x.min() <= y.min() and y.max() <= x.max() and y[:, 3:].std() > 0


IMAGE = np.zeros((4, 5, 3), "float32")
MISTAKES = [
    (lambda: tf.image.resize(IMAGE[0], [2, 2]), ValueError, "3 or 4 dimensions"),
    (lambda: tf.image.resize(IMAGE, [2.5, 2]), ValueError, "int32"),
    (lambda: tf.image.resize(IMAGE, [2, 2], "cubic"), ValueError, "method"),
    (lambda: tf.image.resize(IMAGE, [0, 2]), Invalid, "must be positive"),
    (lambda: tf.image.resize(IMAGE[:0], [2, 2]), Invalid, "without pixels"),
    (lambda: tf.image.crop_to_bounding_box(IMAGE, 1, 0, 4, 4), ValueError, "height must be"),
    (lambda: tf.image.pad_to_bounding_box(IMAGE, 0, 1, 4, 5), ValueError, "width must be"),
    (lambda: tf.image.central_crop(IMAGE, 0), ValueError, "central_fraction"),
    (lambda: tf.image.random_crop(IMAGE, [5, 5, 3]), Invalid, "value.shape >= size"),
    (lambda: tf.image.rgb_to_hsv(IMAGE[..., :2]), Invalid, "3 channels"),
    (lambda: tf.image.random_hue(IMAGE, 0.6), ValueError, "max_delta"),
    (lambda: tf.image.ssim(IMAGE, IMAGE, 1.0), Invalid, "filter_size"),
    (lambda: tf.image.psnr(IMAGE, IMAGE[:1], 1.0), ValueError, "cannot be compared"),
    (lambda: tf.image.crop_and_resize([IMAGE], [[0, 0, 1, 1]], [1], [2, 2]), Invalid, "box_index"),
    (lambda: tf.image.non_max_suppression([[0, 0, 1, 1]], [1, 2], 1), Invalid, "scores"),
    (lambda: tf.image.non_max_suppression([[0, 0, 1, 1]], [1], 1, 2.0), Invalid, "iou_threshold"),
]


@pytest.mark.parametrize(("mistake", "error", "words"), MISTAKES)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_a_crop_outside_the_image_fails_when_it_runs(tier):
    crop = tf.function(lambda x, top: tf.image.crop_to_bounding_box(x, top, 0, 2, 2))
    with pytest.raises(Invalid, match="height must be"):
        crop(IMAGE, tf.constant(3))
