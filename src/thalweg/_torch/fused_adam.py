"""What `torch.optim.Adam(fused=True)` and `AdamW` do in one op. The compiler fuses it again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _correction(step: Tensor, beta: float) -> Tensor:
    """`1 - beta**step`, without the rounding of a beta near 1."""
    return -torch.expm1(step * (math.log(beta) if beta else -math.inf))


def adam(is_decoupled: bool, *lists: Sequence[Tensor], **settings: Any) -> Any:
    if settings.get("grad_scale") is not None or settings.get("found_inf") is not None:
        return NotImplemented
    *states, peaks, steps = lists
    rate, decay, first, second = (settings[n] for n in ("lr", "weight_decay", "beta1", "beta2"))
    for at, (weight, g, mean, square, step) in enumerate(zip(*states, steps, strict=True)):
        g, step = -g if settings["maximize"] else g, step.to(torch.result_type(step, weight))
        if decay and is_decoupled:
            weight.mul_(1 - rate * decay)
        elif decay:
            g = g.add(weight, alpha=decay)
        mean.lerp_(g, 1 - first)
        square.mul_(second).addcmul_(g, g, value=1 - second)
        if settings["amsgrad"]:
            square = peaks[at].copy_(torch.maximum(peaks[at], square))
        spread = (square / _correction(step, second)).sqrt() + settings["eps"]
        weight.sub_(mean / spread * (rate / _correction(step, first)))
    return None
