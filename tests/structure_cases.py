"""Runs cases on ragged and sparse tensors. A function's parameters name its values."""

import inspect

import pytest

import thalweg as tf


def arguments_for(function, values):
    return [values[name] for name in inspect.signature(function).parameters]


def _as_lists(result):
    if isinstance(result, list | tuple):
        return list(map(_as_lists, result))
    if isinstance(result, tf.RaggedTensor):
        return result.to_list()
    dense = tf.sparse.to_dense(result) if isinstance(result, tf.SparseTensor) else result
    return dense.numpy().tolist() if dense.shape.rank else dense.numpy()


def _with_unknown_sizes(value):
    if isinstance(value, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None, *value.shape[1:]], value.dtype, value.ragged_rank)
    kind = tf.SparseTensorSpec if isinstance(value, tf.SparseTensor) else tf.TensorSpec
    return kind([None] * value.shape.rank, value.dtype)


def check_eager_and_traced(function, values, expected):
    arguments = arguments_for(function, values)
    traced = tf.function(function, list(map(_with_unknown_sizes, arguments)), autograph=False)
    with tf.options(compile="never"):
        for result in map(_as_lists, (function(*arguments), traced(*arguments))):
            tf.nest.assert_same_structure(result, expected)
            for ours, theirs in zip(*map(tf.nest.flatten, (result, expected)), strict=True):
                assert ours == theirs or ours == pytest.approx(theirs, 1e-4, nan_ok=True)
