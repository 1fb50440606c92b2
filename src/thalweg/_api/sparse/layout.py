"""Rearranging sparse tensors."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, overload
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import (
    as_index,
    count_to,
    ensure,
    ids_to_lengths,
    length,
    positive_axis,
    static_int,
    take,
    true_positions,
)
from thalweg._ops.sparse import joining
from thalweg._structures.sparse import SparseTensor, as_sparse, shape_from


def _is_axis(sparse: SparseTensor, axis: Any) -> Tensor:
    """A mask over the axes that marks one. It needs no static rank."""
    depth = length(sparse.dense_shape)
    if sparse.shape.rank is not None and static_int(axis) is not None:
        axis = positive_axis(static_int(axis), sparse.shape.rank)
    return raw.Equal(count_to(depth), as_index(axis) % depth)


@export("sparse.reorder")
def reorder(sp_input: Any, name: Any = None) -> SparseTensor:
    """Sorts the entries into row-major order, which most functions expect."""
    indices, values = raw.SparseReorder(*as_sparse(sp_input)._components())
    return SparseTensor(indices, values, sp_input.dense_shape)


@export("sparse.reshape")
def reshape(sp_input: Any, shape: Any, name: Any = None) -> SparseTensor:
    x, sizes = as_sparse(sp_input), as_index(shape)
    indices, dense_shape = raw.SparseReshape(x.indices, x.dense_shape, sizes)
    old, new = x.shape, shape_from(sizes)
    if (
        old.is_fully_defined()
        and new.is_fully_defined()
        and old.num_elements() != new.num_elements()
    ):
        raise ValueError(f"Cannot reshape a sparse tensor of shape {old} to {new}.")
    result = SparseTensor(indices, x.values, dense_shape)
    result.set_shape(new)
    return result


@export("sparse.transpose")
def transpose(sp_input: Any, perm: Any = None, name: Any = None) -> SparseTensor:
    x = as_sparse(sp_input)
    axes = count_to(length(x.dense_shape))
    order = axes[::-1] if perm is None else as_index(perm)
    message = "`perm` must name each axis once."
    ensure(raw.Equal(ids_to_lengths(order, length(axes)), 1), message)
    return reorder(SparseTensor(take(x.indices, order, 1), x.values, take(x.dense_shape, order)))


@export("sparse.expand_dims")
def expand_dims(sp_input: Any, axis: Any = None, name: Any = None) -> SparseTensor:
    x, axis = as_sparse(sp_input), -1 if axis is None else axis
    if x.shape.rank is not None and static_int(axis) is not None:
        at: Any = positive_axis(static_int(axis), x.shape.rank + 1)
    else:
        at = as_index(axis) % (length(x.dense_shape) + 1)
    column = raw.Fill([length(x.values), 1], as_index(0))
    indices = raw.ConcatV2([x.indices[:, :at], column, x.indices[:, at:]], 1)
    shape = raw.ConcatV2([x.dense_shape[:at], [1], x.dense_shape[at:]], 0)
    return SparseTensor(indices, x.values, shape)


@export("sparse.concat")
def concat(
    axis: Any, sp_inputs: Any, expand_nonconcat_dims: bool = False, name: Any = None
) -> SparseTensor:
    """With `expand_nonconcat_dims`, the other axes may differ, and take their largest size."""
    if not isinstance(sp_inputs, list | tuple) or not sp_inputs:
        raise TypeError(f"`sp_inputs` must be a list of SparseTensors, but is {sp_inputs!r}.")
    parts = list(map(as_sparse, sp_inputs))
    is_axis = _is_axis(parts[0], axis)
    if len({part.shape.rank for part in parts} - {None}) > 1:
        raise ValueError(f"The ranks must match, but the shapes are {[x.shape for x in parts]}.")
    indices, values, shapes = zip(*(part._components() for part in parts), strict=True)
    joined = SparseTensor(
        *joining.joined(indices, values, shapes, is_axis, expands=expand_nonconcat_dims)
    )
    if all(part.shape for part in parts) and static_int(axis) is not None:
        joined.set_shape(_joined_shape(parts, int(axis), expand_nonconcat_dims))
    return reorder(joined)


def _joined_shape(parts: list[SparseTensor], axis: int, expands: bool) -> TensorShape:
    shape: list[int | None] = []
    for at, sizes in enumerate(zip(*(part.shape for part in parts), strict=True)):
        is_joined = at == axis % len(parts[0].shape)
        if None in sizes and (is_joined or expands):
            shape.append(None)
        else:
            shape.append(sum(sizes) if is_joined else max(set(sizes) - {None}, default=None))
    return TensorShape(shape)


@export("sparse.slice")
def slice_(sp_input: Any, start: Any, size: Any, name: Any = None) -> SparseTensor:
    parts = as_sparse(sp_input)._components()
    return SparseTensor(*raw.SparseSlice(*parts, as_index(start), as_index(size)))


@export("sparse.split")
def split(
    sp_input: Any = None, num_split: Any = None, axis: Any = None, name: Any = None
) -> list[SparseTensor]:
    """If the size does not divide evenly, the first parts are one longer."""
    if num_split is None or axis is None:
        raise ValueError("tf.sparse.split needs `num_split` and `axis`.")
    x = as_sparse(sp_input)
    pieces = joining.pieces(x.indices, x.values, x.dense_shape, _is_axis(x, axis), num_split)
    return [SparseTensor(*piece) for piece in pieces]


@export("sparse.retain")
def retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    x, mask = as_sparse(sp_input), convert(to_retain, hint=dtypes.bool_)
    mask.shape.assert_is_compatible_with(x.values.shape)
    kept = true_positions(mask)
    return SparseTensor(take(x.indices, kept), take(x.values, kept), x.dense_shape)


@export("sparse.reset_shape")
def reset_shape(sp_input: Any, new_shape: Any = None) -> SparseTensor:
    """Enlarges the shape. Without a `new_shape`, shrinks it as far as the entries allow."""
    x = as_sparse(sp_input)
    if new_shape is None:
        return SparseTensor(x.indices, x.values, raw.Maximum(raw.Max(x.indices, 0), -1) + 1)
    shape = as_index(new_shape)
    shape.shape.assert_is_compatible_with(x.dense_shape.shape)
    is_larger, message = raw.All(shape >= x.dense_shape, 0), "`new_shape` must not shrink an axis."
    if static_int(is_larger) == 0:
        raise ValueError(message)
    ensure(is_larger, message)
    return SparseTensor(x.indices, x.values, shape)


@export("sparse.fill_empty_rows")
def fill_empty_rows(
    sp_input: Any, default_value: Any, name: Any = None
) -> tuple[SparseTensor, Tensor]:
    """Puts a value at the start of each empty row, and also tells which those were."""
    parts = as_sparse(sp_input)._components()
    indices, values, was_empty, _ = raw.SparseFillEmptyRows(*parts, default_value)
    return SparseTensor(indices, values, sp_input.dense_shape), was_empty


@overload("shape")
def _shape(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if not isinstance(input, SparseTensor):
        return NotImplemented
    return cast(input.dense_shape, as_dtype(out_type or dtypes.int32))


@overload("size")
def _size(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if not isinstance(input, SparseTensor):
        return NotImplemented
    return raw.Prod(_shape(input, out_type), 0)


@overload("rank")
def _rank(input: Any, name: Any = None) -> Any:
    return raw.Size(input.dense_shape) if isinstance(input, SparseTensor) else NotImplemented
