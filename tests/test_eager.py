"""The short ways through eager execution give what the long way gives."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_close, counting, random

import thalweg as tf

REPEATS = 8


def test_a_repeated_op_follows_its_values_attributes_and_dtypes():
    for seed in range(REPEATS):
        for dtype in ("float32", "float64"):
            x = random(3, 3, dtype=dtype, seed=seed)
            tensor = tf.constant(x)
            assert_close(tf.matmul(tensor, tensor, transpose_a=True), x.T @ x)
            assert_close(tf.matmul(tensor, tensor), x @ x)
            for axis in (0, 1):
                assert_close(tf.reduce_mean(tensor, tf.constant(axis)), x.mean(axis))


def test_a_repeated_op_still_checks_its_values():
    table = tf.constant([5, 6, 7])
    for _ in range(REPEATS):
        assert tf.gather(table, tf.constant([2])).numpy().tolist() == [7]
        assert (table // tf.constant(2, tf.int32)).numpy().tolist() == [2, 3, 3]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)GatherV2.*3 is not in"):
        tf.gather(table, tf.constant([3]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="zero"):
        table // tf.constant(0)


def test_a_variable_never_writes_into_a_remembered_constant():
    for _ in range(REPEATS):
        variable = tf.Variable(tf.zeros_like(tf.constant([1.0, 2.0])))
        variable.scatter_add(tf.IndexedSlices([1.0], [0]))
        assert variable.numpy().tolist() == [1, 0]


def test_nothing_keeps_a_custom_gradients_tensors_alive():
    @tf.custom_gradient
    def same(x):
        return x + 0, lambda g: g * x

    for _ in range(REPEATS):
        x = tf.ones(3)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = same(x)
        assert tape.gradient(y, x).numpy().tolist() == [1, 1, 1]
    reference = weakref.ref(x)
    del x, y, tape
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "key",
    [1, -1, (1, 2), np.s_[::-1], np.s_[5:1:-2, None], np.s_[..., 0], np.s_[1, ..., 2], np.s_[9:]],
)
def test_plain_indexing_is_the_same_under_a_tape(key):
    x = tf.constant(random(4, 3))
    with tf.GradientTape():
        long_way = x[key]
    assert_close(x[key], long_way)


def test_numerics_are_checked_on_the_short_ways_too():
    x = tf.constant([1.0, 0.0])
    for _ in range(REPEATS):
        x / x, tf.math.rsqrt(x)
    tf.debugging.enable_check_numerics()
    try:
        for compute in (lambda: x / x, lambda: tf.math.rsqrt(x)):
            with pytest.raises(tf.errors.InvalidArgumentError, match="Infinity or NaN"):
                compute()
    finally:
        tf.debugging.disable_check_numerics()


def test_the_short_way_through_matmul_agrees_with_the_long_one():
    a, b = tf.constant(random(5, 7)), tf.constant(random(7, 3))
    with tf.GradientTape():
        expected = tf.matmul(a, b).numpy()
    assert np.array_equal(tf.matmul(a, b), expected) and np.array_equal(a @ b, expected)
    assert tf.matmul(a[None], b).shape == (1, 5, 3)
    for wrong in (b, a[0], 2.0):
        with pytest.raises(tf.errors.InvalidArgumentError):
            tf.matmul(b, wrong)


def test_a_very_large_random_draw_is_compiled():
    with counting() as counts:
        numbers = tf.random.stateless_uniform([1 << 23], [1, 2])
    assert counts["device_calls"] == 1
    assert np.array_equal(numbers[:100], tf.random.stateless_uniform([100], [1, 2]))
