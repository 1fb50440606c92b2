"""Functions that give or take the shape of a ragged tensor."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, export_all, overload
from thalweg._api.ragged.elementwise import has_ragged
from thalweg._core import dtypes
from thalweg._core.registry import raw
from thalweg._ops.index_math import ensure_equal
from thalweg._structures.ragged import as_ragged_or_dense
from thalweg._structures.ragged.broadcast import broadcast_flat
from thalweg._structures.ragged.shape import DynamicRaggedShape
from thalweg._structures.ragged.tensor import assembled, flat

export_all({"experimental.DynamicRaggedShape": DynamicRaggedShape})


def _as_shape(shape: Any) -> DynamicRaggedShape:
    return shape if isinstance(shape, DynamicRaggedShape) else DynamicRaggedShape([], shape)


@overload("shape")
def _shape(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if not has_ragged(input):
        return NotImplemented
    return DynamicRaggedShape.from_tensor(input, out_type or dtypes.int32)


def _filler(path: str, parameter: str) -> None:
    @overload(path)
    def function(*args: Any, **kwargs: Any) -> Any:
        shape = args[0] if args else kwargs.pop(parameter)
        if not isinstance(shape, DynamicRaggedShape):
            return NotImplemented
        values = EXPORTS[path](shape.inner_shape, *args[1:], **kwargs)
        return assembled(values, shape.row_partitions)


_filler("zeros", "shape")
_filler("ones", "shape")
_filler("fill", "dims")


@overload("reshape")
def _reshape(tensor: Any, shape: Any, name: Any = None) -> Any:
    if not has_ragged(tensor) and not isinstance(shape, DynamicRaggedShape):
        return NotImplemented
    target = _as_shape(shape)
    return assembled(raw.Reshape(flat(tensor), target.inner_shape), target.row_partitions)


def _blank(shape: DynamicRaggedShape) -> Any:
    return assembled(raw.Fill(shape.inner_shape, False), shape.row_partitions)


def _stretched(value: Any, other: Any) -> Any:
    """`value`, broadcast against `other`."""
    (ours, theirs), nested = broadcast_flat([value, other])
    shape = raw.BroadcastArgs(raw.Shape(ours), raw.Shape(theirs))
    return assembled(raw.BroadcastTo(ours, shape), nested)


@overload("broadcast_to")
def _broadcast_to(input: Any, shape: Any, name: Any = None) -> Any:
    if not isinstance(shape, DynamicRaggedShape) or not shape.row_partitions:
        return NotImplemented
    blank = _blank(shape)
    result = _stretched(as_ragged_or_dense(input), blank)
    message = f"Cannot broadcast to {shape}."
    ensure_equal(result.bounding_shape(out_type=shape.dtype), blank.bounding_shape(), message)
    return result


@overload("broadcast_dynamic_shape")
def _broadcast_shapes(shape_x: Any, shape_y: Any) -> Any:
    blanks = [_blank(_as_shape(shape)) for shape in (shape_x, shape_y)]
    return DynamicRaggedShape.from_tensor(_stretched(*blanks))
