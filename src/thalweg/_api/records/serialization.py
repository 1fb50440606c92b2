"""Tensors as protocol buffers, and as strings."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._api.exports import export, export_all
from thalweg._core import dtypes
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Array, Tensor
from thalweg._formats import messages
from thalweg._formats.tensors import array_from, listed_proto, shape_proto, tensor_proto
from thalweg._structures.sparse import SparseTensor

export_all({"core.framework.tensor_pb2.TensorProto": messages.TensorProto})


@export("make_tensor_proto", "compat.v1.make_tensor_proto")
def make_tensor_proto(
    values: Any,
    dtype: Any = None,
    shape: Any = None,
    verify_shape: bool = False,
    allow_broadcast: bool = False,
) -> Any:
    """A `TensorProto`. If `shape` has room for more values, the last one stands for the rest.

    >>> tf.make_ndarray(tf.make_tensor_proto([1, 2], shape=[4])).tolist()
    [1, 2, 2, 2]
    """
    if isinstance(values, messages.TensorProto):
        return values
    if verify_shape and allow_broadcast:
        raise ValueError("Only one of `verify_shape` and `allow_broadcast` can be set.")
    with eagerly():
        given = np.asarray(values) if isinstance(values, Tensor) else values
        tensor = convert(given, None if dtype is None else dtypes.as_dtype(dtype))
    array = np.asarray(tensor)
    sizes = array.shape if shape is None else tuple(map(int, shape))
    count = math.prod(sizes)
    must_fill = allow_broadcast and array.shape not in ((), (1,))
    if (verify_shape and array.shape != sizes) or (must_fill and array.size != count):
        raise TypeError(f"Expected values of the shape {sizes}, but got {array.shape}.")
    if array.size > max(count, 1):
        raise ValueError(f"There are {array.size} values, but the shape {sizes} takes {count}.")
    is_packed = array.size == count > 1 and not (tensor.dtype.is_bool or tensor.dtype.is_complex)
    proto = (tensor_proto if is_packed else listed_proto)(array, tensor.dtype)
    proto.tensor_shape.CopyFrom(shape_proto(sizes))
    return proto


@export("make_ndarray", "compat.v1.make_ndarray")
def make_ndarray(tensor: Any) -> Array:
    return np.array(array_from(tensor, "The TensorProto"), order="C")


def _names(name: str) -> list[str]:
    return [f"{prefix}.{name}" for prefix in ("io", "compat.v1.io", "compat.v1")]


@export(*_names("serialize_tensor"))
def serialize_tensor(tensor: Any, name: Any = None) -> Tensor:
    return raw.SerializeTensor(tensor)


@export(*_names("parse_tensor"))
def parse_tensor(serialized: Any, out_type: Any, name: Any = None) -> Tensor:
    return raw.ParseTensor(serialized, out_type=dtypes.as_dtype(out_type))


@export(*_names("decode_json_example"))
def decode_json_example(json_examples: Any, name: Any = None) -> Tensor:
    return raw.DecodeJSONExample(json_examples)


def _parts(function: str, sparse: Any, out_type: Any) -> tuple[Tensor, ...]:
    refuse(function, out_type=dtypes.as_dtype(out_type) is not dtypes.string)
    if not isinstance(sparse, SparseTensor):
        raise TypeError(f"`sp_input` must be a SparseTensor, not {type(sparse).__name__}.")
    return sparse.indices, sparse.values, sparse.dense_shape


@export("io.serialize_sparse")
def serialize_sparse(sp_input: Any, out_type: Any = dtypes.string, name: Any = None) -> Tensor:
    return raw.SerializeSparse(*_parts("tf.io.serialize_sparse", sp_input, out_type))


@export("io.serialize_many_sparse")
def serialize_many_sparse(sp_input: Any, out_type: Any = dtypes.string, name: Any = None) -> Tensor:
    return raw.SerializeManySparse(*_parts("tf.io.serialize_many_sparse", sp_input, out_type))


@export(*_names("deserialize_many_sparse"))
def deserialize_many_sparse(
    serialized_sparse: Any, dtype: Any, rank: int | None = None, name: Any = None
) -> SparseTensor:
    """`rank` is that of the result."""
    parts = raw.DeserializeManySparse(serialized_sparse, dtype=dtypes.as_dtype(dtype))
    parts[0].set_shape(TensorShape([None, rank]))
    parts[2].set_shape(TensorShape([rank]))
    return SparseTensor(*parts)
