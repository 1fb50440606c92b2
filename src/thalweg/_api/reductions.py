"""Reductions, running totals and ranking."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._autodiff.slices import keeps_slices
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.creation import zero
from thalweg._ops.elementwise import conjugate, dim_of, reshape_like
from thalweg._ops.movement import inverse


def _reduction(op: Any, *paths: str) -> Any:
    def function(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: Any = None
    ) -> Tensor:
        x = convert(input_tensor)
        every_axis = raw.Range(0, raw.Rank(x), 1) if x.ndim is None else range(x.ndim)
        result: Tensor = op(x, every_axis if axis is None else axis, keep_dims=bool(keepdims))
        if axis is None and not keepdims:
            result.set_shape(())
        return result

    export_function(function, *paths)
    return function


def _variance(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    if x.dtype.is_integer:
        raise TypeError(f"The input must be real or complex, but has dtype {x.dtype.name}.")
    deviation = x - raw.Mean(x, axis, keep_dims=True)
    return raw.Mean(
        cast(deviation * conjugate(deviation), x.dtype.real_dtype), axis, keep_dims=keep_dims
    )


def _log_sum_exp(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    largest = raw.Max(x, axis, keep_dims=True)
    shift = raw.StopGradient(raw.SelectV2(raw.IsFinite(largest), largest, 0))
    total = raw.Sum(raw.Exp(x - shift), axis, keep_dims=keep_dims)
    return raw.Log(total) + reshape_like(shift, total)


def _euclidean_norm(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    wide = cast(x, dtypes.float64) if x.dtype.is_integer else widen(x)
    return cast(raw.Sqrt(raw.Sum(wide * conjugate(wide), axis, keep_dims=keep_dims)), x.dtype)


reduce_sum = _reduction(raw.Sum, "math.reduce_sum", "reduce_sum")
reduce_mean = _reduction(raw.Mean, "math.reduce_mean", "reduce_mean")
for _name in ("prod", "max", "min", "all", "any"):
    _reduction(getattr(raw, _name.title()), f"math.reduce_{_name}", f"reduce_{_name}")
_reduction(_log_sum_exp, "math.reduce_logsumexp", "reduce_logsumexp")
_reduction(_euclidean_norm, "math.reduce_euclidean_norm")
_reduction(_variance, "math.reduce_variance")
_reduction(
    lambda *inputs, keep_dims: raw.Sqrt(_variance(*inputs, keep_dims=keep_dims)), "math.reduce_std"
)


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


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


@export("math.top_k", "nn.top_k")
def top_k(
    input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: Any = None
) -> TopKV2:
    """The `k` largest elements of each row, largest first. Ties go to the lower index."""
    return TopKV2(*raw.TopKV2(input, k, sorted=sorted, index_type=as_dtype(index_type)))


@export("math.in_top_k", "nn.in_top_k")
def in_top_k(targets: Any, predictions: Any, k: Any, name: Any = None) -> Tensor:
    return raw.InTopKV2(predictions, targets, k)


def _order(values: Any, axis: int, direction: str) -> tuple[Tensor, Tensor, list[int]]:
    """The values with `axis` moved last, the positions that sort them, and the way back."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be ASCENDING or DESCENDING, but is {direction!r}.")
    x = convert(values)
    at = range(len(x.shape))[axis]
    order = [*(other for other in range(len(x.shape)) if other != at), at]
    rows = raw.Transpose(x, order)
    length = dim_of(rows, -1)
    if direction == "DESCENDING":
        return rows, top_k(rows, length).indices, inverse(order)
    # Reversing twice keeps ties in order, where negating would overflow and misplace NaN.
    positions = top_k(raw.ReverseV2(rows, [-1]), length).indices
    return rows, length - 1 - raw.ReverseV2(positions, [-1]), inverse(order)


@export("argsort")
def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: Any = None,
) -> Tensor:
    """The sort is always stable."""
    _, positions, back = _order(values, axis, direction)
    return raw.Transpose(positions, back)


@export("sort")
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING", name: Any = None) -> Tensor:
    rows, positions, back = _order(values, axis, direction)
    last = len(back) - 1
    return raw.Transpose(raw.GatherV2(rows, positions, last, batch_dims=last), back)


@export("clip_by_norm")
@keeps_slices
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: Any = None) -> Tensor:
    x = convert(t)
    squares = reduce_sum(x * x, axes, keepdims=True)
    # The square root has no gradient at 0.
    norm = raw.SelectV2(squares > 0, raw.Sqrt(raw.SelectV2(squares > 0, squares, 1)), squares)
    return x * clip_norm / raw.Maximum(norm, clip_norm)


@export("math.l2_normalize", "nn.l2_normalize", "linalg.l2_normalize")
def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, name: Any = None) -> Tensor:
    x = convert(x)
    squares = reduce_sum(raw.Square(abs(x)), axis, keepdims=True)
    return x * cast(raw.Rsqrt(raw.Maximum(squares, epsilon)), x.dtype)


@export("nn.moments")
def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: Any = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance. `shift` is a numerical hint that is not needed."""
    x = convert(x)
    mean = reduce_mean(widen(x), axes, keepdims=True)
    variance = reduce_mean(raw.SquaredDifference(widen(x), raw.StopGradient(mean)), axes, keepdims)
    return cast(reshape_like(mean, variance), x.dtype), cast(variance, x.dtype)
