"""`bincount` with sparse or ragged input, or with a sparse result."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, overload
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import (
    as_index,
    ensure,
    ensure_equal,
    largest,
    length,
    take,
    true_positions,
)
from thalweg._ops.sparse.entries import grouped
from thalweg._structures.base import Structure
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor


def _entries(x: Any) -> SparseTensor:
    """Every element that counts. For a dense tensor that includes the zeros."""
    if isinstance(x, SparseTensor):
        return x
    if isinstance(x, RaggedTensor):
        return x.to_sparse()
    dense = convert(x)
    indices = raw.Where(raw.Fill(raw.Shape(dense), True))
    return SparseTensor(indices, raw.Reshape(dense, [-1]), raw.Shape(dense, out_type=int64))


def _amounts(entries: SparseTensor, weights: Any, dtype: DType) -> Tensor:
    if weights is None:
        return cast(raw.OnesLike(entries.values), dtype)
    given = _entries(weights)
    ensure_equal(entries.indices, given.indices, "Each value must have one weight in its place.")
    return given.values


def _counts(
    values: Any, weights: Any, axis: Any, maxlength: Any, binary_output: bool, dtype: DType
) -> SparseTensor:
    """The last axis is just long enough for the values, which `maxlength` does not shorten."""
    if axis not in (None, 0, -1):
        raise ValueError(f"`axis` must be 0 or -1, but is {axis}.")
    if weights is not None and binary_output:
        raise ValueError("`weights` and `binary_output` cannot be used together.")
    entries = _entries(values)
    bins, amounts = as_index(entries.values), _amounts(entries, weights, dtype)
    ensure(bins >= 0, "The values to count must not be negative.")
    batch = slice(-1) if axis == -1 else slice(0)
    places = raw.ConcatV2([entries.indices[:, batch], raw.ExpandDims(bins, 1)], 1)
    if maxlength is not None:
        kept = true_positions(bins < as_index(maxlength))
        places, amounts = take(places, kept), take(amounts, kept)
    indices, groups = grouped(places)
    totals = raw.UnsortedSegmentSum(amounts, groups, length(indices))
    shape = raw.ConcatV2([entries.dense_shape[batch], [largest(bins + 1)]], 0)
    return SparseTensor(indices, raw.OnesLike(totals) if binary_output else totals, shape)


def _with_bins(counts: SparseTensor, size: Any) -> SparseTensor:
    shape = raw.ConcatV2([counts.dense_shape[:-1], [as_index(size)]], 0)
    return SparseTensor(counts.indices, counts.values, shape)


@export("sparse.bincount")
def sparse_bincount(
    values: Any,
    weights: Any = None,
    axis: int | None = 0,
    minlength: Any = None,
    maxlength: Any = None,
    binary_output: bool = False,
    name: Any = None,
) -> SparseTensor:
    """Counts over all the values, or with `axis=-1` in each row. A `maxlength` is the length."""
    entries = _entries(values)
    counts = _counts(entries, weights, axis, maxlength, binary_output, entries.dtype)
    size = raw.Maximum(counts.dense_shape[-1], as_index(1 if minlength is None else minlength))
    return _with_bins(counts, size if maxlength is None else maxlength)


@overload("math.bincount")
def _bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
    name: Any = None,
    axis: int | None = None,
    binary_output: bool = False,
) -> Any:
    if not isinstance(arr, Structure):
        return NotImplemented
    counts = _counts(arr, weights, axis, maxlength, binary_output, as_dtype(dtype))
    size = raw.Maximum(counts.dense_shape[-1], as_index(0 if minlength is None else minlength))
    size = size if maxlength is None else raw.Minimum(size, as_index(maxlength))
    return _with_bins(counts, size)._to_dense(validate_indices=False)
