"""Dense functions: extreme values, unknown ranks, bad arguments, and the debugging aids."""

import math
from fractions import Fraction

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes

import thalweg as tf

m = tf.math
Invalid = tf.errors.InvalidArgumentError


def summaries(x):
    (clipped,), norm = tf.clip_by_global_norm([x], 1.0)
    lengths = [m.reduce_euclidean_norm(x), tf.norm(x), norm, m.reduce_std(x)]
    return lengths, [clipped, tf.clip_by_norm(x, 1.0), m.l2_normalize(x)]


@pytest.mark.parametrize(
    ("dtype", "unit"), [("float16", 1e4), ("float32", 6e37), ("float64", 3e307)]
)
def test_reductions_of_huge_floats_stay_finite(dtype, unit, tier):
    x = (np.array([3, 4]) * unit).astype(dtype)
    scalars, directions = with_unknown_sizes(summaries, x)(x)
    assert_close(scalars, [np.array(k * unit, dtype) for k in (5, 5, 5, 0.5)])
    assert_close(directions, [np.array([0.6, 0.8], dtype)] * 3)


def test_norms_of_tiny_floats_do_not_vanish(tier):
    (norm, _, _, deviation), _ = tf.function(summaries)(np.float32([3e-30, 4e-30]))
    np.testing.assert_allclose([norm, deviation], [5e-30, 5e-31], 1e-5)


def test_variance_survives_a_square_that_overflows():
    x = tf.constant([3e19] + [0.0] * 99)
    with tf.GradientTape() as tape:
        tape.watch(x)
        variance = m.reduce_variance(x)
    np.testing.assert_allclose([variance, tape.gradient(variance, x)[0]], [8.91e36, 5.94e17], 1e-5)
    assert_close(m.reduce_variance(np.float16([600] + [0] * 99)), np.float16(3564))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integer_means_are_exact(dtype, tier):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    rows = [[high, high, high - 1], [low, low, low + 1], [low, high, 0], [low, low, low]]
    wanted = np.array([math.trunc(Fraction(sum(row), 3)) for row in rows], dtype)
    x = np.array(rows, dtype)
    assert_close(with_unknown_sizes(lambda x: tf.reduce_mean(x, 1), x)(x), wanted)
    assert_close(m.segment_mean(x.ravel(), np.repeat(np.arange(4), 3)), wanted)


def test_half_precision_sums_in_single():
    x = np.full(70_000, 2, "float16")
    assert_close(tf.reduce_mean(x), np.float16(2))
    assert_close(tf.reduce_logsumexp(x), np.float16(2 + math.log(len(x))))
    assert_close(m.unsorted_segment_mean(x, np.zeros(len(x), int), 1), np.float16([2]))


def test_norms_have_a_gradient_at_zero():
    x = tf.Variable([0.0, 0.0])
    with tf.GradientTape() as tape:
        total = tf.norm(x) + tf.reduce_sum(tf.clip_by_norm(x, 1.0))
    assert_close(tape.gradient(total, x), np.float32([1, 1]))


def test_an_infinite_global_norm_spoils_every_tensor():
    (first, absent, second), norm = tf.clip_by_global_norm([[np.inf], None, [1.0]], 1)
    assert absent is None and np.isinf(norm) and np.isnan([first, second]).all()


def test_clipping_keeps_gradients_sparse():
    (rows,), norm = tf.clip_by_global_norm([tf.IndexedSlices([3.0, 4.0], [7, 1], [9])], 1.0)
    assert_close([rows.values, norm], [np.float32([0.6, 0.8]), np.float32(5)])


def test_saturate_cast_never_wraps():
    assert tf.saturate_cast(np.inf, tf.int64) > 2**62
    assert tf.saturate_cast(np.int64(3), tf.float64) == 3


def test_zeta_of_a_negative_half_keeps_what_cancelling_leaves():
    wanted = sum((4.5 + k) ** -31 for k in range(40))
    assert float(m.zeta(np.float64(31), -3.5)) == pytest.approx(wanted, rel=1e-10, abs=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.sort(x, 0),
        lambda x: tf.argsort(x, direction="DESCENDING"),
        lambda x: tf.repeat(x, 2, 1),
        lambda x: tf.linspace(x, 1.0, 3, axis=-1),
        lambda x: m.approx_min_k(x, 2, 1),
        lambda x: tf.clip_by_global_norm([x], 1.0),
        lambda x: m.reduce_std(x, -1),
    ],
)
def test_unknown_rank(function):
    x = random(2, 3, 4)
    assert_close(tf.function(function, input_signature=[tf.TensorSpec(None)])(x), function(x))


def test_static_shapes_outlive_unknown_axes_and_ranks():
    @tf.function
    def function(x, anything, axis):
        return [
            *(tf.roll(x, 1, axis), tf.cumsum(x, axis), tf.reverse(x, [axis])),
            *(tf.concat([x, x], axis), tf.pad(anything, [[1, 1], [0, 0]]), tf.argmax(x, axis)),
            tf.scatter_nd(tf.cast(anything, tf.int32), x, [5, 3]),
        ]

    specs = tf.TensorSpec([2, 3]), tf.TensorSpec(None), tf.TensorSpec([], tf.int32)
    shapes = [y.shape.as_list() for y in function.get_concrete_function(*specs).structured_outputs]
    assert shapes == [[2, 3]] * 3 + [[None, None]] * 2 + [[None], [5, 3]]


def test_approximate_top_k_is_exact():
    x = random(9, 2)
    values, indices = m.approx_min_k(x, 3, 0)
    assert_close([values, indices], [np.sort(x, 0)[:3], np.argsort(x, 0)[:3].astype("int32")])


def test_edit_distance():
    def sparse(*words):
        places = [[row, at] for row, word in enumerate(words) for at in range(len(word))]
        return tf.SparseTensor(places, list("".join(words)), [len(words), max(map(len, words))])

    guesses, truths = sparse("kitten", "ab", "", ""), sparse("sitting", "", "abc", "")
    assert_close(tf.edit_distance(guesses, truths, False), np.float32([3, 2, 3, 0]))
    assert_close(tf.function(tf.edit_distance)(guesses, truths), np.float32([3 / 7, np.inf, 1, 0]))


def test_initializers():
    seeded = tf.random_normal_initializer.from_config({"stddev": 1.0, "seed": 1})
    assert_close([seeded([3]), seeded([3])], [tf.random.stateless_normal([3], [1, 0])] * 2)
    assert seeded.get_config() == {"mean": 0.0, "stddev": 1.0, "seed": 1}
    table = tf.constant_initializer([1, 2, 3, 4], support_partition=True)
    shard = table([2, 2], tf.float32, partition_shape=[1, 2], partition_offset=[1, 0])
    assert_close(shard, np.float32([[3, 4]]))
    assert_close(tf.ones_initializer()([1], tf.int8), np.int8([1]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tf.range(3.5, dtype=tf.int32), TypeError, "3.5"),
        (lambda: tf.repeat([1, 2], 1.5), TypeError, "integer"),
        (lambda: tf.repeat([1, 2], [1, -1]), Invalid, "negative"),
        (lambda: tf.repeat([1, 2], [1, 2, 3]), ValueError, "compatible"),
        (lambda: tf.ones([2], tf.string), TypeError, "tf.fill"),
        (lambda: tf.transpose([[1]], 0), Invalid, "perm"),
        (lambda: tf.pad([1, 2], [[2, 0]], "REFLECT"), Invalid, "too wide"),
        (lambda: tf.sort([1], 3), Invalid, "axis 3"),
        (lambda: tf.scatter_nd([[3]], [1], [3]), Invalid, r"3 is not in \[0, 3\)"),
        (lambda: m.segment_sum([1, 2], [1, 0]), Invalid, "sorted"),
        (lambda: m.bincount([-1]), Invalid, "negative"),
        (lambda: m.confusion_matrix([0, 3], [0, 1], 2), Invalid, "not in"),
        (lambda: m.approx_max_k([1.0], 1, aggregate_to_topk=False), NotImplementedError, "aggreg"),
        (lambda: tf.quantization.fake_quant_with_min_max_args(1.0, num_bits=1), Invalid, "bits"),
        (lambda: tf.debugging.assert_near(1.0, 1.1, message="drift"), Invalid, "drift"),
        (lambda: tf.debugging.assert_shapes([([[1, 2]], "NN")]), ValueError, "N must"),
        (lambda: tf.debugging.assert_rank([1], 2), ValueError, "rank 2"),
        (lambda: tf.debugging.assert_type(1, tf.float32), TypeError, "float32"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_shapes_that_tracing_cannot_decide_are_checked_at_run_time(tier):
    def function(x):
        tf.debugging.assert_shapes([(x, ("N", "N"))])
        return x

    traced = with_unknown_sizes(function, random(2, 2))
    assert traced(random(2, 2)).shape == (2, 2)
    with pytest.raises(Invalid, match="does not fit"):
        traced(random(2, 3))


def test_check_numerics_finds_the_line_inside_a_function():
    @tf.function(jit_compile=True)
    def function(x):
        harmless = m.divide_no_nan(x, 0.0)
        return tf.cond(x < 0, lambda: tf.sqrt(x), lambda: harmless)

    tf.debugging.enable_check_numerics()
    try:
        assert function(tf.constant(1.0)) == 0
        with pytest.raises(Invalid, match=r"(?s)Sqrt: Detected Infinity or NaN.*tf\.sqrt\(x\)"):
            function(tf.constant(-1.0))
    finally:
        tf.debugging.disable_check_numerics()
    assert np.isnan(function(tf.constant(-1.0)))


def test_placement_is_logged_only_on_request(capsys):
    tf.debugging.set_log_device_placement(True)
    try:
        assert tf.debugging.get_log_device_placement()
        tf.square(2.0)
    finally:
        tf.debugging.set_log_device_placement(False)
    tf.square(2.0)
    assert capsys.readouterr().out == f"Executing op Square in device {tf.constant(0).device}\n"


def test_counted_segments_leave_the_identity_where_empty(tier):
    def function(x):
        ops = tf.raw_ops.SegmentProdV2, tf.raw_ops.SegmentMaxV2
        return [op(data=x, segment_ids=[0, 0, 2], num_segments=3) for op in ops]

    x = np.int32([2, 3, 4])
    wanted = [np.int32([6, 1, 4]), np.int32([3, tf.int32.min, 4])]
    assert_close(with_unknown_sizes(function, x)(x), wanted)
