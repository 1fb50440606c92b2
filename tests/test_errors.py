"""Errors name the op and the user's line, and leave everything usable."""

import os
import signal
import threading

import numpy as np
import pytest
from helpers import assert_close, with_unknown_sizes

import thalweg as tf

InvalidArgument = tf.errors.InvalidArgumentError


def assert_points_at(error, op, line):
    assert op in str(error.value)
    assert __file__ in str(error.value) and line in str(error.value)


def test_an_eager_error():
    with pytest.raises(InvalidArgument, match=r"\[2,3\] and \[2,3\]") as error:
        tf.matmul(tf.ones((2, 3)), tf.ones((2, 3)))
    assert_points_at(error, "MatMul", "tf.matmul(tf.ones")


@pytest.mark.parametrize(
    ("other", "kind"), [(np.ones(3, "float32"), ValueError), (np.ones(2, "int32"), TypeError)]
)
def test_an_error_found_while_tracing(other, kind):
    with pytest.raises(kind) as error:
        tf.function(lambda x, y: tf.multiply(x, y))(tf.ones(2), other)
    assert_points_at(error, "Mul", "tf.multiply(x, y)")


def test_a_wrong_shape_found_when_the_function_runs(tier):
    def product(a, b):
        return tf.matmul(a, b) + 1

    traced = with_unknown_sizes(product, *[np.ones((1, 1), "float32")] * 2)
    with pytest.raises(InvalidArgument) as error:
        traced(tf.ones((2, 3)), tf.ones((4, 2)))
    assert_points_at(error, "MatMul", "return tf.matmul(a, b) + 1")
    assert_close(traced(tf.ones((2, 3)), tf.ones((3, 2))), np.full((2, 2), 4, "float32"))


@pytest.mark.parametrize("bad", [5, -1, 2**31 - 1])
def test_a_bad_index_stops_later_writes_and_keeps_earlier_ones(bad, tier):
    table, calls, total = tf.range(5.0), tf.Variable(0), tf.Variable(tf.zeros(2))

    @tf.function
    def look_up(indices):
        calls.assign_add(1)
        for _ in tf.range(2):
            total.assign_add(tf.gather(table, indices))

    look_up(tf.constant([1, 2]))
    with pytest.raises(InvalidArgument, match=rf"indices\[1\] = {bad} is not in \[0, 5\)") as error:
        look_up(tf.constant([1, bad]))
    assert_points_at(error, "GatherV2", "tf.gather(table, indices)")
    look_up(tf.constant([1, 2]))
    assert (int(calls), total.numpy().tolist()) == (3, [4, 8])


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda i: 7 // (i - 3), "FloorDiv"),
        (lambda i: tf.ones(3)[i], "StridedSlice"),
        (lambda i: tf.scatter_nd([[i]], [1.0], [3]), "ScatterNd"),
        (lambda i: tf.nn.sparse_softmax_cross_entropy_with_logits([i], tf.ones((1, 3))), "Sparse"),
        (lambda i: tf.TensorArray(tf.int32, 3).write(i, 1).stack(), "TensorListSetItem"),
        (lambda i: tf.debugging.assert_less(i, 3), "Assert"),
    ],
)
def test_bad_data_is_found_inside_compiled_code(function, op, tier):
    traced = tf.function(function)
    traced(tf.constant(2))
    with pytest.raises(InvalidArgument) as error:
        traced(tf.constant(3))
    assert_points_at(error, op, "lambda i")


def test_running_out_of_memory_is_an_error(tier):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        tf.function(lambda x: tf.fill([2**25, 2**25], x) + tf.range(2.0**25)[:, None])(1.0)


def test_ctrl_c_stops_a_compiled_loop(compiled):
    v = tf.Variable(0.0)

    @tf.function
    def spin(limit):
        while v < limit:
            v.assign(tf.minimum(v + 1, 100))

    spin(tf.constant(3.0))
    # A process that a shell starts in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spin(tf.constant(np.inf))
    spin(tf.constant(100.0))
    assert float(v) == 100


def test_a_symbol_that_is_not_built_says_so_by_name():
    with pytest.raises(NotImplementedError, match=r"tf\.lite\.Interpreter is not built"):
        tf.lite.Interpreter("model")
    assert not hasattr(tf.train, "Server")
