"""Reductions along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.convert import convert
from thalweg._core.dtypes import BOOLEAN, NUMBERS, REALS, DType
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import Call, Op, Rule, composite, known, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, axis_index, product, same, show
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import conjugate, shape_of, widened


def reduced_axes(axis: Any, input_rank: int) -> tuple[int, ...]:
    entries = axis if isinstance(axis, tuple) else (axis,)
    axes = [axis_index(entry, input_rank) for entry in entries]
    if len(set(axes)) != len(axes):
        raise invalid(f"an axis is named twice in {list(entries)}.")
    return tuple(sorted(axes))


def reduced_shape(input: Tensor, axis: Any, *, keep_dims: bool) -> Dims:
    if axis is UNKNOWN or (isinstance(axis, tuple) and UNKNOWN in axis):
        removed = len(axis) if isinstance(axis, tuple) else 1
        return (UNKNOWN,) * (rank(input) - (0 if keep_dims else removed))
    axes = reduced_axes(axis, rank(input))
    if keep_dims:
        return tuple(1 if at in axes else size for at, size in enumerate(dims(input)))
    return tuple(size for at, size in enumerate(dims(input)) if at not in axes)


def _reduction(name: str, combine: str, ufunc: np.ufunc, types: Any, **options: Any) -> Op:
    @primitive(name, static=("axis",), types=types, cost=1, **options)
    def op(input: Array, axis: Any, *, keep_dims: bool = False) -> Any:
        values = input if input.dtype == object else widened(input)
        initial = kernel.identity(combine, dtypes.as_dtype(values.dtype))
        axes = reduced_axes(axis, input.ndim)
        return ufunc.reduce(values, axes, values.dtype, keepdims=keep_dims, initial=initial)

    @op.lowering
    def lower(at: kernel.Element, input: kernel.Operand, axis: Any, *, keep_dims: bool) -> Any:
        reduced = reduced_axes(axis, len(input.dims))
        axes, inner = kernel.new_axes(input.dims[each] for each in reduced)
        index = [entry for a, entry in enumerate(at.index) if not (keep_dims and a in reduced)]
        for each, entry in zip(reduced, inner, strict=True):
            index.insert(each, entry)
        working = dtypes.working_type(at.dtype)
        body = kernel.cast(input(index), working)
        return kernel.cast(kernel.Reduce(working, combine, axes, body), at.dtype)

    op.shape(reduced_shape)
    return op


reduce_sum = _reduction("Sum", "AddV2", np.add, NUMBERS, on_sizes=True)
reduce_prod = _reduction("Prod", "Mul", np.multiply, NUMBERS, on_sizes=True)
reduce_max = _reduction("Max", "Maximum", np.maximum, REALS)
reduce_min = _reduction("Min", "Minimum", np.minimum, REALS)
reduce_all = _reduction("All", "LogicalAnd", np.logical_and, BOOLEAN)
reduce_any = _reduction("Any", "LogicalOr", np.logical_or, BOOLEAN)
REDUCTIONS = (reduce_sum, reduce_prod, reduce_max, reduce_min, reduce_all, reduce_any)


def integer_mean(x: Tensor, count: Any, total: Rule) -> Tensor:
    """The mean, rounded towards zero. `total` sums a tensor like `x`, in runs of `count`."""
    wide = cast(x, dtypes.integer_type(8, unsigned=x.dtype.is_unsigned))
    if x.dtype.size < 8:
        return cast(raw.TruncateDiv(total(wide), count), x.dtype)
    # No wider type exists, so the halves are summed apart and divided as in long division.
    high, low = total(raw.RightShift(x, 32)), total(x & 0xFFFFFFFF)
    rest = raw.LeftShift(high % count, 32) + low
    floor = raw.LeftShift(high // count, 32) + rest // count
    return floor + cast((floor < 0) & raw.NotEqual(rest % count, 0), x.dtype)


@composite("Mean", static=("axis",), types=NUMBERS)
def reduce_mean(input: Tensor, axis: Any, *, keep_dims: bool = False) -> Tensor:
    count = product(dims(input)[each] for each in reduced_axes(axis, rank(input)))

    def total(x: Tensor) -> Tensor:
        return reduce_sum(x, axis, keep_dims=keep_dims)

    if input.dtype.is_integer:
        return integer_mean(input, 1 if same(count, 0) else count, total)
    return cast(total(widen(input)) / count, input.dtype)


reduce_mean.shape(reduced_shape)


def _axis_mask(call: Call) -> Tensor:
    """For each axis of the input, whether it is reduced. The rank need not be known."""
    input, axis = call.inputs
    length = raw.Rank(input)
    axes = raw.Reshape(cast(convert(axis, hint=dtypes.int32), dtypes.int32), [-1, 1])
    return reduce_any(raw.Equal(axes % raw.Maximum(length, 1), raw.Range(0, length, 1)), 0)


def with_axes_kept(call: Call, reduced: Tensor) -> Tensor:
    """A tensor of the result's shape, made ready to broadcast against the input."""
    if call.attrs["keep_dims"]:
        return reduced
    input, axis = call.inputs
    try:
        axes = reduced_axes(known(axis), rank(input))
    except NotStatic:
        return raw.Reshape(reduced, raw.SelectV2(_axis_mask(call), 1, raw.Shape(input)))
    for each in axes if len(axes) < rank(input) else ():
        reduced = raw.ExpandDims(reduced, each)
    return reduced


@reduce_sum.gradient
def _sum_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [raw.BroadcastTo(with_axes_kept(call, g), shape_of(call.inputs[0]))]


@reduce_mean.gradient
def _mean_gradient(call: Call, g: Tensor) -> list[Tensor]:
    shape = raw.Shape(call.inputs[0], out_type=dtypes.int64)
    count = reduce_prod(raw.SelectV2(_axis_mask(call), shape, 1), 0)
    wide = widen(g)
    return _sum_gradient(call, cast(wide / cast(count, wide.dtype), g.dtype))


@reduce_max.gradient
@reduce_min.gradient
def _extreme_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Elements that tie share the gradient equally."""
    input, axis = call.inputs
    is_chosen = cast(raw.Equal(input, with_axes_kept(call, call.output)), g.dtype)
    return [is_chosen * (with_axes_kept(call, g) / reduce_sum(is_chosen, axis, keep_dims=True))]


@reduce_prod.gradient
def _product_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """The product of the other elements, without dividing, so that zeros are exact."""
    input, axis = call.inputs
    axes = reduced_axes(known(axis), rank(input))
    others, rest = raw.OnesLike(input), input
    for each in axes:
        before = raw.Cumprod(rest, each, exclusive=True)
        others = others * before * raw.Cumprod(rest, each, exclusive=True, reverse=True)
        rest = reduce_prod(rest, each, keep_dims=True)
    return [with_axes_kept(call, g) * conjugate(others)]


def _arg_extreme(name: str, extreme: Op, worst: float) -> None:
    @composite(name, static=("dimension",), types=REALS | BOOLEAN, returns="output_type")
    def op(input: Tensor, dimension: Dim, *, output_type: DType = dtypes.int64) -> Tensor:
        """The first index of the extreme value. NaN is skipped."""
        if not output_type.is_integer:
            raise invalid(f"`output_type` must be an integer type, not {output_type.name}.")
        axis = axis_index(dimension, rank(input))
        length = dims(input)[axis]
        if same(length, 0):
            raise invalid(f"axis {axis} of the shape {show(dims(input))} is empty.")
        values = cast(input, dtypes.uint8) if input.dtype.is_bool else input
        numbers = (
            raw.SelectV2(raw.IsNan(values), worst, values) if values.dtype.is_floating else values
        )
        is_best = raw.Equal(values, extreme(numbers, axis, keep_dims=True))
        first = reduce_min(
            raw.SelectV2(is_best, positions(dims(input), axis, dtypes.int64), length), axis
        )
        return cast(raw.SelectV2(first < length, first, 0), output_type)

    op.partial_shape(lambda input, dimension: (UNKNOWN,) * (rank(input) - 1))


_arg_extreme("ArgMax", reduce_max, -np.inf)
_arg_extreme("ArgMin", reduce_min, np.inf)
