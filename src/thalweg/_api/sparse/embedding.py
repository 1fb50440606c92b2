"""Combining chosen rows of a table: sparse segments, and embeddings of bags of ids."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, export, export_function
from thalweg._api.sparse.layout import fill_empty_rows, reshape, retain
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.index_math import aligned, as_index, reshape_outer
from thalweg._ops.sparse.reduction import combine_rows
from thalweg._structures.ragged import RaggedTensor
from thalweg._structures.sparse import SparseTensor, as_sparse

_COMBINERS = {"sum": "Sum", "mean": "Mean", "sqrtn": "SqrtN"}


def _segments(path: str, kind: str) -> None:
    def function(
        data: Any,
        indices: Any,
        segment_ids: Any,
        num_segments: Any = None,
        name: Any = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        places, ids = as_index(indices), as_index(segment_ids)
        if sparse_gradient:
            return combine_rows(kind, EXPORTS["gather"](data, places), ids, num_segments)
        if num_segments is None:
            return getattr(raw, f"SparseSegment{kind}")(data, places, ids)
        return getattr(raw, f"SparseSegment{kind}WithNumSegments")(data, places, ids, num_segments)

    export_function(function, path)


_segments("sparse.segment_sum", "Sum")
_segments("sparse.segment_mean", "Mean")
_segments("sparse.segment_sqrt_n", "SqrtN")


def _bags(ids: Any) -> SparseTensor:
    return ids.to_sparse() if isinstance(ids, RaggedTensor) else as_sparse(ids)


@export("nn.embedding_lookup_sparse")
def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    combiner: str | None = None,
    max_norm: Any = None,
    name: Any = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """Combines the embeddings of each row's ids. The result ends with the last row that has any."""
    kind = _COMBINERS.get(combiner or "mean")
    if kind is None:
        raise ValueError(f"`combiner` must be one of {list(_COMBINERS)}, but is {combiner!r}.")
    ids = _bags(sp_ids)
    rows = ids.indices[:, 0]
    vectors = EXPORTS["nn.embedding_lookup"](params, ids.values, max_norm)
    if sp_weights is None:
        return combine_rows(kind, vectors, rows)
    given, wide = _bags(sp_weights).values, widen(vectors)
    given.shape.assert_is_compatible_with(ids.values.shape)
    weights = aligned(cast(given, wide.dtype), wide)
    totals = raw.SegmentSum(wide * weights, rows)
    if kind == "Mean":
        totals = raw.DivNoNan(totals, raw.SegmentSum(weights, rows))
    elif kind == "SqrtN":
        totals = raw.DivNoNan(totals, raw.Sqrt(raw.SegmentSum(weights * weights, rows)))
    totals.set_shape(TensorShape([None]) + vectors.shape[1:])
    return cast(totals, vectors.dtype)


@export("nn.safe_embedding_lookup_sparse")
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str = "mean",
    default_id: Any = None,
    max_norm: Any = None,
    name: Any = None,
    allow_fast_lookup: bool = False,
) -> Tensor:
    """Combines along the last axis, and skips negative ids.

    Unless it sums, it also skips weights that are not positive. A row with nothing left gets the
    embedding of `default_id`, or zeros.
    """
    bags = _bags(sparse_ids)
    batch = bags.dense_shape[:-1]
    ids = reshape(bags, [raw.Prod(batch, 0), bags.dense_shape[-1]])
    weights = None if sparse_weights is None else ids.with_values(_bags(sparse_weights).values)
    is_valid = ids.values >= 0
    if weights is not None:
        is_valid = is_valid if combiner == "sum" else is_valid & (weights.values > 0)
        weights = fill_empty_rows(retain(weights, is_valid), 1)[0]
    ids, is_empty = fill_empty_rows(retain(ids, is_valid), 0 if default_id is None else default_id)
    result = embedding_lookup_sparse(embedding_weights, ids, weights, combiner, max_norm)
    if default_id is None:
        result = raw.SelectV2(aligned(is_empty, result), 0, result)
    return reshape_outer(result, 1, batch)
