"""Times libraries that were built ahead of time against the JIT on one thread, on this machine.

The two take turns, in one process. The library is linked as a shared object, which needs `cc`.
"""

import argparse
import ctypes
import importlib.util
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

os.environ["THALWEG_THREADS"] = "1"

import numpy as np

import thalweg as tf

tf.install()
ROOT = Path(__file__).parents[1]
SECONDS_PER_TURN = 0.2


def digits_model():
    found = importlib.util.spec_from_file_location("digits", ROOT / "examples/digits.py")
    digits = importlib.util.module_from_spec(found)
    found.loader.exec_module(digits)
    return digits.build_model()


def workloads():
    import keras_models

    digits = digits_model()
    yield "digits", digits, 1
    yield "digits", digits, 64
    yield "MobileNetV2", *keras_models.build("MobileNetV2", 1)


def native_call(library, x):
    """A function that runs the library on `x`, and the array in which it leaves the result."""
    shared = library.archive.with_suffix(".so")
    link = ["cc", "-shared", "-Wl,-u,model_run", library.archive, "-lm", "-o", shared]
    subprocess.run(link, check=True)
    run = ctypes.CDLL(shared).model_run
    result = np.empty(library.outputs[0].shape, np.float32)
    arena = np.empty(library.arena_bytes, np.uint8)
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (x, result, arena)]
    return lambda: run(*pointers[:2], None, pointers[2]), result


def median_seconds(call):
    times, end = [], time.perf_counter() + SECONDS_PER_TURN
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def compare(model, batch, folder, rounds):
    x = np.random.default_rng(0).random((batch, *model.input_shape[1:]), np.float32)
    function, tensor = tf.function(model, jit_compile=True), tf.constant(x)
    library = tf.aot(function, [x], name="model", out=folder)
    native, result = native_call(library, x)
    assert native() == 0
    np.testing.assert_allclose(result, function(tensor), rtol=1e-5, atol=1e-8)
    calls = [lambda: function(tensor), native]
    turns = [list(map(median_seconds, calls)) for _ in range(rounds)]
    jit, ahead = map(statistics.median, zip(*turns, strict=True))
    times = [f"{1000 * seconds:.3f}" for seconds in (jit, ahead)]
    sizes = library.code_bytes, library.weight_bytes, library.arena_bytes
    return [*times, f"{jit / ahead:.0%}", *(f"{size / 1000:,.0f}" for size in sizes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    print("| Model | Batch | JIT, ms | Library, ms | Speed | Code, KB | Weights, KB | Arena, KB |")
    print("|---" * 8 + "|")
    for name, model, batch in workloads():
        with tempfile.TemporaryDirectory() as folder:
            cells = [name, str(batch), *compare(model, batch, folder, rounds)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
