"""Reading and writing variables."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.errors import OutOfRangeError, invalid
from thalweg._core.registry import composite, host
from thalweg._core.resident import Resident, held, on_host, tensor_of
from thalweg._core.sizes import differ, merge, show
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, dims, unwrap

_HANDLE = {"resource": {dtypes.resource}}
# `sys.getrefcount` counts its own argument too.
_ONE_HOLDER = 2


class Stowed:
    """Stands for an array that now exists only in a device's form."""

    def __init__(self, shape: tuple[int, ...], restore: Callable[[], Array]) -> None:
        self.shape, self.ndim, self.restore = shape, len(shape), restore


class Storage:
    """What a variable's handle points to."""

    def __init__(self, value: EagerTensor, variable: Any, *, trainable: bool) -> None:
        # Those who keep hold of `array` between calls. Each has a `forget` method.
        self.readers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.variable: Callable[[], Any] = (
            (lambda: None) if variable is None else weakref.ref(variable)
        )
        # The device that it was made under, if any. Otherwise it lives where it was last used.
        self.device = state.device
        self.held: Array | Stowed | Resident = self.welcomed(value)
        # Once the plain array has been missed, it is kept beside its forms.
        self.may_stow = True
        self.trainable = trainable
        # Whether a tensor may hold the same array. If so, compiled code copies before it writes.
        self.is_shared = True
        self.lock = threading.RLock()

    def welcomed(self, value: EagerTensor) -> Any:
        """A value to hold. One from a device where the variable may not live goes by the host."""
        array = held(value)
        if self.device is None or not isinstance(array, Resident):
            return array
        return array if array.home.name.endswith(f":{self.device}") else value._value

    @property
    def array(self) -> Any:
        """The value, wherever it lies."""
        with self.lock:
            if isinstance(self.held, Stowed):
                self.held, self.may_stow = self.held.restore(), False
            return self.held

    @array.setter
    def array(self, array: Any) -> None:
        self.held = array

    def __setattr__(self, name: str, value: Any) -> None:
        is_news = name in ("held", "is_shared") and getattr(self, name, None) is not value
        super().__setattr__(name, value)
        if is_news:
            self._tell_readers()

    def _tell_readers(self) -> None:
        if self.readers:
            readers, self.readers = self.readers, weakref.WeakSet()
            for reader in readers:
                reader.forget()

    def writable(self) -> Array:
        """The array, to be written in place. It is copied first if anything else can see it."""
        self._tell_readers()
        self.array = on_host(self.array)
        # A weak reference is from a packed form, which lasts as long as the array.
        if not self._is_sole_owner() or weakref.getweakrefcount(self.array):
            self.array = self.array.copy()
        return self.array

    def _is_sole_owner(self) -> bool:
        """Tensors refer to the array, and views to the one that owns its memory."""
        if not self.array.flags.carray or sys.getrefcount(self.array) > _ONE_HOLDER:
            return False
        if self.array.flags.owndata:
            return True
        if not isinstance(self.array.base, np.ndarray) or not self.array.base.flags.owndata:
            return False
        return sys.getrefcount(self.array.base) == _ONE_HOLDER


def content(handle: Tensor) -> Spec:
    assert handle._content is not None
    return handle._content


@host("ReadVariableOp", own=_HANDLE, returns="dtype", stateful="reads")
def read(resource: Tensor, *, dtype: dtypes.DType) -> Tensor:
    storage: Storage = unwrap(resource)
    with storage.lock:
        storage.is_shared = True
        return tensor_of(storage.array, dtype)


read.shape(lambda resource, dtype: content(resource))
read.gradient(lambda call, g: [g])


def value_of(handle: Tensor) -> Tensor:
    return read(handle, dtype=content(handle).dtype)


@host("AssignVariableOp", own=_HANDLE, returns=(), stateful="writes")
def assign(resource: Tensor, value: EagerTensor) -> None:
    check_assignment(resource, value)
    storage: Storage = unwrap(resource)
    with storage.lock:
        storage.array = storage.welcomed(value)
        storage.is_shared = True


def check_dtype(resource: Tensor, value: Tensor) -> None:
    dtype = content(resource).dtype
    if value.dtype is not dtype:
        raise invalid(f"cannot assign {value.dtype.name} to a variable of dtype {dtype.name}.")


@assign.shape
def check_assignment(resource: Tensor, value: Tensor) -> Any:
    check_dtype(resource, value)
    own, new = content(resource).dims, value._dims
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


@host("ResourceCountUpTo", own=_HANDLE, returns="T", stateful="writes")
def count_up_to(resource: Tensor, *, limit: int, T: dtypes.DType) -> Tensor:
    with unwrap(resource).lock:
        count = value_of(resource)
        if count._dims != () or T not in dtypes.INDICES:
            raise invalid(f"a counter must be an int32 or int64 scalar, not {count!r}.")
        if count >= limit:
            raise OutOfRangeError(None, None, f"the counter has reached its limit of {limit}.")
        assign(resource, count + 1)
    return count


count_up_to.shape(lambda resource, limit, T: ())
