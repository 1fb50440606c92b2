"""Runs a program's text, on Thalweg or on TensorFlow: whichever `tensorflow` is.

As a script, it serves such runs over its standard input and output.
"""

import os
import pickle
import sys

import numpy as np
import tensorflow as tf


def draw(seed, shape, dtype, style):
    random = np.random.default_rng(seed)
    if dtype.is_bool or dtype.is_integer:
        values = random.integers(-10 if dtype.is_integer and dtype.min else 0, 11, shape)
        values = np.asarray(values % 2 if dtype.is_bool else values, dtype.as_numpy_dtype)
    else:
        values = random.uniform(-2, 2, shape)
        values = values + 1j * random.uniform(-2, 2, shape) if dtype.is_complex else values
        values = np.round(1.5 * values) if style == "ties" else values
    if style == "edges" and (dtype.is_integer or dtype.is_floating):
        edges = [dtype.min, dtype.max] if dtype.is_integer else [np.nan, np.inf, -np.inf, 0.0]
        edges = random.choice(np.array(edges, values.dtype), shape)
        values = np.where(random.random(shape) < 0.04, edges, values)
    return tf.constant(np.asarray(values).astype(dtype.as_numpy_dtype))


def load(text, draw=draw):
    """The names that the text defines: `program`, its `variables`, `signature` and `calls`."""
    names = {"np": np, "tf": tf, "draw": draw}
    exec(compile(text, "<program>", "exec"), names)
    return names


def call_each(function, calls):
    return [[np.asarray(x.numpy()) for x in function(*arguments)] for arguments in calls]


def run_eagerly(text, draw=draw):
    names = load(text, draw)
    return call_each(names["program"], names["calls"])


def serve():
    # What the library prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        text = pickle.load(sys.stdin.buffer)
        try:
            answer = run_eagerly(text)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
