"""Taking rows of a table."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError, refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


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
    places = convert(indices, hint=dtypes.int64)
    batch = batch_dims + len(places.shape) if batch_dims < 0 else batch_dims
    return raw.GatherV2(params, places, batch if axis is None else axis, batch_dims=batch)


@export("nn.embedding_lookup")
def embedding_lookup(params: Any, ids: Any, max_norm: Any = None, name: Any = None) -> Tensor:
    refuse("tf.nn.embedding_lookup", max_norm=max_norm)
    if isinstance(params, list | tuple):
        if len(params) != 1:
            raise NotBuiltError("tf.nn.embedding_lookup with sharded `params`")
        (params,) = params
    return gather(params, ids)
