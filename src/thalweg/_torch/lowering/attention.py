"""Scaled dot-product attention. The compiler keeps each head's scores in the cache."""

from __future__ import annotations

import math
from typing import Any

from thalweg._core.dtypes import bool_
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast, widen
from thalweg._torch.lowering.shapes import counting, fixed, reshaped, size, sizes
from thalweg._torch.lowering.table import Unsupported, lowers


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    """Several heads of queries may share one of keys and values."""
    if dims(x)[1] == dims(query)[1] and isinstance(dims(x)[1], int):
        return widen(x)
    batch, heads, *rest = sizes(x)
    group = size(query, 1) // heads
    repeated = raw.BroadcastTo(raw.ExpandDims(widen(x), 2), [batch, heads, group, *rest])
    return reshaped(repeated, [batch, size(query, 1), *rest])


def _summed_over_group(g: Tensor, like: Tensor) -> Tensor:
    if dims(g)[1] == dims(like)[1] and isinstance(dims(g)[1], int):
        return g
    batch, heads, *rest = sizes(like)
    return raw.Sum(reshaped(g, [batch, heads, size(g, 1) // heads, *rest]), 2)


def _scale(query: Tensor, given: float | None) -> float:
    return 1 / math.sqrt(fixed(size(query, -1))) if given is None else fixed(given)


def _scores(query: Tensor, key: Tensor, dropout: float, is_causal: bool, *rest: Any) -> Any:
    mask, scale = rest
    if dropout:
        raise Unsupported("`dropout_p` must be 0")
    scores = raw.BatchMatMulV2(widen(query), key, adj_y=True) * _scale(query, scale)
    if mask is not None and mask.dtype is bool_:
        scores = raw.SelectV2(mask, scores, -math.inf)
    elif mask is not None:
        scores = scores + cast(mask, scores.dtype)
    if is_causal:
        is_past = counting(size(key, -2)) <= raw.ExpandDims(counting(size(query, -2)), 1)
        scores = raw.SelectV2(is_past, scores, -math.inf)
    return scores


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> list[Tensor]:
    """The result, and the logarithm of each row's total. A row that is all masked gives zeros."""
    scores = _scores(query, _for_each_head(key, query), *settings)
    highest = raw.Max(scores, -1, keep_dims=True)
    is_masked = raw.Equal(highest, -math.inf)
    highest = raw.SelectV2(is_masked, 0, highest)
    weights = raw.Exp(scores - highest)
    total = raw.SelectV2(is_masked, 1, raw.Sum(weights, -1, keep_dims=True))
    result = raw.BatchMatMulV2(weights, _for_each_head(value, query)) * (1 / total)
    return [result, raw.Squeeze(highest + raw.Log(total), squeeze_dims=(3,))]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_gradients(
    upstream: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log_totals: Tensor,
    *settings: Any,
) -> list[Tensor]:
    g, keys, values = widen(upstream), _for_each_head(key, query), _for_each_head(value, query)
    weights = raw.Exp(_scores(query, keys, *settings) - raw.ExpandDims(log_totals, 3))
    mean = raw.Sum(g * widen(result), -1, keep_dims=True)
    for_weights = raw.BatchMatMulV2(g, values, adj_y=True)
    for_scores = (for_weights - mean) * weights * _scale(query, settings[-1])
    return [
        raw.BatchMatMulV2(for_scores, keys),
        _summed_over_group(raw.BatchMatMulV2(for_scores, widen(query), adj_x=True), key),
        _summed_over_group(raw.BatchMatMulV2(weights, g, adj_x=True), value),
    ]
