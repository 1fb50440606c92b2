"""Rearranging ragged tensors."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from thalweg._api.exports import EXPORTS, export, overload
from thalweg._api.ragged.elementwise import has_ragged
from thalweg._core import dtypes
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.index_math import as_index, ensure, length, positive_axis
from thalweg._structures.base import Structure
from thalweg._structures.ragged import RaggedTensor, as_ragged_or_dense
from thalweg._structures.ragged.joining import concatenated, expanded, tiled
from thalweg._structures.ragged.tensor import Value, partitions, row_count


def _alike(values: Any) -> tuple[list[Value], int | None]:
    """Tensors of one dtype and one rank, and that rank."""
    given = list(values) if isinstance(values, list | tuple) else [values]
    if not given:
        raise ValueError("At least one tensor is needed.")
    example = first_tensor(given)
    parts = [as_ragged_or_dense(x, None if example is None else example.dtype) for x in given]
    ranks = {part.shape.rank for part in parts} - {None}
    if len(ranks) > 1:
        raise ValueError(f"The ranks must match, but the shapes are {[x.shape for x in parts]}.")
    return parts, next(iter(ranks), None)


def known_axes(axis: Any, rank: int | None) -> list[int]:
    known = constant_value(axis) if isinstance(axis, Tensor) else axis
    if known is None:
        raise ValueError("The axes of a ragged tensor must be given, and known while it is traced.")
    return [positive_axis(each, rank) for each in np.ravel(known).tolist()]


@overload("concat")
def _concat(values: Any, axis: Any, name: Any = None) -> Any:
    if not has_ragged(*(values if isinstance(values, list | tuple) else [values])):
        return NotImplemented
    parts, rank = _alike(values)
    return parts[0] if len(parts) == 1 else concatenated(parts, *known_axes(axis, rank))


@export("ragged.stack")
def stack(values: Any, axis: int = 0, name: Any = None) -> Value:
    """Stacks tensors that may differ in their sizes from `axis` on."""
    parts, rank = _alike(values)
    axis = positive_axis(axis, None if rank is None else rank + 1)
    # Dense parts get ragged axes, unless the new axis is the last and so they cannot differ.
    least = 0 if has_ragged(*parts) or axis == rank else max(axis + 1, min(rank or 1, 2))
    return concatenated([expanded(part, axis) for part in parts], axis, least)


@overload("stack")
def _stack(values: Any, axis: int = 0, name: Any = None) -> Any:
    if isinstance(values, RaggedTensor):
        values = list(values)
    elif not isinstance(values, list | tuple) or not has_ragged(*values):
        return NotImplemented
    return stack(values, axis)


@overload("tile")
def _tile(input: Any, multiples: Any, name: Any = None) -> Any:
    if not has_ragged(input):
        return NotImplemented
    counts = as_index(multiples)
    counts.shape.assert_is_compatible_with([input.shape.rank])
    return tiled(input, counts)


@overload("expand_dims")
def _expand_dims(input: Any, axis: Any, name: Any = None) -> Any:
    if not has_ragged(input):
        return NotImplemented
    rank = input.shape.rank
    return expanded(input, *known_axes(axis, None if rank is None else rank + 1))


def _squeezed(value: Value, axis: int) -> Value:
    nested = partitions(value)
    if axis > len(nested):
        inner = raw.Squeeze(value.flat_values, squeeze_dims=(axis - len(nested),))
        return value.with_flat_values(inner)
    sizes = nested[axis - 1].row_lengths() if axis else row_count(value)
    ensure(raw.Equal(sizes, 1), f"Cannot squeeze axis {axis}: its size is not 1 everywhere.")
    if not nested:
        return raw.Squeeze(value, squeeze_dims=(0,))
    if axis < 2:
        return value.values
    return value.with_values(_squeezed(value.values, axis - 1))


@overload("squeeze")
def _squeeze(input: Any, axis: Any = None, name: Any = None) -> Any:
    if not has_ragged(input):
        return NotImplemented
    for each in sorted(set(known_axes(axis, input.shape.rank)), reverse=True):
        input = _squeezed(input, each)
    return input


@overload("reverse")
def _reverse(tensor: Any, axis: Any, name: Any = None) -> Any:
    if not has_ragged(tensor):
        return NotImplemented
    axes = known_axes(axis, tensor.shape.rank)
    key = [slice(None, None, -1 if at in axes else None) for at in range(max(axes, default=0) + 1)]
    return tensor[tuple(key)]


def _uniform_size(value: RaggedTensor, axis: int) -> Tensor:
    nested = partitions(value)
    if axis > len(nested):
        return length(value.flat_values, axis - len(nested))
    size = nested[axis - 1].uniform_row_length() if axis else row_count(value)
    if size is None:
        raise ValueError(f"Cannot split axis {axis}, because it is ragged.")
    return as_index(size)


@overload("split")
def _split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: Any = None
) -> Any:
    if not has_ragged(value):
        return NotImplemented
    (at,) = known_axes(axis, value.shape.rank)
    # Splitting a stand-in for the axis checks the sizes, and works out the one given as -1.
    stand_in = raw.Fill([_uniform_size(value, at)], False)
    sizes = map(length, EXPORTS["split"](stand_in, num_or_size_splits, 0, num))
    bounds = pairwise(accumulate(sizes, initial=as_index(0)))
    return [value[(*[slice(None)] * at, slice(*pair))] for pair in bounds]


@overload("one_hot")
def _one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: Any = None,
) -> Any:
    if not has_ragged(indices):
        return NotImplemented
    inner = -1
    if axis not in (None, -1):
        inner = positive_axis(axis, len(indices.shape) + 1) - indices.ragged_rank
        if inner <= 0:
            raise ValueError(f"`axis` must come after the ragged axes, but is {axis}.")
    encoded = EXPORTS["one_hot"](indices.flat_values, depth, on_value, off_value, inner, dtype)
    return indices.with_flat_values(encoded)


def _without_change(path: str) -> None:
    @overload(path)
    def function(input: Any, name: Any = None) -> Any:
        if not isinstance(input, Structure):
            return NotImplemented
        return input._with_gradient(EXPORTS[path](input._gradient_part()))


_without_change("identity")
_without_change("stop_gradient")


@overload("size")
def _size(input: Any, out_type: Any = None, name: Any = None) -> Any:
    if not has_ragged(input):
        return NotImplemented
    return raw.Size(input.flat_values, out_type=as_dtype(out_type or dtypes.int32))


@overload("rank")
def _rank(input: Any, name: Any = None) -> Any:
    return raw.Rank(input.flat_values) + input.ragged_rank if has_ragged(input) else NotImplemented


@overload("image.resize")
def _resize(images: Any, size: Any, method: str = "bilinear", *args: Any, **kwargs: Any) -> Any:
    """Images of different sizes become one dense batch."""
    if not has_ragged(images):
        return NotImplemented
    if images.shape.rank != 4:
        raise ValueError(f"Ragged images must have rank 4, but have the shape {images.shape}.")

    def resized(image: Value) -> Tensor:
        dense = image.to_tensor() if isinstance(image, RaggedTensor) else convert(image)
        return EXPORTS["image.resize"](dense, size, method, *args, **kwargs)

    dtype = images.dtype if method == "nearest" else dtypes.float32
    return EXPORTS["map_fn"](resized, images, fn_output_signature=dtype)
