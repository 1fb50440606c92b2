"""Prints how much the process's memory grows over a long job. `make soak` runs each at full length.

python -m thalweg run tests/soak.py JOB [COUNT]
"""

import ctypes
import gc
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

LIMIT = 0.02


def resident_bytes():
    gc.collect()
    # What the C library keeps for reuse is not the program's.
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def network(width=32):
    layers = keras.layers
    hidden = [layers.Dense(width, "relu"), layers.Dropout(0.1), layers.LayerNormalization()]
    return keras.Sequential([keras.Input((None, 16)), *hidden, layers.Dense(4)])


def training_step(model, **options):
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    @tf.function(**options)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))
        return loss

    return step


def steps():
    """One model, fed from a pipeline, with some eager work on each loss."""
    step, mean = training_step(network()), tf.Variable(0.0)
    for x in tf.data.Dataset.from_tensors(tf.ones((8, 2, 16))).repeat().prefetch(2):
        yield mean.assign(0.9 * mean + 0.1 * step(x))


def shapes():
    """A new batch size and length each time, for a function and for eager ops."""
    step = training_step(network(), input_signature=[tf.TensorSpec([None, None, 16])])
    for number in np.random.default_rng(0).permutation(1 << 12):
        x = tf.ones((1 + number // 64, 1 + number % 64, 16))
        yield step(x), tf.nn.softmax(tf.reduce_sum(x, 1)[::-1])


def models():
    """Each is of a new width, so it has kernels of its own."""
    for width in np.random.default_rng(0).permutation(range(8, 520)).tolist():
        model = network(width)
        model.compile("adam", "mse", jit_compile=True)
        yield model.train_on_batch(np.ones((4, 2, 16)), np.ones((4, 2, 4)))
        del model
        keras.backend.clear_session(free_memory=False)


JOBS = {"steps": (steps, 100_000), "shapes": (shapes, 1000), "models": (models, 200)}

if __name__ == "__main__":
    job, count = JOBS[sys.argv[1]]
    count = int(sys.argv[2]) if sys.argv[2:] else count
    running, sizes = job(), []
    # The first of five parts warms up.
    for _ in range(5):
        for _ in range(count // 4):
            next(running)
        sizes.append(resident_bytes())
    # The system may take back idle pages of libraries, so the last size could hide growth.
    growth = max(sizes) / sizes[0] - 1
    print(f"{sys.argv[1]}: {growth:.2%} over {count:,}, in MB:", *(size >> 20 for size in sizes))
    sys.exit(growth >= LIMIT)
