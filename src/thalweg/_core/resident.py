"""Tensors whose elements are in a device's own memory."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Protocol

from thalweg._core.dtypes import DType
from thalweg._core.tensor import Array, EagerTensor


class Home(Protocol):
    name: str

    def fetch(self, array: Resident) -> Array: ...


class Resident:
    """Stands for an array that lies on a device, in the form that the device chose."""

    def __init__(self, home: Home, memory: Any, dtype: DType, shape: tuple[int, ...]) -> None:
        self.home, self.memory, self.dtype = home, memory, dtype
        self.shape, self.ndim, self.size = shape, len(shape), math.prod(shape)


class DeviceTensor(EagerTensor):
    """Its elements come to the host only when something there reads them."""

    _resident: Resident

    def __init__(self, resident: Resident) -> None:
        self._resident = resident
        self._dims = resident.shape
        self.dtype = resident.dtype
        self.device = self.backing_device = resident.home.name

    @cached_property
    def _value(self) -> Array:  # type: ignore[override]
        return self._resident.home.fetch(self._resident)


def tensor_of(array: Array | Resident, dtype: DType) -> EagerTensor:
    return DeviceTensor(array) if isinstance(array, Resident) else EagerTensor(array, dtype)


def held(tensor: Any) -> Any:
    """The array of an eager tensor, wherever it lies."""
    return tensor._resident or tensor._value


def on_host(array: Array | Resident) -> Array:
    return array.home.fetch(array) if isinstance(array, Resident) else array
