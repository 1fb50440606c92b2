"""Reductions and running totals."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import zero
from thalweg._ops.elementwise import reshape_like


def axes_or_all(x: Tensor, axis: Any) -> Any:
    if axis is not None:
        return axis
    return raw.Range(0, raw.Rank(x), 1) if x.ndim is None else range(x.ndim)


def export_reduction(op: Any, *paths: str) -> Any:
    is_logical = op in (raw.All, raw.Any)

    def function(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Any = None
    ) -> Tensor:
        is_empty_list = isinstance(input_tensor, list | tuple) and not input_tensor
        x = convert(input_tensor, dtypes.bool_ if is_empty_list and is_logical else None)
        result: Tensor = op(x, axes_or_all(x, axis), keep_dims=bool(keepdims))
        if axis is None and not keepdims:
            result.set_shape(())
        return result

    export_function(function, *paths)
    return function


def _log_sum_exp(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    wide = widen(x)
    largest = raw.Max(wide, axis, keep_dims=True)
    shift = raw.StopGradient(raw.SelectV2(raw.IsFinite(largest), largest, 0))
    total = raw.Sum(raw.Exp(wide - shift), axis, keep_dims=keep_dims)
    return cast(raw.Log(total) + reshape_like(shift, total), x.dtype)


reduce_sum = export_reduction(raw.Sum, "math.reduce_sum", "reduce_sum")
reduce_mean = export_reduction(raw.Mean, "math.reduce_mean", "reduce_mean")
for _name in ("prod", "max", "min", "all", "any"):
    export_reduction(getattr(raw, _name.title()), f"math.reduce_{_name}", f"reduce_{_name}")
export_reduction(_log_sum_exp, "math.reduce_logsumexp", "reduce_logsumexp")


@export("math.count_nonzero")
def count_nonzero(
    input: Any, axis: Any = None, keepdims: Any = None, dtype: Any = dtypes.int64, name: Any = None
) -> Tensor:
    x = convert(input)
    return cast(
        reduce_sum(cast(raw.NotEqual(x, zero(x.dtype)), dtypes.int64), axis, keepdims),
        as_dtype(dtype),
    )


@export("math.zero_fraction", "nn.zero_fraction")
def zero_fraction(value: Any, name: Any = None) -> Tensor:
    size = raw.Size(value, out_type=dtypes.int64)
    return cast((size - count_nonzero(value)) / size, dtypes.float32)


@export("math.argmax", "argmax")
def argmax(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: Any = None
) -> Tensor:
    return raw.ArgMax(input, 0 if axis is None else axis, output_type=as_dtype(output_type))


@export("math.argmin", "argmin")
def argmin(
    input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: Any = None
) -> Tensor:
    return raw.ArgMin(input, 0 if axis is None else axis, output_type=as_dtype(output_type))


@export("math.cumsum", "cumsum")
def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Tensor:
    return raw.Cumsum(x, axis, exclusive=exclusive, reverse=reverse)


@export("math.cumprod")
def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Tensor:
    return raw.Cumprod(x, axis, exclusive=exclusive, reverse=reverse)


@export("math.cumulative_logsumexp")
def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: Any = None
) -> Tensor:
    return raw.CumulativeLogsumexp(x, axis, exclusive=exclusive, reverse=reverse)


@export("nn.moments")
def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: Any = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance. `shift` is a numerical hint that is not needed."""
    x = convert(x)
    mean = reduce_mean(widen(x), axes, keepdims=True)
    variance = reduce_mean(raw.SquaredDifference(widen(x), raw.StopGradient(mean)), axes, keepdims)
    return cast(reshape_like(mean, variance), x.dtype), cast(variance, x.dtype)
