"""Faults reported by TensorFlow, XLA and device-plugin users, as executable cases.

Expected values come from NumPy, mathematics or the documented contract, never
from TensorFlow's output: TensorFlow 2.21 itself fails several of these cases.
"""

import numpy as np

import thalweg as tf


def test_compiled_in_top_k_is_false_for_a_target_that_is_no_class():
    """tensorflow/tensorflow#127909: compiled code counted such a target as a hit."""
    scores = tf.constant([[-0.4, -1.5, -0.9]] * 4)
    targets = tf.constant([0, 1, 3, -1])
    for fn in (tf.math.in_top_k, tf.function(tf.math.in_top_k, jit_compile=True)):
        np.testing.assert_array_equal(fn(targets, scores, 2), [True, False, False, False])


def test_argmax_with_nan_is_the_same_eager_and_compiled():
    """tensorflow/tensorflow#118177: the index changed when the call was compiled."""
    x = tf.constant([[1.0, 8.0, 3.0, np.nan], [2.0, np.nan, 6.0, 0.0]])
    eager = tf.argmax(x, axis=1).numpy().tolist()
    compiled = tf.function(lambda t: tf.argmax(t, axis=1), jit_compile=True)(x)
    # Either rule will do (NaN wins, as in NumPy, or NaN is skipped), but only one.
    assert eager in (np.argmax(x, axis=1).tolist(), np.nanargmax(x, axis=1).tolist())
    np.testing.assert_array_equal(compiled, eager)


def test_cumprod_gradient_is_exact_at_a_zero():
    """tensorflow/tensorflow#119430: the zero element was given a zero gradient."""
    a, b, c, d = 3.0, 0.0, 5.0, 2.0
    x = tf.Variable([a, b, c, d])
    with tf.GradientTape() as tape:
        y = tf.reduce_sum(tf.math.cumprod(x))  # a + ab + abc + abcd
    expected = [1 + b + b * c + b * c * d, a + a * c + a * c * d, a * b * (1 + d), a * b * c]
    np.testing.assert_allclose(tape.gradient(y, x), expected, rtol=1e-6)


def test_top_k_puts_the_lower_index_first_among_ties():
    """tensorflow/tensorflow#12003: equal values came back in a scrambled order."""
    x = (np.arange(200).reshape(2, 100) % 3).astype(np.float32)
    expected = np.argsort(-x, axis=1, kind="stable")[:, :40]
    for fn in (tf.math.top_k, tf.function(tf.math.top_k, jit_compile=True)):
        np.testing.assert_array_equal(fn(tf.constant(x), 40).indices, expected)


def test_sort_orders_the_extreme_integers():
    """pytorch/xla#865: negating the keys overflowed and misplaced the least integer."""
    for dtype in (np.int8, np.int32, np.int64):
        x = np.array([5, np.iinfo(dtype).min, np.iinfo(dtype).max, -1, 0], dtype)
        for fn in (tf.sort, tf.function(tf.sort, jit_compile=True)):
            np.testing.assert_array_equal(fn(tf.constant(x)), np.sort(x))
            descending = fn(tf.constant(x), direction="DESCENDING")
            np.testing.assert_array_equal(descending, np.sort(x)[::-1])


def test_top_k_of_an_empty_selection_adds_nothing_to_the_gradient():
    """tensorflow/tensorflow#29971: backpropagation raised when nothing was selected."""
    losses = tf.Variable([0.5, 1.5, 2.5])
    with tf.GradientTape() as tape:
        hard = tf.boolean_mask(losses, losses > 10.0)
        total = tf.reduce_sum(losses) + tf.reduce_sum(tf.math.top_k(hard, k=0).values)
    gradient = tf.convert_to_tensor(tape.gradient(total, losses))
    np.testing.assert_array_equal(gradient, [1.0, 1.0, 1.0])


def test_compiled_repeat_follows_counts_given_as_a_tensor():
    """tensorflow/tensorflow#52905: tensor counts stopped the function from compiling."""
    repeat = tf.function(lambda x, counts: tf.repeat(x, counts), jit_compile=True)
    x = np.array([1.5, 2.5, 3.5], np.float32)
    for counts in ([2, 0, 3], [1, 4, 2]):
        result = repeat(tf.constant(x), tf.constant(counts))
        np.testing.assert_array_equal(result, np.repeat(x, counts))


def test_tensor_array_grows_inside_a_compiled_loop():
    """tensorflow/tensorflow#119375: every write was dropped without an error."""

    @tf.function(jit_compile=True)
    def cubes(n):
        out = tf.TensorArray(tf.int32, size=0, dynamic_size=True)
        for i in tf.range(n):
            out = out.write(i, i * i * i)
        return out.stack()

    np.testing.assert_array_equal(cubes(tf.constant(4)), np.arange(4) ** 3)


def test_gradient_flows_through_a_traced_loop_over_a_dataset():
    """tensorflow/tensorflow#38453: the gradient was lost once the loop was traced."""

    def scale(y, factors):
        for factor in factors:
            y = y * factor
        return y

    x = tf.Variable(1.5)
    with tf.GradientTape() as tape:
        y = tf.function(scale)(x + 0.0, tf.data.Dataset.from_tensor_slices([4.0, 0.5, 7.0]))
    np.testing.assert_array_equal(tape.gradient(y, x), 4.0 * 0.5 * 7.0)


def test_cardinality_after_skip_is_the_number_of_elements_left():
    """tensorflow/tensorflow#26903: skipping everything with -1 made the count grow."""
    for count, left in ((0, 6), (4, 2), (9, 0), (-1, 0)):
        dataset = tf.data.Dataset.range(6).skip(count)
        assert int(dataset.cardinality()) == sum(1 for _ in dataset) == left


def test_relu_after_a_dense_product_clips_negatives_in_every_mode():
    """tensorflow/tensorflow#62137: models using relu went wrong under a device plugin."""

    def dense(x, w, b):
        return tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w), b))

    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-4, 5, s).astype(np.float32) for s in ((6, 8), (8, 16), 16))
    for fn in (dense, tf.function(dense), tf.function(dense, jit_compile=True)):
        np.testing.assert_array_equal(fn(x, w, b), np.maximum(x @ w + b, 0))
