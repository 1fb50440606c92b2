"""Moments, normalisation and order."""

from __future__ import annotations

from typing import Any

from thalweg._api.activations import batch_normalization, with_axis_last
from thalweg._api.exports import export
from thalweg._api.losses import as_matrix
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, float64, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import dim_of, reshape_like


@export("nn.local_response_normalization", "nn.lrn")
def local_response_normalization(
    input: Any,
    depth_radius: int = 5,
    bias: float = 1,
    alpha: float = 1,
    beta: float = 0.5,
    name: Any = None,
) -> Tensor:
    x = convert(input, hint=None if hasattr(input, "dtype") else float32)
    return raw.LRN(x, depth_radius=depth_radius, bias=bias, alpha=alpha, beta=beta)


@export("nn.batch_norm_with_global_normalization")
def batch_norm_with_global_normalization(
    input: Any,
    mean: Any,
    variance: Any,
    beta: Any,
    gamma: Any,
    variance_epsilon: float,
    scale_after_normalization: bool,
    name: Any = None,
) -> Tensor:
    scale = gamma if scale_after_normalization else None
    return batch_normalization(input, mean, variance, beta, scale, variance_epsilon)


@export("nn.sufficient_statistics")
def sufficient_statistics(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: Any = None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The count, the sum and the sum of squares of `x - shift`, and `shift`."""
    x, axes = convert(x), sorted(set(map(int, axes)))
    count = cast(raw.Prod(convert([dim_of(x, axis) for axis in axes], hint=int64), 0), x.dtype)
    if shift is not None:
        shift = convert(shift, hint=x.dtype)
        x = x - shift
    total, squares = (raw.Sum(values, axes, keep_dims=bool(keepdims)) for values in (x, x * x))
    return count, total, squares, shift


@export("nn.normalize_moments")
def normalize_moments(
    counts: Any, mean_ss: Any, variance_ss: Any, shift: Any, name: Any = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, from the results of `sufficient_statistics`."""
    share = raw.Reciprocal(counts)
    mean = share * mean_ss
    return mean if shift is None else mean + shift, share * variance_ss - mean * mean


@export("nn.weighted_moments")
def weighted_moments(
    x: Any, axes: Any, frequency_weights: Any, keepdims: bool = False, name: Any = None
) -> tuple[Tensor, Tensor]:
    x = convert(x)
    values = widen(x)
    weights = cast(convert(frequency_weights), values.dtype) + raw.ZerosLike(values)

    def average(terms: Tensor, keep_dims: bool) -> Tensor:
        sums = (raw.Sum(each, axes, keep_dims=keep_dims) for each in (weights * terms, weights))
        return raw.DivNoNan(*sums)

    mean = average(values, True)
    variance = average(raw.SquaredDifference(values, mean), bool(keepdims))
    return cast(reshape_like(mean, variance), x.dtype), cast(variance, x.dtype)


@export("nn.isotonic_regression")
def isotonic_regression(
    inputs: Any, decreasing: bool = True, axis: int = -1
) -> tuple[Tensor, Tensor]:
    """The closest monotonic values along `axis`, and the number of each one's run of equals."""
    rows = with_axis_last(convert(inputs), axis)
    if not rows.dtype.is_floating:
        rows = cast(rows, float32 if rows.dtype in (dtypes.int8, dtypes.int16) else float64)
    sign = 1 if decreasing else -1
    fitted, runs = raw.IsotonicRegression(as_matrix(sign * rows), output_dtype=rows.dtype)
    fitted, runs = (with_axis_last(reshape_like(x, rows), axis) for x in (sign * fitted, runs))
    return fitted, runs
