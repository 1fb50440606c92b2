"""Random graphs give the same results eagerly, on the reference device and as machine code."""

import os

import numpy as np
import pytest
from helpers import assert_close, counting, with_unknown_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import thalweg as tf
from thalweg._core.settings import PASSES

EXAMPLES = int(os.environ.get("THALWEG_TEST_EXAMPLES", 60))
SIZES = st.sampled_from([0, 1, 1, 2, 2, 3, 3, 5, 8, 9, 17, 33])
SHAPES = st.lists(SIZES, max_size=3).map(tuple)
SEEDS = st.integers(0, 2**32 - 1)


def array(shape, dtype, seed, special=True):
    """Small whole numbers, on which the order of a sum cannot matter, and a few NaN and inf."""
    generator = np.random.default_rng(seed)
    values = np.array(generator.integers(-3, 4, shape), float)
    kind = tf.as_dtype(dtype)
    if kind.is_floating and special and seed % 3 == 0:
        odd = generator.choice([np.nan, np.inf, -np.inf], shape)
        values = np.where(generator.random(shape) < 0.1, odd, values)
    return (values if kind.is_floating else values.astype(int)).astype(kind.as_numpy_dtype)


def some_axis(x, k):
    return k % x.ndim


def rotated(x, k):
    return tf.transpose(x, np.roll(range(x.ndim), k).tolist())


def product(x, y, k):
    rows = tf.reshape(x, [tf.reduce_prod(tf.shape(x)[:-1]), tf.shape(x)[-1]])
    return tf.matmul(
        rows, tf.reverse(rows, [k % 2]), transpose_a=k % 3 == 0, transpose_b=k % 3 != 0
    )


def gathered(x, y, k):
    size = tf.shape(x)[some_axis(x, k)]
    return tf.gather(x, tf.range(size) * (k + 2) % tf.maximum(size, 1), axis=some_axis(x, k))


def looped(x, y, k):
    body = lambda i, a, b: (i + 1, b, tf.minimum(a, b) + 1)  # noqa: E731
    return tf.while_loop(lambda i, a, b: i < k % 4, body, (0, x, -x))[1 + k % 2]


# Each takes two earlier tensors and a small number. It is skipped where it raises eagerly.
OPS = [
    lambda x, y, k: x + y,
    lambda x, y, k: x - y,
    lambda x, y, k: x * y,
    lambda x, y, k: x * (k % 3),
    lambda x, y, k: tf.maximum(x, y),
    lambda x, y, k: tf.minimum(x, k % 3),
    lambda x, y, k: tf.where(x < y, x, -y),
    lambda x, y, k: tf.cast(tf.equal(x, y), x.dtype),
    lambda x, y, k: tf.abs(x) * tf.sign(y),
    lambda x, y, k: tf.nn.relu(x),
    lambda x, y, k: tf.stop_gradient(x % (k + 1) + x // (k + 1)),
    lambda x, y, k: tf.reduce_sum(x, some_axis(x, k), keepdims=k > 3),
    lambda x, y, k: tf.reduce_sum(x),
    lambda x, y, k: tf.reduce_max(tf.stop_gradient(x), some_axis(x, k), keepdims=k > 3),
    lambda x, y, k: x - tf.reduce_min(tf.stop_gradient(x), -1, keepdims=True),
    lambda x, y, k: tf.cast(tf.argmax(x, some_axis(x, k)), x.dtype),
    lambda x, y, k: tf.cumsum(x, some_axis(x, k), k > 4, k % 2 == 0),
    lambda x, y, k: rotated(x, k),
    lambda x, y, k: tf.reshape(x, [-1]),
    lambda x, y, k: tf.reshape(x, tf.shape(x)[::-1]),
    lambda x, y, k: tf.reshape(x, tf.shape(y)) + y,
    lambda x, y, k: tf.expand_dims(x, k % (x.ndim + 1)),
    lambda x, y, k: tf.reverse(x, [some_axis(x, k)]),
    lambda x, y, k: x[k % 3 :: k % 2 + 1],
    lambda x, y, k: x[..., :: -(k % 3 + 1)],
    lambda x, y, k: x[k % 2 - 1],
    lambda x, y, k: tf.pad(x, [[k % 3, k % 2]] * x.ndim, constant_values=k % 2),
    lambda x, y, k: tf.concat([x, y], some_axis(x, k)),
    lambda x, y, k: tf.stack([x, -x], k % (x.ndim + 1)),
    lambda x, y, k: tf.tile(x, [1 + (k + axis) % 2 for axis in range(x.ndim)]),
    lambda x, y, k: tf.sort(x, some_axis(x, k)),
    lambda x, y, k: tf.cond(tf.reduce_sum(y) > 0, lambda: x + 1, lambda: x[::-1] if x.ndim else -x),
    lambda x, y, k: tf.math.unsorted_segment_sum(x, tf.range(tf.shape(x)[0]) % 3 - k % 2, 3),
    lambda x, y, k: tf.matmul(x, y),
    product,
    gathered,
    looped,
]
STEPS = st.lists(
    st.tuples(
        st.sampled_from(range(len(OPS))), st.integers(0, 3), st.integers(0, 9), st.integers(0, 7)
    ),
    min_size=2,
    max_size=12,
)


def execute(steps, inputs):
    values = [*inputs, inputs[0] + inputs[0]]
    for op, first, second, k in steps:
        values.append(OPS[op](values[-1 - first % len(values)], values[second % len(values)], k))
    return values[len(inputs) :][::-2]


def valid_steps(steps, inputs):
    """The steps that run eagerly, and whose results stay small enough to be exact."""
    kept = []
    for step in steps:
        try:
            results = execute([*kept, step], list(map(tf.constant, inputs)))
        except (tf.errors.InvalidArgumentError, ValueError, ZeroDivisionError):
            continue
        newest = results[0].numpy().astype(float)
        is_exact = not results[0].dtype.is_floating or np.all(
            np.abs(newest[np.isfinite(newest)]) < 200
        )
        if newest.size < 20_000 and is_exact:
            kept.append(step)
    return kept


def with_gradients(steps, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = execute(steps, inputs)
    return results, tape.gradient(results, inputs, unconnected_gradients="zero")


def inputs_for(shape, dtype, seed, special=True):
    """Three tensors that broadcast against each other."""
    shapes = shape, shape[1:], tuple(1 if axis % 2 else size for axis, size in enumerate(shape))
    return [array(each, dtype, seed + at, special) for at, each in enumerate(shapes)]


def assert_compiled_agrees(function, inputs, **options):
    wanted = function(*map(tf.constant, inputs))
    traced = tf.function(function, autograph=False)
    for device in ("reference", "cpu"):
        with tf.options(compile="always", device=device, **options), counting() as counts:
            assert_close(traced(*inputs), wanted)
        if all(np.size(x) for x in tf.nest.flatten([inputs, wanted])):
            assert counts["kernels_run"]


DTYPES = ["float32"] * 4 + [
    "float64",
    "float16",
    "bfloat16",
    "int32",
    "int64",
    "int8",
    "uint8",
    "uint16",
]


@settings(max_examples=2 * EXAMPLES)
@given(STEPS, SHAPES, st.sampled_from(DTYPES), SEEDS)
def test_compiled_results_match_eager_ones(steps, shape, dtype, seed):
    inputs = inputs_for(shape, dtype, seed)
    steps = valid_steps(steps, inputs)
    assert_compiled_agrees(lambda *xs: (*execute(steps, xs), xs[0] * 2), inputs)


@settings(max_examples=EXAMPLES)
@given(STEPS, SHAPES, SEEDS, st.sets(st.sampled_from(PASSES[2:]), max_size=2))
def test_gradients_match_with_any_passes_off(steps, shape, seed, disabled):
    inputs = inputs_for(shape, "float64", seed, special=False)
    steps = valid_steps(steps, inputs)
    assert_compiled_agrees(
        lambda *xs: (with_gradients(steps, *xs), xs[0] * 2), inputs, disable=disabled
    )


@settings(max_examples=EXAMPLES)
@given(STEPS, st.lists(st.tuples(SIZES, SIZES), min_size=4, max_size=5), SEEDS)
def test_one_trace_serves_every_size(steps, shapes, seed):
    calls = [inputs_for(shape, "float64", seed, special=False) for shape in shapes]
    for inputs in calls * 2:
        steps = valid_steps(steps, inputs)
    calls = [inputs for inputs in calls if valid_steps(steps, inputs) == steps]
    function = lambda *xs: with_gradients(steps, *xs)  # noqa: E731
    traced = with_unknown_sizes(function, *inputs_for((2, 2), "float64", 0))
    for inputs in calls:
        for device in ("reference", "cpu"):
            with tf.options(compile="always", device=device):
                assert_close(traced(*inputs), function(*map(tf.constant, inputs)))


@settings(max_examples=EXAMPLES)
@given(
    st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.integers(0, 7)), min_size=1, max_size=7), SEEDS
)
def test_variable_updates_keep_program_order(program, seed):
    def run(variables):
        earlier = []
        for target, first, second, kind in program:
            v, a, b = variables[target], variables[first], variables[second]
            earlier.append(a.read_value())
            if kind == 0:
                v.assign(earlier[second % len(earlier)])
            elif kind == 1:
                v.assign_add(a - b)
            elif kind == 2:
                v.assign(tf.transpose(a) + b)
            elif kind == 3:
                v.assign_sub(tf.sign(a @ b))
            elif kind == 4:
                v.scatter_nd_add([[1], [1]], a[:2])
            elif kind == 5:
                tf.cond(a[0, 0] > 0, lambda v=v, b=b: v.assign(-b)[0], lambda a=a: a[0])
            elif kind == 6:
                tf.while_loop(
                    lambda i: i < 2, lambda i, v=v, a=a: (v.assign(a[::-1] + 1), i + 1)[1], [0]
                )
            else:
                v[1:, ::2].assign(b[0, 0])
        return earlier[::3]

    def three_calls(function):
        variables = [tf.Variable(array((9, 9), "float32", seed + at, False)) for at in range(3)]
        return [function(variables) for _ in range(3)], [v.numpy() for v in variables]

    wanted = three_calls(run)
    for device in ("reference", "cpu"):
        with tf.options(compile="always", device=device):
            assert_close(three_calls(tf.function(run)), wanted)


BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "less", "less_equal", "equal"]
BINARY += ["floordiv", "floormod"]
EVERY_DTYPE = [*dict.fromkeys(DTYPES), "int16", "uint32", "uint64"]


def extremes(dtype):
    kind = tf.as_dtype(dtype)
    values = [kind.min, kind.max, 1, 2, 7, 100]
    if kind.is_floating:
        values += [0.0, -0.0, 0.1, -2.5, 3.5, 1e4, np.nan, np.inf, -np.inf]
    elif not kind.is_unsigned:
        values += [-1, -7]
    return np.array(values, kind.as_numpy_dtype)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_arithmetic_and_casts_agree_at_the_extremes(dtype):
    def everything(x, y):
        y = y if y.dtype.is_floating else tf.where(y == 0, 3, y)
        casts = [tf.cast(x, other) for other in (*EVERY_DTYPE, "bool")]
        return (
            [getattr(tf.math, name)(x, y) for name in BINARY],
            casts,
            -x,
            abs(x),
            tf.truncatediv(x, y),
        )

    assert_compiled_agrees(everything, [extremes(dtype)[:, None], extremes(dtype)])
