"""Ops between tensors and the strings that stand for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import json_format

from thalweg._core.dtypes import DType, int64, string
from thalweg._core.errors import DataLossError, invalid, refuse
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims, wrap
from thalweg._formats import messages
from thalweg._formats.sorted_table import varint
from thalweg._formats.tensors import array_from, check_size, dtype_from, shape_proto
from thalweg._ops.text.elements import (
    STRINGS,
    each_element,
    elements,
    excerpt,
    mapped,
    scalar,
    tensor_of,
)

_LAYOUT = {"sparse_indices": {int64}, "sparse_shape": {int64}}


def tensor_message(array: Array, dtype: DType) -> Any:
    """A TensorProto in the form that TensorFlow's ops write, whatever its size."""
    if not dtype.is_numpy_compatible:
        raise invalid(f"a tensor of dtype {dtype.name} cannot be serialized.")
    proto = messages.TensorProto(dtype=dtype._enum, tensor_shape=shape_proto(array.shape))
    if dtype is string:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.tobytes()
    return proto


def _serialized(array: Array, dtype: DType) -> bytes:
    return messages.serialize(tensor_message(array, dtype))


def _parsed(data: bytes, dtype: DType) -> Array:
    place = f"The serialized tensor {excerpt(data)}"
    try:
        proto = messages.parse(messages.TensorProto, data, place)
        if proto.dtype != dtype._enum:
            found = dtype_from(proto.dtype).name if proto.dtype else "not stated"
            raise invalid(f"Type mismatch: the tensor's dtype is {found}, and not {dtype.name}.")
        return np.array(array_from(proto, place), order="C")
    except DataLossError as error:
        raise invalid(error.message) from None


@host("SerializeTensor", returns=string)
def serialize_tensor(tensor: EagerTensor) -> Tensor:
    return wrap(_serialized(tensor._value, tensor.dtype), string)


@host("ParseTensor", types=STRINGS, returns="out_type")
def parse_tensor(serialized: Tensor, *, out_type: DType) -> Tensor:
    return EagerTensor(_parsed(scalar(serialized, "serialized"), out_type), out_type)


@each_element("DecodeJSONExample")
def decode_json_example(json_examples: Tensor) -> Tensor:
    def binary(text: bytes) -> bytes:
        try:
            return messages.serialize(json_format.Parse(text, messages.Example()))
        except (json_format.ParseError, UnicodeError) as error:
            raise invalid(f"{excerpt(text)} is not an Example in JSON: {error}") from None

    return mapped(binary, json_examples)


def _check_entries(indices: Array, values: Array, shape: Array) -> None:
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        shapes = ", ".join(show(part.shape) for part in (indices, values, shape))
        raise invalid(f"the indices, values and shape of a sparse tensor do not fit: {shapes}.")


def _sparse_strings(indices: Array, values: Array, shape: Array, dtype: DType) -> list[bytes]:
    proto = tensor_message(values, dtype)
    if dtype is string:
        # Only here does TensorFlow pack strings: all the lengths, and then all the text.
        proto.tensor_content = b"".join([*map(varint, map(len, values)), *values])
        proto.ClearField("string_val")
    return [_serialized(indices, int64), messages.serialize(proto), _serialized(shape, int64)]


def _only_strings(out_type: DType) -> None:
    refuse("a sparse tensor's serialization", out_type=out_type is not string)


@host("SerializeSparse", own=_LAYOUT, returns=string)
def serialize_sparse(
    sparse_indices: Tensor, sparse_values: Tensor, sparse_shape: Tensor, *, out_type: DType = string
) -> Tensor:
    _only_strings(out_type)
    indices, values, shape = map(np.asarray, (sparse_indices, sparse_values, sparse_shape))
    _check_entries(indices, values, shape)
    return tensor_of(_sparse_strings(indices, values, shape, sparse_values.dtype))


@host("SerializeManySparse", own=_LAYOUT, returns=string)
def serialize_many_sparse(
    sparse_indices: Tensor, sparse_values: Tensor, sparse_shape: Tensor, *, out_type: DType = string
) -> Tensor:
    """Three strings for each row."""
    _only_strings(out_type)
    indices, values, shape = map(np.asarray, (sparse_indices, sparse_values, sparse_shape))
    _check_entries(indices, values, shape)
    if len(shape) < 2 or shape[0] < 0 or np.any((indices < 0) | (indices >= shape)):
        raise invalid(f"the rank must be over 1, and the indices within {shape.tolist()}.")
    check_size([int(shape[0]), 3], int64, "A sparse tensor")
    order = np.argsort(indices[:, 0], kind="stable")
    rows = np.split(order, np.searchsorted(indices[order, 0], np.arange(shape[0])))[1:]
    dtype = sparse_values.dtype
    parts = (_sparse_strings(indices[row, 1:], values[row], shape[1:], dtype) for row in rows)
    return tensor_of((text for part in parts for text in part), string, (len(rows), 3))


def _joined(serialized: Tensor, dtype: DType) -> Sequence[Tensor]:
    """The leading axes of `serialized` become those of the sparse tensor."""
    outer, texts = dims(serialized)[:-1], iter(elements(serialized))
    if dims(serialized)[-1:] != (3,) or 0 in outer:
        found = show(dims(serialized))
        raise invalid(f"`serialized_sparse` must hold rows of 3 strings, but has shape {found}.")
    all_indices, all_values, shapes = [], [], []
    for position in np.ndindex(*outer):
        indices, values, shape = (_parsed(next(texts), each) for each in (int64, dtype, int64))
        _check_entries(indices, values, shape)
        leading = np.tile(np.array(position, np.int64), (len(values), 1))
        all_indices.append(np.hstack([leading, indices]))
        all_values.append(values)
        shapes.append(shape)
    if len(ranks := set(map(len, shapes))) > 1:
        raise invalid(f"the sparse tensors must have one rank, but have {sorted(ranks)}.")
    return (
        EagerTensor(np.concatenate(all_indices), int64),
        EagerTensor(np.concatenate(all_values), dtype),
        tensor_of([*outer, *np.max(shapes, axis=0)], int64),
    )


@host("DeserializeSparse", types=STRINGS, returns=(int64, "dtype", int64))
def deserialize_sparse(serialized_sparse: Tensor, *, dtype: DType) -> Sequence[Tensor]:
    return _joined(serialized_sparse, dtype)


@host("DeserializeManySparse", types=STRINGS, returns=(int64, "dtype", int64))
def deserialize_many_sparse(serialized_sparse: Tensor, *, dtype: DType) -> Sequence[Tensor]:
    if len(dims(serialized_sparse)) != 2:
        raise invalid(f"`serialized_sparse` must be a matrix, not {show(dims(serialized_sparse))}.")
    return _joined(serialized_sparse, dtype)


@deserialize_sparse.shape
@deserialize_many_sparse.shape
def _sparse_shapes(serialized_sparse: Tensor, *, dtype: DType) -> list[Dims]:
    return [(UNKNOWN, UNKNOWN), (UNKNOWN,), (UNKNOWN,)]


serialize_tensor.without_gradient().shape(lambda tensor: ())
parse_tensor.without_gradient().shape(lambda serialized, out_type: Spec(out_type, None))
serialize_sparse.without_gradient().shape(lambda *parts, out_type: (3,))
serialize_many_sparse.without_gradient().shape(lambda *parts, out_type: (UNKNOWN, 3))
deserialize_sparse.without_gradient()
deserialize_many_sparse.without_gradient()
