"""Times starting up and small eager ops in the named package, and for Thalweg the machine."""

import importlib
import json
import sys
import time
import timeit


def best(function, number):
    return min(timeit.repeat(function, number=number, repeat=15)) / number


def limits(tf):
    """The rate of a product that stays in cache, and of a copy that does not."""
    weights, rows, large = tf.Variable(tf.ones((256, 512))), tf.ones((192, 256)), tf.ones(1 << 22)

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


def main(package):
    start = time.perf_counter()
    tf = importlib.import_module(package)
    x = tf.ones((8, 8))
    tf.matmul(x, x).numpy()
    figures = {"start": time.perf_counter() - start}
    ops = {"x + x": lambda: x + x, "x * 2.0": lambda: x * 2.0, "matmul": lambda: tf.matmul(x, x)}
    figures["ops"] = {name: best(op, 1000) for name, op in ops.items()}
    print(json.dumps(figures | (limits(tf) if package == "thalweg" else {})))


main(sys.argv[1])
