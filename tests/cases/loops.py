"""Loops over rows, cases, callbacks and raw ops."""

import tensorflow as tf
from op_cases import f, i


def _by_sign(x):
    total = tf.reduce_sum(x)
    return tf.case([(total > 9, lambda: x * 2), (total < 9, lambda: x * x)], lambda: -x)


SMOOTH = {
    "map_fn": (lambda x, w: tf.map_fn(lambda row: tf.tanh(row * w), x), f(3, 2), f(2)),
    "map_fn_structures": (
        lambda x, y: tf.map_fn(
            lambda row: (row["x"] * row["y"], tf.size(row["x"])),
            {"x": x, "y": y},
            fn_output_signature=(x.dtype, tf.TensorSpec([], tf.int32)),
        ),
        f(3, 2),
        f(3),
    ),
    "map_fn_nested": (lambda x: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x), f(2, 3)),
    "scan": (lambda x: tf.scan(lambda total, row: total * row, x), f(4, 2)),
    "scan_reverse": (lambda x: tf.scan(lambda a, row: 2 * a - row, x, reverse=True), f(4)),
    "scan_pair": (
        lambda x: tf.scan(
            lambda a, row: (a[1], a[0] * row + a[1]),
            x,
            (tf.constant(1, x.dtype), tf.constant(2, x.dtype)),
            reverse=True,
        ),
        f(4),
    ),
    "foldl": (lambda x: tf.foldl(lambda a, row: a * row + 1, x), f(3, 2)),
    "foldr": (lambda x, y: tf.foldr(lambda a, row: a * row + 1, x, y), f(3, 2), f(2)),
    "case": (_by_sign, f(3)),
    "py_function": (
        lambda x, y: tf.reshape(tf.py_function(lambda a, b: a * tf.sin(b), [x, y], x.dtype), [3]),
        f(3),
        f(3, seed=1),
    ),
    "raw_ops": (lambda x: tf.raw_ops.TopKV2(input=x, k=2, sorted=True).values, f(2, 4)),
}

KINKS = {
    "numpy_function": (
        lambda x: tf.numpy_function(lambda a: a[::-1] * 2, [x], tf.int32),
        i([1, 2]),
    ),
    "raw_cast": (lambda x: tf.raw_ops.Cast(x=x, DstT="float64", Truncate=False), i([1, 2])),
}
