"""Under `torch.autocast`, products take halves, and normalisations and losses take float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from thalweg._torch import private
from thalweg._torch.device.fallback import is_ours
from thalweg._torch.device.storage import NAME

_NARROWED = """addmm baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
conv_transpose3d.input convolution einsum gru.input gru_cell linear lstm.input lstm_cell matmul mm
mv prelu scaled_dot_product_attention"""
_WIDENED = """binary_cross_entropy binary_cross_entropy_with_logits cdist cosine_similarity
cross_entropy_loss grid_sampler group_norm huber_loss kl_div l1_loss layer_norm log_softmax.int
logsumexp mse_loss nll_loss_nd smooth_l1_loss softmax.int"""


def _cast(name: str, is_narrowed: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype(NAME) if is_narrowed else torch.float32

    def cast(x: Any) -> Any:
        is_eligible = is_ours(x) and x.is_floating_point() and x.dtype is not torch.float64
        return x.to(dtype) if is_eligible else x

    op: Any = private.aten_op(name)
    torch.set_autocast_enabled(NAME, False)
    try:
        return op(*private.map_leaves(cast, args), **private.map_leaves(cast, kwargs))
    finally:
        torch.set_autocast_enabled(NAME, True)


KERNELS: dict[str, Callable[..., Any]] = {
    name: partial(_cast, name, names is _NARROWED)
    for names in (_NARROWED, _WIDENED)
    for name in names.split()
}
