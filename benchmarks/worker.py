"""One contestant of `run.py`. It fits a model once for each line that it reads, and times that."""

import json
import resource
import sys
import time

import numpy as np
import tensorflow as tf

STEPS = 100


def mlp():
    layers = tf.keras.layers
    hidden = [layers.Dense(512, activation="relu"), layers.Dense(512, activation="relu")]
    return [tf.keras.Input((784,)), *hidden, layers.Dense(10, activation="softmax")], 128


def cnn():
    layers = tf.keras.layers
    return [
        tf.keras.Input((28, 28, 1)),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(128, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ], 64


def main(workload, jit_compile):
    layers, batch = {"mlp": mlp, "cnn": cnn}[workload]()
    model = tf.keras.Sequential(layers)
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=jit_compile == "jit")
    # Every contestant gets the same weights and data, so that their losses can be compared.
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.05, w.shape).astype("float32") for w in model.weights])
    x = random.random((STEPS * batch, *model.input_shape[1:]), np.float32)
    y = random.integers(0, 10, len(x))
    for _ in sys.stdin:
        start = time.perf_counter()
        history = model.fit(x, y, batch_size=batch, shuffle=False, verbose=0)
        seconds = time.perf_counter() - start
        report = {
            "step_ms": 1000 * seconds / STEPS,
            "seconds": seconds,
            "loss": history.history["loss"][0],
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
        print(json.dumps(report), flush=True)


main(*sys.argv[1:])
