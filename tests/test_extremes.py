"""Compiled arithmetic is eager's at the ends of every dtype."""

import numpy as np
import pytest
from helpers import assert_close, counting

import thalweg as tf

BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "less", "less_equal", "equal"]
BINARY += ["floordiv", "floormod"]
EVERY_DTYPE = """float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32
    uint64""".split()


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

    inputs = extremes(dtype)[:, None], extremes(dtype)
    wanted, traced = everything(*map(tf.constant, inputs)), tf.function(everything, autograph=False)
    for device in ("reference", "cpu"):
        with tf.options(compile="always", device=device), counting() as counts:
            assert_close(traced(*inputs), wanted)
        assert counts["kernels_run"]
