"""Ops that read or change a tensor's shape, and leave its elements in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.convert import from_sizes
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.graph import Closure
from thalweg._core.registry import Call, composite, known, primitive
from thalweg._core.sizes import (
    UNKNOWN,
    Dim,
    Dims,
    axis_index,
    broadcast,
    differ,
    less,
    product,
    same,
    show,
)
from thalweg._core.symbolic import Size
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor, dims, rank, spec_of
from thalweg._ops.elementwise import reshape_like


@composite("Identity")
def identity(input: Tensor) -> Tensor:
    return input


@composite("StopGradient")
def stop_gradient(input: Tensor) -> Tensor:
    return input


identity.gradient(lambda call, g: [g])
stop_gradient.without_gradient()


@composite("IdentityN", many="input", own={"input": None}, count=lambda attrs: attrs["N"])
def identity_n(input: list[Tensor], *, N: int, gradient: Closure | None = None) -> list[Tensor]:
    """The first `N` inputs. A custom `gradient` may reach the others as well."""
    return input[:N]


@identity_n.shape
def _identity_n_shape(input: list[Tensor], *, N: int, gradient: Any) -> list[Spec]:
    return [spec_of(tensor) for tensor in input[:N]]


@identity_n.gradient
def _identity_n_gradient(call: Call, *gradients: Tensor | None) -> Any:
    custom = call.attrs["gradient"]
    return gradients if custom is None else custom(call, gradients)


def _as_counts(sizes: Any, dtype: DType) -> Tensor:
    """Refuses a size that would wrap around."""
    for size in sizes if isinstance(sizes, tuple) else (sizes,):
        if type(size) is int and dtype is dtypes.int32 and size > dtype.max:
            raise invalid(f"the size {size} does not fit int32. Pass out_type=tf.int64 if you can.")
    return from_sizes(sizes, dtype)


@composite("Shape", returns="out_type")
def shape_op(input: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    if input._dims is None:
        return _unknown(out_type, (UNKNOWN,))
    return _as_counts(input._dims, out_type)


@composite("Size", returns="out_type")
def size_op(input: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return _as_counts(UNKNOWN if input._dims is None else product(input._dims), out_type)


@composite("Rank", returns=dtypes.int32)
def rank_op(input: Tensor) -> Tensor:
    return from_sizes(UNKNOWN if input._dims is None else rank(input), dtypes.int32)


def _unknown(dtype: DType, shape: Dims) -> Tensor:
    return SymbolicTensor(Spec(dtype, shape))


@composite("BroadcastArgs", static=("s0", "s1"), returns=dtypes.int32)
def broadcast_args(s0: Dims, s1: Dims) -> Tensor:
    return _as_counts(broadcast(s0, s1), dtypes.int32)


broadcast_args.partial_shape(lambda s0, s1: (UNKNOWN,))


@composite("BroadcastGradientArgs", static=("s0", "s1"), returns=(dtypes.int32, dtypes.int32))
def broadcast_gradient_args(s0: Dims, s1: Dims) -> list[Tensor]:
    """For each of two shapes, the axes of their broadcast along which it is repeated."""
    if UNKNOWN in s0 or UNKNOWN in s1:
        return [_unknown(dtypes.int32, (UNKNOWN,)) for _ in range(2)]
    length = max(len(s0), len(s1))
    padded = [(1,) * (length - len(shape)) + shape for shape in (s0, s1)]
    repeated = [[axis for axis in range(length) if same(shape[axis], 1)] for shape in padded]
    return [from_sizes(axes, dtypes.int32) for axes in repeated]


def same_as_first(first: Tensor, *others: Any) -> Dims:
    return dims(first)


def same_rank(input: Tensor, for_each_axis: Any, *others: Any) -> Dims:
    if input.ndim is not None:
        return (UNKNOWN,) * input.ndim
    return (UNKNOWN,) * len(np.atleast_1d(known(for_each_axis, partial=True)))


def as_shape(shape: Any, *, least: int = 0) -> Dims:
    """A static input that holds a shape, checked."""
    if not isinstance(shape, tuple) or any(isinstance(size, tuple) for size in shape):
        raise invalid(f"a shape must be a vector, but got {shape}.")
    if any(less(size, least) for size in shape):
        raise invalid(f"the shape {show(shape)} has a negative dimension.")
    return shape


@primitive("Reshape", static=("shape",), on_sizes=True)
def reshape(tensor: Array, shape: Dims) -> Array:
    return tensor.reshape(_fill_in(tensor.shape, shape))


@reshape.shape
def _reshape_shape(tensor: Tensor, shape: Dims) -> Dims:
    return _fill_in((UNKNOWN,) if tensor._dims is None else tensor._dims, shape)


def _fill_in(old: Dims, shape: Any) -> Dims:
    shape = as_shape(shape if isinstance(shape, tuple) else (shape,), least=-1)
    missing = [same(size, -1) for size in shape]
    if sum(missing) > 1:
        raise invalid(f"only one dimension may be -1, but the shape is {show(shape)}.")
    total = product(old)
    if any(missing):
        given = [size for size, is_missing in zip(shape, missing, strict=True) if not is_missing]
        if any(same(size, 0) for size in given):
            # TensorFlow sets the zeros aside on both sides.
            old = tuple(size for size in old if size != 0)
            given = [size for size in given if size != 0]
        filled = product(old) // product(given)
        new = tuple(filled if absent else size for size, absent in zip(shape, missing, strict=True))
    else:
        new = shape
    if differ(total, product(new)):
        raise invalid(f"cannot reshape a tensor with {total} values to the shape {show(shape)}.")
    return new


@reshape.lowering
def _lower_reshape(at: kernel.Element, tensor: kernel.Operand, shape: Dims) -> kernel.Expr:
    """Flattens only the runs of axes that change, which keeps the other indices simple."""
    index: list[Size] = []
    start = 0
    for stop in range(1, len(at.dims) + 1):
        run = at.dims[start:stop]
        remaining = tensor.dims[len(index) :]
        count = len(remaining) if stop == len(at.dims) else _axes_with_size(remaining, product(run))
        if count is not None:
            position = kernel.flatten(at.index[start:stop], run)
            index.extend(kernel.unflatten(position, remaining[:count]))
            start = stop
    return tensor(index + [0] * (len(tensor.dims) - len(index)))


def _axes_with_size(shape: Sequence[Dim], size: Dim) -> int | None:
    return next((count for count in range(len(shape) + 1) if product(shape[:count]) == size), None)


@composite("ExpandDims", static=("axis",))
def expand_dims(input: Tensor, axis: Dim) -> Tensor:
    at = axis_index(axis, rank(input) + 1)
    return reshape(input, (*dims(input)[:at], 1, *dims(input)[at:]))


@composite("Squeeze")
def squeeze(input: Tensor, *, squeeze_dims: tuple[int, ...] = ()) -> Tensor:
    shape = dims(input)
    axes = {axis_index(axis, len(shape)) for axis in squeeze_dims}
    if not axes:
        if UNKNOWN in shape:
            raise NotStatic(input)
        axes = {axis for axis, size in enumerate(shape) if same(size, 1)}
    for axis in axes:
        if differ(shape[axis], 1):
            raise invalid(f"cannot squeeze axis {axis} of the shape {show(shape)}: it is not 1.")
    return reshape(input, [size for axis, size in enumerate(shape) if axis not in axes])


for _op in (reshape, expand_dims, squeeze):
    _op.gradient(lambda call, g: [reshape_like(g, call.inputs[0])])


@composite("PreventGradient")
def prevent_gradient(input: Tensor, *, message: str = "") -> Tensor:
    return input


@prevent_gradient.gradient
def _prevented_gradient(call: Call, g: Tensor) -> Any:
    raise LookupError(f"Gradient explicitly disabled. Reason: {call.attrs['message']}")
