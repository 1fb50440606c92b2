"""TF_Tensors to arrays and back. C may write its tensors at any time, so few are shared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer, ffi, native, read_buffer, read_bytes
from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.errors import invalid
from thalweg._core.memory import copy_of
from thalweg._core.tensor import Array, EagerTensor
from thalweg._formats import messages
from thalweg._formats.tensors import array_from, dtype_from

_STRING_BYTES = ffi.sizeof("TF_TString")


@handles.opaque("Owner")
class _Owner:
    def __init__(self, value: Any) -> None:
        self.value = value


_let_go = ffi.callback("Deallocator", lambda data, size, owner: handles.release(owner))


def wrapped(value: Any, dtype: DType, shape: Sequence[int], data: Pointer, size: int) -> Pointer:
    """A TF_Tensor over memory that `value` keeps alive."""
    owner = handles.give(_Owner(value))
    return _made(native().thalweg_wrap(dtype._enum, shape, len(shape), data, size, _let_go, owner))


def owner_of(tensor: Pointer) -> Any:
    memory = tensor.memory
    return handles.find(memory.arg, "Owner").value if memory.deallocator == _let_go else None


def shape_of(tensor: Pointer) -> tuple[int, ...]:
    return tuple(ffi.unpack(tensor.dims, tensor.rank))


def _made(tensor: Pointer) -> Pointer:
    if not tensor:
        raise MemoryError("a tensor could not be allocated.")
    return tensor


def allocated(dtype: DType, shape: Sequence[int]) -> Pointer:
    if min(shape, default=0) < 0:
        raise invalid(f"a tensor cannot have the shape {list(shape)}.")
    size = math.prod(shape) * (_STRING_BYTES if dtype is dtypes.string else dtype.size)
    tensor = _made(native().TF_AllocateTensor(dtype._enum, shape, len(shape), size))
    if dtype is dtypes.string:
        native().thalweg_own_strings(tensor)
    return tensor


def shared(tensor: Pointer) -> Pointer:
    """Another reference to the tensor's memory, which Python deletes."""
    return ffi.gc(_made(native().thalweg_share(tensor)), native().TF_DeleteTensor)


def view_of(tensor: Pointer, *, holds: bool = False) -> Array:
    """The elements where they lie. With `holds`, the array keeps them alive."""
    dtype, shape, data = dtype_from(tensor.dtype), shape_of(tensor), tensor.memory.data
    if not dtype.is_numpy_compatible or owner_of(tensor) is not None:
        raise invalid(f"the elements of this {dtype.name} tensor are not in the host's memory.")
    if dtype is dtypes.string:
        start, size = native().TF_StringGetDataPointer, native().TF_StringGetSize
        texts = (ffi.cast("TF_TString*", data) + at for at in range(math.prod(shape)))
        return np.array([read_bytes(start(x), size(x)) for x in texts], object).reshape(shape)
    if holds:
        reference = shared(tensor)
        data = ffi.gc(data, lambda _: reference)
    array = np.ndarray(shape, dtype._numpy, ffi.buffer(data, math.prod(shape) * dtype.size))
    # C takes any byte but 0 to be true.
    return np.asarray(array.view(np.uint8) != 0) if dtype.is_bool else array


def from_c(tensor: Pointer) -> EagerTensor:
    if isinstance(owner := owner_of(tensor), EagerTensor):
        return owner
    return EagerTensor(copy_of(view_of(tensor)), dtype_from(tensor.dtype))


def to_c(tensor: Any) -> Pointer:
    if not tensor.dtype.is_numpy_compatible:
        return wrapped(tensor, tensor.dtype, tensor._dims, ffi.NULL, 0)
    return array_to_c(tensor._value, tensor.dtype)


def array_to_c(array: Array, dtype: DType) -> Pointer:
    made = allocated(dtype, array.shape)
    data = made.memory.data
    if dtype is dtypes.string:
        for at, text in enumerate(array.flat):
            native().TF_StringCopy(ffi.cast("TF_TString*", data) + at, text, len(text))
    else:
        np.ndarray(array.shape, dtype._numpy, ffi.buffer(data, made.memory.size))[...] = array
    return made


def proto_to_c(proto: Any) -> Pointer:
    return array_to_c(array_from(proto), dtype_from(proto.dtype))


@implements("TF_TensorFromProto")
def tensor_from_proto(source: Pointer, target: Pointer) -> None:
    made = proto_to_c(read_buffer(messages.TensorProto, source))
    size = ffi.sizeof(made[0])
    old = ffi.buffer(target, size)[:]
    target[0] = made[0]
    ffi.memmove(made, old, size)
    native().TF_DeleteTensor(made)
