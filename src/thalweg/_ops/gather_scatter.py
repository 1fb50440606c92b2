"""Reading and writing at indices that come from data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import INTEGERS, NUMBERS, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, host, known, primitive, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, axis_index, exact, merge, product
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import in_range, range_message
from thalweg._ops.elementwise import dim_of, reshape_like
from thalweg._ops.movement import inverse

_INDICES = {"indices": INTEGERS}


def _gather_sizes(params: Array, indices: Array, axis: Dim, *, batch_dims: int) -> Any:
    exact_indices = np.array([exact(index) for index in indices.flat], np.int64)
    return gather.function(
        params, exact_indices.reshape(indices.shape), axis, batch_dims=batch_dims
    )


@primitive("GatherV2", own=_INDICES, static=("axis",), on_sizes=_gather_sizes, cost=3)
def gather(params: Array, indices: Array, axis: Dim, *, batch_dims: int = 0) -> Any:
    at = axis_index(axis, params.ndim)
    if indices.size and not 0 <= indices.min() <= indices.max() < params.shape[at]:
        raise invalid(range_message("indices", indices, params.shape[at]))
    places = indices.astype(np.int64)
    shape = (*params.shape[:at], *indices.shape[batch_dims:], *params.shape[at + 1 :])
    if not product(shape):
        return np.empty(shape, params.dtype)
    if not batch_dims:
        return params.take(places, at)
    batch = product(params.shape[:batch_dims])
    table = params.reshape(batch, -1, params.shape[at], product(params.shape[at + 1 :]))
    return np.take_along_axis(table, places.reshape(batch, 1, -1, 1), 2).reshape(shape)


@gather.shape
def _gather_shape(params: Tensor, indices: Tensor, axis: Dim, *, batch_dims: int) -> Dims:
    at = axis_index(axis, rank(params))
    if not 0 <= batch_dims <= min(at, rank(indices)):
        raise invalid(f"batch_dims={batch_dims} exceeds the axis, {at}, or the indices' rank.")
    batch = merge(dims(params)[:batch_dims], dims(indices)[:batch_dims], "the batch dimensions")
    own = dims(params)
    return (*batch, *own[batch_dims:at], *dims(indices)[batch_dims:], *own[at + 1 :])


@gather.precondition
def _has_valid_indices(params: Tensor, indices: Tensor, axis: Dim, *, batch_dims: int) -> Tensor:
    return in_range(indices, dims(params)[axis_index(axis, rank(params))])


def _addressed(
    load: Callable[..., kernel.Load], shape: Dims, index: Any, axis: int, place: kernel.Expr
) -> kernel.Load:
    """The element at `index`, moved to `place` along `axis`. Off the end, nothing is touched."""
    place = kernel.cast(place, int64)
    inside = kernel.both(
        kernel.compute("LessEqual", kernel.constant(0, int64), place, dtype=dtypes.bool_),
        kernel.compute("Less", place, kernel.index_value(shape[axis]), dtype=dtypes.bool_),
    )
    offset = kernel.compute("Mul", place, kernel.index_value(product(shape[axis + 1 :])))
    return load(kernel.flatten(index, shape), offset, inside)


@gather.lowering
def _lower_gather(
    at: kernel.Element,
    params: kernel.Operand,
    indices: kernel.Operand,
    axis: Dim,
    *,
    batch_dims: int,
) -> kernel.Expr:
    axis = axis_index(axis, len(params.dims))
    end = axis + len(indices.dims) - batch_dims
    place = indices([*at.index[:batch_dims], *at.index[axis:end]])
    index = [*at.index[:axis], 0, *at.index[end:]]
    return _addressed(params.stored, params.dims, index, axis, place)


@gather.gradient
def _gather_gradient(call: Call, g: Tensor) -> list[Tensor]:
    params, indices, axis = call.inputs
    batch = call.attrs["batch_dims"]
    if known(axis) == 0:
        return [reshape_like(raw.UnsortedSegmentSum(g, indices, dim_of(params, 0)), params)]
    at = axis_index(known(axis), rank(params))
    end = at + rank(indices) - batch
    sizes = [dim_of(params, other) for other in range(rank(params))]
    # Each batch entry gets its own run of segments, and the gathered axis comes first.
    count = product(sizes[:batch])
    runs = raw.Reshape(raw.Range(0, count, 1), sizes[:batch] + [1] * (end - at))
    segments = cast(indices, int64) + cast(runs, int64) * raw.Cast(sizes[at], DstT=int64)
    order = [*range(batch), *range(at, end), *range(batch, at), *range(end, rank(call.output))]
    summed = raw.UnsortedSegmentSum(raw.Transpose(g, order), segments, count * sizes[at])
    layout = [*range(batch), at, *range(batch, at), *range(at + 1, rank(params))]
    return [raw.Transpose(raw.Reshape(summed, [sizes[a] for a in layout]), inverse(layout))]


_UFUNCS = {
    "AddV2": np.add,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "LogicalOr": np.logical_or,
}


@primitive("_Scatter", own=_INDICES)
def scatter(
    tensor: Array, indices: Array, updates: Array, *, axis: int, combine: str | None
) -> Array:
    """Writes slices along `axis`, in order, or combines them. Indices out of range are skipped."""
    result = tensor.copy()
    places = indices.astype(np.int64).reshape(-1)
    kept = (places >= 0) & (places < tensor.shape[axis])
    slices = updates.reshape(*tensor.shape[:axis], len(places), *tensor.shape[axis + 1 :])
    target: Any = (*[slice(None)] * axis, places[kept])
    if combine is None:
        result[target] = slices.compress(kept, axis)
    else:
        _UFUNCS[combine].at(result, target, slices.compress(kept, axis))
    return result


@scatter.shape
def _scatter_shape(
    tensor: Tensor, indices: Tensor, updates: Tensor, *, axis: int, **_: Any
) -> Dims:
    expected = (*dims(tensor)[:axis], *dims(indices), *dims(tensor)[axis + 1 :])
    merge(dims(updates), expected, "the shape of the updates and the one that the indices imply")
    return dims(tensor)


@scatter.lowering
def _lower_scatter(
    at: kernel.Element,
    tensor: kernel.Operand,
    indices: kernel.Operand,
    updates: kernel.Operand,
    *,
    axis: int,
    combine: str | None,
) -> kernel.Update:
    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        axes, index = kernel.new_axes(updates.dims)
        which = index[axis : axis + len(indices.dims)]
        start = [*index[:axis], 0, *index[axis + len(which) :]]
        target = _addressed(result, at.dims, start, axis, indices(which))
        value = updates(index)
        if combine is not None:
            value = kernel.compute(combine, target, value)
        # Two indices may be equal, so their updates run in order.
        serial = frozenset(axis for axis in axes if axis.value in which)
        return kernel.Kernel(axes, (kernel.Store(target, value),), serial)

    is_one_row = axis == 0 and not indices.dims and combine is None
    return kernel.Update(build, starts_from_input=True, is_dense=is_one_row)


@host("Where", types=NUMBERS | dtypes.BOOLEAN, returns=int64)
def nonzero(condition: EagerTensor) -> Tensor:
    return EagerTensor(np.argwhere(condition._value), int64)


nonzero.shape(lambda condition: (UNKNOWN, UNKNOWN if condition._dims is None else rank(condition)))
