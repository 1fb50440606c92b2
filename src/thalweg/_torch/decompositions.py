"""How an op with no rule becomes ops that have one. Nearly all of this is PyTorch's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from thalweg._torch import encoders, private, whole
from thalweg._torch.dropout import dropout
from thalweg._torch.fused_adam import adam
from thalweg._torch.lowering.table import rule_for

aten = torch.ops.aten

# PyTorch counts these as core ops, or leaves them to each back end, but can decompose them.
_EXTRAS = """_batch_norm_no_update _batch_norm_with_update_functional _upsample_nearest_exact1d
_upsample_nearest_exact2d _upsample_nearest_exact3d adaptive_max_pool2d addmv batch_norm_backward
bucketize.Tensor dist grid_sampler_2d narrow_copy permute_copy upsample_bicubic2d
upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d
upsample_trilinear3d upsample_bilinear2d.vec upsample_nearest2d.vec upsample_trilinear3d.vec
upsample_nearest1d.vec upsample_nearest3d.vec vdot view_copy"""


def _max_pool_gradient(g: Tensor, x: Tensor, *settings: Any) -> Tensor:
    """Without the indices, which the forward pass then need not store."""
    lists = [[each] if isinstance(each, int) else each for each in settings[:4]]
    return whole.ops.max_pool_backward(g, x, *lists, settings[4])


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """It updates the running statistics, although its schema does not say so."""
    is_training, *numbers = rest
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, *rest)
    if not is_training:
        return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *numbers)
    *results, new_mean, new_variance = aten._native_batch_norm_legit_functional(
        x, weight, bias, mean, variance, *rest
    )
    mean.copy_(new_mean)
    variance.copy_(new_variance)
    return tuple(results)


@cache
def decompositions() -> dict[private.Op, Callable[..., Any]]:
    found = private.decompositions(tuple(_EXTRAS.split()))
    # Drawing in any other way than PyTorch's kernel does would give other numbers for a seed.
    kept = {op: f for op, f in found.items() if rule_for(op) is None and not is_random(op)}
    return kept | {
        aten._fused_adam_.default: partial(adam, False),
        aten._fused_adamw_.default: partial(adam, True),
        aten.native_dropout.default: dropout,
        aten._native_multi_head_attention.default: encoders.attention,
        aten._transformer_encoder_layer_fwd.default: encoders.layer,
        aten.native_batch_norm.default: _batch_norm,
        aten._native_batch_norm_legit.default: _batch_norm,
    }


def graph_decompositions() -> dict[private.Op, Callable[..., Any]]:
    return decompositions() | {
        aten.max_pool2d_with_indices_backward.default: _max_pool_gradient,
    }


def is_random(op: Any) -> bool:
    """Attention and the recurrent layers have the tag too, for a dropout that rules refuse."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return is_tagged and rule_for(op) is None
