"""Dtypes and CPU tensors, from PyTorch to Thalweg and back. Memory crosses by DLPack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.tensor import Array
from thalweg._torch import private

_NAMES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64 complex128"""
DTYPES: dict[torch.dtype, DType] = {
    getattr(torch, name): dtypes.as_dtype(name) for name in _NAMES.split()
}
_BFLOAT16 = dtypes.bfloat16._numpy

Order = tuple[int, ...]


def array_of(tensor: torch.Tensor) -> Array:
    """A view of the tensor's own memory."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype is torch.bfloat16:
        # NumPy knows no such type, so the bits cross as integers.
        return np.from_dlpack(tensor.view(torch.int16)).view(_BFLOAT16)
    return np.from_dlpack(tensor)


def tensor_over(array: Array) -> torch.Tensor:
    """A view of the array's own memory."""
    if array.dtype == _BFLOAT16:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)


def dense_order(shape: Sequence[int], strides: Sequence[int]) -> Order | None:
    """The axes from outermost to innermost, if the elements fill one block of memory.

    An axis of length 1 could go anywhere, and so it keeps its place.
    """
    if 0 in shape:
        return tuple(range(len(shape)))
    long = [axis for axis, size in enumerate(shape) if size != 1]
    ranked = sorted(long, key=lambda axis: -strides[axis])
    expected = 1
    for axis in reversed(ranked):
        if strides[axis] != expected:
            return None
        expected *= shape[axis]
    moved = dict(zip(long, ranked, strict=True))
    return tuple(moved.get(axis, axis) for axis in range(len(shape)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def scalar_dtype(number: Any, *, is_precise: bool) -> DType:
    """The dtype in which a Python number enters a graph. Not every device has float64."""
    if isinstance(number, bool | torch.SymBool):
        return dtypes.bool_
    if isinstance(number, int | torch.SymInt):
        return dtypes.int64
    return dtypes.float64 if is_precise else dtypes.float32


def order_of(tensor: torch.Tensor) -> Order | None:
    """How the axes lie in memory, unless that is plainly or not densely."""
    return None if tensor.is_contiguous() else dense_order(tensor.shape, tensor.stride())


def _traced_dense_order(tensor: torch.Tensor) -> Order | None:
    shape, strides = ([*map(private.example_of, each)] for each in (tensor.shape, tensor.stride()))
    return None if None in (*shape, *strides) else dense_order(shape, strides)


def traced_order(tensor: torch.Tensor) -> Order:
    """How the axes lie in memory. The sizes may be symbolic, and the elements need not be dense."""
    return _traced_dense_order(tensor) or tuple(range(tensor.ndim))


def stored_order(tensor: torch.Tensor) -> Order | None:
    """The same, but only if the elements fill the start of the storage."""
    return _traced_dense_order(tensor) if private.example_of(tensor.storage_offset()) == 0 else None


def dense_array(tensor: torch.Tensor, order: Order | None) -> Array:
    """The tensor with its axes in `order`. It is copied only if a kernel could not read it."""
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    array = array_of(tensor) if order is None else array_of(tensor).transpose(order)
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()
