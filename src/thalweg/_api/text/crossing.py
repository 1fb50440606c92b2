"""Feature crosses of dense, sparse and ragged inputs, each with one row for every example."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64, string
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.text.crossing import SEPARATOR
from thalweg._ops.text.hashing import DEFAULT_KEY
from thalweg._structures.base import Structure
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor


def _feature(values: Any) -> Tensor:
    tensor = convert(values)
    return tensor if tensor.dtype is string else raw.Cast(tensor, DstT=int64)


def _kind(value: Any) -> str:
    return (
        "R" if isinstance(value, RaggedTensor) else "S" if isinstance(value, SparseTensor) else "D"
    )


def _operands(inputs: Any) -> tuple[str, list[Tensor]]:
    """A letter for the kind of each input, and the inputs' parts in the order that the ops take."""
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"`inputs` must be a list of tensors, not {type(inputs).__name__}.")
    ragged, sparse, dense = ([x for x in inputs if _kind(x) == kind] for kind in "RSD")
    if any(x.ragged_rank != 1 for x in ragged):
        raise ValueError("A ragged input of a cross must have rank 2.")
    return "".join(map(_kind, inputs)), [
        *(_feature(x.values) for x in ragged),
        *(x.row_splits for x in ragged),
        *(x.indices for x in sparse),
        *(_feature(x.values) for x in sparse),
        *(x.dense_shape for x in sparse),
        *map(_feature, dense),
    ]


def _sparse_operands(inputs: Any) -> tuple[int, list[Tensor]]:
    order, operands = _operands(inputs)
    if "R" in order:
        raise TypeError("A sparse cross takes sparse and dense tensors. Use tf.ragged.cross.")
    return order.count("S"), operands


@export("sparse.cross")
def sparse_cross(inputs: Any, name: Any = None, separator: Any = None) -> Any:
    """As in TensorFlow, the sparse inputs come first in each combination."""
    count, operands = _sparse_operands(inputs)
    mark = SEPARATOR if separator is None else separator
    return SparseTensor(*raw.SparseCrossV2(operands, mark, N=count))


@export("sparse.cross_hashed")
def sparse_cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: Any = None
) -> Any:
    count, operands = _sparse_operands(inputs)
    parts = raw.SparseCross(
        operands,
        N=count,
        hashed_output=True,
        num_buckets=num_buckets,
        hash_key=hash_key or DEFAULT_KEY,
        out_type=int64,
    )
    return SparseTensor(*parts)


def _ragged_cross(inputs: Any, hashed: bool, num_buckets: int, hash_key: int | None) -> Any:
    order, operands = _operands(inputs)
    splits_types = {x.row_splits.dtype for x in inputs if isinstance(x, RaggedTensor)}
    values, splits = raw.RaggedCross(
        operands,
        input_order=order,
        hashed_output=hashed,
        num_buckets=num_buckets or 0,
        hash_key=DEFAULT_KEY if hash_key is None else hash_key,
        out_values_type=int64 if hashed else string,
        out_row_splits_type=splits_types.pop() if len(splits_types) == 1 else int64,
    )
    for value in inputs:
        rows = value.shape[0] if isinstance(value, Tensor | Structure) else None
        splits.set_shape([None if rows is None else rows + 1])
    return RaggedTensor.from_row_splits(values, splits, validate=False)


@export("ragged.cross")
def ragged_cross(inputs: Any, name: Any = None) -> Any:
    return _ragged_cross(inputs, False, 0, None)


@export("ragged.cross_hashed")
def ragged_cross_hashed(
    inputs: Any, num_buckets: int = 0, hash_key: int | None = None, name: Any = None
) -> Any:
    return _ragged_cross(inputs, True, num_buckets, hash_key)
