"""Lets compiled code read a caller's NumPy array where it lies. What might keep it gets a copy."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.memory import copy_of
from thalweg._core.tensor import EagerTensor, Tensor

LARGE_BYTES = 1 << 16


class _Borrowed(EagerTensor):
    """A tensor whose array its owner may write once the call has returned."""


def borrow(value: Any) -> Tensor:
    is_large = type(value) is np.ndarray and value.nbytes >= LARGE_BYTES
    if not is_large or state.tapes or not state.context.is_eager:
        return convert(value)
    if value.dtype.kind not in "biuf" or not (value.dtype.isnative and value.flags.aligned):
        return convert(value)
    # A new view is never taken for the unchanged argument of an earlier call.
    return _Borrowed(value.view(), as_dtype(value.dtype))


def owned(tensor: Any) -> Any:
    return (
        EagerTensor(copy_of(tensor._value), tensor.dtype) if type(tensor) is _Borrowed else tensor
    )
