"""Padding with a constant, with the edge, or with a mirror image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._torch.lowering.shapes import (
    Size,
    as_tensor,
    at_least,
    channels_first,
    channels_last,
    counting,
    is_exactly,
    is_image,
    narrowed,
    pullback,
    size,
)
from thalweg._torch.lowering.table import lowers

# From places along the padded axis, and the last place of the plain one, to places in that.
Folding = Callable[[Any, Size], Tensor]


def padded(x: Tensor, pairs: Sequence[Sequence[Size]], value: Any = 0) -> Tensor:
    """There is a pair of amounts for each axis. A negative amount cuts."""
    if all(is_exactly(amount, 0) for pair in pairs for amount in pair):
        return x
    added = [[at_least(amount, 0) for amount in pair] for pair in pairs]
    x = raw.PadV2(x, added, as_tensor(value, x.dtype))
    for axis, pair in enumerate(pairs):
        low, high = (at_least(-amount, 0) for amount in pair)
        if not (is_exactly(low, 0) and is_exactly(high, 0)):
            x = narrowed(x, axis, low, size(x, axis) - low - high)
    return x


def _pairs(x: Tensor, amounts: Sequence[Size]) -> list[Sequence[Size]]:
    """PyTorch lists them from the last axis, and may stop early."""
    given = [amounts[at : at + 2] for at in range(0, len(amounts), 2)]
    return [*[(0, 0)] * (rank(x) - len(given)), *reversed(given)]


@lowers("constant_pad_nd")
def pad_with_constant(x: Tensor, amounts: Sequence[Size], value: Any) -> Tensor:
    if not is_image(x):
        return padded(x, _pairs(x, amounts), value)
    batch, channels, *space = _pairs(x, amounts)
    return channels_first(padded(channels_last(x), [batch, *space, channels], value))


def _extended(fold: Folding, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    for axis, (low, high) in enumerate(_pairs(x, amounts)):
        if not (is_exactly(low, 0) and is_exactly(high, 0)):
            places = counting(low + size(x, axis) + high) - low
            x = raw.GatherV2(x, fold(places, size(x, axis) - 1), axis)
    return x


def _extension_gradient(fold: Folding, g: Tensor, x: Tensor, amounts: Any) -> list[Tensor]:
    return pullback(lambda plain: _extended(fold, plain, amounts), g, x)


_FOLDINGS: dict[str, Folding] = {
    "reflection": lambda places, last: last - abs(last - abs(places)),
    "replication": lambda places, last: raw.Minimum(raw.Maximum(places, 0), last),
}
for _name, _fold in _FOLDINGS.items():
    for _count in (1, 2, 3):
        lowers(f"{_name}_pad{_count}d")(partial(_extended, _fold))
        lowers(f"{_name}_pad{_count}d_backward")(partial(_extension_gradient, _fold))
