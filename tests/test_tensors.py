"""Conversion, operators, indexing and variables follow TensorFlow's rules."""

import numpy as np
import pytest
from helpers import assert_close

import thalweg as tf

InvalidArgument = tf.errors.InvalidArgumentError
NUMERIC = """float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64
    complex64 complex128""".split()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, "int32"),
        (2**40, "int64"),
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        (True, "bool"),
        (1j, "complex128"),
        ("text", "string"),
        ([], "float32"),
        (np.arange(3), "int64"),
        (np.float64(1), "float64"),
        ([np.float16(1)], "float16"),
    ],
)
def test_the_default_dtype(value, dtype):
    assert tf.constant(value).dtype.name == dtype


@pytest.mark.parametrize("dtype", NUMERIC)
def test_every_dtype_computes(dtype, tier):
    x = tf.constant([[1, 2], [3, 4]], dtype)
    result = tf.function(lambda x: tf.reduce_sum(x @ x + 1, 0))(x)
    assert result.dtype == dtype
    assert result.numpy().tolist() == [24, 34]


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: tf.constant(1.5, tf.int32), TypeError),
        (lambda: tf.constant("a", tf.float32), TypeError),
        (lambda: tf.constant([[1], [2, 3]]), ValueError),
        (lambda: tf.constant([1, "a"]), ValueError),
        (lambda: tf.constant(None), ValueError),
        (lambda: tf.constant([1, 2, 3], shape=[2, 2]), TypeError),
        (lambda: tf.convert_to_tensor(tf.constant(1), tf.float32), ValueError),
        (lambda: tf.constant(1) + tf.constant(1.0), InvalidArgument),
        (lambda: tf.constant(1) * 1.5, TypeError),
        (lambda: tf.ones(2) + tf.ones(3), InvalidArgument),
        (lambda: tf.constant(1) // 0, InvalidArgument),
        (lambda: tf.ones(2)[2], InvalidArgument),
        (lambda: tf.ones(2)[0, 0], InvalidArgument),
        (lambda: tf.ones(2)[1.0], TypeError),
        (lambda: tf.ones(2)[::0], InvalidArgument),
        (lambda: len(tf.ones(())), TypeError),
        (lambda: bool(tf.ones(2)), ValueError),
        (lambda: {tf.ones(2)}, TypeError),
        (lambda: tf.Variable([1.0]).assign([1.0, 2.0]), ValueError),
        (lambda: tf.Variable([1.0]).assign(tf.constant([1])), ValueError),
        (lambda: tf.Variable([1.0]).assign_add([1.0, 2.0]), InvalidArgument),
    ],
)
def test_a_mistake_raises_tensorflows_class(mistake, error):
    with pytest.raises(error):
        mistake()


def test_python_numbers_take_the_tensors_dtype():
    assert (tf.constant(1.0, tf.float16) + 1).dtype == tf.float16
    assert (2 * tf.constant(3, tf.uint8)).dtype == tf.uint8
    assert (np.ones(2) - tf.ones(2)).dtype == tf.float32
    assert_close(tf.constant(7) / 2, np.float64(3.5))


@pytest.mark.parametrize(
    "key",
    [
        1,
        -1,
        np.s_[::-1],
        np.s_[1:, ::2],
        np.s_[..., -1],
        np.s_[None, :, None, 1:-1],
        np.s_[5:, 0],
        np.s_[-9:9, 3:0:-2],
        np.array([True, False, True]),
    ],
)
def test_indexing_is_numpys(key, tier):
    x = np.arange(60, dtype="int32").reshape(3, 4, 5)
    assert_close(tf.function(lambda x: x[key])(x), x[key])


def test_strings_move_compare_and_join(tier):
    words = tf.constant(["naïve", "b\0"])
    joined, same = tf.function(lambda x: (x[::-1] + "!", x == "b\0"))(words)
    assert joined.numpy().tolist() == [b"b\0!", "naïve!".encode()]
    assert same.numpy().tolist() == [False, True]


def test_partial_shapes():
    shape = tf.TensorShape([None, 3])
    assert shape.merge_with([2, None]) == [2, 3]
    assert shape.is_compatible_with(None) and not shape.is_compatible_with([2, 4])
    assert (shape + shape[1:]).as_list() == [None, 3, 3]
    assert tf.TensorShape(None).rank is None


def test_a_tensor_shares_nothing_with_the_users_arrays():
    source = np.zeros(3, "float32")
    tensor, variable = tf.constant(source), tf.Variable(source)
    source[0] = tensor.numpy()[1] = variable.numpy()[2] = 9
    assert_close([tensor, variable], [np.zeros(3, "float32")] * 2)


def test_a_variable_of_unknown_shape_can_change_it(tier):
    v = tf.Variable([1.0], shape=[None])
    grow = tf.function(lambda: v.assign(tf.concat([v, v + 1], 0)))
    grow(), grow()
    assert v.numpy().tolist() == [1, 2, 2, 3]


def test_tensors_in_a_list_take_the_dtype_that_is_asked_for():
    packed = tf.convert_to_tensor([[tf.constant(1), 2]], tf.int64)
    assert (packed.dtype, packed.numpy().tolist()) == (tf.int64, [[1, 2]])
