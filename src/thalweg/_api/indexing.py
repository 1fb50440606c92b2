"""Slicing, gathering and scattering."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert, first_tensor
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops import operators
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


def _indices(indices: Any) -> Tensor:
    """An empty list would otherwise become a float tensor."""
    return convert(indices, hint=dtypes.int64)


@export("slice")
def slice_(input_: Any, begin: Any, size: Any, name: Any = None) -> Tensor:
    return raw.Slice(input_, _indices(begin), size)


@export("strided_slice")
def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    var: Any = None,
    name: Any = None,
) -> Tensor:
    refuse("tf.strided_slice", var=var)
    return raw.StridedSlice(
        input_,
        _indices(begin),
        _indices(end),
        raw.OnesLike(_indices(begin)) if strides is None else strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def _with_batch_coordinates(indices: Tensor, batch_dims: int) -> Tensor:
    """Puts each index's own place in the batch in front of its coordinates."""
    if indices.ndim is None or not 0 <= batch_dims < indices.ndim:
        raise ValueError(f"batch_dims={batch_dims} must be below the rank of {indices!r}.")
    sizes = [dim_of(indices, axis) for axis in range(indices.ndim - 1)]
    columns = []
    for axis in range(batch_dims):
        places = cast(raw.Range(0, sizes[axis], 1), indices.dtype)
        along = raw.Reshape(places, [sizes[axis], *[1] * (len(sizes) - axis)])
        columns.append(raw.BroadcastTo(along, [*sizes, 1]))
    return raw.ConcatV2([*columns, indices], -1)


@export("gather_nd")
def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: Any = None, bad_indices_policy: str = ""
) -> Tensor:
    table, places, batch = convert(params), _indices(indices), int(batch_dims)
    if batch:
        table.shape[:batch].assert_is_compatible_with(places.shape[:batch])
        places = _with_batch_coordinates(places, batch)
    return raw.GatherNd(table, places, bad_indices_policy=bad_indices_policy)


@export("boolean_mask")
def boolean_mask(
    tensor: Any, mask: Any, axis: int | None = None, name: Any = "boolean_mask"
) -> Tensor:
    is_kept = cast(convert(mask), dtypes.bool_)
    return operators.boolean_mask(convert(tensor), is_kept, axis or 0)


@export("scatter_nd")
def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: Any = None
) -> Tensor:
    return raw.ScatterNd(_indices(indices), updates, shape, bad_indices_policy=bad_indices_policy)


@export("tensor_scatter_nd_update")
def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: Any = None) -> Tensor:
    return raw.TensorScatterUpdate(tensor, _indices(indices), updates)


def _tensor_scatter(op: Any) -> Any:
    def function(
        tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: Any = None
    ) -> Tensor:
        return op(tensor, _indices(indices), updates, bad_indices_policy=bad_indices_policy)

    return function


for _name in ("add", "sub", "min", "max"):
    _op = getattr(raw, f"TensorScatter{_name.title()}")
    export_function(_tensor_scatter(_op), f"tensor_scatter_nd_{_name}")


@export("unravel_index")
def unravel_index(indices: Any, dims: Any, name: Any = None) -> Tensor:
    return raw.UnravelIndex(indices, dims)


@export("math.invert_permutation")
def invert_permutation(x: Any, name: Any = None) -> Tensor:
    return raw.InvertPermutation(x)


@export("dynamic_partition")
def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: Any = None
) -> list[Tensor]:
    return list(raw.DynamicPartition(data, _indices(partitions), num_partitions=num_partitions))


@export("dynamic_stitch")
def dynamic_stitch(indices: Any, data: Any, name: Any = None) -> Tensor:
    places, values = [_indices(each) for each in indices], list(data)
    if not places or len(places) != len(values):
        raise ValueError(f"Got {len(places)} tensors of indices for {len(values)} of data.")
    dtype = convert(values[0] if first_tensor(values) is None else first_tensor(values)).dtype
    return raw.DynamicStitch([*places, *(convert(value, dtype) for value in values)])
