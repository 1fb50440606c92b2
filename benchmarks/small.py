"""Times starting up and small eager ops in the named package, or else the machine's `limits`."""

import importlib
import json
import sys
import time
import timeit


def best(function, number):
    return min(timeit.repeat(function, number=number, repeat=15)) / number


def limits(tf):
    """The rate of a product that stays in cache, and of a copy that does not."""
    weights, rows, large = tf.Variable(tf.ones((256, 512))), tf.ones((192, 256)), tf.range(2.0**22)

    @tf.function(jit_compile=True)
    def products(x):
        def step(i, x):
            return i + 1, (x @ weights)[:, :256] / 256

        return tf.while_loop(lambda i, x: i < 50, step, (0, x))

    copy = tf.function(tf.negative, jit_compile=True)
    return {
        "flops": 50 * 2 * 192 * 256 * 512 / best(lambda: products(rows), 3),
        "copied_floats": (1 << 22) / best(lambda: copy(large), 5),
    }


def compiling(tf):
    """How the first call grows with depth, and how often new sizes compile."""
    layers = tf.keras.layers

    def first_step(depth):
        # No two layers have the same shape, so they share no kernel.
        stack = [layers.Dense(100 + 100 * at // depth, "relu") for at in range(depth)]
        model = tf.keras.Sequential([tf.keras.Input((32,)), *stack, layers.Dense(1)])
        model.compile("adam", "mse")
        start = time.perf_counter()
        with tf.options(compile="always"):
            model.train_on_batch(tf.ones((32, 32)), tf.ones((32, 1)))
        return time.perf_counter() - start

    def compiles(shapes):
        x = tf.keras.Input((None, 32))
        model = tf.keras.Model(
            x, layers.LayerNormalization()(layers.MultiHeadAttention(2, 16)(x, x))
        )
        model.compile("adam", "mse")
        before = tf.statistics()
        with tf.options(compile="always"):
            for shape in shapes:
                model.train_on_batch(tf.ones(shape), tf.ones(shape))
        return (tf.statistics() - before)["compiles"]

    sizes = range(2, 102)
    return {
        "layers": [first_step(10), first_step(100)],
        "compiles": [compiles((4, n, 32) for n in sizes), compiles((n, 9, 32) for n in sizes)],
    }


def main(package):
    start = time.perf_counter()
    tf = importlib.import_module(package)
    x = tf.ones((8, 8))
    tf.matmul(x, x).numpy()
    figures = {"start": time.perf_counter() - start}
    ops = {"x + x": lambda: x + x, "x * 2.0": lambda: x * 2.0, "matmul": lambda: tf.matmul(x, x)}
    ops |= {"exp": lambda: tf.exp(x), "x[1]": lambda: x[1]}
    figures["ops"] = {name: best(op, 3000) for name, op in ops.items()}
    return figures | (compiling(tf) if package == "thalweg" else {})


subject = sys.argv[1]
print(
    json.dumps(limits(importlib.import_module("thalweg")) if subject == "limits" else main(subject))
)
