"""Rounding floats to the levels that an integer of a few bits could hold."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import float32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import merge
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.logic import where

_FLOAT = {float32}


def _nudged(min: Tensor, max: Tensor, num_bits: int, narrow_range: bool) -> tuple[Tensor, ...]:
    """The ends of the range, shifted so that zero is a level, and the step between levels."""
    if not 2 <= num_bits <= 16:
        raise invalid(f"`num_bits` must be between 2 and 16, but is {num_bits}.")
    first, last = int(narrow_range), 2**num_bits - 1
    step = (max - min) / (last - first)
    zero_level = raw.Floor(raw.Minimum(raw.Maximum(first - min / step, first), last) + 0.5)
    return (first - zero_level) * step, (last - zero_level) * step, step


def _is_unset(min: Tensor, max: Tensor) -> Tensor:
    """A range that is learned starts out as zero."""
    return raw.Equal(min, 0) & raw.Equal(max, 0)


def _quantized(x: Tensor, min: Tensor, max: Tensor, num_bits: int, narrow_range: bool) -> Tensor:
    low, high, step = _nudged(min, max, num_bits, narrow_range)
    steps_per_unit = (2**num_bits - 1 - int(narrow_range)) / (max - min)
    zero_level = raw.Floor(-low * steps_per_unit + 0.5)
    above_low = raw.Maximum(raw.Minimum(x, high), low) - low
    levels = raw.Floor(above_low * steps_per_unit - zero_level + 0.5)
    return where(_is_unset(min, max), 0, levels * step)


def _gradients(g: Tensor, x: Tensor, min: Tensor, max: Tensor, *bits: Any) -> list[Tensor]:
    """Rounding passes the gradient straight through, and clipping hands it to the bound."""
    merge(dims(g), dims(x), "the shapes of the gradients and of the inputs")
    low, high, _ = _nudged(min, max, *bits)
    is_inside = ((x >= low) & (x <= high)) | _is_unset(min, max)
    leading = range(rank(x) - rank(min))
    bounds = [raw.Sum(where(is_beyond, g, 0), leading) for is_beyond in (x < low, x > high)]
    return [where(is_inside, g, 0), *bounds]


def _fixed_range(min: float, max: float) -> tuple[Tensor, Tensor]:
    if not min < max:
        raise invalid(f"`min` must be below `max`, but they are {min} and {max}.")
    return convert(min, float32), convert(max, float32)


@composite("FakeQuantWithMinMaxArgs", types=_FLOAT)
def with_fixed_range(
    inputs: Tensor,
    *,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Tensor:
    return _quantized(inputs, *_fixed_range(min, max), num_bits, narrow_range)


@composite("FakeQuantWithMinMaxArgsGradient", types=_FLOAT)
def fixed_range_gradient(
    gradients: Tensor,
    inputs: Tensor,
    *,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Tensor:
    return _gradients(gradients, inputs, *_fixed_range(min, max), num_bits, narrow_range)[0]


with_fixed_range.gradient(lambda call, g: [fixed_range_gradient(g, *call.inputs, **call.attrs)])


def _with_learned_range(name: str, *, per_channel: bool) -> None:
    def check_range(inputs: Tensor, min: Tensor, max: Tensor) -> None:
        channels = (dims(inputs)[-1:] or (1,)) if per_channel else ()
        for bound in (min, max):
            merge(dims(bound), channels, "the shape of each bound and that of the channels")

    @composite(name, types=_FLOAT)
    def op(
        inputs: Tensor, min: Tensor, max: Tensor, *, num_bits: int = 8, narrow_range: bool = False
    ) -> Tensor:
        check_range(inputs, min, max)
        return _quantized(inputs, min, max, num_bits, narrow_range)

    @composite(f"{name}Gradient", types=_FLOAT, returns=(None, None, None))
    def gradient_op(
        gradients: Tensor,
        inputs: Tensor,
        min: Tensor,
        max: Tensor,
        *,
        num_bits: int = 8,
        narrow_range: bool = False,
    ) -> list[Tensor]:
        check_range(inputs, min, max)
        return _gradients(gradients, inputs, min, max, num_bits, narrow_range)

    @op.gradient
    def gradient(call: Call, g: Tensor) -> Any:
        return gradient_op(g, *call.inputs, **call.attrs)


_with_learned_range("FakeQuantWithMinMaxVars", per_channel=False)
_with_learned_range("FakeQuantWithMinMaxVarsPerChannel", per_channel=True)
