"""Dtypes, shapes and tensors as protocol buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.errors import UnimplementedError, damaged
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Array
from thalweg._formats import messages
from thalweg._formats.sorted_table import read_varints

MAX_RANK = 64
# A message may list one value for any number of elements, so its size limits nothing.
MAX_TENSOR_BYTES = messages.MAX_MESSAGE_BYTES
_REFERENCE = 100
_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "float8_e4m3fn": "float8_val",
    "float8_e5m2": "float8_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "string": "string_val",
}


def dtype_from(number: int) -> DType:
    """The type of a reference to a variable stands for the variable's own."""
    try:
        return dtypes.as_dtype(number - _REFERENCE if number > _REFERENCE else number)
    except TypeError:
        reason = f"The dtype numbered {number} is not built in Thalweg. Quantized types are not."
        raise UnimplementedError(None, None, reason) from None


def shape_from(proto: Any, place: str = "A stored shape") -> TensorShape:
    if proto.unknown_rank:
        return TensorShape(None)
    if len(proto.dim) > MAX_RANK:
        raise damaged(place, f"it claims {len(proto.dim)} dimensions. The limit is {MAX_RANK}.")
    return TensorShape([None if dim.size < 0 else dim.size for dim in proto.dim])


def shape_proto(shape: Any) -> Any:
    shape = TensorShape(shape)
    if shape.rank is None:
        return messages.TensorShapeProto(unknown_rank=True)
    return messages.TensorShapeProto(dim=[{"size": -1 if n is None else n} for n in shape])


def check_size(
    sizes: Sequence[int], dtype: DType, place: str, limit: int = MAX_TENSOR_BYTES
) -> None:
    """Refuses a shape that no stored bytes vouch for, if it would take too much memory."""
    if math.prod(filter(None, sizes)) * dtype.size > limit:
        reason = f"its shape {list(sizes)} is over the limit of {limit / 2**30:.0f} GB."
        raise damaged(place, reason)


def _listed(proto: Any, dtype: DType) -> Array:
    values = getattr(proto, _FIELDS.get(dtype.name, "int_val"))
    if dtype in dtypes.QUARTERS:
        return np.frombuffer(values, dtype._numpy)
    if dtype in dtypes.HALVES:
        return np.array(values, np.int32).astype(np.uint16).view(dtype._numpy)
    if dtype.is_complex:
        return np.array(values[: len(values) // 2 * 2], dtype.real_dtype._numpy).view(dtype._numpy)
    if dtype.is_integer and dtype.size < 4:
        return np.array(values, np.int32).astype(dtype._numpy)
    return np.array(values[:], dtype._numpy)


def _packed_strings(content: bytes, count: int, place: str) -> Array:
    """All the lengths come first, and then all the text."""
    with suppress(ValueError):
        lengths, start = read_varints(content, 0, count)
        if start + sum(lengths) == len(content):
            spans = pairwise(accumulate(lengths, initial=start))
            return np.array([content[begin:end] for begin, end in spans], object)
    raise damaged(place, f"{len(content)} bytes are not {count} strings.")


def array_from(proto: Any, place: str = "A stored tensor") -> Array:
    """The elements, read-only. One value for all of them takes no more memory than that."""
    dtype, shape = dtype_from(proto.dtype), shape_from(proto.tensor_shape, place)
    if not shape.is_fully_defined() or not dtype.is_numpy_compatible:
        raise damaged(place, f"a constant cannot have the shape {shape} and dtype {dtype.name}.")
    sizes = list(shape)
    check_size(sizes, dtype, place)
    count, content = math.prod(sizes), proto.tensor_content
    if content and dtype is dtypes.string:
        return _packed_strings(content, count, place).reshape(sizes)
    if content:
        if len(content) != count * dtype.size:
            raise damaged(place, f"{len(content)} bytes are not {dtype.name} of shape {shape}.")
        flat = np.frombuffer(content, np.uint8 if dtype.is_bool else dtype._numpy)
        return flat.astype(dtype._numpy, copy=False).reshape(sizes)
    values = _listed(proto, dtype)
    if len(values) > max(count, 1):
        raise damaged(place, f"it lists {len(values)} values for the shape {shape}.")
    if not len(values):
        values = np.full(1, b"" if dtype is dtypes.string else 0, dtype._numpy)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), sizes)
    # The last value stands for all that follow it.
    return np.concatenate([values, values[-1:].repeat(count - len(values))]).reshape(sizes)


def tensor_proto(array: Array, dtype: DType) -> Any:
    proto = messages.TensorProto(dtype=dtype._enum, tensor_shape=shape_proto(array.shape))
    if dtype is dtypes.string:
        proto.string_val.extend(array.flat)
    elif array.size == 1 and dtype in (dtypes.float32, dtypes.float64, *dtypes.INDICES):
        # Many tools look for a scalar only in its own field.
        getattr(proto, _FIELDS.get(dtype.name, "int_val")).append(array.item())
    else:
        proto.tensor_content = array.tobytes()
    return proto


def listed_proto(array: Array, dtype: DType) -> Any:
    """With the elements in the field for their dtype, where the list may be cut short."""
    flat = array.ravel()
    if dtype in dtypes.HALVES or dtype.is_complex:
        flat = flat.view(dtype.real_dtype._numpy if dtype.is_complex else np.uint16)
    values = flat.tobytes() if dtype in dtypes.QUARTERS else flat.tolist()
    listed = {_FIELDS.get(dtype.name, "int_val"): values}
    return messages.TensorProto(dtype=dtype._enum, tensor_shape=shape_proto(array.shape), **listed)
