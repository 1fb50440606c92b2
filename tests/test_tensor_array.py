"""`tf.TensorArray`, and shapes that depend on data, in every tier."""

import numpy as np
import pytest
from helpers import assert_close, counting, random
from op_cases import values_and_gradients

import thalweg as tf
from thalweg._core.registry import raw
from thalweg._core.tensor import Spec


def _written_and_overwritten(x):
    array = tf.TensorArray(tf.float32, 3).write(0, x[0]).write(2, x[1]).write(0, x[2] * x[3])
    return array.stack(), array.read(1), array.size()


def _grown(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x[:2])
    for at in tf.range(3):
        array = array.write(array.size(), array.read(at) * x[at])
    return array.stack(), array.gather([4, 0, 4])


def _scattered(x):
    return tf.TensorArray(tf.float32, 5).scatter([4, 0, 1, 3], x).concat()


def _uneven(x):
    pieces = tf.TensorArray(tf.float32, 3, infer_shape=False).split(x, [1, 2, 1])
    return pieces.gather([2, 0]), pieces.write(1, x[:2] * 3).concat()


PLAIN = {
    _written_and_overwritten: lambda x: (tf.stack([x[2] * x[3], 0 * x[0], x[1]]), 0 * x[0], 3),
    _grown: lambda x: (
        rows := tf.stack([x[0], x[1], x[0] * x[0], x[1] * x[1], x[0] * x[0] * x[2]]),
        tf.gather(rows, [4, 0, 4]),
    ),
    _scattered: lambda x: tf.concat([x[1], x[2], 0 * x[0], x[3], x[0]], 0),
    _uneven: lambda x: (tf.stack([x[3:], x[:1]]), tf.concat([x[:1], x[:2] * 3, x[3:]], 0)),
}


@pytest.mark.parametrize("function", PLAIN)
def test_values_and_gradients_equal_those_of_plain_ops(function, tier):
    x = tf.constant(random(4, 2))
    plain = PLAIN[function]
    expected = values_and_gradients(
        lambda x: tf.nest.map_structure(tf.convert_to_tensor, plain(x)), x
    )
    assert_close(tf.function(values_and_gradients)(function, x), expected)
    assert_close(values_and_gradients(function, x), expected)


def test_an_array_crosses_into_and_out_of_functions_with_its_gradient():
    @tf.function
    def extended(array):
        return array.write(array.size(), array.read(0) * 3)

    x = tf.Variable(2.0)
    with tf.GradientTape() as tape:
        start = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x * x)
        result = extended(extended(start)).write(3, x).stack()
    assert (result.numpy().tolist(), float(tape.gradient(result, x))) == ([4, 12, 12, 2], 29)
    assert int(start.size()) == extended.experimental_get_tracing_count() == 1
    assert tf.type_spec_from_value(start) == tf.TensorArraySpec([], tf.float32, True)


def test_mistakes_are_named():
    array = tf.TensorArray(tf.int32, 2).write(0, [1])
    with pytest.raises(tf.errors.OutOfRangeError, match="Index 2"):
        array.write(2, [1])
    with pytest.raises(ValueError, match="Cannot write shape"):
        array.write(1, [1, 2])
    with pytest.raises(ValueError, match="cannot take 3 rows"):
        array.unstack([[1], [2], [3]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range"):
        tf.function(lambda at: array.read(at), jit_compile=True)(tf.constant(5))


def test_a_growing_array_is_compiled_once_for_every_length():
    @tf.function(jit_compile=True)
    def collatz(n):
        path = tf.TensorArray(tf.int32, 0, dynamic_size=True)
        while n > 1:
            path = path.write(path.size(), n)
            n = n // 2 if n % 2 == 0 else 3 * n + 1
        return path.stack()

    assert collatz(tf.constant(5)).numpy().tolist() == [5, 16, 8, 4, 2]
    with counting() as work:
        assert [len(collatz(tf.constant(n))) for n in (27, 1)] == [111, 0]
    assert work["compiles"] == 0 < work["device_calls"] < 20


def test_shapes_that_follow_the_data_work_when_compiled():
    def sieve(x):
        found = x[:0]
        while tf.size(x) > 0:
            tf.autograph.experimental.set_loop_options(
                shape_invariants=[(x, [None]), (found, [None])]
            )
            found = tf.concat([found, x[:1]], 0)
            x = tf.boolean_mask(x, x % x[0] != 0)
        return tf.repeat(found, found % 3), tf.unique(found % 10).y, tf.range(found[-1])

    x = tf.range(2, 20)
    assert sieve(x)[1].numpy().tolist() == [2, 3, 5, 7, 1, 9]
    assert_close(tf.function(sieve, jit_compile=True)(x), sieve(x))


def test_a_long_eager_array_records_one_op_for_its_stack():
    x = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        array, value = tf.TensorArray(tf.float32, 2000), x * 2
        for at in range(2000):
            array = array.write(at, value)
        y = array.stack()
    assert len(tape._tape.calls) == 3
    assert np.array_equal(tape.gradient(y, x), 4000)


@pytest.mark.parametrize("pushed", [lambda at: 2, lambda at: at, lambda at: tf.where(at > 1, 5, 2)])
def test_integers_that_a_loop_pushes_come_back_whether_or_not_they_are_equal(pushed, tier):
    @tf.function
    def last_and_first(n):
        stack = raw.TensorListPushBack(raw.EmptyTensorList(element=Spec(tf.int32, ())), pushed(0))
        for at in tf.range(1, n):
            stack = raw.TensorListPushBack(stack, pushed(at))
        last = first = raw.TensorListPopBack(stack)[1]
        for _ in tf.range(n):
            stack, first = raw.TensorListPopBack(stack)
        return last, first

    assert last_and_first(tf.constant(4)) == (pushed(3), pushed(0))


def test_a_loops_gradient_does_not_save_a_growing_array_on_each_trip():
    @tf.function
    def gradient(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            powers = tf.TensorArray(x.dtype, 0, dynamic_size=True)
            for at in tf.range(count):
                powers = powers.write(at, x ** tf.cast(at + 1, x.dtype))
            total = tf.reduce_sum(powers.stack())
        return tape.gradient(total, x)

    arguments = tf.constant(2.0), tf.constant(3)
    assert float(gradient(*arguments)) == 1 + 4 + 12
    nodes = gradient.get_concrete_function(*arguments).graph.nodes
    saved = [x._content for node in nodes for x in node.outputs if x._content is not None]
    assert saved and all(each.dtype is not tf.variant for each in saved)


def test_a_size_or_an_index_is_not_rounded():
    with pytest.raises(TypeError, match="integers"):
        tf.TensorArray(tf.int32, 2.7)
    with pytest.raises(TypeError, match="integers"):
        tf.TensorArray(tf.int32, 2).write(1.7, 3)


def device_calls_of_a_python_loop(writes):
    @tf.function
    def run(x, trips):
        arrays = [tf.TensorArray(tf.float32, 0, dynamic_size=True) for _ in range(writes)]
        for trip in tf.range(trips):
            arrays = [array.write(trip, x * 2**at) for at, array in enumerate(arrays)]
            x = tf.reshape(tf.numpy_function(np.negative, [x * 2], tf.float32), ())
        return [array.stack() for array in arrays]

    calls = []
    for trips in (2, 12):
        before = tf.statistics()
        found = run(tf.constant(1.0), tf.constant(trips))
        calls.append((tf.statistics() - before)["device_calls"])
    firsts = (-2.0) ** np.arange(12)
    np.testing.assert_array_equal(found, [firsts * 2**at for at in range(writes)])
    return calls[1] - calls[0]


def test_writes_do_not_split_the_compiled_parts_of_a_loop_that_calls_python():
    assert device_calls_of_a_python_loop(3) == device_calls_of_a_python_loop(1) > 0


def test_a_bad_write_stops_a_loop_before_its_next_effect(tier):
    seen = []

    @tf.function
    def run(trips):
        array = tf.TensorArray(tf.int32, 2)
        for trip in tf.range(trips):
            array = array.write(trip, trip)
            tf.numpy_function(seen.append, [trip * 10], [])
        return array.stack()

    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range"):
        run(tf.constant(3))
    assert seen == [0, 10]
