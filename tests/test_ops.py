"""Every op's values and gradients: against TensorFlow, in every tier, and by finite differences."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes
from op_cases import FAMILIES, table, values_and_gradients, weighted_total

import thalweg as tf
from thalweg._core import registry
from thalweg._runtime.executor import Executor

SMOOTH, CASES, RECORDED = {}, {}, {}
for family in FAMILIES:
    SMOOTH |= table(family, "SMOOTH")
    CASES |= table(family, "SMOOTH") | table(family, "KINKS")
    RECORDED |= json.loads((Path(__file__).parent / "oracle" / f"{family}.json").read_text())


def decoded(entry):
    if entry is None:
        return None
    dtype, shape, text = entry
    if dtype == "string":
        return np.array([word.encode("latin-1") for word in text], object).reshape(shape)
    words = [word == "True" for word in text.split()] if dtype == "bool" else text.split()
    return np.array(words).astype(dtype).reshape(shape)


def expected(name):
    return list(map(decoded, RECORDED[name]))


@pytest.mark.parametrize("name", CASES)
def test_eager_matches_tensorflow(name):
    function, *arrays = CASES[name]
    assert_close(values_and_gradients(function, *map(tf.constant, arrays)), expected(name))


@pytest.mark.parametrize("name", CASES)
def test_traced_matches_tensorflow(name, tier):
    function, *arrays = CASES[name]
    traced = with_unknown_sizes(partial(values_and_gradients, function), *arrays)
    assert_close(traced(*arrays), expected(name))


@pytest.mark.parametrize("name", CASES)
def test_symbolic_sizes_match_tensorflow(name, compiled):
    function, *arrays = CASES[name]
    traced = with_unknown_sizes(partial(values_and_gradients, function), *arrays)
    graph = traced.get_concrete_function().graph
    graph.derived[Executor] = Executor(graph, sizes_vary=True)
    assert_close(traced(*arrays), expected(name))


@pytest.mark.parametrize("name", CASES)
def test_static_shapes_are_right_and_graphs_hold_only_tensorflow_ops(name):
    function, *arrays = CASES[name]
    traced = tf.function(partial(values_and_gradients, function)).get_concrete_function(*arrays)
    for output, value in zip(traced.structured_outputs, expected(name), strict=True):
        assert value is None or output.shape.is_compatible_with(value.shape)
    assert not [node.type for node in traced.graph.get_operations() if node.type.startswith("_")]


def assert_numerically_right(scalar_function, arrays):
    """Compares the gradient along a random direction with a central difference."""
    floats = [at for at, x in enumerate(arrays) if x.dtype.kind == "f"]
    tensors = [tf.constant(x) for x in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        total = scalar_function(*tensors)
    gradients = tape.gradient(total, tensors, unconnected_gradients="zero")
    for at in floats:
        step = 1e-6 * random(*arrays[at].shape, dtype="float64", seed=7)
        ends = [
            scalar_function(*tensors[:at], tensors[at] + sign * step, *tensors[at + 1 :])
            for sign in (1, -1)
        ]
        slope = float(ends[0] - ends[1]) / 2e-6
        assert np.sum(np.asarray(gradients[at]) * step) / 1e-6 == pytest.approx(slope, 1e-5, 1e-6)


def in_double(arrays):
    return [x.astype("float64") if x.dtype.kind == "f" else x for x in arrays]


# TensorFlow has no gradient for that op, so its case stops the gradient.
NUMERICAL = [name for name in SMOOTH if name != "core.truncatemod"]


@pytest.mark.parametrize("name", NUMERICAL)
def test_gradient_matches_finite_differences(name):
    function, *arrays = SMOOTH[name]
    assert_numerically_right(
        lambda *xs: weighted_total(tf.nest.flatten(function(*xs))), in_double(arrays)
    )


# As in TensorFlow, `moments` stops the gradient of its mean, which is exact only to first order.
@pytest.mark.parametrize("name", [name for name in NUMERICAL if name != "core.moments"])
def test_second_gradient_matches_finite_differences(name):
    function, *arrays = SMOOTH[name]

    def squared(*tensors):
        return [y * y for y in tf.nest.flatten(function(*tensors)) if y.dtype.is_floating]

    def first_order(*tensors):
        results = values_and_gradients(squared, *tensors)
        return weighted_total([result for result in results if result is not None])

    assert_numerically_right(first_order, in_double(arrays))


def test_truncated_remainder_has_a_gradient():
    arrays = [random(5, dtype="float64"), random(5, dtype="float64", seed=1)]
    assert_numerically_right(lambda x, y: weighted_total([tf.truncatemod(x, y)]), arrays)


def test_the_numerical_checks_reach_every_differentiable_primitive(monkeypatch):
    primitives = [op for op in registry.OPS.values() if op.kind == "primitive" and op.gradient_rule]
    unreached = {op.name for op in primitives} - {"TruncateMod"}

    def noting(op, rule, *arguments):
        unreached.discard(op.name)
        return rule(*arguments)

    for op in primitives:
        monkeypatch.setattr(op, "gradient_rule", partial(noting, op, op.gradient_rule))
    for name in NUMERICAL:
        function, *arrays = SMOOTH[name]
        values_and_gradients(function, *map(tf.constant, arrays))
    assert not unreached


def test_the_primitives_are_few_and_whole():
    primitives = [op for op in registry.OPS.values() if op.kind == "primitive"]
    assert len(primitives) < 80
    assert all(op.shape_rule and op.lowering_rule for op in primitives)
    assert registry.OPS["TopKV2"].kind == registry.OPS["InTopKV2"].kind == "composite"


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_cumprod_gradient_is_exact_at_zeros(exclusive, reverse):
    x = np.array([[3.0, 0, 5, 2], [0, 2, 0, 3], [1, 2, 3, 0]])
    assert_numerically_right(
        lambda x: weighted_total([tf.math.cumprod(x, 1, exclusive, reverse)]), [x]
    )


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "bfloat16", "float64"])
def test_sort_orders_the_extreme_values(dtype, tier):
    kind = tf.as_dtype(dtype)
    x = np.array([5, kind.min, kind.max, 1, 0], kind.as_numpy_dtype)
    assert_close(tf.function(tf.sort)(x), x[np.argsort(x.astype(float))])


def test_long_rows_sort_stably(tier):
    x = (np.arange(3 * 1001).reshape(3, 1001) * 7919 % 13).astype("float32")
    assert_close(tf.function(tf.argsort)(x), np.argsort(x, kind="stable").astype("int32"))
    assert_close(
        tf.function(tf.math.top_k)(x, 40).indices,
        np.argsort(-x, kind="stable")[:, :40].astype("int32"),
    )


def test_grouped_and_channels_first_convolutions(tier):
    x, w = random(2, 5, 5, 4), random(3, 3, 2, 6)

    def by_groups(x, w):
        halves = zip(tf.split(x, 2, -1), tf.split(w, 2, -1), strict=True)
        return tf.concat([tf.nn.conv2d(*half, 2, "SAME") for half in halves], -1)

    def channels_first(x, w):
        y = tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), w, 2, "SAME", "NCHW")
        return tf.transpose(y, [0, 2, 3, 1])

    wanted = values_and_gradients(by_groups, tf.constant(x), tf.constant(w))
    assert_close(tf.function(values_and_gradients)(channels_first, x, w), wanted, 5)


def test_stateful_random_numbers_are_tensorflows():
    tf.random.set_seed(1)
    assert_close(tf.random.uniform([2]), np.float32([0.16513085, 0.9014813]))
    assert_close(tf.random.uniform([2]), np.float32([0.51010704, 0.44353175]))
    assert_close(tf.random.uniform([2], seed=2), np.float32([0.40639675, 0.8575996]))


def test_traced_random_numbers_advance_and_restart_with_the_seed(tier):
    draw = tf.function(lambda: tf.random.normal([3]))
    first, second = draw(), draw()
    tf.random.set_seed(5)
    assert not np.array_equal(first, second)
    assert_close(draw(), first)


def test_truncated_normal_has_the_right_spread():
    x = tf.random.stateless_truncated_normal([50_000], [1, 2]).numpy()
    assert 1.99 < np.abs(x).max() <= 2
    assert (x.mean(), x.std()) == pytest.approx((0, 0.8796), abs=0.01)


def test_shuffle_permutes():
    shuffled = tf.random.shuffle(tf.range(50)).numpy().tolist()
    assert shuffled != sorted(shuffled) == list(range(50))
