"""Vectorisation, Jacobians, forward mode and recomputation, each checked by a plainer route."""

import gc
import weakref

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes
from op_cases import FAMILIES, table, values_and_gradients, weighted_total

import thalweg as tf

CASES = table("core", "SMOOTH") | table("loops", "SMOOTH")
EVERY_CASE = {name: case for each in FAMILIES for name, case in table(each, "SMOOTH").items()}
ForwardAccumulator = tf.autodiff.ForwardAccumulator


def op_types(function, *arguments):
    graph = tf.function(function).get_concrete_function(*arguments).graph
    return {node.type for node in graph.get_operations()}


def by_rows(function, *stacks):
    rows = [function(*row) for row in zip(*map(tf.unstack, stacks), strict=True)]
    return [None if ys[0] is None else tf.stack(ys) for ys in zip(*rows, strict=True)]


@pytest.mark.parametrize("name", [*CASES, "linalg.eigvalsh"])
def test_vectorised_values_and_gradients_equal_those_of_each_row(name):
    function, *arrays = EVERY_CASE[name]
    stacks = [np.stack([x, x * 0.9 if x.dtype.kind in "fc" else x]) for x in arrays]

    def for_one(*row):
        return values_and_gradients(function, *row)

    found = tf.vectorized_map(lambda row: for_one(*row), stacks, warn=False)
    assert_close(found, by_rows(for_one, *stacks), 5)


@pytest.mark.parametrize("name", sorted(EVERY_CASE.keys() - {"loops.py_function"}))
def test_forward_mode_agrees_with_reverse_mode(name):
    function, *arrays = EVERY_CASE[name]
    tensors = list(map(tf.constant, arrays))
    sources = [x for x in tensors if x.dtype.is_floating]
    tangents = [random(*x.shape, dtype=x.dtype.name, seed=3) for x in sources]
    with ForwardAccumulator(sources, tangents) as forward, tf.GradientTape() as tape:
        tape.watch(sources)
        total = weighted_total(tf.nest.flatten(function(*tensors)))
    gradients = tape.gradient(total, sources, unconnected_gradients="zero")
    slope = sum(np.sum(np.asarray(g) * t) for g, t in zip(gradients, tangents, strict=True))
    assert float(forward.jvp(total, "zero")) == pytest.approx(slope, 1e-3, 1e-3)


W, IDS = tf.constant(random(3, 4)), np.array([[2, 0], [1, 1]], "int32")
MIXED = {
    "broadcast": lambda x, i: x[0] * W + tf.nn.relu(x[:, :1]),
    "matmul": lambda x, i: tf.matmul(W, x, transpose_b=True) @ tf.stack([W, W]),
    "shared_table": lambda x, i: tf.gather(W, i, axis=1),
    "own_table": lambda x, i: tf.gather(x, i) + tf.gather(x, [0, 2]),
    "index": lambda x, i: W[i[0] - 2] + x[i[1]],
    "coordinates": lambda x, i: tf.gather_nd(W, [[i[0], i[1]]]) + tf.gather_nd(x, [[1, 2]]),
    "segments": lambda x, i: tf.math.unsorted_segment_sum(x[:2], i - 1, 3),
    "shapes": lambda x, i: tf.fill(tf.shape(x), x[0, 0]) * tf.cast(tf.size(x), x.dtype),
    "joined": lambda x, i: tf.concat([x, W], -1)[::-1, None],
    "one_hot": lambda x, i: tf.one_hot(i, 3, axis=0),
    "constant": lambda x, i: W,
}


@pytest.mark.parametrize("name", MIXED)
def test_rows_mix_with_shared_tensors_without_a_loop(name):
    def mapped(*stacks):
        return tf.vectorized_map(lambda row: MIXED[name](*row), stacks, False)

    x = random(2, 3, 4)
    expected = by_rows(lambda *row: [MIXED[name](*row)], x, IDS)
    assert_close(mapped(x, IDS), expected)
    assert_close(with_unknown_sizes(mapped, x, IDS)(x, IDS), expected)
    assert mapped(x[:0], IDS[:0]).shape == (0, *expected[0].shape[1:])
    assert "While" not in op_types(mapped, x, IDS)


def test_per_example_gradients_of_a_network(tier):
    kernel, dense = tf.Variable(random(2, 2, 1, 2)), tf.Variable(random(8, 3))

    def for_one(image, label):
        with tf.GradientTape() as tape:
            features = tf.nn.relu(tf.nn.conv2d(image[None], kernel, 1, "SAME"))
            logits = tf.reshape(tf.nn.max_pool2d(features, 2, 2, "VALID"), [1, -1]) @ dense
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits([label], logits)
        return tape.gradient(loss, [kernel, dense])

    stacks = random(3, 4, 4, 1), np.array([0, 2, 1])
    mapped = tf.function(lambda *xs: tf.vectorized_map(lambda row: for_one(*row), xs, warn=False))
    assert_close(mapped(*stacks), by_rows(for_one, *stacks))


def test_what_cannot_be_vectorised_runs_in_a_loop(caplog):
    def positives(row):
        return tf.reduce_sum(tf.boolean_mask(row, row > 0))

    x = tf.constant([[1.0, -2, 3], [-1, -1, 5]])
    assert tf.vectorized_map(positives, x).numpy().tolist() == [4, 5]
    assert "cannot vectorise Where" in caplog.text
    with pytest.raises(ValueError, match="Where"):
        tf.vectorized_map(positives, x, fallback_to_while_loop=False)


def test_effects_happen_once_for_each_row():
    total = tf.Variable(0.0)
    seen = tf.vectorized_map(lambda x: total.assign_add(x) + 0, tf.constant([1.0, 2, 3]))
    assert seen.numpy().tolist() == [1, 3, 6]
    assert len(set(tf.vectorized_map(lambda x: tf.random.normal([]), seen).numpy())) == 3


def test_vectorized_map_broadcasts_single_rows_and_checks_the_others():
    def add(*stacks):
        return tf.vectorized_map(lambda pair: pair[0] + pair[1], stacks)

    x, y = random(3, 2), random(1, 2)
    assert_close([add(x, y), with_unknown_sizes(add, x, y)(x, y)], [x + y] * 2)
    with pytest.raises(ValueError, match="first dimensions"):
        add(x, x[:2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
        tf.vectorized_map(lambda i: tf.math.unsorted_segment_sum([1.0], i, 2), IDS[:, :1])


def test_a_custom_gradient_survives_vectorisation():
    halved = tf.custom_gradient(lambda x: (x * x, lambda g: g / 2))
    found = values_and_gradients(lambda x: tf.vectorized_map(halved, x), tf.constant([1.0, 2.0]))
    assert found[1].numpy().tolist() == [0.5, 1]


def _power_by_loop(x):
    y = x
    for _ in tf.range(2):
        y = y * x if tf.reduce_sum(x) > -99 else y
    return y


CUBES = {
    "ops": lambda x: x**3,
    "function": tf.function(lambda x: x**3),
    "loop": tf.function(_power_by_loop),
}


@pytest.mark.parametrize("cube", CUBES)
@pytest.mark.parametrize(
    "options", [{}, {"parallel_iterations": 3}, {"experimental_use_pfor": False}], ids=str
)
def test_jacobians(cube, options):
    def both(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = CUBES[cube](x)
        return tape.jacobian(y, x, **options), tape.batch_jacobian(y, x, **options)

    x = random(2, 2)
    whole = np.diag(3 * x.ravel() ** 2).reshape(2, 2, 2, 2)
    expected = whole, np.stack([whole[0, :, 0], whole[1, :, 1]])
    with tf.options(compile="never"):
        assert_close(both(tf.constant(x)), expected)
        assert_close(with_unknown_sizes(both, x)(x), expected)


def test_the_jacobian_of_a_gradient_is_the_hessian(tier):
    x, unused = tf.Variable([1.0, 2.0]), tf.Variable([0.0])

    @tf.function
    def hessian():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = x[0] ** 3 * x[1]
            gradient = inner.gradient(y, x)
        return outer.jacobian(gradient, {"x": x, "unused": unused}), tf.hessians(y, x)

    by_tape, (by_graph,) = hessian()
    assert by_tape["x"].numpy().tolist() == by_graph.numpy().tolist() == [[12, 3], [3, 0]]
    assert by_tape["unused"] is None


@pytest.mark.parametrize("cube", CUBES)
@pytest.mark.parametrize("persistent", [False, True])
def test_every_mix_of_modes_gives_the_second_derivative(cube, persistent):
    x, one = tf.Variable(2.0), tf.constant(1.0)
    with tf.options(compile="never"):
        with ForwardAccumulator(x, one) as outer, ForwardAccumulator(x, one) as inner:
            y = CUBES[cube](x + 0)
        assert (float(inner.jvp(y)), float(outer.jvp(inner.jvp(y)))) == (12, 12)
        with ForwardAccumulator(x, 2.0) as forward:
            with tf.GradientTape(persistent) as tape:
                y = CUBES[cube](x + 0)
            gradient = tape.gradient(y, x)
        assert float(forward.jvp(gradient)) == 24
        with tf.GradientTape(persistent) as tape, ForwardAccumulator(x, 3.0) as forward:
            y = CUBES[cube](x + 0)
        assert float(tape.gradient(forward.jvp(y), x)) == 36


def test_forward_mode_in_a_traced_loop(tier):
    @tf.function
    def slope(x):
        with ForwardAccumulator(x, tf.ones_like(x)) as forward:
            y = CUBES["loop"](x)
        return forward.jvp(y)

    assert slope(tf.constant([1.0, 2.0])).numpy().tolist() == [3, 12]


def test_forward_mode_and_recomputation_keep_no_intermediate_value():
    x, kept = tf.constant([1.0, 2.0]), []

    def chain(x):
        middle = tf.sin(x)
        kept.append(weakref.ref(middle))
        return middle * middle

    with ForwardAccumulator(x, x) as forward:
        y = chain(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        z = tf.recompute_grad(chain)(x)
    gc.collect()
    assert [middle() for middle in kept] == [None, None]
    assert_close(forward.jvp(y), x * tape.gradient(z, x))


def test_recomputation_reaches_variables_keywords_and_closures(tier):
    w = tf.Variable([2.0, 3.0])

    def gradients(wrap, x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            z = x * y
            outputs = wrap(lambda a, *, b: (tf.sin(a * w) * b * z, None, a))(x, b=y)
            total = outputs[0] + outputs[2]
        return tape.gradient(total, [x, y, w])

    x, y = tf.constant([0.5, 1.0]), tf.constant([4.0, -1.0])
    expected = gradients(lambda f: f, x, y)
    assert_close(gradients(tf.recompute_grad, x, y), expected)
    assert_close(tf.function(gradients)(tf.recompute_grad, x, y), expected)
    assert_close(gradients(lambda f: tf.function(tf.recompute_grad(f)), x, y), expected)


def test_a_gradient_passes_through_rounding_and_assignment():
    x, store = tf.Variable(1.4), tf.Variable(0.0)
    with tf.GradientTape() as tape:
        y = 3 * tf.grad_pass_through(tf.round)(x) + tf.grad_pass_through(store.assign)(x * x)
    assert float(tape.gradient(y, x)) == pytest.approx(3 + 2.8)


def test_gradients_of_the_graph_being_traced(tier):
    w = tf.Variable(3.0)

    @tf.function
    def gradients(x):
        double = 2 * x
        y = w * CUBES["loop"](x) + double * x
        return tf.gradients(y, [x, w]), tf.gradients(y, [x, double], 2.0, stop_gradients=double)

    assert [float(g) for g in tf.nest.flatten(gradients(tf.constant(2.0)))] == [44, 8, 80, 4]
    with pytest.raises(RuntimeError, match="GradientTape"):
        tf.gradients(w * w, w)


def test_graph_gradients_refuse_a_loop_whose_variable_has_changed():
    w = tf.Variable(3.0)

    @tf.function
    def stale(x):
        (y,) = tf.while_loop(lambda y: y < 9, lambda y: [y * w], [x])
        w.assign(5.0)
        return tf.gradients(y, x)

    with pytest.raises(ValueError, match="changes state"):
        stale(tf.constant(2.0))
