"""Values on their way into and out of a cluster, as trees of plain arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._compiler.dense_lists import DenseList
from thalweg._core import dtypes
from thalweg._core.resident import on_host, tensor_of
from thalweg._core.sizes import UNKNOWN
from thalweg._core.symbolic import Polynomial
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, unwrap, wrap


class PackedList(NamedTuple):
    """A tensor list laid out as `DenseList` expects."""

    size: Array
    capacity: int
    items: PackedList | Array | None


class _Ragged(Exception):
    """The elements of a list have no dense form."""


def pack_list(handle: Tensor) -> PackedList | None:
    """None for a variant that is no list, or whose elements differ in shape."""
    try:
        packed: PackedList = _pack(handle)
    except _Ragged:
        return None
    return packed


def _pack(tensor: Tensor | None) -> Any:
    if tensor is None:
        return None
    if tensor.dtype is not dtypes.variant:
        return tensor._value
    items = unwrap(tensor)
    if tensor._content is None:
        raise _Ragged
    return PackedList(
        np.array(len(items), np.int32), len(items), _stack(list(map(_pack, items)), 0)
    )


def _stack(trees: Sequence[Any], padded_axes: int) -> Any:
    """Stacks trees along a new axis. Their first `padded_axes` are capacities, and may differ."""
    present = [tree for tree in trees if tree is not None]
    if not present:
        return None
    if isinstance(present[0], PackedList):
        sizes = _stack([tree and tree.size for tree in trees], padded_axes)
        items = _stack([tree and tree.items for tree in trees], padded_axes + 1)
        return PackedList(sizes, max(tree.capacity for tree in present), items)
    if len({array.shape[padded_axes:] for array in present}) > 1 or present[0].dtype == object:
        raise _Ragged
    shape = np.max([array.shape for array in present], 0).astype(int)
    stacked = np.zeros((len(trees), *shape), present[0].dtype)
    for at, array in enumerate(trees):
        if array is not None:
            stacked[at : at + 1][:, *map(slice, array.shape)] = array
    return stacked


def layout(tree: Any, sizes: list[int], arrays: list[Array]) -> Any:
    """Appends a tree's sizes and arrays, and returns whatever else there is to know about it."""
    if isinstance(tree, PackedList):
        sizes.append(tree.capacity)
        return layout(tree.size, sizes, arrays), layout(tree.items, sizes, arrays)
    if tree is None:
        return None
    sizes.extend(tree.shape)
    arrays.append(tree)
    return tree.ndim


def unpack(template: Any, arrays: Iterator[Array]) -> Tensor:
    """The eager tensor for a compiled value, given an array for each of its leaves."""
    if not isinstance(template, DenseList):
        return tensor_of(next(arrays), template.dtype)
    tree = _tree(template, map(on_host, arrays))
    return _as_tensor(tree, Spec(template.dtype, None, None, template._content), ())


def _tree(template: Any, arrays: Iterator[Array]) -> Any:
    if isinstance(template, DenseList):
        return PackedList(next(arrays), 0, _tree(template.items, arrays))
    return None if template is None else next(arrays)


def _as_tensor(tree: Any, spec: Spec, index: tuple[int, ...]) -> Any:
    if not isinstance(tree, PackedList):
        return None if tree is None else EagerTensor(tree[(*index, ...)], spec.dtype)
    assert spec.content is not None
    rows = range(tree.size[index])
    items = tuple(_as_tensor(tree.items, spec.content, (*index, row)) for row in rows)
    return wrap(items, dtypes.variant, _concrete(spec.content, tree.items))


def _concrete(element: Spec, stacked: Any) -> Spec:
    """A symbolic size means nothing outside its cluster."""
    if element.content is not None:
        return element._replace(content=_concrete(element.content, stacked and stacked.items))
    if element.dims is None:
        return element
    sizes = [
        (UNKNOWN if stacked is None else stacked.shape[at]) if isinstance(x, Polynomial) else x
        for at, x in enumerate(element.dims, -len(element.dims))
    ]
    return element._replace(dims=tuple(sizes))
