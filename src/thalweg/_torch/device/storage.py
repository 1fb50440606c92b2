"""What the device's storages hold: an immutable value, which each write replaces."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from thalweg._core.resident import held, tensor_of
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._runtime import placement
from thalweg._runtime.lazy.queue import Promise, settled
from thalweg._torch import crossing, private
from thalweg._torch.crossing import DTYPES, dense_order
from thalweg._torch.device.recording import queue, raising_once, sync
from thalweg._torch.device.views import Layout

NAME = "thalweg"
_by_address: weakref.WeakValueDictionary[int, Cell] = weakref.WeakValueDictionary()


def flat_layout(dtype: torch.dtype, size: int) -> Layout:
    return Layout(dtype, (size // dtype.itemsize,), (1,), 0)


class Cell:
    """
    Attributes:
        layout: That of a dense tensor which fills the storage.
        value: That tensor's elements, or None if they were never written.
    """

    __slots__ = ("__weakref__", "layout", "value")

    def __init__(self, layout: Layout, value: Tensor | None) -> None:
        self.layout, self.value = layout, value

    @property
    def size(self) -> int:
        return math.prod(self.layout.shape) * self.layout.dtype.itemsize

    def read(self) -> Tensor:
        value: Any = self.value
        if value is None:
            dtype = DTYPES[self.layout.dtype]
            value = self.value = EagerTensor(np.zeros(self.layout.shape, dtype._numpy), dtype)
        elif type(value._resident) is Promise and value._resident.value is not None:
            value = self.value = settled(value)
        return value

    def replace(self, value: Tensor) -> None:
        """The write is undone if an op before it turns out to fail."""
        queue.note_write(_Undo(self))  # type: ignore[arg-type]
        self.value = value

    def on_cpu(self) -> torch.Tensor:
        """All the bytes, which are only to be read."""
        if type(held(self.read())) is Promise:
            sync()
        with raising_once():
            array: Any = self.read()._value
        array = np.require(array.transpose(self.layout.order), requirements=["C", "A", "W"])
        return crossing.tensor_over(array.reshape(-1).view(np.uint8))

    def take(self, data: torch.Tensor) -> None:
        """Keeps a CPU tensor of the cell's own layout, which nothing else may write to."""
        array = crossing.array_of(data)
        backend = placement.remote(None)
        self.replace(tensor_of(backend.moved_here(array) if backend else array, DTYPES[data.dtype]))

    def take_bytes(self, data: torch.Tensor) -> None:
        dtype, shape, strides, _ = self.layout
        self.take(over(data.untyped_storage(), Layout(dtype, shape, strides, 0)))

    def reinterpret(self, layout: Layout) -> None:
        """For a view with another dtype, such as the first of a storage that was loaded."""
        sync()
        data, size = self.on_cpu().clone(), self.size
        self.layout = layout if fills(layout, size) else flat_layout(layout.dtype, size)
        self.take_bytes(data)

    def copy(self) -> torch.UntypedStorage:
        return new_storage(Cell(self.layout, self.value), self.size)


class _Undo:
    """A cell as the queue sees a variable. If it were kept alive, it would have to be computed."""

    lock = threading.RLock()

    def __init__(self, cell: Cell) -> None:
        self._cell = weakref.ref(cell)

    @property
    def held(self) -> Any:
        value = getattr(self._cell(), "value", None)
        return None if value is None else held(value)

    def _restore(self, array: Any) -> None:
        if (cell := self._cell()) is not None:
            cell.value = None if array is None else tensor_of(array, DTYPES[cell.layout.dtype])

    array = property(fset=_restore)


def fills(layout: Layout, size: int) -> bool:
    is_dense = dense_order(layout.shape, layout.strides) is not None and not layout.offset
    return is_dense and math.prod(layout.shape) * layout.dtype.itemsize == size


def over(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    """A CPU tensor with this layout."""
    tensor = torch.empty(0, dtype=layout.dtype, device="cpu")
    return tensor.set_(storage, layout.offset, layout.shape, layout.strides)


def cell_of(tensor: torch.Tensor) -> Cell:
    """To pickle a storage, PyTorch makes another with the same address."""
    storage = tensor.untyped_storage()
    return getattr(storage, "cell", None) or _by_address[storage.data_ptr()]


def new_storage(cell: Cell, size: int) -> torch.UntypedStorage:
    storage: Any = private.new_storage(NAME, size)
    # `deepcopy` clones a storage, for which PyTorch would want an allocator.
    storage.cell, storage.clone = cell, cell.copy
    _by_address[storage.data_ptr()] = cell
    return storage


def dense_tensor(layout: Layout, value: Tensor | None) -> torch.Tensor:
    size = math.prod(layout.shape) * layout.dtype.itemsize
    return private.tensor_over(new_storage(Cell(layout, value), size), *layout)


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements there are from a tensor's first to its last."""
    steps = ((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else sum(steps) + 1


def blank(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    if dtype not in DTYPES:
        raise TypeError(f"The {NAME} device cannot hold tensors of {dtype}.")
    layout = Layout(dtype, torch.Size(shape), tuple(strides), 0)
    size = span(shape, strides) * dtype.itemsize
    cell = Cell(layout if fills(layout, size) else flat_layout(dtype, size), None)
    return private.tensor_over(new_storage(cell, size), *layout)


def uploaded(data: torch.Tensor) -> torch.Tensor:
    """A copy of a CPU tensor."""
    if data.is_nested or data.layout is not torch.strided:
        raise TypeError(f"The {NAME} device cannot hold sparse or nested tensors.")
    copy = data.resolve_conj().resolve_neg().clone()
    tensor = blank(copy.dtype, copy.shape, copy.stride())
    cell_of(tensor).take(copy)
    return tensor
