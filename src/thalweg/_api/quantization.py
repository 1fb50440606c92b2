"""Training with the rounding that a quantized model will have."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor

_PREFIX = "quantization.fake_quant_with_min_max"


class RangeGradients(NamedTuple):
    backprops_wrt_input: Tensor
    backprop_wrt_min: Tensor
    backprop_wrt_max: Tensor


def _floats(*values: Any) -> list[Tensor]:
    return [convert(value, hint=float32) for value in values]


@export(f"{_PREFIX}_args")
def fake_quant_with_min_max_args(
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: Any = None,
) -> Tensor:
    return raw.FakeQuantWithMinMaxArgs(
        *_floats(inputs), min=min, max=max, num_bits=num_bits, narrow_range=narrow_range
    )


@export(f"{_PREFIX}_args_gradient")
def fake_quant_with_min_max_args_gradient(
    gradients: Any,
    inputs: Any,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: bool = False,
    name: Any = None,
) -> Tensor:
    return raw.FakeQuantWithMinMaxArgsGradient(
        *_floats(gradients, inputs), min=min, max=max, num_bits=num_bits, narrow_range=narrow_range
    )


def _export_learned_range(suffix: str, op: Any, gradient_op: Any) -> None:
    def function(
        inputs: Any,
        min: Any,
        max: Any,
        num_bits: int = 8,
        narrow_range: bool = False,
        name: Any = None,
    ) -> Tensor:
        return op(*_floats(inputs, min, max), num_bits=num_bits, narrow_range=narrow_range)

    def gradient(
        gradients: Any,
        inputs: Any,
        min: Any,
        max: Any,
        num_bits: int = 8,
        narrow_range: bool = False,
        name: Any = None,
    ) -> RangeGradients:
        tensors = _floats(gradients, inputs, min, max)
        return RangeGradients(*gradient_op(*tensors, num_bits=num_bits, narrow_range=narrow_range))

    export_function(function, f"{_PREFIX}_{suffix}")
    export_function(gradient, f"{_PREFIX}_{suffix}_gradient")


_export_learned_range("vars", raw.FakeQuantWithMinMaxVars, raw.FakeQuantWithMinMaxVarsGradient)
_export_learned_range(
    "vars_per_channel",
    raw.FakeQuantWithMinMaxVarsPerChannel,
    raw.FakeQuantWithMinMaxVarsPerChannelGradient,
)
