"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use to predict."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The kind of mask that has a row for each sequence, and not for each query.
_OF_PADDING = 1


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    input_weight: Tensor,
    input_bias: Tensor,
    output_weight: Tensor,
    output_bias: Tensor,
    mask: Tensor | None = None,
    gives_weights: bool = True,
    averages_weights: bool = True,
    mask_kind: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), input_weight.chunk(3), input_bias.chunk(3), strict=True)
    query, key, value = (
        functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts
    )
    scores = query @ key.mT / math.sqrt(width // heads)
    if mask is not None:
        hidden = mask[:, None, None] if mask_kind == _OF_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    mixed = (weights @ value).transpose(1, 2).flatten(2)
    result = functional.linear(mixed, output_weight, output_bias)
    if not gives_weights:
        return result, None
    return result, weights.mean(1) if averages_weights else weights


def layer(x: Tensor, *arguments: Any) -> Tensor:
    of_attention, (uses_gelu, normalises_first, epsilon) = arguments[:6], arguments[6:9]
    first_norm, second_norm, widening, narrowing = (
        arguments[at : at + 2] for at in (9, 11, 13, 15)
    )
    mask, mask_kind = (*arguments[17:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        options: dict[str, Any] = {"mask": mask, "gives_weights": False, "mask_kind": mask_kind}
        return attention(x, x, x, *of_attention, **options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else torch.relu
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for block, norm in (attend, first_norm), (feed_forward, second_norm):
        if normalises_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *norm, epsilon)
    return x
