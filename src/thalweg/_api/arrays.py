"""Shapes, and rearranging tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.creation import as_count
from thalweg._api.exports import export
from thalweg._autodiff.slices import keeps_slices
from thalweg._core import dtypes
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import InvalidArgumentError
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import broadcast
from thalweg._core.tensor import Tensor
from thalweg._ops import elementwise
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


@export("identity")
@keeps_slices
def identity(input: Any, name: Any = None) -> Tensor:
    return raw.Identity(input)


@export("identity_n")
def identity_n(input: Any, name: Any = None) -> list[Tensor]:
    return list(raw.IdentityN(input, N=len(input)))


@export("guarantee_const")
def guarantee_const(input: Any, name: Any = None) -> Tensor:
    """The promise that a value never changes is only a hint."""
    return raw.Identity(input)


@export("stop_gradient")
def stop_gradient(input: Any, name: Any = None) -> Tensor:
    return raw.StopGradient(input)


@export("shape")
def shape(input: Any, out_type: Any = None, name: Any = None) -> Tensor:
    return raw.Shape(input, out_type=as_dtype(out_type or dtypes.int32))


@export("shape_n")
def shape_n(input: Any, out_type: Any = dtypes.int32, name: Any = None) -> list[Tensor]:
    return [shape(tensor, out_type) for tensor in input]


@export("size")
def size(input: Any, out_type: Any = None, name: Any = None) -> Tensor:
    return raw.Size(input, out_type=as_dtype(out_type or dtypes.int32))


@export("rank")
def rank(input: Any, name: Any = None) -> Tensor:
    return raw.Rank(input)


@export("ensure_shape")
def ensure_shape(x: Any, shape: Any, name: Any = None) -> Tensor:
    return raw.EnsureShape(x, shape=TensorShape(shape))


@export("broadcast_dynamic_shape")
def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    dtype = getattr(first_tensor([shape_x, shape_y]), "dtype", dtypes.int32)
    return cast(raw.BroadcastArgs(shape_x, shape_y), dtype)


@export("broadcast_static_shape")
def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape:
    first, second = as_dims(shape_x), as_dims(shape_y)
    try:
        return TensorShape(None if first is None or second is None else broadcast(first, second))
    except InvalidArgumentError as error:
        raise ValueError(error.message) from None


@export("reshape")
def reshape(tensor: Any, shape: Any, name: Any = None) -> Tensor:
    return raw.Reshape(tensor, shape)


@export("expand_dims")
def expand_dims(input: Any, axis: Any, name: Any = None) -> Tensor:
    return raw.ExpandDims(input, axis)


@export("squeeze")
def squeeze(input: Any, axis: Any = None, name: Any = None) -> Tensor:
    return raw.Squeeze(input, squeeze_dims=() if axis is None else tuple(np.ravel(axis).tolist()))


@export("transpose")
def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: Any = "transpose") -> Tensor:
    x = convert(a)
    if perm is None:
        perm = raw.Range(raw.Rank(x) - 1, -1, -1) if x.ndim is None else range(x.ndim)[::-1]
    return raw.Transpose(elementwise.conjugate(x) if conjugate else x, perm)


@export("broadcast_to")
def broadcast_to(input: Any, shape: Any, name: Any = None) -> Tensor:
    return raw.BroadcastTo(input, shape)


@export("tile")
def tile(input: Any, multiples: Any, name: Any = None) -> Tensor:
    return raw.Tile(input, multiples)


@export("reverse")
def reverse(tensor: Any, axis: Any, name: Any = None) -> Tensor:
    return raw.ReverseV2(tensor, axis)


@export("concat")
def concat(values: Any, axis: Any, name: Any = "concat") -> Tensor:
    tensors = values if isinstance(values, list | tuple) else [values]
    if not tensors:
        raise ValueError("tf.concat needs at least one tensor.")
    return raw.Identity(tensors[0]) if len(tensors) == 1 else raw.ConcatV2(tensors, axis)


@export("stack")
def stack(values: Any, axis: int = 0, name: Any = "stack") -> Tensor:
    if axis == 0 and (not isinstance(values, list | tuple) or first_tensor(values) is None):
        return convert(values)
    return raw.Pack(list(values), axis=axis)


@export("parallel_stack")
def parallel_stack(values: Any, name: Any = "parallel_stack") -> Tensor:
    return stack(values)


def _check_axis(x: Tensor, axis: int) -> None:
    if x.ndim is not None and not -x.ndim <= axis < x.ndim:
        raise ValueError(f"axis {axis} is out of range for the shape {x.shape}.")


@export("unstack")
def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: Any = "unstack"
) -> list[Tensor]:
    x = convert(value)
    _check_axis(x, axis)
    count = x.shape[axis] if num is None else num
    if count is None:
        raise ValueError(f"Cannot infer `num` from the shape {x.shape}.")
    return list(raw.Unpack(x, num=count, axis=axis))


@export("split")
def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: Any = "split"
) -> list[Tensor]:
    if isinstance(num_or_size_splits, int | np.integer):
        return list(raw.Split(axis, value, num_split=int(num_or_size_splits)))
    sizes = convert(num_or_size_splits)
    if sizes.ndim != 1 or (num or sizes.shape[0]) is None:
        raise ValueError(f"Expected an int or a vector of known length, but got {sizes!r}.")
    return list(raw.SplitV(value, sizes, axis, num_split=num or sizes.shape[0]))


@export("pad")
def pad(
    tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0, name: Any = None
) -> Tensor:
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return raw.MirrorPad(tensor, paddings, mode=mode.upper())
    if mode.upper() != "CONSTANT":
        raise ValueError(f"`mode` must be CONSTANT, REFLECT or SYMMETRIC, but is {mode!r}.")
    if isinstance(constant_values, int | float) and constant_values == 0:
        return raw.Pad(tensor, paddings)
    return raw.PadV2(tensor, paddings, constant_values)


def _repeat_evenly(x: Tensor, count: Tensor, axis: int) -> Tensor:
    sizes = [dim_of(x, other) for other in range(len(x.shape))]
    before, length, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
    copies = raw.BroadcastTo(raw.ExpandDims(x, axis + 1), [*before, length, count, *after])
    return raw.Reshape(copies, [*before, length * count, *after])


@export("repeat")
def repeat(input: Any, repeats: Any, axis: int | None = None, name: Any = None) -> Tensor:
    x = raw.Reshape(input, [-1]) if axis is None else convert(input)
    x = raw.Reshape(x, [1]) if x.ndim == 0 else x
    at, counts = int(axis or 0), as_count(repeats)
    if x.ndim is not None:
        _check_axis(x, at)
        if counts.shape.num_elements() == 1:
            return _repeat_evenly(x, raw.Reshape(counts, ()), at % x.ndim)
    if not counts.shape.is_compatible_with(()) and not counts.shape.is_compatible_with([1]):
        counts.shape.assert_is_compatible_with([x.shape[at]])
    counts = raw.BroadcastTo(counts, [dim_of(x, at)])
    raw.Assert(counts >= 0, ["`repeats` must not be negative, but is", counts])
    # A mark where each element's copies end, summed up, gives the element for each place.
    total = raw.Sum(counts, 0)
    marks = raw.UnsortedSegmentSum(raw.OnesLike(counts), raw.Cumsum(counts, 0), total + 1)
    # Through the reshape, the gradient is a tensor and not IndexedSlices, as in TensorFlow.
    return raw.GatherV2(raw.Reshape(x, raw.Shape(x)), raw.Cumsum(marks, 0)[:-1], at)


@export("roll")
def roll(input: Any, shift: Any, axis: Any, name: Any = None) -> Tensor:
    return raw.Roll(input, shift, axis)


@export("reverse_sequence")
def reverse_sequence(
    input: Any, seq_lengths: Any, seq_axis: Any = None, batch_axis: Any = None, name: Any = None
) -> Tensor:
    if seq_axis is None:
        raise TypeError("tf.reverse_sequence needs `seq_axis`.")
    return raw.ReverseSequence(input, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0)


@export("meshgrid")
def meshgrid(*args: Any, indexing: str = "xy", name: Any = "meshgrid") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"`indexing` must be 'xy' or 'ij', but is {indexing!r}.")
    vectors = [raw.Reshape(values, [-1]) for values in args]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    sizes = [dim_of(vectors[axis], 0) for axis in axes]
    return [
        raw.BroadcastTo(raw.Reshape(vector, [sizes[axis], *[1] * (len(axes) - 1 - axis)]), sizes)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


@export("space_to_batch", "space_to_batch_nd", "nn.space_to_batch")
def space_to_batch(input: Any, block_shape: Any, paddings: Any, name: Any = None) -> Tensor:
    return raw.SpaceToBatchND(input, block_shape, paddings)


@export("batch_to_space")
def batch_to_space(input: Any, block_shape: Any, crops: Any, name: Any = None) -> Tensor:
    blocks = [block_shape] * 2 if isinstance(block_shape, int) else block_shape
    return raw.BatchToSpaceND(input, blocks, crops)


@export("required_space_to_batch_paddings")
def required_space_to_batch_paddings(
    input_shape: Any, block_shape: Any, base_paddings: Any = None, name: Any = None
) -> tuple[Tensor, Tensor]:
    """Paddings after which the blocks divide the shape, and the crops that undo the excess."""
    sizes, blocks = convert(input_shape, dtypes.int32), convert(block_shape, dtypes.int32)
    sizes.shape.assert_is_compatible_with(blocks.shape.with_rank(1))
    before = after = nothing = raw.ZerosLike(blocks)
    if base_paddings is not None:
        before, after = raw.Unpack(convert(base_paddings, dtypes.int32), num=2, axis=1)
    excess = -(before + sizes + after) % blocks
    return raw.Pack([before, after + excess], axis=1), raw.Pack([nothing, excess], axis=1)
