"""Generated code stays inside its buffers. CI runs a slice of `make memory-safety`."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from fuzz.generation import generate
from fuzz.guards import guarded, instruction_sets
from fuzz.routes import ROUTES
from helpers import assert_close, counting, random, run_python

import thalweg as tf
from thalweg._conformance.suite import cases
from thalweg._conformance.trial import run_case

IS_WHOLE = os.environ.get("MEMORY_CASES") == "all"
DTYPES = """int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool float64 float32 float16
    bfloat16""".split()


@pytest.fixture(params=instruction_sets())
def instructions(request):
    with guarded(request.param):
        yield request.param


def run_both_ways(function, *arrays, scale=1):
    """Checks compiled results against eager ones, and gives the compiled call's counts."""
    with tf.options(compile="never"):
        wanted = function(*map(tf.constant, arrays))
    with counting() as counts:
        assert_close(tf.function(function, jit_compile=True)(*arrays), wanted, scale)
    return counts


@pytest.mark.parametrize("case", [*cases()][:: 1 if IS_WHOLE else 211], ids=lambda case: case.name)
def test_the_conformance_cases(case, instructions):
    assert run_case(case, "CPU").detail == ""


@pytest.mark.parametrize("name", instruction_sets())
def test_random_programs(name):
    for seed in range(3):
        assert ROUTES[name](*generate(seed)) is None


# A kernel of a few elements is not optimised, so it takes other paths through LLVM.
@pytest.mark.parametrize("length", [1, 2, 3, 17, 321, 322, 323, 324, 328] if IS_WHOLE else [321])
@pytest.mark.parametrize("source", DTYPES if IS_WHOLE else ["int32"])
def test_the_last_lanes_of_every_cast(source, length, instructions):
    """LLVM merges a cast with a masked load or store, and has rules of its own for one lane."""

    def casts(*inputs):
        plain = [tf.cast(x, dtype) for x, dtype in zip(inputs, DTYPES, strict=False)]
        if source == "bool":
            return plain
        narrow = zip(inputs[len(DTYPES) :], ("int16", "int8", "uint16", "uint8"), strict=True)
        return plain + [tf.saturate_cast(x, dtype) for x, dtype in narrow]

    values = (np.arange(length) % 7).astype(tf.as_dtype(source).as_numpy_dtype)
    has_kernels = source != "float16" or instruction_sets()[instructions].has_float16
    assert bool(run_both_ways(casts, *[values] * (len(DTYPES) + 4))["kernels_run"]) == has_kernels


@pytest.mark.parametrize("width", [3, 9, 17, 23, 25, 33, 49, 337] if IS_WHOLE else [17])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int8"][: 4 if IS_WHOLE else 1])
def test_the_last_lanes_of_a_row_that_may_not_exist(dtype, width, instructions):
    """Some lanes of such a mask are known when it is compiled, and the rest only when it runs."""

    def rows(x, at):
        # A long chain of arithmetic works on several registers at once.
        def work(row):
            return tf.tanh(row) if row.dtype.is_floating else row * row + 1

        padded = tf.pad(x[at:], [[0, 2], [0, 1]])
        chosen = tf.gather(x, tf.range(width) % (at + 1), axis=1)
        return tf.map_fn(work, x), work(x[at]), work(padded), work(chosen)

    run_both_ways(rows, (np.arange(5 * width).reshape(5, width) % 7).astype(dtype), np.int32(4))


def test_packed_weights_and_sweeps(instructions):
    weights, kernel = tf.Variable(random(67, 35)), tf.Variable(random(3, 3, 32, 33))

    def network(rows, image):
        convolved = tf.nn.conv2d(image, kernel, 1, "SAME")
        return tf.nn.softmax(tf.matmul(rows, weights)), tf.nn.log_softmax(rows), convolved

    counts = run_both_ways(network, random(1031, 67), random(1, 17, 15, 32), scale=10)
    assert counts["conversions"]


BAD_INDICES = {
    "gather": lambda x, at: tf.gather(x, at),
    "gather_nd": lambda x, at: tf.gather_nd(x, tf.stack([at * 0, at], 1)),
    "scatter": lambda x, at: tf.tensor_scatter_nd_add(x, at[:, None], x[:2]),
    "slice": lambda x, at: tf.slice(x, [at[1], 0], [1, 3]),
    "labels": lambda x, at: tf.nn.sparse_softmax_cross_entropy_with_logits(at, x[:2]),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_bad_index_is_reported_and_not_followed(name, instructions):
    function = tf.function(BAD_INDICES[name], jit_compile=True)
    for bad in (-9, 5, 2**31 - 1, -(2**31)):
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(random(5, 3), np.array([0, bad], np.int32))


STRAYS = {
    "before": """f.assign(f"load volatile i8, {f.offset(f.buffers[0], 'i8', -1)}", "i8")""",
    "after": """f.assign(f"load volatile i8, {f.offset(f.buffers[0], 'i8', 20)}", "i8")""",
}


@pytest.mark.parametrize("stray", STRAYS)
def test_the_guards_stop_a_read_of_one_byte_too_many(stray):
    code = f"""
        import resource, sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import thalweg as tf
        from fuzz.guards import guarded, instruction_sets
        from thalweg._devices.cpu.points import KernelFunction

        KernelFunction.end = lambda f, end=KernelFunction.end: ({STRAYS[stray]}, end(f))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        double = lambda: tf.function(lambda x: x * 2, jit_compile=True)(tf.ones([5]))
        print(double().numpy(), flush=True)
        with guarded(next(iter(instruction_sets()))):
            double()
    """
    result = run_python(code, check=False)
    assert (result.stdout, result.returncode) == ("[2. 2. 2. 2. 2.]\n", -signal.SIGSEGV)


ROWS, COLUMNS = 65539, 32771
# What each gives for a matrix of zeros, except for a 3 at the start and a 5 at the end.
HUGE = {
    "element-wise": (lambda x: x + 1, lambda y: (y[0, 0], y[-1, -2], y[-1, -1]) == (4, 1, 6)),
    "reverse": (lambda x: tf.reshape(x, [-1])[::-1], lambda y: (y[0], y[1], y[-1]) == (5, 0, 3)),
    "pad": (lambda x: tf.pad(x, [[1, 0], [0, 1]]), lambda y: (y[1, 0], y[-1, -2]) == (3, 5)),
    "broadcast": (lambda x: x[:, -1:] + x[:1], lambda y: (y[-1, 0], y[-1, -1]) == (8, 5)),
    "count": (lambda x: tf.reduce_sum(tf.cast(x, tf.int64) + 1), lambda y: y == ROWS * COLUMNS + 8),
    "rows": (lambda x: tf.reduce_max(x, 1), lambda y: (y[0], y.sum(), y[-1]) == (3, 8, 5)),
    "columns": (lambda x: tf.reduce_sum(x, 0), lambda y: (y[0], y.sum(), y[-1]) == (3, 8, 5)),
    "argmax": (lambda x: tf.argmax(tf.reshape(x, [-1])), lambda y: y == ROWS * COLUMNS - 1),
    "gather rows": (lambda x: tf.gather(x, [0, ROWS - 1]), lambda y: y[1, -1] == 5),
    "gather points": (lambda x: tf.gather_nd(x, [[ROWS - 1, COLUMNS - 1]]), lambda y: y == [5]),
    "scatter": (
        lambda x: tf.tensor_scatter_nd_add(x, [[ROWS - 1, COLUMNS - 1]], x[0, :1]),
        lambda y: (y[0, 0], y[-1, -1]) == (3, 8),
    ),
    "scan": (lambda x: tf.cumsum(x, 0), lambda y: (y[-1, 0], y[-1, -1]) == (3, 5)),
    "product": (lambda x: tf.matmul(x, x[-1:], transpose_b=True), lambda y: y[-1] == [25]),
}


@pytest.fixture(scope="module")
def huge():
    values = np.zeros((ROWS, COLUMNS), np.int8)
    values[0, 0], values[-1, -1] = 3, 5
    assert values.size > 2**31
    return tf.constant(values)


# These take some gigabytes, so CI does not collect them.
if IS_WHOLE:

    @pytest.mark.parametrize("name", HUGE)
    def test_more_elements_than_an_int32_counts(name, huge):
        function, is_right = HUGE[name]
        with counting() as counts:
            assert is_right(np.asarray(tf.function(function, jit_compile=True)(huge)))
        assert counts["kernels_run"]
