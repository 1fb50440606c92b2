"""Recurrent cells in PyTorch's own ops, which autograd can differentiate to any order.

A cell takes the products with the input and with the state, and the last of its old states. Its
results start with the new states.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def lstm(first: Tensor, second: Tensor, c: Tensor, *biases: Any) -> tuple[Tensor, ...]:
    gates = sum((bias for bias in biases if bias is not None), first + second)
    keep_new, keep_old, new, emit = gates.chunk(4, 1)
    c = keep_old.sigmoid() * c + keep_new.sigmoid() * new.tanh()
    return emit.sigmoid() * c.tanh(), c, gates


def gru(
    first: Tensor, second: Tensor, h: Tensor, first_bias: Any = None, second_bias: Any = None
) -> tuple[Tensor, ...]:
    inputs, states = (
        _biased(first, first_bias).chunk(3, 1),
        _biased(second, second_bias).chunk(3, 1),
    )
    reset, keep = (inputs[0] + states[0]).sigmoid(), (inputs[1] + states[1]).sigmoid()
    new = (inputs[2] + reset * states[2]).tanh()
    return new + keep * (h - new), keep


CELLS: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "lstm": lstm,
    "gru": gru,
    "rnn_tanh": lambda first, second, h: ((first + second).tanh(),),
    "rnn_relu": lambda first, second, h: ((first + second).relu(),),
}


def unrolled(
    mode: str, from_inputs: Tensor, matrix: Tensor, bias: Tensor, *states: Tensor
) -> list[Tensor]:
    """Each state at every step."""
    history = []
    for row in from_inputs:
        from_state = functional.linear(states[0], matrix, bias)
        states = CELLS[mode](row, from_state, states[-1])[: len(states)]
        history.append(states)
    return list(map(torch.stack, zip(*history, strict=True)))
