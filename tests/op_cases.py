"""Small programs whose values and gradients are compared with real TensorFlow's.

Each file in `cases/` is a family, with two tables from a name to a function and its arrays. SMOOTH
cases are also differentiated numerically. KINKS sit on ties and corners, where a gradient is a
convention, or have none. `oracle/record.py` runs the same files on TensorFlow.
"""

import importlib
from pathlib import Path

import numpy as np
import tensorflow as tf

nan, inf = np.nan, np.inf
FAMILIES = sorted(path.stem for path in Path(__file__).with_name("cases").glob("*.py"))


def f(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.RandomState([seed, *shape]).uniform(low, high, shape).astype("float32")


def a(values, dtype="float32"):
    return np.array(values, dtype)


def i(values):
    return a(values, "int32")


def z(*shape, seed=0):
    return (f(*shape, seed=seed) + 1j * f(*shape, seed=seed + 1)).astype("complex64")


def without_gradient(function):
    return lambda *xs: function(*map(tf.stop_gradient, xs))


def table(family, name):
    cases = getattr(importlib.import_module(f"cases.{family}"), name)
    return {f"{family}.{key}": case for key, case in cases.items()}


def weighted_total(outputs):
    """One number that depends on every inexact output, each element with a weight of its own."""
    total = tf.constant(0.0, tf.float64)
    for output in outputs:
        if output.dtype.is_complex:
            output = tf.math.real(output) + 2 * tf.math.imag(output)
        if output.dtype.is_floating:
            flat = tf.cast(tf.reshape(output, [-1]), tf.float64)
            total += tf.reduce_sum(flat * tf.cast(tf.range(tf.size(flat)) % 5 + 1, tf.float64))
    return total


def values_and_gradients(function, *tensors):
    sources = [x for x in tensors if x.dtype.is_floating or x.dtype.is_complex]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = tf.nest.flatten(function(*tensors))
        total = weighted_total(outputs)
    gradients = tape.gradient(total, sources) if sources else []
    return outputs + [None if g is None else tf.convert_to_tensor(g) for g in gradients]
