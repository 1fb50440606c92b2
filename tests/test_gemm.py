"""Products as a BLAS library is given them. NumPy stands in for one, on the OpenCL device."""

from functools import partial

import numpy as np
import pytest
from gpu_helpers import assert_conforms, blas_matrices, blas_multiply, opencl_device, plug_in

import thalweg as tf
from thalweg._conformance.case import Case, Row
from thalweg._conformance.inputs import values
from thalweg._devices.gpu import plan
from thalweg._devices.gpu.device import Call
from thalweg._devices.gpu.products import call_offsets


def carry_out(gemm, stream, buffers, workspace):
    spans = [buffers[matrix.buffer] for matrix in gemm[:3]]
    contents = [np.empty(span.size, np.uint8) for span in spans]
    for data, span in zip(contents, spans, strict=True):
        stream.download(data, span)
    shapes = (gemm.m, gemm.k), (gemm.k, gemm.n), (gemm.m, gemm.n)

    def view(matrix, data, offset, shape):
        layout = matrix.leading, matrix.strides[-1], matrix.is_transposed
        dtype = matrix.dtype.as_numpy_dtype
        return blas_matrices(data[offset:], dtype, (gemm.batch[-1], *shape), *layout)

    for offsets in call_offsets(gemm):
        blas_multiply(*map(view, gemm[:3], contents, offsets, shapes))
    stream.upload(spans[2], contents[2])


@pytest.fixture
def products_of(monkeypatch):
    """Checks a function against the reference, and gives the `Gemm`s that it came to."""
    opencl, gemms = opencl_device(), []

    def library_call(stage, sizes):
        gemms.append(stage.for_sizes(sizes))
        return Call(partial(carry_out, gemms[-1]))

    opencl.has_library, opencl.library_call = True, library_call
    monkeypatch.setattr(plan, "_LIBRARY_WORK", 0)
    device = plug_in(opencl, monkeypatch)

    def check(function, *shapes, dtype=tf.float32, gradient=False):
        row = Row(function, *(values(*shape) for shape in shapes), gradient=gradient)
        assert_conforms(Case("gemm", "gemm", row, (dtype,)), device)
        return gemms

    return check


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
def test_transposes_are_left_to_the_library(first, second, products_of):
    product = partial(tf.matmul, transpose_a=first, transpose_b=second)
    (gemm,) = products_of(
        product, (19, 33) if first else (33, 19), (17, 19) if second else (19, 17)
    )
    assert (gemm.m, gemm.n, gemm.k) == (17, 33, 19)
    assert (gemm.a.is_transposed, gemm.b.is_transposed) == (second, first)


def test_a_gradient_takes_two_more_products(products_of):
    assert len(products_of(tf.matmul, (33, 19), (19, 17), gradient=True)) == 3


def test_adjacent_batch_axes_take_one_call(products_of):
    (gemm,) = products_of(tf.matmul, (2, 3, 33, 19), (2, 3, 19, 17))
    assert gemm.batch == (6,)


@pytest.mark.parametrize(
    ("equation", "left", "right"),
    [
        ("bqhd,bkhd->bhqk", (2, 33, 3, 17), (2, 19, 3, 17)),
        ("bhqk,bkhd->bqhd", (2, 3, 33, 19), (2, 19, 3, 17)),
    ],
)
def test_the_shorter_of_two_batch_axes_repeats_the_call(equation, left, right, products_of):
    (gemm,) = products_of(partial(tf.einsum, equation), left, right)
    assert gemm.batch == (2, 3)
    assert len(call_offsets(gemm)) == 2


def test_a_shared_factor_makes_one_tall_product(products_of):
    (gemm,) = products_of(tf.matmul, (5, 33, 19), (19, 17))
    assert (gemm.n, gemm.batch) == (5 * 33, (1,))


def test_slices_are_read_in_place(products_of):
    (gemm,) = products_of(lambda x, y: x[1:, 3:] @ y[::2, 1:], (34, 22), (38, 18))
    assert (gemm.b.offset, gemm.b.leading) == (25, 22)
    assert (gemm.a.offset, gemm.a.leading) == (1, 36)


@pytest.mark.parametrize("index", [np.s_[::-1, :17], np.s_[:, ::2]], ids=["reversed", "strided"])
def test_a_factor_that_blas_cannot_describe_is_not_given_to_it(index, products_of):
    assert products_of(lambda x, y: x @ y[index], (33, 19), (19, 34)) == []


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64], ids=lambda x: x.name)
def test_other_floats_keep_their_dtype(dtype, products_of):
    (gemm,) = products_of(tf.matmul, (33, 19), (19, 17), dtype=dtype)
    assert {matrix.dtype for matrix in gemm[:3]} == {dtype}


def test_integers_are_not_given_to_the_library(products_of):
    assert products_of(tf.matmul, (33, 19), (19, 17), dtype=tf.int32) == []


def test_sizes_that_are_known_only_at_run_time(products_of):
    rows, terms, columns = (33, 9), (19, 40), (17, 21)
    gemms = products_of(tf.matmul, (rows, terms), (terms, columns))
    assert {(gemm.n, gemm.k, gemm.m) for gemm in gemms} == {(33, 19, 17), (9, 40, 21)}


@pytest.mark.parametrize("dtype", [tf.float32, tf.float16], ids=lambda x: x.name)
def test_an_epilogue_follows_the_library(dtype, products_of):
    def dense(x, weights, bias):
        return tf.nn.relu(x @ weights + bias)

    assert len(products_of(dense, (33, 19), (19, 17), (17,), dtype=dtype)) == 1


def test_a_product_that_is_both_stored_and_used(products_of):
    def both(x, y):
        product = x @ y
        return product, product * 2

    assert len(products_of(both, (33, 19), (19, 17))) == 1
