"""Batch, layer and group normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast, widen
from thalweg._torch.lowering.shapes import (
    Size,
    as_tensor,
    channels_first,
    channels_last,
    reshaped,
    sizes,
)
from thalweg._torch.lowering.table import lowers

Optional = Tensor | None


def _moments(x: Any, axes: Sequence[int], *, keep: bool) -> tuple[Any, Any]:
    """The mean, and the variance about it."""
    mean = raw.Mean(x, axes, keep_dims=keep)
    return mean, raw.Mean(raw.Square(x - mean), axes, keep_dims=keep)


def _affine(x: Any, weight: Optional, bias: Optional) -> Any:
    x = x if weight is None else x * cast(weight, x.dtype)
    return x if bias is None else x + cast(bias, x.dtype)


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    old_mean: Any,
    old_variance: Any,
    is_training: bool,
    momentum: Any,
    epsilon: float,
) -> list[Any]:
    """The result, the batch's mean and inverse deviation, and the new running statistics."""
    values = widen(channels_last(x))
    axes = range(rank(x) - 1)
    if is_training:
        mean, variance = _moments(values, axes, keep=False)
    else:
        mean, variance = cast(old_mean, values.dtype), cast(old_variance, values.dtype)
    scale = raw.Rsqrt(variance + epsilon)
    result = _affine((values - mean) * _affine(scale, weight, None), None, bias)
    result = channels_first(cast(result, x.dtype))
    if not is_training:
        return [result, mean[:0], scale[:0], old_mean, old_variance]
    if old_mean is None:
        return [result, mean, scale]
    count = as_tensor(math.prod(sizes(values)[:-1]), values.dtype)
    share = as_tensor(momentum, values.dtype)
    pairs = (old_mean, mean), (old_variance, variance * (count / (count - 1)))
    running = [(1 - share) * cast(old, values.dtype) + share * new for old, new in pairs]
    return [result, mean, scale, *running]


@lowers("_native_batch_norm_legit_no_training")
def frozen_batch_norm(*arguments: Any) -> list[Any]:
    x, weight, bias, mean, variance, momentum, epsilon = arguments
    return batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon)[:3]


@lowers("_native_batch_norm_legit.no_stats")
def unrecorded_batch_norm(x: Tensor, weight: Optional, bias: Optional, *rest: Any) -> list[Any]:
    return batch_norm(x, weight, bias, None, None, *rest)


@lowers("native_batch_norm_backward")
def batch_norm_gradients(
    upstream: Tensor,
    x: Tensor,
    weight: Optional,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    is_training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> list[Tensor]:
    g, values = (widen(channels_last(each)) for each in (upstream, x))
    axes = range(rank(x) - 1)
    if not is_training:
        mean, scale = running_mean, raw.Rsqrt(widen(running_variance) + epsilon)
    centred, scale = values - cast(mean, values.dtype), cast(scale, values.dtype)
    for_bias, for_weight = raw.Sum(g, axes), raw.Sum(g * centred, axes) * scale
    if is_training:
        count = as_tensor(math.prod(sizes(values)[:-1]), values.dtype)
        g = g - for_bias / count - centred * (for_weight * scale / count)
    for_input = channels_first(cast(g * _affine(scale, weight, None), x.dtype))
    return [for_input, for_weight, for_bias]


@lowers("native_layer_norm")
def layer_norm(
    x: Tensor, shape: Sequence[Size], weight: Optional, bias: Optional, epsilon: float
) -> list[Tensor]:
    values = widen(x)
    mean, variance = _moments(values, range(rank(x) - len(shape), rank(x)), keep=True)
    scale = raw.Rsqrt(variance + epsilon)
    return [_affine((values - mean) * scale, weight, bias), mean, scale]


@lowers("native_layer_norm_backward")
def layer_norm_gradients(
    upstream: Tensor,
    x: Tensor,
    shape: Sequence[Size],
    mean: Tensor,
    scale: Tensor,
    weight: Optional,
    bias: Optional,
    wanted: Sequence[bool],
) -> list[Tensor]:
    g, values = widen(upstream), widen(x)
    outer, inner = range(rank(x) - len(shape)), range(rank(x) - len(shape), rank(x))
    scale = cast(scale, values.dtype)
    normal = (values - cast(mean, values.dtype)) * scale
    weighted = _affine(g, weight, None)
    shift, stretch = (raw.Mean(t, inner, keep_dims=True) for t in (weighted, weighted * normal))
    for_input = (weighted - shift - normal * stretch) * scale
    return [for_input, raw.Sum(g * normal, outer), raw.Sum(g, outer)]


@lowers("native_group_norm")
def group_norm(x: Tensor, weight: Optional, bias: Optional, *counts: Any) -> list[Tensor]:
    batch, channels, area, groups, epsilon = counts
    image = widen(channels_last(x))
    grouped = reshaped(image, [batch, area, groups, channels // groups])
    mean, variance = _moments(grouped, (1, 3), keep=True)
    scale = raw.Rsqrt(variance + epsilon)
    result = _affine(reshaped((grouped - mean) * scale, sizes(image)), weight, bias)
    statistics = [reshaped(each, [batch, groups]) for each in (mean, scale)]
    return [channels_first(cast(result, x.dtype)), *statistics]
