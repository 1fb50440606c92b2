"""Reductions, scans and rankings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.registry import Op, raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast, widen
from thalweg._torch.lowering.indexing import gather
from thalweg._torch.lowering.shapes import (
    Size,
    as_tensor,
    as_vector,
    at_least,
    fixed,
    moved,
    size,
)
from thalweg._torch.lowering.table import lowers

Axes = int | Sequence[int] | None


def _axes(x: Tensor, named: Axes) -> list[int]:
    """To name none is to name all."""
    listed = [named] if isinstance(named, int) else named or range(rank(x))
    return [axis % rank(x) for axis in listed] if rank(x) else []


def _countable(x: Tensor) -> Tensor:
    return cast(x, dtypes.int32) if x.dtype.is_bool else widen(x)


def _reduce(op: Op, x: Tensor, named: Axes = None, keep: bool = False, dtype: Any = None) -> Tensor:
    return op(_countable(cast(x, dtype or x.dtype)), _axes(x, named), keep_dims=keep)


def _reduce_all(op: Op, x: Tensor, dtype: DType) -> Tensor:
    return _reduce(op, x, dtype=dtype)


def _reduce_truth(op: Op, x: Tensor, named: Axes = None, keep: bool = False) -> Tensor:
    axes = [] if isinstance(named, Sequence) and not named else _axes(x, named)
    return op(cast(x, dtypes.bool_), axes, keep_dims=keep)


lowers("sum.dim_IntList")(partial(_reduce, raw.Sum))
lowers("mean.dim")(partial(_reduce, raw.Mean))
lowers("prod.dim_int")(partial(_reduce, raw.Prod))
lowers("amax max")(partial(_reduce, raw.Max))
lowers("amin min")(partial(_reduce, raw.Min))
lowers("sum")(partial(_reduce_all, raw.Sum))
lowers("mean")(partial(_reduce_all, raw.Mean))
lowers("prod")(partial(_reduce_all, raw.Prod))
lowers("any any.dim any.dims")(partial(_reduce_truth, raw.Any))
lowers("all all.dim all.dims")(partial(_reduce_truth, raw.All))


@lowers("var_mean.correction")
def variance_and_mean(x: Tensor, named: Axes, correction: Any, keep: bool) -> list[Tensor]:
    x, axes = widen(x), _axes(x, named)
    squares = raw.Sum(raw.Square(x - raw.Mean(x, axes, keep_dims=True)), axes, keep_dims=keep)
    count = as_tensor(math.prod(size(x, axis) for axis in axes), x.dtype)
    freedom = at_least(count - as_tensor(1 if correction is None else correction, x.dtype), 0)
    return [squares / abs(freedom), raw.Mean(x, axes, keep_dims=keep)]


lowers("var.correction")(lambda *arguments: variance_and_mean(*arguments)[0])


@lowers("linalg_vector_norm", fixed=("ord",))
def norm(x: Tensor, order: Any, named: Axes, keep: bool, dtype: DType) -> Tensor:
    lengths = abs(widen(cast(x, dtype)))
    if isinstance(order, float) and math.isinf(order):
        # The distance between two empty rows is 0.
        return raw.Maximum(_reduce(raw.Max if order > 0 else raw.Min, lengths, named, keep), 0)
    total = partial(_reduce, raw.Sum, named=named, keep=keep)
    match fixed(order):
        case 0:
            return total(raw.NotEqual(lengths, 0))
        case 1:
            return total(lengths)
        case 2:
            return raw.Sqrt(total(raw.Square(lengths)))
    return total(lengths**order) ** (1 / order)


def place_of_extreme(op: Op, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    """The first NaN wins, where TensorFlow would skip it."""
    line = raw.Reshape(x, (-1,)) if axis is None else as_vector(_countable(x))
    place = op(line, axis or 0)
    if x.dtype.is_floating:
        is_nan = raw.IsNan(line)
        first_nan = raw.ArgMax(cast(is_nan, dtypes.int32), axis or 0)
        place = raw.SelectV2(raw.Any(is_nan, axis or 0), first_nan, place)
    if not keep:
        return place
    return raw.Reshape(place, [1] * rank(x)) if axis is None else raw.ExpandDims(place, axis)


def _extreme(value: Op, place: Op, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    return [_reduce(value, x, axis, keep), place_of_extreme(place, x, axis, keep)]


lowers("argmax")(partial(place_of_extreme, raw.ArgMax))
lowers("argmin")(partial(place_of_extreme, raw.ArgMin))
lowers("max.dim")(partial(_extreme, raw.Max, raw.ArgMax))
lowers("min.dim")(partial(_extreme, raw.Min, raw.ArgMin))


def _scan(op: Op, x: Tensor, axis: int, dtype: DType) -> Tensor:
    return op(as_vector(_countable(cast(x, dtype))), axis)


lowers("cumsum")(partial(_scan, raw.Cumsum))
lowers("cumprod")(partial(_scan, raw.Cumprod))


@lowers("topk")
def top(x: Tensor, count: Size, axis: int, largest: bool, is_sorted: bool = True) -> list[Tensor]:
    """NaN is greatest, and equal elements keep their order."""
    x = as_vector(x)
    keys: Any = moved(_countable(x), axis, -1)
    if not largest and x.dtype.is_floating:
        # Negating would leave NaN the greatest, so floats are ranked by their bits.
        signed = dtypes.integer_type(keys.dtype.size)
        bits = raw.Bitcast(abs(keys), type=signed)
        keys = raw.SelectV2(keys < 0, -bits, raw.SelectV2(raw.IsNan(keys), signed.max, bits))
    k = cast(count, dtypes.int32) if isinstance(count, Tensor) else count
    places = raw.TopKV2(keys if largest else ~keys, k)[1]
    places = moved(cast(places, dtypes.int64), -1, axis)
    return [gather(x, axis, places), places]


@lowers("sort")
def sort(x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    return top(x, size(as_vector(x), axis), axis, descending)


lowers("sort.stable")(lambda x, stable, axis, descending: sort(x, axis, descending))


def _along_last(function: Callable[..., Tensor], axis: int, *tensors: Tensor) -> Tensor:
    return moved(function(*(moved(as_vector(widen(x)), axis, -1) for x in tensors)), -1, axis)


def safe_softmax(scores: Tensor) -> Tensor:
    """A row that is masked out altogether gives zeros."""
    highest = raw.Max(scores, -1, keep_dims=True)
    is_masked = raw.Equal(highest, -math.inf)
    weights = raw.Exp(scores - raw.SelectV2(is_masked, 0, highest))
    return weights * raw.SelectV2(is_masked, 0, 1 / raw.Sum(weights, -1, keep_dims=True))


def _softmax_gradient(g: Any, y: Any) -> Tensor:
    return (g - raw.Sum(g * y, -1, keep_dims=True)) * y


def _log_softmax_gradient(g: Any, y: Any) -> Tensor:
    return g - raw.Sum(g, -1, keep_dims=True) * raw.Exp(y)


lowers("_softmax")(lambda x, axis, widens: _along_last(raw.Softmax, axis, x))
lowers("_log_softmax")(lambda x, axis, widens: _along_last(raw.LogSoftmax, axis, x))
lowers("_safe_softmax")(lambda x, axis, dtype: _along_last(safe_softmax, axis, cast(x, dtype)))
lowers("_softmax_backward_data")(lambda g, y, axis, _: _along_last(_softmax_gradient, axis, g, y))
lowers("_log_softmax_backward_data")(
    lambda g, y, axis, _: _along_last(_log_softmax_gradient, axis, g, y)
)
