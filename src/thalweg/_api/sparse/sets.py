"""`tf.sets`. The last axis of a tensor holds a set, and results are sparse and sorted."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._structures.sparse import SparseTensor, as_sparse


def _combined(a: Any, b: Any, operation: str, validate_indices: bool) -> SparseTensor:
    if isinstance(a, SparseTensor) and not isinstance(b, SparseTensor):
        swapped = {"a-b": "b-a", "b-a": "a-b"}.get(operation, operation)
        return _combined(b, a, swapped, validate_indices)
    sides = [x._components() if isinstance(x, SparseTensor) else [convert(x)] for x in (a, b)]
    kinds = ["Dense" if len(side) == 1 else "Sparse" for side in sides]
    found = [side[len(side) // 2].dtype for side in sides]
    if found[0] is not found[1] or found[0].is_floating:
        raise TypeError(f"Sets must hold integers or strings of one dtype, but hold {found}.")
    op = getattr(raw, f"{kinds[0]}To{kinds[1]}SetOperation")
    parts = op(*sides[0], *sides[1], set_operation=operation, validate_indices=validate_indices)
    return SparseTensor(*parts)


@export("sets.union")
def union(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "union", validate_indices)


@export("sets.intersection")
def intersection(a: Any, b: Any, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "intersection", validate_indices)


@export("sets.difference")
def difference(a: Any, b: Any, aminusb: bool = True, validate_indices: bool = True) -> SparseTensor:
    return _combined(a, b, "a-b" if aminusb else "b-a", validate_indices)


@export("sets.size")
def size(a: Any, validate_indices: bool = True) -> Tensor:
    return raw.SetSize(*as_sparse(a)._components(), validate_indices=validate_indices)
