"""Ops that make a tensor from nothing, or from a few numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import Call, composite, host, known, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, axis_index, ceil_divide, exact, less, show
from thalweg._core.tensor import Array, Spec, Tensor, constant_value, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import reshape_like
from thalweg._ops.shape import as_shape


@composite("Const", returns="dtype")
def const(*, value: Array, dtype: DType) -> Tensor:
    return state.context.constant(value, dtype)


const.shape(lambda value, dtype: Spec(dtype, value.shape, value))


@host("Placeholder", returns="dtype")
def placeholder(*, dtype: DType) -> Tensor:
    raise invalid("a placeholder has no value. Pass it as an argument of the function.")


@primitive("_Iota", returns="dtype")
def iota(*, size: Dim, dtype: DType) -> Array:
    return np.arange(size).astype(dtypes.working_type(dtype)._numpy)


iota.shape(lambda size, dtype: (size,))
iota.lowering(lambda at, size, dtype: kernel.cast(kernel.index_value(at.index[0]), dtype))


def positions(shape: Dims, axis: int, dtype: DType = dtypes.int32) -> Tensor:
    """Each element's index along `axis`, ready to broadcast against `shape`."""
    along = [size if other == axis else 1 for other, size in enumerate(shape)]
    return raw.Reshape(iota(size=shape[axis], dtype=dtype), along)


def zero(dtype: DType) -> Tensor:
    return convert("" if dtype is dtypes.string else np.zeros((), dtype._numpy), dtype)


def zeros(shape: Any, dtype: DType) -> Tensor:
    return fill(shape, zero(dtype))


def _scalar(what: str, x: Tensor) -> Tensor:
    """As in TensorFlow, a vector of one element will do."""
    if x._dims not in (None, (), (1,), (UNKNOWN,)):
        raise invalid(f"{what} must be a scalar, but has shape {show(x._dims)}.")
    return x if x._dims == () else raw.Reshape(x, ())


@composite("Fill", static=("dims",))
def fill(dims: Dims, value: Tensor) -> Tensor:
    return raw.BroadcastTo(
        _scalar("the value", value), as_shape(dims if isinstance(dims, tuple) else (dims,))
    )


@fill.gradient
def _fill_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    return [None, reshape_like(raw.Sum(raw.Reshape(g, [-1]), 0), call.inputs[1])]


@composite("ZerosLike")
def zeros_like(x: Tensor) -> Tensor:
    return raw._ListZeros(x) if x.dtype is dtypes.variant else zeros(dims(x), x.dtype)


@composite("OnesLike", types=dtypes.NUMBERS | dtypes.BOOLEAN)
def ones_like(x: Tensor) -> Tensor:
    return fill(dims(x), convert(np.ones((), x.dtype._numpy)))


@composite("Range", types=dtypes.REALS)
def range_op(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (_scalar("each bound", bound) for bound in (start, limit, delta))
    try:
        count = _range_length(start, limit, delta)
    except NotStatic:
        if not state.context.is_abstract:
            raise
        count = UNKNOWN
    return start + iota(size=count, dtype=start.dtype) * delta


def _range_length(start: Tensor, limit: Tensor, delta: Tensor) -> Dim:
    if start.dtype.is_integer:
        span, step = known(limit) - known(start), exact(known(delta))
    else:
        first, last, step = (_float_value(bound) for bound in (start, limit, delta))
        span = last - first
    if step == 0:
        raise invalid("delta must not be zero.")
    if step < 0:
        span, step = -span, -step
    if less(span, 0) or (start.dtype.is_floating and not np.isfinite(span / step)):
        raise invalid(f"steps of {known(delta)} never lead from {known(start)} to {known(limit)}.")
    return ceil_divide(span, step) if start.dtype.is_integer else math.ceil(span / step)


def _float_value(tensor: Tensor) -> Any:
    value = constant_value(tensor)
    if value is None:
        raise NotStatic(tensor)
    return value[()]


@composite("OneHot", own={"indices": dtypes.INTEGERS}, static=("depth",))
def one_hot(
    indices: Tensor, depth: Dim, on_value: Tensor, off_value: Tensor, *, axis: int = -1
) -> Tensor:
    at = axis_index(axis, rank(indices) + 1)
    shape = as_shape((*dims(indices)[:at], depth, *dims(indices)[at:]))
    dtype = indices.dtype if indices.dtype in dtypes.INDICES else dtypes.int64
    is_on = raw.Equal(raw.ExpandDims(cast(indices, dtype), at), positions(shape, at, dtype))
    return raw.SelectV2(is_on, _scalar("`on_value`", on_value), _scalar("`off_value`", off_value))


for _op in (zeros_like, ones_like, range_op, one_hot):
    _op.without_gradient()
