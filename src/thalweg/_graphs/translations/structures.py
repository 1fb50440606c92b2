"""Ops on the parts of ragged and sparse tensors, which here are composed of dense ops."""

from __future__ import annotations

from itertools import chain
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int64
from thalweg._core.registry import raw
from thalweg._core.sizes import product
from thalweg._core.tensor import Tensor
from thalweg._graphs.operations import translates
from thalweg._ops.arguments import with_rank
from thalweg._ops.casting import cast
from thalweg._ops.index_math import (
    as_index,
    count_to,
    ensure,
    ids_to_lengths,
    largest,
    length,
    splits_to_ids,
    take,
    true_positions,
)
from thalweg._ops.sparse import joining
from thalweg._ops.sparse.entries import grouped


def _is_axis(shape: Tensor, axis: Any) -> Tensor:
    depth, axis = length(shape), as_index(axis)
    ensure((axis >= -depth) & (axis < depth), "The axis is out of range.")
    return raw.Equal(count_to(depth), axis % depth)


@translates("SparseConcat")
def concat(
    indices: list[Tensor], values: list[Tensor], shapes: list[Tensor], *, concat_dim: int
) -> list[Tensor]:
    *entries, shape = joining.joined(indices, values, shapes, _is_axis(shapes[0], concat_dim))
    return [*raw.SparseReorder(*entries, shape), shape]


@translates("SparseSplit")
def split(
    split_dim: Tensor, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> list[Tensor]:
    pieces = joining.pieces(indices, values, shape, _is_axis(shape, split_dim), num_split)
    return [piece[part] for part in range(3) for piece in pieces]


@translates("SparseCrossHashed")
def cross_hashed(*parts: Any, N: int) -> Any:
    return raw.SparseCrossHashed([*chain(*parts[:-3])], *parts[-3:], N=N)


@translates("RaggedGather")
def gather(
    params_nested_splits: list[Tensor],
    params_dense_values: Tensor,
    indices: Tensor,
    *,
    OUTPUT_RAGGED_RANK: int,
    Tsplits: DType,
) -> list[Tensor]:
    """Every axis of `indices` after its first becomes a ragged one, with rows of equal lengths."""
    depth = OUTPUT_RAGGED_RANK - len(params_nested_splits)
    indices = with_rank(indices, depth + 1)
    indices.shape.assert_has_rank(depth + 1)
    sizes = [length(indices, axis) for axis in range(depth + 1)]
    nested = [count_to(product(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, depth + 1)]
    rows = raw.Reshape(indices, [-1])
    for splits in map(as_index, params_nested_splits):
        new_splits, rows = raw.RaggedRange(take(splits[:-1], rows), take(splits[1:], rows), 1)
        nested.append(new_splits)
    return [*(cast(splits, Tsplits) for splits in nested), take(params_dense_values, rows)]


@translates("RaggedFillEmptyRows")
def fill_empty_rows(
    value_rowids: Tensor, values: Tensor, nrows: Tensor, default_value: Tensor
) -> list[Tensor]:
    column = raw.Reshape(value_rowids, [-1, 1])
    indices, *others = raw.SparseFillEmptyRows(
        column, values, raw.Reshape(nrows, [1]), default_value
    )
    return [indices[:, 0], *others]


def _amounts(values: Tensor, weights: Tensor) -> Tensor:
    """A flat weight for each value. Empty weights stand for ones."""
    count, given = raw.Size(values), raw.Size(weights)
    ensure(raw.Equal(given, 0) | raw.Equal(given, count), "Each value must have one weight.")
    ensure(values >= 0, "The values to count must not be negative.")
    return raw.PadV2(raw.Reshape(weights, [-1]), [[0, count - given]], convert(1, weights.dtype))


def _histograms(
    rows: Tensor, count: Tensor, values: Tensor, size: Tensor, weights: Tensor, binary_output: bool
) -> Tensor:
    ensure(size >= 0, "`size` must not be negative.")
    ensure((rows >= 0) & (rows < count), "A row's number is out of range.")
    bins, width = raw.Reshape(as_index(values), [-1]), as_index(size)
    places = raw.SelectV2(bins < width, rows * width + bins, -1)
    amounts = _amounts(values, weights)
    if binary_output:
        totals = cast(ids_to_lengths(places, count * width) > 0, weights.dtype)
    else:
        totals = raw.UnsortedSegmentSum(amounts, places, count * width)
    return raw.Reshape(totals, [count, width])


@translates("RaggedBincount")
def ragged_bincount(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool
) -> Tensor:
    return _histograms(
        splits_to_ids(splits), length(splits) - 1, values, size, weights, binary_output
    )


@translates("SparseBincount")
def sparse_bincount(
    indices: Tensor,
    values: Tensor,
    dense_shape: Tensor,
    size: Tensor,
    weights: Tensor,
    *,
    binary_output: bool,
) -> Tensor:
    ensure(length(dense_shape) <= 2, "The sparse tensor must have one or two dimensions.")
    # For a vector, these are a sum and a product of nothing.
    rows, count = raw.Sum(indices[:, :-1], 1), raw.Prod(dense_shape[:-1], 0)
    totals = _histograms(rows, count, values, size, weights, binary_output)
    return raw.Reshape(totals, raw.ConcatV2([dense_shape[:-1], [as_index(size)]], 0))


def _sparse_counts(
    rows: Tensor,
    batch: Tensor,
    values: Tensor,
    weights: Tensor,
    *,
    minlength: int,
    maxlength: int,
    binary_output: bool,
) -> list[Tensor]:
    """`rows` has a column, and `batch` an entry, only if each row is counted by itself."""
    ensure(length(batch) <= 1, "The values must have one or two dimensions.")
    bins, amounts = raw.Reshape(as_index(values), [-1]), _amounts(values, weights)
    size = raw.Maximum(largest(bins) + 1, minlength) if maxlength < 0 else as_index(maxlength)
    kept = true_positions(bins < size)
    indices, groups = grouped(take(raw.ConcatV2([rows, bins[:, None]], 1), kept))
    totals = raw.UnsortedSegmentSum(take(amounts, kept), groups, length(indices))
    return [
        indices,
        raw.OnesLike(totals) if binary_output else totals,
        raw.ConcatV2([batch, [size]], 0),
    ]


@translates("DenseCountSparseOutput")
def count_dense(values: Tensor, weights: Tensor, **attrs: Any) -> list[Tensor]:
    shape = raw.Shape(values, out_type=int64)
    indices = raw.Where(raw.Fill(shape, True))
    return _sparse_counts(indices[:, :-1], shape[:-1], values, weights, **attrs)


@translates("SparseCountSparseOutput")
def count_sparse(
    indices: Tensor, values: Tensor, dense_shape: Tensor, weights: Tensor, **attrs: Any
) -> list[Tensor]:
    return _sparse_counts(indices[:, :-1], dense_shape[:-1], values, weights, **attrs)


@translates("RaggedCountSparseOutput")
def count_ragged(splits: Tensor, values: Tensor, weights: Tensor, **attrs: Any) -> list[Tensor]:
    batch = raw.Shape(splits, out_type=int64) - 1
    return _sparse_counts(splits_to_ids(splits)[:, None], batch, values, weights, **attrs)
