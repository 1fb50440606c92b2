"""Reading and writing variables."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from thalweg._core import dtypes
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, host
from thalweg._core.sizes import differ, merge, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims, unwrap

_HANDLE = {"resource": {dtypes.resource}}


class Storage:
    """What a variable's handle points to."""

    def __init__(self, array: Array, variable: Any, *, trainable: bool) -> None:
        self.variable = weakref.ref(variable)
        self.array = array
        self.trainable = trainable
        # Whether a tensor may hold the same array. If so, compiled code copies before it writes.
        self.is_shared = True
        self.lock = threading.RLock()


def content(handle: Tensor) -> Spec:
    assert handle._content is not None
    return handle._content


@host("ReadVariableOp", own=_HANDLE, returns="dtype", stateful="reads")
def read(resource: Tensor, *, dtype: dtypes.DType) -> Tensor:
    storage: Storage = unwrap(resource)
    with storage.lock:
        storage.is_shared = True
        return EagerTensor(storage.array, dtype)


read.shape(lambda resource, dtype: content(resource))
read.gradient(lambda call, g: [g])


def value_of(handle: Tensor) -> Tensor:
    return read(handle, dtype=content(handle).dtype)


@host("AssignVariableOp", own=_HANDLE, returns=(), stateful="writes")
def assign(resource: Tensor, value: EagerTensor) -> None:
    check_assignment(resource, value)
    storage: Storage = unwrap(resource)
    with storage.lock:
        storage.array = value._value
        storage.is_shared = True


@assign.shape
def check_assignment(resource: Tensor, value: Tensor) -> Any:
    dtype, own, new = content(resource).dtype, content(resource).dims, value._dims
    if value.dtype is not dtype:
        raise invalid(f"cannot assign {value.dtype.name} to a variable of dtype {dtype.name}.")
    if own is not None and new is not None and (len(own) != len(new) or any(map(differ, own, new))):
        raise invalid(f"cannot assign the shape {show(new)} to a variable of shape {show(own)}.")
    return ()


def _operands(resource: Tensor, value: Tensor) -> Tensor:
    current = value_of(resource)
    merge(dims(current), dims(value), "the shapes of the variable and the update")
    return current


@composite("AssignAddVariableOp", own=_HANDLE, returns=(), stateful="writes")
def assign_add(resource: Tensor, value: Tensor) -> None:
    assign(resource, _operands(resource, value) + value)


@composite("AssignSubVariableOp", own=_HANDLE, returns=(), stateful="writes")
def assign_sub(resource: Tensor, value: Tensor) -> None:
    assign(resource, _operands(resource, value) - value)
