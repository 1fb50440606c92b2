import contextlib
import os
import subprocess
import sys
import textwrap
from collections import Counter

import numpy as np

import thalweg as tf

TOLERANCES = {
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float32": 2e-5,
    "float64": 1e-10,
    "complex64": 2e-5,
    "complex128": 1e-10,
}


def assert_close(actual, expected, scale=1):
    """Equal structure, dtypes and shapes. Floats agree within their dtype's tolerance."""
    actual, expected = tf.nest.flatten(actual), tf.nest.flatten(expected)
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours is None or theirs is None:
            assert ours is theirs
            continue
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = TOLERANCES.get(ours.dtype.name, 0) * scale
        if tolerance:
            wide = complex if ours.dtype.kind == "c" else float
            np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


@contextlib.contextmanager
def counting():
    """Yields a counter that holds, after the block, what the compiler and devices did in it."""
    before, during = tf.statistics(), Counter()
    yield during
    during.update(tf.statistics() - before)


def with_unknown_sizes(function, *arrays):
    """`function`, traced with every dimension of its arguments unknown."""
    specs = [tf.TensorSpec([None] * np.ndim(x), np.asarray(x).dtype) for x in arrays]
    return tf.function(function, input_signature=specs)


def random(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def run_python(code, *, check=True, **environment):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
