"""Gathering from ragged tensors, or by ragged indices, and masking them."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, export, overload
from thalweg._api.ragged.elementwise import has_ragged
from thalweg._core.convert import convert
from thalweg._core.dtypes import INDICES, bool_, int64
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import (
    aligned,
    as_index,
    ensure,
    ids_to_lengths,
    length,
    lengths_to_splits,
    positive_axis,
    static_int,
    take,
    true_positions,
)
from thalweg._ops.sparse.entries import sorted_entries
from thalweg._structures.ragged import RaggedTensor, RowPartition, as_ragged_or_dense
from thalweg._structures.ragged.broadcast import elementwise
from thalweg._structures.ragged.partition import of_lengths
from thalweg._structures.ragged.rows import common_dtype, merged, raised, regrouped, take_rows
from thalweg._structures.ragged.tensor import Value, flat, partitions, row_count

_BATCH_MISMATCH = "The batch dimensions of the two tensors must match."


def _gather_rows(params: Value, indices: Value) -> Value:
    if isinstance(indices, RaggedTensor):
        return indices.with_values(_gather_rows(params, indices.values))
    if not isinstance(params, RaggedTensor):
        return take(params, indices)
    rows = take_rows(params, raw.Reshape(indices, [-1]))
    # As in TensorFlow, the result no longer says which of its axes are uniform.
    rows = RaggedTensor.from_nested_row_splits(flat(rows), rows.nested_row_splits, validate=False)
    sizes = [length(indices, axis) for axis in range(len(indices.shape))]
    return regrouped(rows, sizes) if sizes else rows.values


def _among_values(params: RaggedTensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Where the elements with these coordinates are in `params.values`."""
    starts = take(as_index(params.row_starts()), rows)
    sizes = take(as_index(params.row_lengths()), rows)
    ensure((columns >= 0) & (columns < sizes), "An index is out of range for its row.")
    return starts + columns


def _outer_rows(value: Value) -> Tensor:
    """For each flat value, its index along the first axis, ready to broadcast against them."""
    rows = raw.Range(0, row_count(value), 1)
    for partition in partitions(value):
        rows = take(rows, partition.value_rowids())
    return aligned(rows, flat(value))


def _gather(params: Value, indices: Value, axis: int, batch: int) -> Value:
    """Each step removes an outer axis, or turns it into a batch axis, until `axis` is 0."""
    if not has_ragged(params, indices):
        return raw.GatherV2(params, indices, axis, batch_dims=batch)
    if axis == 0:
        return _gather_rows(params, indices)
    depth = len(partitions(params))
    if not batch and axis > depth and not has_ragged(indices):
        return params.with_flat_values(take(params.flat_values, indices, axis - depth))
    params = raised(params, 1, common_dtype([params, indices]))
    if not batch:
        copies = take_rows(indices[None], raw.Fill([row_count(params)], 0))
        return _gather(params, copies, axis, 1)
    ensure(raw.Equal(row_count(params), row_count(indices)), _BATCH_MISMATCH)
    if batch > 1:
        indices = raised(indices, 1)
        params._rows._ensure_same(indices._rows, _BATCH_MISMATCH)
        return params.with_values(_gather(params.values, indices.values, axis - 1, batch - 1))
    if axis > 1:
        copies = take_rows(indices, params.value_rowids())
        return params.with_values(_gather(params.values, copies, axis - 1, 1))
    places = _among_values(params, _outer_rows(indices), as_index(flat(indices)))
    is_ragged = isinstance(indices, RaggedTensor)
    return _gather_rows(params.values, indices.with_flat_values(places) if is_ragged else places)


@overload("gather")
def _gather_overload(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: Any = None,
) -> Any:
    if not has_ragged(params, indices):
        return NotImplemented
    params, indices = as_ragged_or_dense(params), as_ragged_or_dense(indices, int64)
    batch = batch_dims + len(indices.shape) if batch_dims < 0 else batch_dims
    at = positive_axis(batch if axis is None else static_int(axis), params.shape.rank)
    if not 0 <= batch <= min(at, indices.shape.rank or 0):
        raise ValueError(f"batch_dims={batch_dims} exceeds the axis, {at}, or the indices' rank.")
    return _gather(params, indices, at, batch)


@overload("gather_nd")
def _gather_nd(
    params: Any, indices: Any, batch_dims: int = 0, name: Any = None, bad_indices_policy: str = ""
) -> Any:
    if not has_ragged(params, indices):
        return NotImplemented
    unusable = {"batch_dims": batch_dims or None, "bad_indices_policy": bad_indices_policy or None}
    refuse("tf.gather_nd on ragged tensors", **unusable)
    indices = as_ragged_or_dense(indices, int64)
    depth = indices.shape[-1]
    if depth is None or len(flat(indices).shape) < 1 + has_ragged(indices):
        raise ValueError("The last axis of `indices` must be dense, and have a known size.")
    if has_ragged(indices):
        return indices.with_flat_values(EXPORTS["gather_nd"](params, indices.flat_values))
    if not depth:
        return _gather_rows(params[None], raw.Fill(raw.Shape(indices)[:-1], 0))
    places, *others = raw.Unpack(as_index(indices), num=depth, axis=-1)
    for columns in others:
        params = raised(params, 1)
        places, params = _among_values(params, places, columns), params.values
    return _gather_rows(params, places)


@overload("where")
def _where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Any:
    if not has_ragged(condition, x, y):
        return NotImplemented
    if x is not None:
        return elementwise(raw.SelectV2, as_ragged_or_dense(condition), x, y)
    entries = condition.to_sparse()
    return take(entries.indices, true_positions(entries.values))


@export("ragged.boolean_mask")
def boolean_mask(data: Any, mask: Any, name: Any = None) -> Value:
    """Drops elements along the mask's last axis, and keeps the rows that they were in."""
    data, mask = as_ragged_or_dense(data), as_ragged_or_dense(mask, bool_)
    if not mask.shape.rank or mask.dtype is not bool_:
        raise ValueError(f"The mask must be boolean, with a known rank above 0, but is {mask!r}.")
    if mask.shape.rank == 1:
        mask.shape.assert_is_compatible_with(data.shape[:1])
        ensure(raw.Equal(row_count(data), row_count(mask)), "The mask needs one entry a row.")
        return take_rows(data, true_positions(mask))
    dtype = common_dtype([data, mask])
    data, mask = raised(data, 1, dtype), raised(mask, 1, dtype)
    data._rows._ensure_same(mask._rows, "The mask's shape must be a prefix of the data's.")
    rows = RowPartition(data.row_splits)
    if mask.shape.rank == 2:
        kept_before = lengths_to_splits(cast(mask.values, dtype))
        rows = RowPartition(take(kept_before, mask.row_splits))
    return RaggedTensor(boolean_mask(data.values, mask.values), rows)


@export("ragged.stack_dynamic_partitions")
def stack_dynamic_partitions(
    data: Any, partitions: Any, num_partitions: Any, name: Any = None
) -> RaggedTensor:
    """Row `i` of the result holds the slices of `data` whose entry in `partitions` is `i`."""
    data, ids = as_ragged_or_dense(data), as_ragged_or_dense(partitions, int64)
    dtype = common_dtype([data, ids]) if has_ragged(data, ids) else convert(partitions).dtype
    rank = len(ids.shape)
    ids.shape.assert_is_compatible_with(data.shape[:rank])
    if rank:
        slices, ids = merged(data, 0, rank - 1), merged(ids, 0, rank - 1)
    else:
        slices, ids = data[None], ids[None]
    ids, dtype = as_index(ids), dtype if dtype in INDICES else int64
    ensure(raw.Equal(row_count(slices), length(ids)), "Each slice needs one of `partitions`.")
    ensure(ids >= 0, "`partitions` must not be negative.")
    rows = of_lengths(ids_to_lengths(ids, num_partitions), dtype)
    return RaggedTensor(take_rows(slices, sorted_entries(ids[:, None])[1]), rows)


@overload("dynamic_partition")
def _dynamic_partition(data: Any, partitions: Any, num_partitions: int, name: Any = None) -> Any:
    if not has_ragged(data, partitions):
        return NotImplemented
    return list(stack_dynamic_partitions(data, partitions, num_partitions))
