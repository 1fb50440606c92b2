"""Tapes, custom gradients, and gradients through calls, branches and loops."""

import numpy as np
import pytest
from helpers import assert_close, counting, random, with_unknown_sizes

import thalweg as tf


def gradient(function, *inputs):
    inputs = [tf.convert_to_tensor(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(*inputs)
    return tape.gradient(result, inputs)


def nth_derivative(function, order):
    return function if not order else lambda x: gradient(nth_derivative(function, order - 1), x)[0]


def test_a_tape_gives_one_gradient_unless_it_is_persistent():
    x = tf.Variable(3.0)
    with tf.GradientTape() as once, tf.GradientTape(persistent=True) as often:
        y = x * x
    assert [once.gradient(y, x), often.gradient(y, x), often.gradient(y, {"x": x})["x"]] == [6] * 3
    assert once.watched_variables()[0] is x
    with pytest.raises(RuntimeError, match="persistent"):
        once.gradient(y, x)


def test_what_is_watched():
    trainable, frozen, constant = (
        tf.Variable(1.0),
        tf.Variable(2.0, trainable=False),
        tf.constant(3.0),
    )
    with tf.GradientTape(persistent=True) as tape:
        y = trainable * frozen * constant
        with tape.stop_recording():
            y_unseen = trainable * 2
        stopped = tf.stop_gradient(y) * trainable
    assert tape.gradient(y, [trainable, frozen, constant]) == [6, None, None]
    assert tape.gradient(y, frozen, unconnected_gradients=tf.UnconnectedGradients.ZERO) == 0
    assert tape.gradient(y_unseen, trainable) is None
    assert tape.gradient(stopped, [trainable, y]) == [6, None]
    assert tape.gradient([y, y], [trainable, y], [2.0, None]) == [18, 3]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(frozen)
        y = trainable * frozen
    assert tape.gradient(y, [trainable, frozen]) == [None, 1]


def power_by_loop(x):
    y = tf.ones_like(x)
    for _ in tf.range(5):
        y = y * x
    return y


def power_by_branch(x):
    if x > 0:
        return x * x * x * x * x
    return tf.sin(x)


def power_by_nested_flow(x):
    y = x
    for i in tf.range(3):
        if i != 1:
            for _ in tf.range(i + 1):
                y *= x
    return y


def power_by_tensor_array(x):
    powers = tf.TensorArray(x.dtype, 5).write(0, x)
    for i in tf.range(1, 5):
        powers = powers.write(i, powers.read(i - 1) * x)
    return powers.stack()[-1]


def power_by_growing_array(x):
    factors = tf.TensorArray(x.dtype, 0, dynamic_size=True)
    while factors.size() < 5:
        factors = factors.write(factors.size(), x)
    return tf.reduce_prod(factors.stack())


FIFTH_POWERS = [
    power_by_loop,
    power_by_branch,
    power_by_nested_flow,
    power_by_tensor_array,
    power_by_growing_array,
]


@pytest.mark.parametrize("power", FIFTH_POWERS)
@pytest.mark.parametrize(("order", "wanted"), [(1, 80), (2, 160), (3, 240)])
def test_derivatives_of_any_order_through_control_flow(power, order, wanted, tier):
    x = tf.constant(2.0)
    assert nth_derivative(tf.function(power), order)(x) == wanted
    assert tf.function(nth_derivative(tf.function(power), order))(x) == wanted


@pytest.mark.parametrize("power", FIFTH_POWERS[:2])
def test_one_persistent_tape_differentiates_its_own_gradients(power, tier):
    scale = tf.Variable(3.0)

    def third_derivative(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = tf.function(lambda x: power(x) * scale)(x)
            first = tape.gradient(y, x)
            second = tape.gradient(first, x)
        return first, second, tape.gradient(second, x)

    assert third_derivative(tf.constant(2.0)) == (240, 480, 720)
    assert tf.function(third_derivative)(tf.constant(2.0)) == (240, 480, 720)


def recurrence(weights, inputs, state):
    outputs = tf.TensorArray(tf.float32, tf.shape(inputs)[0])
    rows = tf.TensorArray(tf.float32, tf.shape(inputs)[0]).unstack(inputs)
    for t in tf.range(tf.shape(inputs)[0]):
        state = tf.tanh(state @ weights + rows.read(t)) + tf.reduce_mean(inputs[t], 0)
        outputs = outputs.write(t, state)
    return tf.reduce_sum(outputs.stack() ** 2)


def test_a_loop_and_its_gradient_are_one_native_call(compiled):
    weights = tf.Variable(random(4, 4) / 2)

    def step(inputs, state):
        with tf.GradientTape() as tape:
            tape.watch([inputs, state])
            loss = recurrence(weights, inputs, state)
        return loss, tape.gradient(loss, [weights, inputs, state])

    traced = tf.function(
        step, input_signature=[tf.TensorSpec([None, None, 4]), tf.TensorSpec([None, 4])]
    )
    for length, batch in [(3, 2), (40, 5), (1, 3), (9, 4)]:
        arguments = tf.constant(random(length, batch, 4)), tf.constant(random(batch, 4))
        assert_close(traced(*arguments), step(*arguments), 10)
    with counting() as counts:
        traced(random(30, 7, 4), random(7, 4))
    assert (counts["device_calls"], counts["compiles"]) == (1, 0)


def test_a_loop_whose_length_depends_on_data(tier):
    def grow(x):
        while tf.reduce_sum(x) < 1000:
            x = x * 1.5 + tf.sqrt(x)
        return x

    inside = with_unknown_sizes(lambda x: gradient(grow, x), random(3))
    for x in ([2000.0, 1.0], [1.0, 2.0, 3.0], [1e-4] * 5, [900.0, 1.0]):
        assert_close(inside(x), gradient(grow, x))
        assert_close(gradient(tf.function(grow), x), gradient(grow, x))


def test_a_loop_that_changes_a_shape(tier):
    def doubled(x):
        body = lambda y: [tf.concat([y, y * x[0]], 0)]  # noqa: E731
        return tf.while_loop(lambda y: tf.size(y) < 9, body, [x], [tf.TensorShape([None])])[0]

    assert_close(tf.function(gradient)(doubled, np.float32([2, 3])), gradient(doubled, [2.0, 3.0]))


def test_a_loop_uses_the_values_that_a_variable_had_at_the_time(tier):
    def run(x, v):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = x
            for _ in tf.range(3):
                y = y * v
                v.assign_add(1.0)
        return tape.gradient(y, [x, v])

    assert tf.function(run)(tf.constant(1.0), tf.Variable(2.0)) == [24, 26]


def test_the_branch_not_taken_adds_no_nan(tier):
    safe_root = lambda x: tf.cond(x > 0, lambda: tf.sqrt(x), lambda: -x)  # noqa: E731
    assert tf.function(gradient)(safe_root, tf.constant(-4.0)) == [-1]


def test_a_traced_function_gives_gradients_for_what_it_captures(tier):
    variable, tensor, unused = tf.Variable(2.0), tf.constant(5.0), tf.Variable(1.0)
    traced = tf.function(lambda x: (x * variable * tensor, tf.size(x)))
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        y, _ = traced(tf.constant(3.0))
    variable.assign(100.0)
    assert tape.gradient(y, [variable, tensor, unused]) == [15, 6, None]


@tf.custom_gradient
def tripled_slope(x):
    grown = tf.exp(x)
    return grown, lambda dy: 3 * dy * grown


def in_loop(x):
    for _ in tf.range(1):
        x = tripled_slope(x)
    return x


@pytest.mark.parametrize(
    "function",
    [
        tripled_slope,
        tf.function(tripled_slope),
        tf.function(in_loop),
        tf.function(lambda x: tf.function(tripled_slope)(x) if x > -1 else x),
    ],
)
def test_custom_gradients_survive_tracing_and_control_flow(function, tier):
    for order, wanted in [(1, 3), (2, 3)]:
        assert nth_derivative(function, order)(tf.constant(0.0)) == wanted
        assert tf.function(nth_derivative(function, order))(tf.constant(0.0)) == wanted


def test_custom_gradient_with_variables(tier):
    w = tf.Variable(2.0)

    @tf.custom_gradient
    def scaled(x):
        return x * w, lambda dy, variables: (dy * 10, [dy * x * 100 for _ in variables])

    for function in (scaled, tf.function(scaled)):
        x = tf.constant(3.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        assert tape.gradient(y, [x, w]) == [10, 300]
    with pytest.raises(TypeError, match="variables"):
        tf.custom_gradient(lambda x: (x * w, lambda dy: dy))(x)


def test_gradient_through_a_traced_loop_over_a_dataset(tier):
    def scale(y, factors):
        for factor in factors:
            y = y * factor
        return y

    factors = tf.data.Dataset.from_tensor_slices([4.0, 0.5, 7.0])
    assert gradient(lambda x: tf.function(scale)(x, factors), 1.5) == [14]


def test_gradient_with_unknown_rank(tier):
    function = lambda x: gradient(lambda x: tf.reduce_mean(tf.nn.relu(x) * x[0], -1) + 1, x)  # noqa: E731
    traced = tf.function(function, input_signature=[tf.TensorSpec(None)])
    for x in (random(3), random(2, 3, 4)):
        assert_close(traced(x), function(x))
