"""Set operations. The last axis of a tensor holds a set, and the others say which."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, rank
from thalweg._ops.sparse.entries import (
    SPARSE,
    entry_dims,
    index_inputs,
    require_inside,
    require_ordered,
    static_rank,
)

_MEMBERS = dtypes.INTEGERS | {dtypes.string}
_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": lambda in_a, in_b: in_a & ~in_b,
    "b-a": lambda in_a, in_b: in_b & ~in_a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


class _Sets(NamedTuple):
    """Each member, and the coordinates of its set among those of `shape`."""

    owners: Array
    members: Array
    shape: tuple[int, ...]


def _checked(sets: _Sets) -> _Sets:
    if not sets.shape:
        raise invalid("a tensor of sets must have at least two dimensions.")
    return sets


def _of_dense(tensor: EagerTensor) -> _Sets:
    array = np.atleast_1d(tensor._value)
    owners = np.argwhere(np.ones(array.shape, bool))[:, :-1]
    return _checked(_Sets(owners, array.reshape(-1), array.shape[:-1]))


def _of_sparse(indices: Tensor, values: Tensor, shape: Tensor, validate: bool) -> _Sets:
    entry_dims(indices, values, shape)
    require_inside(indices, shape)
    if validate:
        require_ordered(indices)
    sizes = np.asarray(shape).tolist()
    return _checked(_Sets(np.asarray(indices)[:, :-1], np.asarray(values), tuple(sizes[:-1])))


def _combined(a: _Sets, b: _Sets, operation: str, dtype: dtypes.DType) -> list[Tensor]:
    if operation not in _OPERATIONS:
        raise invalid(f"the operation must be one of {list(_OPERATIONS)}, but is {operation!r}.")
    if a.shape != b.shape:
        raise invalid(f"all but the last axis must match: {show(a.shape)} vs. {show(b.shape)}.")
    members, codes = np.unique(np.concatenate([a.members, b.members]), return_inverse=True)
    rows = np.column_stack([np.concatenate([a.owners, b.owners]), codes])
    rows, which = np.unique(rows, axis=0, return_inverse=True)
    sides = np.split(which.reshape(-1), [len(a.members)])
    rows = rows[_OPERATIONS[operation](*(np.isin(np.arange(len(rows)), side) for side in sides))]
    sizes = np.unique(rows[:, :-1], axis=0, return_counts=True)[1]
    places = np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)
    return [
        EagerTensor(np.column_stack([rows[:, :-1], places]).astype(np.int64), int64),
        EagerTensor(members[rows[:, -1]], dtype),
        EagerTensor(np.array([*a.shape, sizes.max(initial=0)], np.int64), int64),
    ]


def _result_shapes(depth: int) -> list[Dims]:
    return [(UNKNOWN, depth), (UNKNOWN,), (depth,)]


_OPTIONS: dict[str, Any] = {
    "types": _MEMBERS,
    "returns": SPARSE,
    "own": index_inputs("set1_indices set1_shape set2_indices set2_shape"),
}


@host("DenseToDenseSetOperation", **_OPTIONS)
def dense_to_dense(
    set1: EagerTensor, set2: EagerTensor, *, set_operation: str, validate_indices: bool = True
) -> list[Tensor]:
    return _combined(_of_dense(set1), _of_dense(set2), set_operation, set1.dtype)


@host("DenseToSparseSetOperation", **_OPTIONS)
def dense_to_sparse(
    set1: EagerTensor,
    set2_indices: Tensor,
    set2_values: Tensor,
    set2_shape: Tensor,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> list[Tensor]:
    second = _of_sparse(set2_indices, set2_values, set2_shape, validate_indices)
    return _combined(_of_dense(set1), second, set_operation, set1.dtype)


@host("SparseToSparseSetOperation", **_OPTIONS)
def sparse_to_sparse(
    set1_indices: Tensor,
    set1_values: Tensor,
    set1_shape: Tensor,
    set2_indices: Tensor,
    set2_values: Tensor,
    set2_shape: Tensor,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> list[Tensor]:
    first = _of_sparse(set1_indices, set1_values, set1_shape, validate_indices)
    second = _of_sparse(set2_indices, set2_values, set2_shape, validate_indices)
    return _combined(first, second, set_operation, set1_values.dtype)


for _op in (dense_to_dense, dense_to_sparse):
    _op.shape(lambda set1, *others, **_: _result_shapes(rank(set1)))
sparse_to_sparse.shape(lambda *inputs, **_: _result_shapes(static_rank(inputs[2])))


@host("SetSize", own=index_inputs("set_indices set_shape"), types=_MEMBERS, returns=int32)
def set_size(
    set_indices: Tensor, set_values: Tensor, set_shape: Tensor, *, validate_indices: bool = True
) -> Tensor:
    sets = _of_sparse(set_indices, set_values, set_shape, validate_indices)
    distinct = np.asarray(_combined(sets, sets, "union", set_values.dtype)[0])
    sizes = np.zeros(sets.shape, np.int32)
    np.add.at(sizes, tuple(distinct[:, :-1].T), 1)
    return EagerTensor(sizes, int32)


set_size.shape(lambda indices, values, shape, **_: (UNKNOWN,) * (static_rank(shape) - 1))
