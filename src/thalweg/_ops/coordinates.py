"""Gathering and scattering at coordinates, which index several axes at once."""

from __future__ import annotations

from typing import Any

from thalweg._core import dtypes
from thalweg._core.dtypes import BOOLEAN, INTEGERS, NUMBERS, REALS, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, Op, composite, known, raw
from thalweg._core.sizes import Dims, exact, product, show
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import in_range, require, require_in_range
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import shape_of
from thalweg._ops.gather_scatter import gather, scatter
from thalweg._ops.shape import same_as_first

_INDICES = {"indices": INTEGERS}
_ADDABLE = NUMBERS | BOOLEAN | {dtypes.string}


def flat_indices(shape: Dims, indices: Tensor, policy: str) -> tuple[Tensor, Dims]:
    """Turns coordinates into positions along one axis, and gives the shape that has that axis.

    Bad coordinates that the policy ignores get the position just past the end.
    """
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise invalid(f"`bad_indices_policy` must be DEFAULT, ERROR or IGNORE, not {policy!r}.")
    if not rank(indices) or exact(dims(indices)[-1]) > len(shape):
        raise invalid(f"indices of shape {show(dims(indices))} do not fit the shape {show(shape)}.")
    depth = exact(dims(indices)[-1])
    count = product(shape[:depth])
    flat = zeros(dims(indices)[:-1], int64)
    columns = raw.Unpack(cast(indices, int64), num=depth, axis=-1)
    for axis, column in enumerate(columns):
        flat = flat * shape[axis] + column
    for axis, column in enumerate(columns):
        if policy == "IGNORE":
            flat = raw.SelectV2(in_range(column, shape[axis]), flat, count)
        else:
            require_in_range(f"on axis {axis} of {show(shape)}, indices", column, shape[axis])
    return flat, (count, *shape[depth:])


@composite("GatherNd", own=_INDICES)
def gather_nd(params: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    flat, shape = flat_indices(dims(params), indices, bad_indices_policy)
    table = raw.Reshape(params, shape)
    if bad_indices_policy == "IGNORE":
        table = raw.ConcatV2([table, zeros((1, *shape[1:]), table.dtype)], 0)
    return gather(table, flat, 0)


@gather_nd.gradient
def _gather_nd_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [scatter_nd(call.inputs[1], g, shape_of(call.inputs[0]), **call.attrs)]


def _tensor_scatter(name: str, combine: str | None, types: Any) -> Op:
    @composite(name, own=_INDICES, types=types)
    def op(
        tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
    ) -> Tensor:
        flat, shape = flat_indices(dims(tensor), indices, bad_indices_policy)
        how = "LogicalOr" if combine and tensor.dtype.is_bool else combine
        result = scatter(raw.Reshape(tensor, shape), flat, updates, axis=0, combine=how)
        return raw.Reshape(result, dims(tensor))

    op.partial_shape(same_as_first)
    return op


scatter_update = _tensor_scatter("TensorScatterUpdate", None, None)
scatter_add = _tensor_scatter("TensorScatterAdd", "AddV2", _ADDABLE)
scatter_min = _tensor_scatter("TensorScatterMin", "Minimum", REALS)
scatter_max = _tensor_scatter("TensorScatterMax", "Maximum", REALS)


@composite("TensorScatterSub", own=_INDICES, types=NUMBERS)
def scatter_subtract(
    tensor: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    return scatter_add(tensor, indices, -updates, bad_indices_policy=bad_indices_policy)


scatter_subtract.partial_shape(same_as_first)
scatter_add.gradient(lambda call, g: [g, None, lambda: gather_nd(g, call.inputs[1], **call.attrs)])


@scatter_update.gradient
def _scatter_update_gradient(call: Call, g: Tensor) -> list[Any]:
    _, indices, updates = call.inputs
    return [
        lambda: scatter_update(g, indices, raw.ZerosLike(updates), **call.attrs),
        None,
        lambda: gather_nd(g, indices, **call.attrs),
    ]


@scatter_min.gradient
@scatter_max.gradient
def _scatter_extreme_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    """Values that tie share the gradient equally."""
    tensor, indices, updates = call.inputs
    is_kept = cast(raw.Equal(tensor, call.output), g.dtype)
    is_taken = cast(raw.Equal(updates, gather_nd(call.output, indices, **call.attrs)), g.dtype)
    share = g / scatter_add(is_kept, indices, is_taken, **call.attrs)
    return [is_kept * share, None, is_taken * gather_nd(share, indices, **call.attrs)]


@composite("ScatterNd", own=_INDICES, static=("shape",), types=_ADDABLE)
def scatter_nd(
    indices: Tensor, updates: Tensor, shape: Dims, *, bad_indices_policy: str = ""
) -> Tensor:
    empty = zeros(shape, updates.dtype)
    return scatter_add(empty, indices, updates, bad_indices_policy=bad_indices_policy)


@scatter_nd.partial_shape
def _requested_shape(indices: Tensor, updates: Tensor, shape: Any) -> Dims:
    sizes = known(shape, partial=True)
    return sizes if isinstance(sizes, tuple) else (sizes,)


scatter_nd.gradient(lambda call, g: [None, gather_nd(g, call.inputs[0], **call.attrs)])


@composite("UnravelIndex", types=dtypes.INDICES)
def unravel_index(indices: Tensor, dims: Tensor) -> Tensor:
    if rank(dims) != 1 or rank(indices) > 1:
        raise invalid(f"expected vectors, but got the shapes {indices.shape} and {dims.shape}.")
    require(dims > 0, lambda: f"every dimension must be positive, but they are {dims._value}.")
    sizes = raw.ExpandDims(dims, 1) if rank(indices) else dims
    sizes, flat = cast(sizes, int64), cast(indices, int64)
    is_inside = (flat >= 0) & (flat < raw.Prod(sizes, 0))
    require(is_inside, lambda: f"an index is out of bounds for the shape {dims._value}.")
    strides = raw.Cumprod(sizes, 0, exclusive=True, reverse=True)
    return cast(flat // strides % sizes, indices.dtype)
