"""What `tf.nn` does beyond the recorded values."""

import itertools

import numpy as np
import pytest
from helpers import assert_close, random

import thalweg as tf

Invalid = tf.errors.InvalidArgumentError


def probabilities_by_labels(logits):
    """Sums every path by the labels that it spells. The last class is the blank."""
    steps, classes = logits.shape
    chances, totals = tf.nn.softmax(logits).numpy(), {}
    for path in itertools.product(range(classes), repeat=steps):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != classes - 1)
        totals[labels] = totals.get(labels, 0) + chances[range(steps), path].prod()
    return totals


def test_ctc_agrees_with_a_sum_over_all_paths():
    logits = random(5, 1, 3, dtype="float64")
    totals = probabilities_by_labels(logits[:, 0])
    paths, scores = tf.nn.ctc_beam_search_decoder(logits, [5], top_paths=4)
    best = sorted(totals, key=totals.get, reverse=True)[:4]
    assert [tuple(path.values.numpy()) for path in paths] == best
    assert_close(scores[0], np.log([totals[labels] for labels in best]))
    loss = tf.nn.ctc_loss([[1, 1, 0, -1]], logits, [3], [5], blank_index=-1)
    assert_close(loss[0], -np.log(totals[1, 1, 0]))


def test_ctc_loss_is_right_for_very_unlikely_labels():
    loss = tf.nn.ctc_loss([[1]], [[[2000.0, 0.0]]], [1], [1])
    assert_close(loss, np.float32([2000]))


def test_sparse_labels_that_cannot_fit_are_an_error_or_are_ignored():
    labels, logits = tf.SparseTensor([[0, 0], [0, 1]], [0, 0], [1, 2]), random(2, 1, 3)
    with pytest.raises(Invalid, match="Not enough time"):
        tf.nn.ctc_loss(labels, logits, None, [2], blank_index=-1)
    assert (
        tf.compat.v1.nn.ctc_loss(labels, logits, [2], ignore_longer_outputs_than_inputs=True) == 0
    )


@pytest.mark.parametrize("overlapping", [False, True])
@pytest.mark.parametrize("pseudo_random", [False, True])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_fractional_pooling_reduces_the_cells_that_it_reports(kind, pseudo_random, overlapping):
    x, reduce = random(2, 10, 7, 2), np.max if kind == "max" else np.mean
    pool = tf.function(getattr(tf.nn, f"fractional_{kind}_pool"))
    y, rows, columns = (
        r.numpy() for r in pool(x, [1, 1.44, 2.2, 1], pseudo_random, overlapping, 3)
    )
    assert y.shape == (2, 6, 3, 2)
    assert set(np.diff(rows)) == {1, 2} and set(np.diff(columns)) == {2, 3}
    assert (rows[0], rows[-1], columns[0], columns[-1]) == (0, 10, 0, 7)
    for row, column in np.ndindex(6, 3):
        lines = x[:, rows[row] : rows[row + 1] + overlapping]
        cell = lines[:, :, columns[column] : columns[column + 1] + overlapping]
        assert_close(y[:, row, column], reduce(cell, (1, 2)))


def test_space_to_batch_dilates_any_op():
    x, w = random(1, 5, 6, 2), random(2, 3, 2, 1)
    y = tf.nn.with_space_to_batch(
        x, [3, 2], "SAME", lambda x, _, padding: tf.nn.conv2d(x, w, 1, padding), [2, 3]
    )
    assert_close(y, tf.nn.conv2d(x, w, 1, "SAME", dilations=[3, 2]))


def test_a_sampled_loss_reaches_only_the_rows_that_it_used():
    weights, biases = tf.Variable(random(1000, 4)), tf.Variable(random(1000))
    with tf.GradientTape() as tape:
        loss = tf.nn.sampled_softmax_loss(
            weights, biases, [[7], [9]], random(2, 4), 5, 1000, seed=1
        )
    gradient = tape.gradient(loss, weights)
    assert isinstance(gradient, tf.IndexedSlices)
    assert gradient.values.shape == (7, 4)


def test_windows_give_a_tensor_of_unknown_rank_a_shape():
    def network(x):
        y = tf.nn.conv2d(x, random(3, 3, 1, 2), 2, "SAME")
        return tf.nn.conv2d_transpose(y, random(3, 3, 5, 2), [8, 6], 2)

    traced = tf.function(network).get_concrete_function(tf.TensorSpec(None))
    assert traced.structured_outputs.shape.as_list() == [None, 8, 6, 5]
    assert_close(traced(tf.ones([1, 8, 6, 1])), network(tf.ones([1, 8, 6, 1])))


def test_losses_of_an_empty_batch():
    assert tf.nn.compute_average_loss(tf.zeros([0])) == 0
    assert tf.nn.softmax_cross_entropy_with_logits(*[tf.zeros([0, 2, 3])] * 2).shape == (0, 2)


X = np.zeros((1, 4, 4, 3), "float32")
MISTAKES = [
    (lambda: tf.nn.depth_to_space(X, 2), Invalid, "must divide the channels"),
    (lambda: tf.nn.space_to_depth(X, 3), Invalid, "must divide the height"),
    (lambda: tf.nn.pool(X, [2, 2], "MAX", padding="SAME", dilations=[2, 2]), ValueError, "VALID"),
    (lambda: tf.nn.max_pool(X, [1, 2, 2, 3], 1, "VALID"), tf.errors.UnimplementedError, "channels"),
    (lambda: tf.nn.fractional_max_pool(X, 0.5), ValueError, "pooling_ratio"),
    (lambda: tf.nn.ctc_loss([[1]], X[0, :, :1], [1], [5]), Invalid, "logit_length"),
    (lambda: tf.nn.ctc_loss([[3]], X[0, :, :1], [1], [4]), Invalid, r"3 is not in \[0, 3\)"),
    (lambda: tf.nn.ctc_greedy_decoder(X[0], [5] * 4), tf.errors.FailedPreconditionError, "length"),
    (lambda: tf.nn.compute_average_loss([1.0], global_batch_size=2.0), TypeError, "integer"),
]


@pytest.mark.parametrize(("mistake", "error", "words"), MISTAKES)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
