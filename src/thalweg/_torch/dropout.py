"""Dropout, with a mask that PyTorch draws as it would eagerly, or that the device draws."""

from __future__ import annotations

import torch
from torch import Tensor

from thalweg._torch import whole
from thalweg._torch.crossing import inverse, traced_order

_is_drawn_on_device = False


def draw_dropout_on_device(is_enabled: bool = True) -> None:
    """Has the compiled graph draw dropout's masks, from a key that PyTorch's generator gives.

    That is much faster, and a seed still repeats a run, but the masks are not eager PyTorch's.
    """
    global _is_drawn_on_device
    if bool(is_enabled) != _is_drawn_on_device:
        _is_drawn_on_device = bool(is_enabled)
        torch.compiler.reset()


def _mask(x: Tensor, share: float) -> Tensor:
    if _is_drawn_on_device:
        return whole.ops.chosen(torch.randint(1 << 62, (2,), device=x.device), x.shape, share)
    # PyTorch draws in the order of memory.
    order = traced_order(x)
    blank = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    return torch.ops.aten.bernoulli.p(blank, share).permute(inverse(order))


def dropout(x: Tensor, p: float, is_training: bool | None) -> tuple[Tensor, Tensor]:
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = _mask(x, 1 - p)
    return x * mask * (0 if p == 1 else 1 / (1 - p)), mask
