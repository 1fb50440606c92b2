"""TensorFlow's rules for turning Python and NumPy values into tensors."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.memory import copy_of
from thalweg._core.shapes import Dimension, TensorShape
from thalweg._core.sizes import UNKNOWN
from thalweg._core.symbolic import Polynomial
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor

_PLAIN = frozenset({int, float, bool, complex, str, bytes, np.ndarray})
# Python values convert only to their own kind or a later one. NumPy values are cast freely.
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}
# The dtypes that a small Python scalar takes with no checks.
_QUICK = {float: {dtypes.float32}, int: {dtypes.float32, dtypes.int32, dtypes.int64}}


def convert(
    value: Any, dtype: DType | None = None, hint: DType | None = None, *, wraps: bool = False
) -> Tensor:
    """A tensor for `value`. `dtype` is required of it, and `hint` is used where it fits.

    An integer hint fits only if it changes no value, so that an index is never cut short. With
    `wraps` it may, as it does for an operand of TensorFlow's arithmetic.
    """
    if isinstance(value, Tensor) and (dtype is None or value.dtype is dtype):
        return value
    if type(value) not in _PLAIN:
        if not isinstance(value, Tensor) and hasattr(type(value), "__tf_tensor__"):
            value = value.__tf_tensor__(dtype, None)
        if isinstance(value, Tensor):
            if dtype is not None and value.dtype is not dtype:
                raise ValueError(
                    f"Tensor conversion requested dtype {dtype.name} for a tensor with dtype "
                    f"{value.dtype.name} and shape {value.shape}. Use tf.cast."
                )
            return value
        if isinstance(value, Polynomial) or value is UNKNOWN:
            return from_sizes(value, dtype or hint or dtypes.int32)
        inner = first_tensor(value)
        if inner is not None:
            return _pack(value, dtype or convert(inner).dtype, casts=dtype is not None)
    if dtype is None and hint is not None:
        with suppress(TypeError, OverflowError):
            array, _ = to_array(value, hint)
            if wraps or not hint.is_integer or _is_whole(array, value):
                return state.context.constant(array, hint)
    return state.context.constant(*to_array(value, dtype))


def _is_whole(array: Array, value: Any) -> bool:
    """Whether `array`, which was made from `value`, has lost nothing of it."""
    if type(value) is int:
        return bool(array.item() == value)
    return getattr(value, "dtype", None) == array.dtype or np.array_equal(array, value)


def first_tensor(value: Any) -> Any:
    """The first tensor or variable in `value`, which may be one itself or nested lists."""
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) not in _PLAIN and (found := first_tensor(item)) is not None:
                return found
        return None
    return value if isinstance(value, Tensor) or hasattr(type(value), "__tf_tensor__") else None


def _pack(values: Any, dtype: DType, *, casts: bool) -> Tensor:
    """As in TensorFlow, the tensors in a list are cast to a dtype that was asked for."""
    from thalweg._core.registry import raw  # The registry converts its arguments here.

    def entry(item: Any) -> Tensor:
        if first_tensor(item) is None or (casts and isinstance(item, list | tuple)):
            return convert(item, dtype)
        tensor = convert(item)
        return raw.Cast(tensor, DstT=dtype) if casts and tensor.dtype is not dtype else tensor

    return raw.Pack(list(map(entry, values)))


def from_sizes(sizes: Any, dtype: DType) -> Tensor:
    """A tensor of dimensions, any of which may be symbolic or unknown."""
    from thalweg._core.registry import raw

    entries = np.array(sizes, object)
    if all(isinstance(entry, int | np.integer) for entry in entries.flat):
        return state.context.constant(entries.astype(np.int64).astype(dtype._numpy), dtype)
    if not dtype.is_integer:
        return raw.Cast(from_sizes(sizes, dtypes.int64), DstT=dtype)
    return SymbolicTensor(Spec(dtype, entries.shape, entries))


def to_array(value: Any, dtype: DType | None) -> tuple[Array, DType]:
    """A private copy of a value that holds no tensors, and its dtype."""
    if dtype is not None and dtype in _QUICK.get(type(value), ()) and -2e9 < value < 2e9:
        return np.array(value, dtype._numpy), dtype
    if isinstance(value, TensorShape):
        if not value.is_fully_defined():
            raise ValueError(f"Cannot convert a partially known TensorShape {value} to a Tensor.")
        return to_array(value.as_list(), dtype or (None if len(value) else dtypes.int32))
    if isinstance(value, Dimension):
        value = value.value
    typed = hasattr(value, "__array__")
    try:
        # NumPy would pad every string to the longest, and decode bytes as ASCII.
        array = np.asarray(value, object if isinstance(_first(value), str | bytes) else None)
    except ValueError:
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.") from None
    if array.dtype.kind in "OSU":
        return _from_objects(np.array(value, object), dtype)
    if dtype is dtypes.uint64 and array.dtype.kind == "f" and not typed:
        # NumPy makes floats of a list that has integers on both sides of 2**63.
        exact = np.array(value, object)
        if all(isinstance(item, int) and item >= 0 for item in exact.flat):
            array = exact.astype(np.uint64)
    natural = as_dtype(array.dtype) if typed else _python_dtype(value, array)
    target = dtype or natural
    if target._numpy.kind == "O":
        fits = not array.size
    else:
        widens = _KINDS[array.dtype.kind] <= _KINDS[target._numpy.kind]
        fits = widens or not array.size or typed
    if not fits:
        raise TypeError(f"Cannot convert {value!r} to a tensor of dtype {target.name}.")
    if array.dtype == target._numpy:
        return copy_of(array), target
    with np.errstate(all="ignore"):
        return array.astype(target._numpy, order="C"), target


def _first(value: Any) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _python_dtype(value: Any, array: Array) -> DType:
    """Python's floats become float32 and its ints int32, but NumPy's keep their type."""
    first = _first(value)
    if isinstance(first, np.ndarray | np.generic) and first.dtype == array.dtype:
        return as_dtype(array.dtype)
    if array.dtype.kind == "f":
        return dtypes.float32
    if array.dtype.kind == "i":
        fits = not array.size or (array.min() >= -(2**31) and array.max() < 2**31)
        return dtypes.int32 if fits else dtypes.int64
    return as_dtype(array.dtype)


def _from_objects(objects: Array, dtype: DType | None) -> tuple[Array, DType]:
    is_text = [isinstance(item, str | bytes) for item in objects.flat]
    if all(is_text):
        if dtype not in (None, dtypes.string):
            raise TypeError(f"Cannot convert strings to a tensor of dtype {dtype.name}.")
        encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in objects.flat]
        return np.array(encoded, object).reshape(objects.shape), dtypes.string
    if any(isinstance(item, list | tuple) for item in objects.flat):
        raise ValueError("Can't convert non-rectangular Python sequence to Tensor.")
    if any(is_text):
        raise ValueError("Can't convert Python sequence with mixed types to Tensor.")
    for item in objects.flat:
        if not isinstance(item, int | float | complex | np.number | np.bool_):
            raise ValueError(
                f"Attempt to convert a value ({item!r}) with an unsupported type "
                f"({type(item)}) to a Tensor."
            )
    if dtype is not None and dtype in dtypes.INEXACT:
        return objects.astype(dtype._numpy), dtype
    if np.array(objects.tolist()).dtype.kind == "O":
        raise ValueError("Can't convert Python sequence with out-of-range integer to Tensor.")
    return to_array(objects.tolist(), dtype)
