"""The ops on ragged tensors. Most of `tf.ragged` is composed of dense ops instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import INDICES, DType, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, host, known, raw
from thalweg._core.sizes import UNKNOWN, Dims, merge, show
from thalweg._core.tensor import EagerTensor, Tensor, dims, rank
from thalweg._ops.checks import require
from thalweg._ops.index_math import (
    as_index,
    count_to,
    ids_to_lengths,
    largest,
    length,
    lengths_to_splits,
    splits_to_ids,
    take,
)


@host("RaggedRange", types=dtypes.REALS, returns=("Tsplits", None))
def ragged_range(
    starts: EagerTensor, limits: EagerTensor, deltas: EagerTensor, *, Tsplits: DType = int64
) -> list[Tensor]:
    _range_shapes(starts, limits, deltas)
    bounds = (np.atleast_1d(bound._value) for bound in (starts, limits, deltas))
    first, last, step = np.broadcast_arrays(*bounds)
    if not step.all():
        raise invalid("delta must not be zero.")
    with np.errstate(all="ignore"):
        rough = np.maximum((last.astype(float) - first.astype(float)) / step.astype(float), 0)
        if not rough.sum() < Tsplits.max // 2:
            raise invalid(f"the ranges are too long for row splits of dtype {Tsplits.name}.")
        if starts.dtype.is_integer:
            # Unsigned differences are exact, even between the two ends of int64.
            low, high = np.sort([first, last], 0).astype(np.uint64)
            stride = np.where(step < 0, -step.astype(np.uint64), step.astype(np.uint64))
            exact = (high - low - 1) // stride + 1
        else:
            exact = np.ceil((last - first) / step)
    is_ahead = np.where(step > 0, last > first, last < first)
    lengths = np.where(is_ahead, exact, 0).astype(np.int64)
    splits = np.concatenate([[0], lengths.cumsum()])
    offsets = np.arange(splits[-1]) - splits[:-1].repeat(lengths)
    values = first.repeat(lengths) + offsets.astype(first.dtype) * step.repeat(lengths)
    return [EagerTensor(splits.astype(Tsplits._numpy), Tsplits), EagerTensor(values, starts.dtype)]


@ragged_range.shape
def _range_shapes(*bounds: Tensor, **_: Any) -> list[Dims]:
    vectors = [bound._dims or (UNKNOWN,) for bound in bounds if bound._dims != ()]
    rows = vectors[0] if vectors else (1,)
    if len(rows) > 1:
        raise invalid(f"the bounds must be scalars or vectors, but one has shape {show(rows)}.")
    for vector in vectors:
        rows = merge(rows, vector, "the shapes of starts, limits and deltas")
    return [(rows[0] + 1,), (UNKNOWN,)]


ragged_range.without_gradient()


def _nested_splits(tensors: Sequence[Tensor], kinds: Sequence[str]) -> list[Tensor]:
    nested: list[Tensor] = []
    count = None
    for tensor, kind in zip(map(as_index, tensors), kinds, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = tensor
        elif kind == "VALUE_ROWIDS" and count is not None:
            nested.append(lengths_to_splits(ids_to_lengths(tensor, count)))
            count = length(tensor)
        elif kind == "ROW_SPLITS":
            nested.append(tensor)
            count = tensor[-1]
        else:
            raise invalid(f"cannot partition rows by {list(kinds)}.")
    return nested


def _size(shape: Tensor, axis: int, natural: Tensor) -> Tensor:
    """An entry of the requested shape, where -1 stands for the size that holds everything."""
    wanted = known(shape, partial=True)[axis] if rank(shape) else -1
    if isinstance(wanted, int):
        return natural if wanted < 0 else as_index(wanted)
    return raw.SelectV2(shape[axis] < 0, natural, as_index(shape[axis]))


def _resized(values: Tensor, axis: int, size: Tensor, default: Tensor) -> Tensor:
    """Crops `axis`, or pads it with `default`, by reading past its end from a filled copy."""
    extended = raw.ConcatV2([values, raw.BroadcastTo(default, raw.Shape(values))], axis)
    return take(extended, raw.Minimum(count_to(size), length(values, axis)), axis)


@composite(
    "RaggedTensorToTensor",
    many="row_partition_tensors",
    own={"shape": INDICES, "row_partition_tensors": INDICES},
)
def ragged_to_tensor(
    shape: Tensor,
    values: Tensor,
    default_value: Tensor,
    row_partition_tensors: list[Tensor],
    *,
    row_partition_types: tuple[str, ...],
) -> Tensor:
    """Finds the value for each place of the result. A place that has none reads an extra one."""
    nested = _nested_splits(row_partition_tensors, row_partition_types)
    if rank(shape):
        merge(dims(shape), (len(nested) + rank(values),), "the length of `shape` and the rank")
    if rank(default_value) >= rank(values):
        raise invalid(f"the default value's shape {show(dims(default_value))} has too many axes.")
    count = length(nested[0]) - 1
    places = raw.Minimum(count_to(_size(shape, 0, count)), count)
    for axis, splits in enumerate(nested, 1):
        count = length(values) if axis == len(nested) else length(nested[axis]) - 1
        require(splits <= count, lambda: "the row splits reach past the end of the values.")
        columns = count_to(_size(shape, axis, largest(splits[1:] - splits[:-1])))
        limits = take(raw.ConcatV2([splits[1:], splits[-1:]], 0), places)
        places = raw.ExpandDims(take(splits, places), -1) + columns
        places = raw.SelectV2(places < raw.ExpandDims(limits, -1), places, count)
    filler = raw.BroadcastTo(default_value, raw.Shape(values)[1:])
    values = raw.ConcatV2([values, raw.ExpandDims(filler, 0)], 0)
    for axis in range(1, rank(values)):
        natural = length(values, axis)
        if (size := _size(shape, len(nested) + axis, natural)) is not natural:
            values = _resized(values, axis, size, default_value)
    return take(values, places)


@composite(
    "RaggedTensorToSparse",
    many="rt_nested_splits",
    own={"rt_nested_splits": INDICES},
    returns=(int64, None, int64),
)
def ragged_to_sparse(rt_nested_splits: list[Tensor], rt_dense_values: Tensor) -> list[Tensor]:
    nested = list(map(as_index, rt_nested_splits))
    sizes = [length(nested[0]) - 1, *(largest(splits[1:] - splits[:-1]) for splits in nested)]
    inner = [length(rt_dense_values, axis) for axis in range(1, rank(rt_dense_values))]
    values = raw.Reshape(rt_dense_values, [-1])
    # Walks outwards: each step splits a position into its row and its place in that row.
    position, coordinates = count_to(length(values)), []
    for size in reversed(inner):
        coordinates.append(position % raw.Maximum(size, 1))
        position //= raw.Maximum(size, 1)
    for splits in reversed(nested):
        row = take(splits_to_ids(splits), position)
        coordinates.append(position - take(splits, row))
        position = row
    return [raw.Pack([position, *coordinates[::-1]], axis=1), values, raw.Pack(sizes + inner)]
