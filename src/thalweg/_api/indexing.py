"""Slicing, gathering and scattering."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops import operators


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


@export("gather_nd")
def gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: Any = None, bad_indices_policy: str = ""
) -> Tensor:
    refuse(
        "tf.gather_nd", batch_dims=batch_dims or None, bad_indices_policy=bad_indices_policy or None
    )
    return raw.GatherNd(params, _indices(indices))


@export("boolean_mask")
def boolean_mask(
    tensor: Any, mask: Any, axis: int | None = None, name: Any = "boolean_mask"
) -> Tensor:
    return operators.boolean_mask(convert(tensor), convert(mask), axis or 0)


@export("scatter_nd")
def scatter_nd(indices: Any, updates: Any, shape: Any, name: Any = None) -> Tensor:
    return raw.ScatterNd(_indices(indices), updates, shape)


@export("tensor_scatter_nd_update")
def tensor_scatter_nd_update(tensor: Any, indices: Any, updates: Any, name: Any = None) -> Tensor:
    return raw.TensorScatterUpdate(tensor, _indices(indices), updates)


@export("tensor_scatter_nd_add")
def tensor_scatter_nd_add(tensor: Any, indices: Any, updates: Any, name: Any = None) -> Tensor:
    return raw.TensorScatterAdd(tensor, _indices(indices), updates)


@export("math.unsorted_segment_sum")
def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: Any = None
) -> Tensor:
    return raw.UnsortedSegmentSum(data, _indices(segment_ids), num_segments)
