"""The accuracy of the generated transcendentals and products, for each instruction set."""

import math
import re

import numpy as np
import pytest
from helpers import assert_close, random, with_unknown_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import thalweg as tf
from thalweg._devices import load
from thalweg._devices.cpu import jit
from thalweg._devices.cpu.emit import emit
from thalweg._devices.cpu.target import TARGETS

EXACT = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("name", EXACT)
def test_a_polynomial_is_within_four_units_in_the_last_place(name, compiled):
    with np.errstate(all="ignore"):
        spread = np.arange(0, 2**32, 40_009, dtype="uint32").view("float32")
        x = np.concatenate([spread, np.linspace(-20, 20, 100_001), [np.inf, -np.inf, -1, 1]])
        x = x.astype("float32")
        exact = EXACT[name](x.astype("float64"))
        rounded = exact.astype("float32")
        actual = tf.function(getattr(tf.math, name))(x).numpy()
        is_finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
        # Subnormal results are flushed to zero.
        is_normal = is_finite & (np.abs(rounded) > 4 * np.finfo("float32").tiny)
        assert np.max((np.abs(actual - exact) / np.spacing(np.abs(rounded)))[is_normal]) <= 4
        assert np.abs(actual[is_finite & ~is_normal]).max() < 1e-37


def whole(*shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.round(random(*shape, seed=seed)).astype(dtype)


SIZES = st.sampled_from([1, 2, 3, 7, 16, 17, 63, 64, 65, 150, 300, 513])


@settings(max_examples=40)
@given(SIZES, SIZES, SIZES, st.booleans(), st.booleans(), st.sampled_from(["f4", "f4", "f8", "i4"]))
def test_matmul_with_any_edges(rows, depth, columns, flip_a, flip_b, dtype):
    a, b, bias = (whole(*s, dtype=dtype) for s in ((rows, depth), (depth, columns), (columns,)))
    layer = tf.function(lambda a, b: tf.nn.relu(tf.matmul(a, b, flip_a, flip_b) + bias))
    with tf.options(compile="always"):
        actual = layer((a.T if flip_a else a).copy(), (b.T if flip_b else b).copy())
    np.testing.assert_array_equal(actual, np.maximum(a @ b + bias, 0))


@pytest.mark.parametrize("equation", ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "bik,bkj->bij"])
def test_products_with_symbolic_sizes(equation, compiled):
    terms = equation.partition("->")[0].split(",")
    examples = [whole(*[1] * len(term)) for term in terms]
    product = with_unknown_sizes(lambda a, b: tf.einsum(equation, a, b), *examples)
    for sizes in [(2, 3, 4, 5), (3, 150, 70, 300), (2, 7, 600, 33), (4, 290, 5, 64), (5, 9, 2, 3)]:
        size = dict(zip("bikj", sizes, strict=True))
        a, b = (whole(*map(size.get, term), seed=at) for at, term in enumerate(terms))
        np.testing.assert_array_equal(product(a, b), np.einsum(equation, a, b))


@settings(max_examples=30)
@given(
    st.tuples(st.integers(1, 3), st.integers(5, 15), st.integers(5, 15)),
    st.sampled_from([1, 3, 16, 40]),
    st.sampled_from([1, 5, 32, 70]),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.sampled_from([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)]),
    st.sampled_from(["SAME", "VALID"]),
    st.booleans(),
)
def test_convolution_and_both_gradients(image, inputs, outputs, window, steps, padding, depthwise):
    stride, dilation = steps

    def convolved(x, w):
        with tf.GradientTape() as tape:
            tape.watch([x, w])
            op = tf.nn.depthwise_conv2d if depthwise else tf.nn.conv2d
            y = op(x, w, [1, stride, stride, 1], padding, dilations=[dilation] * 2)
        return y, *tape.gradient(y, [x, w], y % 3)

    x = tf.constant(whole(*image, inputs))
    w = tf.constant(whole(*window, inputs, outputs % 3 + 1 if depthwise else outputs))
    with tf.options(compile="never"):
        wanted = convolved(x, w)
    with tf.options(compile="always"):
        assert_close(tf.function(convolved)(x, w), wanted)


AXES = st.tuples(st.integers(5, 9), st.integers(1, 5), st.integers(1, 4))


@settings(max_examples=60)
@given(st.lists(AXES, min_size=1, max_size=3), st.sampled_from(["SAME", "VALID"]), st.booleans())
def test_a_strided_gradient_is_the_transpose_of_its_convolution(axes, padding, has_infinity):
    space, window, strides = zip(*axes, strict=True)
    x, w = tf.constant(whole(2, *space, 2)), np.abs(whole(*window, 2, 3)) + 1
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.nn.convolution(x, w, strides, padding)
    g = whole(*y.shape, seed=1)
    assert tf.reduce_sum(tape.gradient(y, x, tf.constant(g)) * x) == tf.reduce_sum(y * g)
    if has_infinity:
        one = np.zeros_like(g)
        one.flat[0], g.flat[0] = 1, np.inf
        is_reached = tape.gradient(y, x, tf.constant(one)) != 0
        np.testing.assert_array_equal(~np.isfinite(tape.gradient(y, x, tf.constant(g))), is_reached)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("avx512", r"vfmadd\d+ps.*zmm"),
        ("avx2", r"vfmadd\d+ps.*ymm"),
        ("sse", r"mulps.*xmm"),
        ("neon", r"fmla\s+v\d+\.4s"),
    ],
)
def test_one_emitter_writes_vector_code_for_each_target(target, instruction, monkeypatch):
    device, kernels = load("cpu"), []
    compile_kernel = device.compile
    monkeypatch.setattr(device, "compile", lambda k: kernels.append(k) or compile_kernel(k))
    tf.explain(lambda x, w: tf.nn.softmax(tf.tanh(x @ w)), random(40, 50), random(50, 70))
    emitted = [emit(kernel, TARGETS[target]) for kernel in kernels]
    sources = [*emitted[0].routines.values(), *(each.source for each in emitted)]
    listings = [jit.assembly(source, TARGETS[target]) for source in sources]
    assert re.search(instruction, "".join(listings[: len(emitted[0].routines)]))
    assert not re.search(r"\b(call\w*|bl)\s+_*(exp|tanh)", "".join(listings))
