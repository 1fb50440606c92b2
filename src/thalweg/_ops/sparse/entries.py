"""Checking, sorting and grouping the entries of a sparse tensor, and making it dense."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.dtypes import INDICES, float64, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, host, raw
from thalweg._core.sizes import UNKNOWN, Dims, exact, merge, show
from thalweg._core.tensor import EagerTensor, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import require
from thalweg._ops.index_math import as_index, count_to, length, take, true_positions

# The dtypes of an op's result that is a sparse tensor.
SPARSE = (int64, None, int64)


def index_inputs(names: str) -> dict[str, Any]:
    """For `own`: the named inputs are int64."""
    return dict.fromkeys(names.split(), frozenset({int64}))


def entry_dims(indices: Tensor, values: Tensor, shape: Tensor) -> Dims:
    """The number of entries and the rank, from parts that must agree about them."""
    count, depth = ((UNKNOWN,) if part._dims is None else part._dims for part in (values, shape))
    if len(count) != 1 or len(depth) != 1:
        raise invalid(f"values and shape must be vectors, not {show(count)} and {show(depth)}.")
    given = (UNKNOWN, UNKNOWN) if indices._dims is None else indices._dims
    return merge(given, count + depth, "the indices' shape and [number of values, rank]")


def static_rank(shape: Tensor) -> int:
    return exact(dims(shape)[0])


def _first_failing(indices: Tensor, is_fine: Tensor) -> str:
    row = int(np.argmin(np.asarray(is_fine)))
    return f"indices[{row}] = {show(np.asarray(indices)[row].tolist())}"


def require_inside(indices: Tensor, shape: Tensor) -> None:
    inside = raw.All((indices >= 0) & (indices < shape), 1)
    require(
        inside,
        lambda: f"{_first_failing(indices, inside)} is out of bounds of {show(np.asarray(shape))}.",
    )


def _previous(rows: Tensor) -> Tensor:
    """The row before each. The first stands for itself."""
    return take(rows, raw.Maximum(count_to(length(rows)) - 1, 0))


def require_ordered(indices: Tensor) -> None:
    """Row-major order, without repeats: the first coordinate that changes must grow."""
    steps = indices - _previous(indices)
    changes_before = raw.Cumsum(cast(raw.NotEqual(steps, 0), int64), 1, exclusive=True)
    is_first = raw.Equal(count_to(length(indices)), 0)
    is_new = raw.Any(raw.NotEqual(steps, 0), 1) | is_first
    is_later = raw.All((steps >= 0) | (changes_before > 0), 1)
    hint = "Use tf.sparse.reorder to sort the entries."
    require(is_later, lambda: f"{_first_failing(indices, is_later)} is out of order. {hint}")
    require(is_new, lambda: f"{_first_failing(indices, is_new)} is repeated.")


def strides(shape: Tensor) -> Tensor:
    return raw.Cumprod(shape, 0, exclusive=True, reverse=True)


def require_countable(shape: Tensor) -> None:
    fits = raw.Prod(cast(shape, float64), 0) < 2.0**63
    require(fits, lambda: f"the shape {show(np.asarray(shape))} has too many elements for int64.")


def flat_positions(indices: Tensor, shape: Tensor) -> Tensor:
    require_inside(indices, shape)
    require_countable(shape)
    return raw.Sum(indices * strides(shape), 1)


@host("SparseReorder", own=index_inputs("input_indices input_shape"), returns=(int64, None))
def reorder(
    input_indices: EagerTensor, input_values: EagerTensor, input_shape: EagerTensor
) -> list[Tensor]:
    """Entries with equal indices keep their order."""
    count, depth = entry_dims(input_indices, input_values, input_shape)
    order = np.lexsort(input_indices._value.T[::-1]) if depth else np.arange(count)
    return [EagerTensor(part._value[order], part.dtype) for part in (input_indices, input_values)]


@reorder.shape
def _reorder_shapes(*parts: Tensor) -> list[Dims]:
    return [entry_dims(*parts), entry_dims(*parts)[:1]]


def sorted_entries(indices: Tensor) -> tuple[Tensor, Tensor]:
    """The indices in row-major order, and where each came from."""
    any_shape = raw.Max(indices, 0)
    ordered, origins = reorder(indices, count_to(length(indices)), any_shape)
    return ordered, origins


@reorder.gradient
def _reorder_gradient(call: Call, _: None, g: Tensor) -> list[Any]:
    origins = sorted_entries(call.inputs[0])[1]
    return [None, raw.UnsortedSegmentSum(g, origins, length(origins))]


def grouped(indices: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct indices in row-major order, and which of them each entry has."""
    ordered, origins = sorted_entries(indices)
    is_first = raw.Equal(count_to(length(indices)), 0)
    is_new = raw.Any(raw.NotEqual(ordered, _previous(ordered)), 1) | is_first
    groups = raw.Cumsum(cast(is_new, int64), 0) - 1
    distinct = take(ordered, true_positions(is_new))
    return distinct, raw.UnsortedSegmentSum(groups, origins, length(indices))


def _as_matrix(indices: Tensor) -> Tensor:
    return as_index(indices if rank(indices) == 2 else raw.Reshape(indices, [-1, 1]))


@composite("SparseToDense", own={"sparse_indices": INDICES, "output_shape": INDICES})
def to_dense(
    sparse_indices: Tensor,
    output_shape: Tensor,
    sparse_values: Tensor,
    default_value: Tensor,
    *,
    validate_indices: bool = True,
) -> Tensor:
    indices, shape = _as_matrix(sparse_indices), as_index(output_shape)
    if sparse_values.ndim == 0:
        sparse_values = raw.Fill([length(indices)], sparse_values)
    entry_dims(indices, sparse_values, shape)
    if validate_indices:
        require_ordered(indices)
    require(shape >= 0, lambda: f"the shape {show(np.asarray(shape))} has a negative dimension.")
    places = raw.ExpandDims(flat_positions(indices, shape), 1)
    background = raw.Reshape(raw.Fill(shape, default_value), [-1])
    return raw.Reshape(raw.TensorScatterUpdate(background, places, sparse_values), shape)


@to_dense.shape
def _dense_shape(indices: Tensor, shape: Tensor, *others: Tensor, **_: Any) -> Dims:
    return (UNKNOWN,) * static_rank(shape) if shape._value is None else tuple(shape._value.tolist())


@to_dense.gradient
def _to_dense_gradient(call: Call, g: Tensor) -> list[Any]:
    picked = raw.GatherNd(g, _as_matrix(call.inputs[0]))
    of_values = raw.Sum(picked, 0) if call.inputs[2].ndim == 0 else picked
    return [None, None, of_values, lambda: raw.Sum(raw.Reshape(g, [-1]), 0) - raw.Sum(picked, 0)]
