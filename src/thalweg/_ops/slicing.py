"""Taking regular parts of a tensor."""

from __future__ import annotations

from itertools import accumulate
from typing import Any, NamedTuple

from thalweg._core import kernel
from thalweg._core.context import state
from thalweg._core.dtypes import INTEGERS, int64
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import Call, composite, known, primitive, raw
from thalweg._core.sizes import (
    UNKNOWN,
    Dim,
    Dims,
    axis_index,
    ceil_divide,
    differ,
    exact,
    larger,
    less,
    merge,
    same,
    show,
    smaller,
)
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import in_range, require
from thalweg._ops.creation import zero, zeros
from thalweg._ops.elementwise import filled_in, shape_of, unbroadcast


@primitive("_Slice", on_sizes=True)
def take_steps(x: Array, *, starts: Dims, steps: Dims, sizes: Dims) -> Any:
    for axis, (start, step, size) in enumerate(zip(starts, steps, sizes, strict=True)):
        before = (slice(None),) * axis
        x = x[(*before, slice(start, None, step))][(*before, slice(size))]
    return x


take_steps.shape(lambda x, starts, steps, sizes: sizes)


@take_steps.lowering
def _lower_slice(at: kernel.Element, x: kernel.Operand, **layout: Dims) -> kernel.Expr:
    entries = zip(layout["starts"], layout["steps"], at.index, strict=True)
    return x([start + step * entry for start, step, entry in entries])


def part(x: Tensor, axis: int, start: Dim, size: Dim) -> Tensor:
    """For composites: `size` elements from `start` along one axis."""
    starts = tuple(start if other == axis else 0 for other in range(rank(x)))
    sizes = (*dims(x)[:axis], size, *dims(x)[axis + 1 :])
    return take_steps(x, starts=starts, steps=(1,) * rank(x), sizes=sizes)


@composite("Slice", own={"begin": INTEGERS}, static=("size",))
def slice_op(input: Tensor, begin: Tensor, size: Dims) -> Tensor:
    starts = known(begin, partial=True)
    if not all(isinstance(x, tuple) and len(x) == rank(input) for x in (starts, size)):
        raise invalid(f"the shape {show(dims(input))} needs one begin and one size for each axis.")

    def outside() -> str:
        return f"begin {known(begin, partial=True)} and size {size} leave {show(input._dims)}."

    result = input
    for axis, (start, length, limit) in enumerate(zip(starts, size, dims(input), strict=True)):
        if same(length, -1):
            length = limit - _needed(begin, start)
        if less(start, 0) or less(length, 0) or less(limit, start + length) or less(limit, length):
            raise invalid(outside())
        if start is UNKNOWN:
            require(in_range(begin[axis], limit - length + 1), outside)
            places = cast(begin[axis], int64) + raw._Iota(size=length, dtype=int64)
            result = raw.GatherV2(result, places, axis)
        else:
            result = part(result, axis, start, length)
    return result


@slice_op.gradient
def _slice_gradient(call: Call, g: Tensor) -> list[Tensor]:
    input, begin = call.inputs[:2]
    if input._dims == ():
        return [g]
    end = begin + raw.Shape(g, out_type=begin.dtype)
    return [strided_slice_gradient(shape_of(input), begin, end, raw.OnesLike(begin), g)]


def _needed(tensor: Tensor, entry: Dim) -> Dim:
    """An entry of `tensor` on which the result's shape depends."""
    if entry is UNKNOWN and not state.context.is_abstract:
        raise NotStatic(tensor)
    return entry


class _Plan(NamedTuple):
    """A strided slice in plain terms, with an entry for each axis of the input."""

    starts: list[Dim]
    steps: list[int]
    sizes: list[Dim]
    # Axes that are indexed by a value known only at run time, and those values.
    picks: dict[int, Tensor]
    result: list[Dim]

    def add(self, start: Dim, step: int, size: Dim) -> None:
        self.starts.append(start)
        self.steps.append(step)
        self.sizes.append(size)

    @property
    def unpicked(self) -> list[Dim]:
        return [size for axis, size in enumerate(self.sizes) if axis not in self.picks]


def _plan(shape: Dims, begin: Tensor, end: Tensor, strides: Dims, masks: dict[str, int]) -> _Plan:
    firsts, lasts = known(begin, partial=True), known(end, partial=True)
    if not all(isinstance(x, tuple) and len(x) == len(firsts) for x in (firsts, lasts, strides)):
        raise invalid("begin, end and strides must be vectors of one length.")

    def marked(mask: str, entry: int) -> bool:
        return bool(masks[f"{mask}_mask"] >> entry & 1)

    entries = range(len(firsts))
    if sum(marked("ellipsis", entry) for entry in entries) > 1:
        raise invalid("an index can have only one ellipsis.")
    used = sum(not marked("ellipsis", entry) and not marked("new_axis", entry) for entry in entries)
    if used > len(shape):
        raise invalid(f"too many indices ({used}) for the shape {show(shape)}.")
    plan = _Plan([], [], [], {}, [])

    def keep_whole(count: int) -> None:
        for size in shape[len(plan.sizes) : len(plan.sizes) + count]:
            plan.add(0, 1, size)
            plan.result.append(size)

    for entry in entries:
        axis = len(plan.sizes)
        if marked("ellipsis", entry):
            keep_whole(len(shape) - used)
        elif marked("new_axis", entry):
            plan.result.append(1)
        elif not marked("shrink_axis", entry):
            first = None if marked("begin", entry) else _needed(begin, firsts[entry])
            last = None if marked("end", entry) else _needed(end, lasts[entry])
            plan.add(*_range(first, last, strides[entry], shape[axis]))
            plan.result.append(plan.sizes[-1])
        elif firsts[entry] is UNKNOWN:
            plan.picks[axis] = _wrapped_index(begin[entry], axis, shape[axis])
            plan.add(0, 1, shape[axis])
        else:
            index, size = firsts[entry], shape[axis]
            if less(index, -size) or less(size - 1, index):
                raise invalid(_out_of_bounds(index, axis, size))
            plan.add(index + size if less(index, 0) else index, 1, 1)
    keep_whole(len(shape))
    return plan


def _out_of_bounds(index: Any, axis: int, size: Dim) -> str:
    return f"slice index {index} of dimension {axis} out of bounds: its size is {size}."


def _wrapped_index(index: Tensor, axis: int, size: Dim) -> Tensor:
    require(in_range(index, size, -size), lambda: _out_of_bounds(index, axis, size))
    wide = cast(index, int64)
    return raw.SelectV2(wide < 0, wide + size, wide)


def _range(first: Dim, last: Dim, stride: Dim, size: Dim) -> tuple[Dim, int, Dim]:
    """Python's rule for `first:last:stride`, as a start, a step and a count."""
    if stride is UNKNOWN:
        return UNKNOWN, 1, UNKNOWN
    step = exact(stride)
    if step == 0:
        raise invalid("a stride must not be zero.")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Dim, default: Dim) -> Dim:
        if bound is None:
            return default
        return larger(bound + size, low) if less(bound, 0) else smaller(bound, high)

    if step > 0:
        start = clamp(first, low)
        return start, step, larger(ceil_divide(clamp(last, high) - start, step), 0)
    start = clamp(first, high)
    return start, step, larger(ceil_divide(start - clamp(last, low), -step), 0)


_NO_MASKS = {f"{name}_mask": 0 for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
_BOUNDS = {"begin": INTEGERS, "end": INTEGERS}


@composite("StridedSlice", own=_BOUNDS, static=("strides",))
def strided_slice(input: Tensor, begin: Tensor, end: Tensor, strides: Dims, **masks: int) -> Tensor:
    plan = _plan(dims(input), begin, end, strides, _NO_MASKS | masks)
    for axis, index in sorted(plan.picks.items(), reverse=True):
        input = raw.GatherV2(input, index, axis)
    starts, steps, sizes = (
        tuple(entry for axis, entry in enumerate(column) if axis not in plan.picks)
        for column in (plan.starts, plan.steps, plan.sizes)
    )
    return raw.Reshape(take_steps(input, starts=starts, steps=steps, sizes=sizes), plan.result)


@composite("StridedSliceGrad", own=_BOUNDS, static=("shape", "strides"))
def strided_slice_gradient(
    shape: Dims, begin: Tensor, end: Tensor, strides: Dims, dy: Tensor, **masks: int
) -> Tensor:
    """Zeros, with `dy` where the slice took its elements from."""
    plan = _plan(shape, begin, end, strides, _NO_MASKS | masks)
    axes = [axis for axis in range(len(shape)) if axis not in plan.picks]
    merge(dims(dy), plan.result, "the shapes of `dy` and of the slice")
    dy = raw.Reshape(dy, plan.unpicked)
    dy = raw.ReverseV2(dy, [at for at, axis in enumerate(axes) if plan.steps[axis] < 0])
    lowest = [plan.starts[a] + min(plan.steps[a], 0) * (plan.sizes[a] - 1) for a in axes]
    result = raw._Pad(
        dy,
        zero(dy.dtype),
        starts=tuple(lowest),
        steps=tuple(abs(plan.steps[axis]) for axis in axes),
        sizes=tuple(shape[axis] for axis in axes),
    )
    for axis, index in sorted(plan.picks.items()):
        wider = (*dims(result)[:axis], shape[axis], *dims(result)[axis:])
        result = raw._Scatter(zeros(wider, dy.dtype), index, result, axis=axis, combine=None)
    return result


strided_slice_gradient.shape(lambda shape, *inputs, **masks: shape)


@strided_slice.gradient
def _strided_slice_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [strided_slice_gradient(shape_of(call.inputs[0]), *call.inputs[1:], g, **call.attrs)]


@strided_slice_gradient.gradient
def _strided_slice_second_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    return [None, None, None, None, strided_slice(g, *call.inputs[1:4], **call.attrs)]


@composite("TensorStridedSliceUpdate", own=_BOUNDS, static=("strides",))
def strided_slice_update(
    input: Tensor, begin: Tensor, end: Tensor, strides: Dims, value: Tensor, **masks: int
) -> Tensor:
    taken = dims(strided_slice(input, begin, end, strides, **masks))

    def placed(values: Any) -> Tensor:
        filled = raw.BroadcastTo(values, taken)
        return strided_slice_gradient(dims(input), begin, end, strides, filled, **masks)

    return raw.SelectV2(placed(True), placed(value), input)


@strided_slice_update.gradient
def _strided_slice_update_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    *bounds, value = call.inputs[1:]
    kept = strided_slice_update(g, *bounds, zero(g.dtype), **call.attrs)
    return [kept, None, None, None, unbroadcast(strided_slice(g, *bounds, **call.attrs), value)]


@composite("SplitV", static=("size_splits", "axis"), count=lambda attrs: attrs["num_split"])
def split_sizes(value: Tensor, size_splits: Dims, axis: Dim, *, num_split: int) -> list[Tensor]:
    at = axis_index(axis, rank(value))
    total = dims(value)[at]
    if not isinstance(size_splits, tuple):
        raise invalid(f"`size_splits` must be a vector, but is {size_splits}.")
    missing = [same(size, -1) for size in size_splits]
    rest = total - sum(size_splits) - sum(missing)
    sizes = [rest if absent else size for size, absent in zip(size_splits, missing, strict=True)]
    is_wrong = sum(missing) > 1 or differ(sum(sizes), total) or any(less(n, 0) for n in sizes)
    if is_wrong or len(sizes) != num_split:
        raise invalid(f"cannot split axis {at} of {show(dims(value))} into {show(size_splits)}.")
    starts = [0, *accumulate(sizes)]
    return [part(value, at, start, size) for start, size in zip(starts, sizes, strict=False)]


@composite("Split", static=("axis",), count=lambda attrs: attrs["num_split"])
def split(axis: Dim, value: Tensor, *, num_split: int) -> Any:
    total = dims(value)[axis_index(axis, rank(value))]
    if num_split < 1 or differ(total % num_split, 0):
        raise invalid(f"{num_split} does not divide axis {axis} of the shape {show(dims(value))}.")
    return split_sizes(value, [total // num_split] * num_split, axis, num_split=num_split)


@composite("Unpack", count=lambda attrs: attrs["num"])
def unpack(value: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    at = axis_index(axis, rank(value))
    if differ(dims(value)[at], num):
        raise invalid(f"axis {axis} of the shape {show(dims(value))} does not have {num} elements.")
    return [raw.Squeeze(part(value, at, index, 1), squeeze_dims=(at,)) for index in range(num)]


split_sizes.gradient(lambda call, *gs: [raw.ConcatV2(filled_in(gs, call.outputs), call.inputs[2])])
split.gradient(lambda call, *gs: [None, raw.ConcatV2(filled_in(gs, call.outputs), call.inputs[0])])
unpack.gradient(lambda call, *gs: [raw.Pack(filled_in(gs, call.outputs), axis=call.attrs["axis"])])
