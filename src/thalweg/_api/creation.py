"""Making tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._autodiff.slices import keeps_slices
from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert, first_tensor, to_array
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.resident import DeviceTensor
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops import casting, creation
from thalweg._ops.elementwise import shape_of
from thalweg._ops.operators import pair


def _optional_dtype(dtype: Any) -> dtypes.DType | None:
    return None if dtype is None else as_dtype(dtype)


@export("convert_to_tensor")
def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: Any = None
) -> Tensor:
    return convert(value, _optional_dtype(dtype), _optional_dtype(dtype_hint), wraps=True)


@export("constant")
def constant(value: Any, dtype: Any = None, shape: Any = None, name: str = "Const") -> Tensor:
    """A tensor of these values. One value fills a `shape`, and several are laid out in it."""
    dtype = _optional_dtype(dtype)
    if first_tensor(value) is not None:
        tensor = convert(value)
        is_unchanged = shape is None and dtype in (None, tensor.dtype)
        if isinstance(tensor, DeviceTensor) and is_unchanged and state.context.is_eager:
            return tensor
        array = constant_value(tensor)
        if array is None or dtype not in (None, tensor.dtype):
            raise TypeError(f"tf.constant cannot make a {dtype or ''} constant of {tensor!r}.")
        dtype = tensor.dtype
    else:
        array, dtype = to_array(value, dtype)
    if shape is not None:
        target = TensorShape(shape)
        if array.size not in (1, target.num_elements()):
            raise TypeError(f"{array.size} values do not fit the shape {target}.")
        sizes = tuple(target)
        array = (
            np.broadcast_to(array.reshape(()), sizes) if array.size == 1 else array.reshape(sizes)
        )
    return state.context.constant(array, dtype)


@export("cast", "dtypes.cast")
@keeps_slices
def cast(x: Any, dtype: Any, name: Any = None) -> Tensor:
    return casting.cast(convert(x), as_dtype(dtype))


def _within(limit: Any, dtype: dtypes.DType) -> Tensor:
    """The value of `dtype` that is nearest to `limit`, and no further from zero."""
    exact = int(limit)
    if dtype.is_floating:
        digits = int(dtype._range().nmant) + 1
        dropped = max(abs(exact).bit_length() - digits, 0)
        exact = (abs(exact) >> dropped << dropped) * (-1 if exact < 0 else 1)
        return convert(np.float64(exact), dtype)
    return convert(np.array(exact, dtype._numpy))


@export("saturate_cast", "dtypes.saturate_cast")
def saturate_cast(value: Any, dtype: Any, name: Any = None) -> Tensor:
    """Casts after clamping to the range that both dtypes can hold."""
    x, target = convert(value), as_dtype(dtype)
    if x.dtype.is_complex and target.is_complex:
        parts = (saturate_cast(part, target.real_dtype) for part in (raw.Real(x), raw.Imag(x)))
        return raw.Complex(*parts)
    x = raw.Real(x) if x.dtype.is_complex else x
    low = _within(max(int(x.dtype.min), int(target.real_dtype.min)), x.dtype)
    high = _within(min(int(x.dtype.max), int(target.real_dtype.max)), x.dtype)
    return cast(raw.Maximum(raw.Minimum(x, high), low), target)


@export("bitcast")
def bitcast(input: Any, type: Any, name: Any = None) -> Tensor:
    return raw.Bitcast(input, type=as_dtype(type))


@export("fill")
def fill(dims: Any, value: Any, name: Any = None, layout: Any = None) -> Tensor:
    refuse("tf.fill", layout=layout)
    return raw.Fill(dims, value)


@export("zeros")
def zeros(shape: Any, dtype: Any = dtypes.float32, name: Any = None, layout: Any = None) -> Tensor:
    return fill(shape, creation.zero(as_dtype(dtype)), layout=layout)


@export("ones")
def ones(shape: Any, dtype: Any = dtypes.float32, name: Any = None, layout: Any = None) -> Tensor:
    if as_dtype(dtype) is dtypes.string:
        raise TypeError("tf.ones cannot make strings. Use tf.fill.")
    return fill(shape, np.ones((), as_dtype(dtype)._numpy), layout=layout)


@export("zeros_like")
def zeros_like(input: Any, dtype: Any = None, name: Any = None, layout: Any = None) -> Tensor:
    like = convert(input)
    return zeros(shape_of(like), dtype or like.dtype, layout=layout)


@export("ones_like")
def ones_like(input: Any, dtype: Any = None, name: Any = None, layout: Any = None) -> Tensor:
    like = convert(input)
    return ones(shape_of(like), dtype or like.dtype, layout=layout)


@export("range")
def range_(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: Any = "range"
) -> Tensor:
    """Without a `dtype`, the widest of the bounds' dtypes is used."""
    given = (0, start, delta) if limit is None else (start, limit, delta)
    bounds = [convert(x, None if hasattr(x, "dtype") else _optional_dtype(dtype)) for x in given]
    widest = max((bound.dtype for bound in bounds), key=lambda each: (each.is_floating, each.size))
    return raw.Range(*(cast(bound, dtype or widest) for bound in bounds))


def as_count(number: Any) -> Tensor:
    count = convert(number, hint=dtypes.int32)
    if not count.dtype.is_integer:
        raise TypeError(f"Expected an integer, but got {number!r}.")
    return cast(count, dtypes.int32)


@export("linspace")
def linspace(start: Any, stop: Any, num: Any, name: Any = None, axis: int = 0) -> Tensor:
    first, last = pair(start, stop)
    if first._dims != () or last._dims != ():
        shape = raw.BroadcastArgs(shape_of(first), shape_of(last))
        first, last = raw.BroadcastTo(first, shape), raw.BroadcastTo(last, shape)
    first, last = raw.ExpandDims(first, axis), raw.ExpandDims(last, axis)
    if first.dtype.is_integer:
        first, last = cast(first, dtypes.float64), cast(last, dtypes.float64)
    count, length = as_count(num), raw.Rank(first)
    along = raw.SelectV2(raw.Equal(range_(length), axis % length), count, 1)
    places = raw.Reshape(range_(count), along)
    gaps = raw.Maximum(count - 1, 1)
    between = first + cast(places, first.dtype) * ((last - first) / cast(gaps, first.dtype))
    ends = raw.SelectV2(raw.Equal(places, 0), first, last)
    return raw.SelectV2(raw.Equal(places % gaps, 0), ends, between)


@export("eye", "linalg.eye")
def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: Any = None,
) -> Tensor:
    columns = num_rows if num_columns is None else num_columns
    matrix = cast(raw.Equal(range_(as_count(num_rows))[:, None], range_(as_count(columns))), dtype)
    if batch_shape is None:
        return matrix
    shape = raw.ConcatV2([as_count(batch_shape), raw.Shape(matrix)], 0)
    return raw.BroadcastTo(matrix, shape)


@export("one_hot")
def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: Any = None,
) -> Tensor:
    given = [convert(x, _optional_dtype(dtype)) for x in (on_value, off_value) if x is not None]
    dtype = given[0].dtype if given else as_dtype(dtype or dtypes.float32)
    if given and given[-1].dtype is not dtype:
        raise TypeError(f"`on_value` has dtype {dtype.name}, and `off_value` has another.")
    on = ones((), dtype) if on_value is None else given[0]
    off = zeros((), dtype) if off_value is None else given[-1]
    places = convert(indices, hint=dtypes.int64)
    return raw.OneHot(places, depth, on, off, axis=-1 if axis is None else axis)


@export("sequence_mask")
def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: Any = None
) -> Tensor:
    lengths = convert(lengths)
    longest = raw.Maximum(raw.Max(raw.Reshape(lengths, [-1]), 0), 0) if maxlen is None else maxlen
    wide = dtypes.int32 if lengths.dtype.is_integer and lengths.dtype.size < 4 else lengths.dtype
    return cast(cast(range_(longest), wide) < cast(lengths, wide)[..., None], dtype)
