"""Ops that move, repeat or join elements without changing them."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.context import state
from thalweg._core.convert import from_sizes
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import MAX_STATIC_ELEMENTS, Call, composite, known, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, axis_index, differ, exact, less, merge, show
from thalweg._core.tensor import Array, SymbolicTensor, Tensor, constant_value, dims, rank, spec_of
from thalweg._ops.checks import require
from thalweg._ops.creation import positions, zero
from thalweg._ops.elementwise import broadcast_index, dim_of, reshape_like, shape_of, unbroadcast
from thalweg._ops.shape import as_shape, same_as_first, same_rank


@primitive("Transpose", static=("perm",), on_sizes=True)
def transpose(x: Array, perm: Dims) -> Array:
    return x.transpose(perm)


@transpose.shape
def _transpose_shape(x: Tensor, perm: Dims) -> Dims:
    if not isinstance(perm, tuple) or any(isinstance(axis, tuple) for axis in perm):
        raise invalid(f"`perm` must be a vector of axes, but is {perm}.")
    if UNKNOWN in perm or x._dims is None:
        return (UNKNOWN,) * len(perm)
    axes = [axis_index(axis, rank(x)) for axis in perm]
    if sorted(axes) != list(range(rank(x))):
        raise invalid(f"{list(perm)} is not an order of the axes of the shape {show(x._dims)}.")
    return tuple(x._dims[axis] for axis in axes)


@transpose.lowering
def _lower_transpose(at: kernel.Element, x: kernel.Operand, perm: Dims) -> kernel.Expr:
    return x([at.index[axis] for axis in inverse(perm)])


def inverse(perm: Any) -> list[int]:
    return sorted(range(len(perm)), key=lambda axis: exact(perm[axis]) % len(perm))


@transpose.gradient
def _transpose_gradient(call: Call, g: Tensor) -> list[Tensor]:
    try:
        return [transpose(g, inverse(known(call.inputs[1])))]
    except NotStatic:
        return [transpose(g, invert_permutation(call.inputs[1]))]


@composite("InvertPermutation", types=dtypes.INDICES)
def invert_permutation(x: Tensor) -> Tensor:
    if x.ndim not in (None, 1):
        raise invalid(f"expected a vector, but got the shape {show(x._dims)}.")
    if state.context.is_abstract and constant_value(x) is None:
        return SymbolicTensor(spec_of(x))
    if x._value is None:
        return _scattered_inverse(x)
    perm = known(x)
    if sorted(map(exact, perm)) != list(range(len(perm))):
        raise invalid(f"{list(perm)} is not a permutation.")
    return from_sizes(inverse(perm), x.dtype)


def _scattered_inverse(x: Tensor) -> Tensor:
    """For a permutation that is data, and so is not known while compiling."""
    places = positions(dims(x), 0, x.dtype)
    result = raw.TensorScatterUpdate(places, raw.ExpandDims(x, 1), places)
    require(raw.Equal(raw.GatherV2(result, x, 0), places), lambda: "an index is repeated.")
    return result


@primitive("BroadcastTo", static=("shape",), on_sizes=True)
def broadcast_to(input: Array, shape: Dims) -> Array:
    if math.prod(shape) > MAX_STATIC_ELEMENTS:
        return np.broadcast_to(input, shape)
    # NumPy is slow to make such a view, and slow to start every op on it.
    result = np.empty(shape, input.dtype)
    result[...] = input
    return result


@broadcast_to.shape
def _broadcast_shape(input: Tensor, shape: Dims) -> Dims:
    own = input._dims or ()
    pairs = zip(reversed(own), reversed(as_shape(shape)), strict=False)
    if len(own) > len(shape) or any(differ(old, 1) and differ(old, new) for old, new in pairs):
        raise invalid(f"cannot broadcast the shape {show(own)} to {show(shape)}.")
    return shape


broadcast_to.lowering(lambda at, input, shape: input(broadcast_index(at.index, input.dims)))
broadcast_to.gradient(lambda call, g: [unbroadcast(g, call.inputs[0])])


@composite("Tile", static=("multiples",))
def tile(input: Tensor, multiples: Dims) -> Tensor:
    shape = dims(input)
    if len(as_shape(multiples)) != len(shape):
        raise invalid(f"the shape {show(shape)} needs one multiple an axis, not {show(multiples)}.")
    pairs = list(zip(multiples, shape, strict=True))
    spaced = raw.Reshape(input, [entry for size in shape for entry in (1, size)])
    repeated = broadcast_to(spaced, [entry for pair in pairs for entry in pair])
    return raw.Reshape(repeated, [count * size for count, size in pairs])


tile.partial_shape(same_rank)


@tile.gradient
def _tile_gradient(call: Call, g: Tensor) -> list[Tensor]:
    input, multiples = call.inputs
    if input._dims == ():
        return [g]
    counts = raw.Cast(multiples, DstT=dtypes.int32)
    interleaved = raw.Reshape(pack([counts, raw.Shape(input)], axis=1), [-1])
    summed = raw.Sum(raw.Reshape(g, interleaved), raw.Range(0, raw.Size(interleaved), 2))
    return [reshape_like(summed, input)]


@primitive("ConcatV2", many="values", static=("axis",), on_sizes=True, cost=2)
def concat(values: list[Array], axis: Dim) -> Array:
    return np.concatenate(values, axis_index(axis, values[0].ndim))


@concat.shape
def _concat_shape(values: list[Tensor], axis: Dim) -> Dims:
    shapes = [value._dims for value in values if value._dims is not None] or [dims(values[0])]
    at = axis_index(axis, len(shapes[0]))
    others = (*shapes[0][:at], UNKNOWN, *shapes[0][at + 1 :])
    for shape in shapes:
        if len(shape) != len(others) or any(map(differ, shape, others)):
            raise invalid(
                f"cannot join the shapes {show(shapes[0])} and {show(shape)} on axis {at}."
            )
        others = merge(others, (*shape[:at], UNKNOWN, *shape[at + 1 :]), "the shapes")
    length = sum(shape[at] for shape in shapes) if len(shapes) == len(values) else UNKNOWN
    return (*others[:at], length, *others[at + 1 :])


concat.partial_shape(lambda values, axis: (UNKNOWN,) * rank(values[0]))


@concat.lowering
def _lower_concat(at: kernel.Element, values: list[kernel.Operand], axis: Dim) -> kernel.Expr:
    axis = axis_index(axis, len(at.dims))
    result = None
    start: Dim = 0
    for value in values:
        local = at.index[axis] - start
        start += value.dims[axis]
        if value.dims[axis] != 0:
            inside = kernel.within(local, value.dims[axis])
            part = value([*at.index[:axis], local, *at.index[axis + 1 :]], inside)
            result = part if result is None else kernel.select(inside, part, result)
    assert result is not None
    return result


@concat.gradient
def _concat_gradient(call: Call, g: Tensor) -> list[Tensor]:
    *values, axis = call.inputs
    try:
        lengths = [dim_of(value, axis_index(known(axis), rank(value))) for value in values]
    except NotStatic:
        lengths = [raw.Shape(value)[axis] for value in values]
    parts = raw.SplitV(g, lengths, axis, num_split=len(values))
    for part, value in zip(parts, values, strict=True):
        part.set_shape(value.shape)
    return list(parts)


@composite("Pack", many="values")
def pack(values: list[Tensor], *, axis: int = 0) -> Tensor:
    ranked = [value._dims for value in values if value._dims is not None] or [dims(values[0])]
    shape = reduce(partial(merge, what="the shapes of all inputs"), ranked)
    at = axis_index(axis, len(shape) + 1)
    return concat([raw.Reshape(value, (*shape[:at], 1, *shape[at:])) for value in values], at)


@pack.gradient
def _pack_gradient(call: Call, g: Tensor) -> Any:
    return raw.Unpack(g, num=len(call.inputs), axis=call.attrs["axis"])


@primitive("_Pad", cost=2)
def spread(x: Array, value: Array, *, starts: Dims, steps: Dims, sizes: Dims) -> Array:
    """Puts `x[i]` at `start + i * step` in a result filled with `value`, if that is in range."""
    result = np.full(sizes, value, x.dtype)
    places = [
        start + np.arange(size) * step
        for start, size, step in zip(starts, x.shape, steps, strict=True)
    ]
    kept = [(place >= 0) & (place < size) for place, size in zip(places, sizes, strict=True)]
    targets = [place[mask] for place, mask in zip(places, kept, strict=True)]
    if all(len(target) for target in targets):
        window = [slice(t[0], t[-1] + 1, step) for t, step in zip(targets, steps, strict=True)]
        first = [int(mask.argmax()) for mask in kept]
        source = [slice(at, at + len(target)) for at, target in zip(first, targets, strict=True)]
        result[tuple(window)] = x[tuple(source)]
    return result


spread.shape(lambda x, value, starts, steps, sizes: sizes)


@spread.lowering
def _lower_spread(
    at: kernel.Element, x: kernel.Operand, value: kernel.Operand, **layout: Dims
) -> kernel.Expr:
    index = []
    inside = None
    for entry, start, step, size in zip(
        at.index, layout["starts"], layout["steps"], x.dims, strict=True
    ):
        index.append((entry - start) // step)
        on_step = kernel.within((entry - start) % step, 1)
        inside = kernel.both(inside, on_step, kernel.within(index[-1], size))
    return kernel.select(inside, x(index, inside), value(()))


def checked_paddings(input: Tensor, paddings: Any) -> Any:
    is_table = isinstance(paddings, tuple) and len(paddings) == rank(input)
    if not is_table or any(not isinstance(pair, tuple) or len(pair) != 2 for pair in paddings):
        raise invalid(f"the shape {show(dims(input))} needs a pair for each axis, not {paddings}.")
    if any(less(amount, 0) for pair in paddings for amount in pair):
        raise invalid(f"paddings must not be negative, but are {paddings}.")
    return paddings


@composite("PadV2", static=("paddings",))
def pad_with(input: Tensor, paddings: Any, constant_values: Tensor) -> Tensor:
    pairs = zip(dims(input), checked_paddings(input, paddings), strict=True)
    sizes = tuple(before + size + after for size, (before, after) in pairs)
    if all(pair == (0, 0) for pair in paddings):
        return input
    starts = tuple(before for before, _ in paddings)
    value = raw.Reshape(constant_values, ())
    return spread(input, value, starts=starts, steps=(1,) * len(sizes), sizes=sizes)


@composite("Pad", static=("paddings",))
def pad(input: Tensor, paddings: Any) -> Tensor:
    return pad_with(input, paddings, zero(input.dtype))


pad.partial_shape(same_rank)
pad_with.partial_shape(same_rank)


@pad.gradient
@pad_with.gradient
def _pad_gradient(call: Call, g: Tensor) -> list[Any]:
    input, paddings = call.inputs[:2]
    if input._dims == ():
        return [g]
    is_tensor = isinstance(paddings, Tensor)
    starts = paddings[:, 0] if is_tensor else [before for before, _ in paddings]
    return [raw.Slice(g, starts, shape_of(input))]


@composite("ReverseV2", static=("axis",))
def reverse(tensor: Tensor, axis: Dims) -> Tensor:
    shape = dims(tensor)
    axes = [axis_index(entry, len(shape)) for entry in as_shape(axis, least=-len(shape))]
    if len(set(axes)) != len(axes):
        raise invalid(f"an axis is named twice in {list(axis)}.")
    starts = tuple(size - 1 if at in axes else 0 for at, size in enumerate(shape))
    steps = tuple(-1 if at in axes else 1 for at in range(len(shape)))
    return raw._Slice(tensor, starts=starts, steps=steps, sizes=shape)


reverse.partial_shape(same_as_first)
reverse.gradient(lambda call, g: [reverse(g, call.inputs[1])])
