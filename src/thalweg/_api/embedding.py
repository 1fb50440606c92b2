"""Taking rows of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._api.exports import EXPORTS, export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.partitions import rows_of_shards


def _as_indices(value: Any) -> Tensor:
    """An empty list would otherwise become a float tensor."""
    indices = convert(value)
    return indices if indices.dtype.is_integer else convert(value, hint=dtypes.int32)


@export("gather")
def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: Any = None,
) -> Tensor:
    """Indices are always validated."""
    places = _as_indices(indices)
    batch = batch_dims + len(places.shape) if batch_dims < 0 else batch_dims
    return raw.GatherV2(params, places, batch if axis is None else axis, batch_dims=batch)


def _rows_of_shards(shards: Sequence[Any], ids: Tensor) -> Tensor:
    """The shards hold the table's rows in order. The first ones take any that are left over."""
    total = sum(raw.Shape(shard, out_type=dtypes.int64)[0] for shard in shards)
    size, left_over = total // len(shards), total % len(shards)
    starts = [at * size + raw.Minimum(left_over, at) for at in range(len(shards))]
    rows = rows_of_shards(shards, starts, raw.Reshape(ids, [-1]))
    return raw.Reshape(rows, raw.ConcatV2([raw.Shape(ids), raw.Shape(shards[0])[1:]], 0))


@export("nn.embedding_lookup")
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Any = None) -> Any:
    """The rows of a table, or of a list of its shards. Longer ones are scaled to `max_norm`."""
    if hasattr(ids, "flat_values"):
        return ids.with_flat_values(embedding_lookup(params, ids.flat_values, max_norm))
    shards = params if isinstance(params, list | tuple) else [params]
    if not shards or params is None:
        raise ValueError("`params` must be a table, or a list of at least one shard.")
    places = _as_indices(ids)
    rows = gather(shards[0], places) if len(shards) == 1 else _rows_of_shards(shards, places)
    if max_norm is None:
        return rows
    return EXPORTS["clip_by_norm"](rows, max_norm, raw.Range(raw.Rank(places), raw.Rank(rows), 1))
