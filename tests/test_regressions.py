"""The right values for faults that the differential tester found."""

import numpy as np
import pytest
from helpers import assert_close, with_unknown_sizes

import thalweg as tf


@pytest.mark.parametrize("with_batch", [False, True])
def test_the_gradient_of_unpooling_with_unknown_sizes(with_batch, tier):
    def slope(image, pooled, argmax):
        with tf.GradientTape() as tape:
            tape.watch(pooled)
            spread = tf.raw_ops.MaxPoolGradWithArgmax(
                input=image,
                grad=pooled,
                argmax=argmax,
                ksize=[1, 2, 2, 1],
                strides=[1, 2, 2, 1],
                padding="VALID",
                include_batch_in_index=with_batch,
            )
        return tape.gradient(spread, pooled, image)

    image = np.arange(8, dtype="float32").reshape(2, 2, 2, 1)
    argmax = np.reshape([3, 1 + 4 * with_batch], (2, 1, 1, 1))
    inputs = image, np.ones(argmax.shape, "float32"), argmax
    assert_close(
        with_unknown_sizes(slope, *inputs)(*inputs), np.float32([3, 5]).reshape(2, 1, 1, 1)
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_ties_share_the_gradient_of_the_nth_element(reverse, tier):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            middle = tf.raw_ops.NthElement(input=x, n=1, reverse=reverse)
        return tape.gradient(middle, x)

    x = np.float32([[2, 7, 2], [1, 3, 2]])
    assert_close(with_unknown_sizes(slope, x)(x), np.float32([[0.5, 0, 0.5], [0, 0, 1]]))
