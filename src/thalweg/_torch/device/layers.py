"""Ops that the device takes before autograd does, so that their gradients have rules too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from thalweg._torch import cells, private, whole
from thalweg._torch.decompositions import decompositions

aten = torch.ops.aten


def _is_plain_mask(mask: Tensor, query: Tensor, key: Tensor) -> bool:
    scores = (*query.shape[:3], key.shape[2])
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    fits = mask.ndim <= 4 and all(length in (1, wanted) for length, wanted in pairs)
    return (
        fits and mask.dtype in (torch.bool, torch.float32, query.dtype) and not mask.requires_grad
    )


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """PyTorch would write it out in full, for any device that it does not know."""
    is_usual = (
        query.ndim == key.ndim == 4
        and key.shape == value.shape
        and query.is_floating_point()
        and query.dtype is key.dtype is value.dtype
        and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
        and bool(query.numel() and key.numel())
        and query.shape[1] % key.shape[1] == 0
        and (query.shape[1] == key.shape[1] or options.get("enable_gqa", False))
        and (mask is None or (_is_plain_mask(mask, query, key) and not is_causal))
    )
    if dropout or not is_usual:
        return aten.scaled_dot_product_attention.default.decompose(
            query, key, value, mask, dropout, is_causal, **options
        )
    return aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, 0.0, is_causal, attn_mask=mask, scale=options.get("scale")
    )[0]


def _decomposed(name: str, *args: Any, **kwargs: Any) -> Any:
    return decompositions()[private.aten_op(name)](*args, **kwargs)


def _can_share(first: Tensor, second: Tensor) -> bool:
    """So `model.to` moves each parameter itself, which keeps tied weights and optimizers valid."""
    return all(x.layout is torch.strided and not x.is_meta for x in (first, second))


# PyTorch has no decomposition of these ops' gradients.
_RESAMPLING = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d grid_sampler_2d"""
KERNELS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _attention,
    "_thnn_fused_lstm_cell": cells.lstm,
    "_thnn_fused_gru_cell": cells.gru,
    "_has_compatible_shallow_copy_type": _can_share,
    **{f"{mode}.input": partial(whole.recurrent_layers, mode) for mode in whole.MODES},
    **{name: partial(_decomposed, name) for name in _RESAMPLING.split()},
}
