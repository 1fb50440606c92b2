"""Making ragged tensors."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from thalweg._api.exports import export, export_all
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import as_index
from thalweg._structures.ragged import RaggedTensor, RaggedTensorSpec, RowPartition
from thalweg._structures.ragged.partition import splits_dtype
from thalweg._structures.ragged.tensor import Value, assembled

export_all(
    {
        "RaggedTensor": RaggedTensor,
        "RaggedTensorSpec": RaggedTensorSpec,
        "experimental.RowPartition": RowPartition,
    }
)


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or bool(getattr(item, "ndim", 0))


def _levels(pylist: Any) -> tuple[list[list[int]], list[Any]]:
    """The lengths of the rows at each depth below the outermost, and the scalars in them."""
    lengths, items = [], [pylist]
    while any(map(_is_row, items)):
        if not all(map(_is_row, items)):
            raise ValueError("All the scalars in `pylist` must be nested equally deep.")
        rows = [item.numpy() if isinstance(item, EagerTensor) else item for item in items]
        lengths.append(list(map(len, rows)))
        items = [item for row in rows for item in row]
    # As in TensorFlow, NumPy's default integers count as Python's.
    return lengths[1:], [int(item) if type(item) is np.int64 else item for item in items]


@export("ragged.constant")
def constant(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    name: Any = None,
    row_splits_dtype: Any = dtypes.int64,
) -> Value:
    """From nested lists. The axes after `ragged_rank` are dense, and have `inner_shape`.

    >>> tf.ragged.constant([[1, 2], [3]]).shape
    TensorShape([2, None])
    """
    if isinstance(pylist, RaggedTensor | Tensor):
        raise TypeError("`pylist` must be nested lists or arrays, not a tensor.")
    dtype = dtype and as_dtype(dtype)
    if not _is_row(pylist):
        if ragged_rank or inner_shape:
            raise ValueError(f"The scalar {pylist!r} has no `ragged_rank` and no `inner_shape`.")
        return convert(pylist, dtype)
    lengths, scalars = _levels(pylist)
    if ragged_rank is None:
        ragged_rank = max(0, len(lengths) - len(inner_shape or ()))
    if ragged_rank < 0 or (scalars and ragged_rank > len(lengths)):
        raise ValueError(f"`pylist` has {len(lengths) + 1} axes, too few for that `ragged_rank`.")
    lengths += [[]] * (ragged_rank - len(lengths))
    inner = [set(level) for level in lengths[ragged_rank:]]
    if any(len(sizes) > 1 for sizes in inner):
        raise ValueError("The axes of `pylist` after `ragged_rank` must not be ragged.")
    found = tuple(sizes.pop() for sizes in inner)
    shape = found if inner_shape is None else tuple(inner_shape)
    if found != (shape if scalars else shape[: len(found)]):
        raise ValueError(f"The inner shape of `pylist` is {found}, but `inner_shape` is {shape}.")
    count = sum(lengths[ragged_rank - 1]) if ragged_rank else len(pylist)
    values = raw.Reshape(convert(scalars, dtype), (count, *shape))
    splits = (np.fromiter(accumulate(level, initial=0), int) for level in lengths[:ragged_rank])
    index_type = splits_dtype(row_splits_dtype)
    return assembled(values, [RowPartition(convert(each, index_type)) for each in splits])


@export("ragged.range")
def range_(
    starts: Any,
    limits: Any = None,
    deltas: Any = 1,
    dtype: Any = None,
    name: Any = None,
    row_splits_dtype: Any = dtypes.int64,
) -> RaggedTensor:
    """A row for each range. Without a `dtype`, the widest of the bounds' dtypes is used."""
    given = (0, starts, deltas) if limits is None else (starts, limits, deltas)
    bounds = [convert(bound, dtype and as_dtype(dtype)) for bound in given]
    widest = max((bound.dtype for bound in bounds), key=lambda each: (each.is_floating, each.size))
    splits, values = raw.RaggedRange(
        *(cast(bound, widest) for bound in bounds), Tsplits=splits_dtype(row_splits_dtype)
    )
    return RaggedTensor(values, RowPartition(splits))


@export("ragged.row_splits_to_segment_ids")
def row_splits_to_segment_ids(splits: Any, name: Any = None, out_type: Any = None) -> Tensor:
    rows = RowPartition.from_row_splits(splits)
    return as_index(rows.value_rowids(), as_dtype(out_type or rows.dtype))


@export("ragged.segment_ids_to_row_splits")
def segment_ids_to_row_splits(
    segment_ids: Any, num_segments: Any = None, out_type: Any = None, name: Any = None
) -> Tensor:
    rows = RowPartition.from_value_rowids(segment_ids, num_segments)
    return as_index(rows.row_splits(), as_dtype(out_type or rows.dtype))
