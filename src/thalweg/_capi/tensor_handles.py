"""TFE_TensorHandle."""

from __future__ import annotations

import math
from typing import Any

from thalweg._capi import handles, tensors
from thalweg._capi.binding import implements
from thalweg._capi.contexts import Context
from thalweg._capi.foreign import Pointer, ffi, native
from thalweg._core.context import placed_on
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotBuiltError, invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import EagerTensor
from thalweg._devices import machine
from thalweg._formats.tensors import dtype_from
from thalweg._runtime.lazy.queue import settled
from thalweg._runtime.placement import HOST


@handles.opaque("TFE_TensorHandle")
class Handle:
    """
    Args:
        content: A tensor, a TF_Tensor that C may still write, or the error of the op behind it.
        device: The full name.
    """

    def __init__(self, content: Any, dtype: DType, device: str = machine.PREFIX + HOST) -> None:
        self._content, self.dtype, self.device = content, dtype, device

    @property
    def short_device(self) -> str:
        return self.device.rpartition("device:")[2]

    @property
    def tensor(self) -> Any:
        """It may be a promise."""
        content = self._content
        if isinstance(content, Exception):
            raise content.with_traceback(None)
        if not isinstance(content, ffi.CData):
            return content
        if not native().TF_TensorMaybeMove(content):
            return tensors.from_c(content)
        self._content = EagerTensor(tensors.view_of(content, holds=True), self.dtype)
        return self._content

    @property
    def shape(self) -> tuple[int, ...]:
        content = self._content
        if isinstance(content, ffi.CData):
            return tensors.shape_of(content)
        # A promise knows its shape, and shows an error only once the queue has met it.
        failed = getattr(self.tensor._resident, "error", None)
        return (settled(content) if failed else content)._dims

    def like(self, device: str) -> Handle:
        return Handle(self._content, self.dtype, device)


def engine_device(name: str | None) -> str | None:
    return HOST if name and name.startswith("CPU:") else name


@implements("TFE_NewTensorHandle")
def new_handle(tensor: Pointer) -> Handle:
    return Handle(tensors.shared(tensor), dtype_from(tensor.dtype))


@implements("TFE_NewTensorHandleFromTensor")
def handle_in(context: Context, tensor: Pointer) -> Handle:
    return new_handle(tensor).like(context.prefix + HOST)


def _taking(tensor: Pointer) -> Handle:
    if not tensor:
        raise invalid("the memory is too small for that dtype and shape.")
    try:
        return new_handle(tensor)
    finally:
        native().TF_DeleteTensor(tensor)


@implements("TFE_NewTensorHandleFromScalar")
def from_scalar(dtype: int, data: bytes) -> Handle:
    tensor = native().TF_AllocateTensor(dtype, ffi.NULL, 0, len(data))
    if tensor:
        ffi.memmove(tensor.memory.data, data, len(data))
    return _taking(tensor)


@implements("TFE_NewTensorHandleFromDeviceMemory")
def from_memory(
    context: Context,
    device: str,
    dtype: int,
    dims: list[int],
    data: Pointer,
    size: int,
    deallocator: Any | None,
    argument: Any | None,
) -> Handle:
    owner = deallocator or ffi.NULL, argument or ffi.NULL
    handle = _taking(native().thalweg_wrap(dtype, dims, len(dims), data, size, *owner))
    name = context.device_for(device) or HOST
    if engine_device(name) != HOST:
        raise NotBuiltError(f"A handle on memory of {name}", "Copy a tensor there instead.")
    return handle.like(context.prefix + name)


@implements("TFE_AllocateHostTensor")
def allocate(context: Context, dtype: int, dims: list[int]) -> Pointer:
    return tensors.allocated(dtype_from(dtype), dims)


@implements("TFE_TensorHandleResolve")
def resolve(handle: Handle) -> Pointer:
    return tensors.to_c(settled(handle.tensor))


@implements("TFE_TensorHandleCopyToDevice")
def copy_to_device(handle: Handle, context: Context, device: str) -> Handle:
    name = context.device_for(device) or HOST
    tensor = settled(handle.tensor)
    if tensor.dtype.is_numpy_compatible:
        with placed_on(engine_device(name)):
            tensor = raw.Identity(tensor)
    return Handle(tensor, handle.dtype, context.prefix + name)


def _host_bytes(handle: Handle) -> Any:
    if isinstance(handle._content, ffi.CData):
        return handle._content.memory
    if engine_device(handle.short_device) != HOST:
        raise NotBuiltError(f"A pointer to memory of {handle.short_device}", "Resolve the handle.")
    if "_copy" not in vars(handle):
        vars(handle)["_copy"] = ffi.gc(resolve(handle), native().TF_DeleteTensor)
    return vars(handle)["_copy"].memory


def _dimension(shape: tuple[int, ...], index: int) -> int:
    if not 0 <= index < len(shape):
        raise invalid(f"a tensor of shape {list(shape)} has no dimension {index}.")
    return shape[index]


@handles.opaque("TFE_TensorDebugInfo")
class _DebugInfo:
    def __init__(self, handle: Handle) -> None:
        self.shape = handle.shape


_QUESTIONS: dict[str, Any] = {
    "DataType": lambda handle: handle.dtype._enum,
    "NumDims": lambda handle: len(handle.shape),
    "NumElements": lambda handle: math.prod(handle.shape),
    "Dim": lambda handle, index: _dimension(handle.shape, index),
    "DeviceName": lambda handle: handle.device,
    "BackingDeviceName": lambda handle: handle.device,
    "DeviceType": lambda handle: handle.short_device.partition(":")[0],
    "DeviceID": lambda handle: int(handle.short_device.partition(":")[2]),
    "CopySharingTensor": lambda handle: handle.like(handle.device),
    "DevicePointer": lambda handle: _host_bytes(handle).data,
    "DeviceMemorySize": lambda handle: _host_bytes(handle).size,
    "TensorDebugInfo": _DebugInfo,
}
for _name, _answer in _QUESTIONS.items():
    implements(f"TFE_TensorHandle{_name}")(_answer)
implements("TFE_TensorDebugInfoOnDeviceNumDims")(lambda info: len(info.shape))
implements("TFE_TensorDebugInfoOnDeviceDim")(lambda info, index: _dimension(info.shape, index))


@implements("TFE_TensorHandleGetStatus")
def check(handle: Handle) -> None:
    settled(handle.tensor)
