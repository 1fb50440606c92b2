"""Ops that move, drop or add the entries of a sparse tensor."""

from __future__ import annotations

import numpy as np

from thalweg._core.dtypes import bool_, int64
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import merge, show
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.checks import require, require_in_range
from thalweg._ops.index_math import count_to, ids_to_lengths, length, take, true_positions
from thalweg._ops.sparse.entries import (
    SPARSE,
    entry_dims,
    flat_positions,
    index_inputs,
    require_countable,
    sorted_entries,
    strides,
)


@composite("SparseReshape", types={int64}, returns=(int64, int64))
def reshape(input_indices: Tensor, input_shape: Tensor, new_shape: Tensor) -> list[Tensor]:
    require_countable(raw.Abs(new_shape))
    total, is_missing = raw.Prod(input_shape, 0), raw.Equal(new_shape, -1)
    given = raw.Prod(raw.SelectV2(is_missing, 1, new_shape), 0)
    shape = raw.SelectV2(is_missing, total // raw.Maximum(given, 1), new_shape)
    is_clear = raw.All(shape >= 0, 0) & (raw.Sum(cast(is_missing, int64), 0) <= 1)
    require(
        is_clear & raw.Equal(raw.Prod(shape, 0), total),
        lambda: f"cannot reshape {show(np.asarray(input_shape))} to {show(np.asarray(new_shape))}.",
    )
    positions = raw.ExpandDims(flat_positions(input_indices, input_shape), 1)
    return [positions // raw.Maximum(strides(shape), 1) % raw.Maximum(shape, 1), shape]


@composite("SparseSlice", own=index_inputs("indices shape start size"), returns=SPARSE)
def slice_op(
    indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> list[Tensor]:
    entry_dims(indices, values, shape)
    merge(merge(dims(start), dims(size), "start and size"), dims(shape), "start and the shape")
    require((start >= 0) & (size >= 0), lambda: "start and size must not be negative.")
    moved = indices - start
    kept = true_positions(raw.All((moved >= 0) & (moved < size), 1))
    return [take(moved, kept), take(values, kept), raw.Maximum(raw.Minimum(size, shape - start), 0)]


@composite(
    "SparseFillEmptyRows",
    own=index_inputs("indices dense_shape"),
    returns=(int64, None, bool_, int64),
)
def fill_empty_rows(
    indices: Tensor, values: Tensor, dense_shape: Tensor, default_value: Tensor
) -> list[Tensor]:
    """Also tells which rows were empty, and where each of the given entries went."""
    entry_dims(indices, values, dense_shape)
    require_in_range("the rows' indices", indices[:, 0], dense_shape[0])
    is_empty = raw.Equal(ids_to_lengths(indices[:, 0], dense_shape[0]), 0)
    is_first_axis = cast(raw.Equal(count_to(length(dense_shape)), 0), int64)
    added = raw.Where(is_empty) * is_first_axis
    all_indices = raw.ConcatV2([indices, added], 0)
    all_values = raw.ConcatV2([values, raw.Fill([length(added)], default_value)], 0)
    order = sorted_entries(all_indices[:, :1])[1]
    places = raw.UnsortedSegmentSum(count_to(length(order)), order, length(order))
    return [take(all_indices, order), take(all_values, order), is_empty, places[: length(values)]]
