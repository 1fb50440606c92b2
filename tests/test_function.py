"""`tf.function`, branches, loops and tensor arrays."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_close, counting, random

import thalweg as tf


def test_a_trace_is_shared_by_arguments_of_one_kind():
    scale = tf.function(lambda x, factor: x * factor)
    for x, factor in [([1.0], 2), ([3.0], 2), ([1.0, 2.0], 2), ([1.0], 3), ([1], 2)]:
        assert scale(tf.constant(x), factor).numpy().tolist() == [each * factor for each in x]
    assert scale.experimental_get_tracing_count() == 4


def test_an_input_signature_is_traced_once_and_enforced():
    total = tf.function(lambda x: tf.reduce_sum(x, 1), [tf.TensorSpec([None, 2])])
    assert total([[1, 2]]).numpy().tolist() == [3]
    assert total(tf.ones((3, 2))).shape == [3]
    assert total.experimental_get_tracing_count() == 1
    assert total.get_concrete_function().structured_outputs.shape.as_list() == [None]
    for wrong in (tf.ones((2, 3)), tf.ones((2, 2), tf.int32)):
        with pytest.raises(TypeError, match="`x`"):
            total(wrong)


def test_structures_pass_through(tier):
    swap = tf.function(lambda table, *, last=None: {"sum": table["a"] + table["b"][0], "n": last})
    result = swap({"b": [tf.constant(1)], "a": tf.constant(2)})
    assert (int(result["sum"]), result["n"]) == (3, None)


def test_a_captured_variable_is_read_on_every_call(tier):
    v = tf.Variable(1.0)
    doubled = tf.function(lambda: v * 2)
    before = doubled()
    v.assign(5)
    assert (float(before), float(doubled())) == (2, 10)


def test_one_variable_passed_twice_is_one_resource(tier):
    bump = tf.function(lambda first, second: (first.assign_add(1), second + 0)[1])
    a, b = tf.Variable(0), tf.Variable(0)
    assert [int(bump(a, b)), int(bump(a, a))] == [0, 2]


def test_variables_may_be_made_only_by_the_first_call():
    made = []

    @tf.function
    def once(x):
        if not made:
            made.append(tf.Variable(x + 1))
        return made[0].assign_add(x)

    assert [float(once(tf.constant(2.0))) for _ in range(2)] == [5, 7]
    with pytest.raises(ValueError, match="on every call"):
        tf.function(lambda: tf.Variable(1.0) + 1)()


def test_each_instance_has_its_own_traces_and_can_die():
    class Counter:
        def __init__(self):
            self.count = tf.Variable(0)

        @tf.function
        def step(self):
            return self.count.assign_add(1)

    first, second = Counter(), Counter()
    assert [int(each.step()) for each in (first, first, second)] == [1, 2, 1]
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_a_leaked_tensor_says_where_it_was_made():
    leaked = []
    tf.function(lambda x: leaked.append(x * 2))(tf.ones(2))
    with pytest.raises(TypeError, match=r"out of scope(.|\n)*leaked\.append"):
        leaked[0] + 1


def test_a_small_function_is_compiled_once_it_is_hot():
    function = tf.function(lambda x: x * x + 1)
    compiles = []
    for _ in range(12):
        with counting() as counts:
            function(tf.ones(4))
        compiles.append(counts["compiles"])
    assert compiles == [0] * 8 + [1] + [0] * 3


def test_a_loop_and_its_gradient_are_one_native_call(compiled):
    w = tf.Variable(random(4, 4) / 3)

    def gradient(x, trips):
        with tf.GradientTape() as tape:
            for _ in tf.range(trips):
                x = tf.tanh(x @ w) if tf.reduce_sum(x) > 0 else 1 - x
        return tape.gradient(x, w)

    traced, x, trips = tf.function(gradient), tf.constant(random(2, 4)), tf.constant(20)
    traced(x, trips)
    with counting() as counts:
        result = traced(x, trips)
    assert (counts["device_calls"], counts["compiles"]) == (1, 0)
    assert_close(result, gradient(x, trips))


def test_a_loop_variable_may_change_shape_within_its_invariant(tier):
    def doubling(invariant):
        body = lambda i, x: (i + 1, tf.concat([x, x], 0))  # noqa: E731
        return tf.while_loop(lambda i, x: i < 3, body, (0, tf.ones(1)), invariant)[1]

    assert tf.function(doubling)((tf.TensorShape([]), tf.TensorShape([None]))).shape == [8]
    with pytest.raises(ValueError, match="shape_invariants"):
        tf.function(doubling)(None)


def test_only_the_branch_taken_has_effects(tier):
    v = tf.Variable(0)
    pick = tf.function(lambda p: tf.cond(p, lambda: v.assign_add(1), lambda: v.assign_add(10)))
    assert [int(pick(tf.constant(p))) for p in (True, False, True)] == [1, 11, 12]


@pytest.mark.parametrize("count", [0, 1, 37])
def test_a_tensor_array_grows_in_a_loop(count, tier):
    @tf.function
    def cubes(n):
        out = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[])
        for i in tf.range(n):
            out = out.write(i, i * i * i)
        return out.stack()

    assert_close(cubes(tf.constant(count)), np.arange(count, dtype="int32") ** 3)


def test_tensor_array_methods_and_their_gradients(tier):
    def rearranged(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            rows = tf.TensorArray(tf.float32, 3).scatter([2, 0, 1], x)
            pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 2])
            results = rows.gather([0, 0]), rows.concat(), pieces.read(1)
        return *results, tape.gradient(results, x)

    x = np.arange(6, dtype="float32").reshape(3, 2)
    wanted = x[[1, 1]], x[[1, 2, 0]].ravel(), x[1:], np.float32([[1, 1], [4, 4], [2, 2]])
    assert_close(tf.function(rearranged)(x), wanted)
    assert_close(rearranged(tf.constant(x)), wanted)


def test_a_concrete_function_knows_its_variadic_arguments():
    one = tf.constant(1)
    scaled = tf.function(lambda **given: given["x"] * given["n"]).get_concrete_function(x=one, n=2)
    assert int(scaled(x=tf.constant(4))) == 8
    first = tf.function(lambda x, *others, **named: x).get_concrete_function(one)
    for call in (lambda: first(one, one), lambda: first(one, y=one), lambda: scaled(n=2)):
        with pytest.raises(TypeError, match="was traced for"):
            call()


def test_a_loops_variables_are_counted():
    def loop(body, **options):
        return tf.while_loop(lambda a, b: a < 1, body, (0, 0), maximum_iterations=3, **options)

    for run in (loop, tf.function(loop)):
        with pytest.raises(ValueError, match="2 variables, but its body returns 1"):
            run(lambda a, b: (a + 1,))
    with pytest.raises(ValueError, match="2 variables, but 1 `shape_invariants`"):
        tf.function(loop)(lambda a, b: (a + 1, b), shape_invariants=[[]])


def test_a_variable_made_from_a_large_argument_keeps_its_own_copy():
    made, array = [], np.ones(1 << 16, "float32")

    @tf.function
    def remember(x):
        if not made:
            made.append(tf.Variable(x))

    remember(array)
    array[:] = 2
    assert made[0].numpy().max() == 1
