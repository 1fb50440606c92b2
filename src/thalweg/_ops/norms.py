"""Sums of squares, which overflow and underflow long before their roots do."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import NUMBERS, float64
from thalweg._core.registry import Call, composite, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import conjugate, reshape_like
from thalweg._ops.reduction import reduced_shape, with_axes_kept


def squared_magnitude(x: Tensor) -> Tensor:
    return raw.Real(x * conjugate(x)) if x.dtype.is_complex else raw.Square(x)


def safe_scale(x: Tensor, axis: Any) -> Tensor:
    """A factor for each run of `x` along `axis`, after which its squares can be summed.

    It is a power of two, so it changes no digit, and it is 1 for all but extreme values.
    """
    largest = raw.Max(abs(raw.StopGradient(x)), axis, keep_dims=True)
    limit = 2.0**320 if largest.dtype is float64 else 2.0**40
    unless_large = raw.SelectV2(largest < 1 / limit, limit**2, convert(1, largest.dtype))
    return raw.SelectV2(largest > limit, limit**-2, unless_large)


@composite("EuclideanNorm", static=("axis",), types=NUMBERS)
def euclidean_norm(input: Tensor, axis: Any, *, keep_dims: bool = False) -> Tensor:
    x = cast(input, float64) if input.dtype.is_integer else widen(input)
    scale = safe_scale(x, axis)
    total = raw.Sum(squared_magnitude(x * cast(scale, x.dtype)), axis, keep_dims=keep_dims)
    return cast(raw.Sqrt(total) / reshape_like(scale, total), input.dtype)


euclidean_norm.shape(reduced_shape)


@euclidean_norm.gradient
def _euclidean_norm_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Zero has the gradient zero, as it has for `abs`."""
    direction = raw.DivNoNan(call.inputs[0], with_axes_kept(call, call.output))
    return [direction * with_axes_kept(call, cast(cast(g, g.dtype.real_dtype), g.dtype))]
