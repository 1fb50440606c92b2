"""Norms, spreads, and clipping to a norm. None overflows where its result is representable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._api.exports import export
from thalweg._api.reductions import axes_or_all, export_reduction
from thalweg._autodiff.slices import Slices, keeps_slices
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import reshape_like
from thalweg._ops.norms import safe_scale, squared_magnitude


def _inexact(x: Tensor) -> Tensor:
    if x.dtype not in dtypes.INEXACT:
        raise TypeError(f"The input must be real or complex, but has dtype {x.dtype.name}.")
    return widen(x)


def _scaled_variance(x: Tensor, scale: Tensor, axis: Any, keep_dims: bool) -> tuple[Tensor, Tensor]:
    scaled = x * cast(scale, x.dtype)
    deviation = scaled - raw.Mean(scaled, axis, keep_dims=True)
    variance = raw.Mean(squared_magnitude(deviation), axis, keep_dims=keep_dims)
    return variance, reshape_like(scale, variance)


def _variance(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    # Only the sum needs room here, and the gradient holds the square of the scale.
    mild = raw.Sqrt(raw.Sqrt(raw.Minimum(safe_scale(_inexact(x), axis), 1)))
    variance, scale = _scaled_variance(widen(x), mild, axis, keep_dims)
    return cast(variance / raw.Square(scale), x.dtype.real_dtype)


def _deviation(x: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    variance, scale = _scaled_variance(widen(x), safe_scale(_inexact(x), axis), axis, keep_dims)
    return cast(raw.Sqrt(variance) / scale, x.dtype.real_dtype)


export_reduction(raw.EuclideanNorm, "math.reduce_euclidean_norm")
export_reduction(_variance, "math.reduce_variance")
export_reduction(_deviation, "math.reduce_std")


@export("math.l2_normalize", "nn.l2_normalize", "linalg.l2_normalize")
def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: Any = None, dim: Any = None
) -> Tensor:
    """`epsilon` is the least square of the norm. `dim` is the former name of `axis`."""
    if axis is not None and dim is not None:
        raise ValueError("Give `axis` or `dim`, but not both.")
    x = convert(x)
    wide, axes = widen(x), axes_or_all(x, dim if axis is None else axis)
    scale = raw.Minimum(safe_scale(wide, axes), 1)
    scaled = wide * cast(scale, wide.dtype)
    squares = raw.Sum(squared_magnitude(scaled), axes, keep_dims=True)
    least = cast(convert(epsilon, hint=scale.dtype), scale.dtype) * scale * scale
    return cast(scaled * cast(raw.Rsqrt(raw.Maximum(squares, least)), wide.dtype), x.dtype)


@keeps_slices
def _clipped(x: Tensor, norm: Tensor, clip_norm: Any) -> Tensor:
    """Divides first, since the ratio of the two norms alone may underflow."""
    wide = widen(x)
    norm, limit = (cast(convert(y, hint=wide.dtype), wide.dtype) for y in (norm, clip_norm))
    limit = raw.Maximum(limit, 0)
    fits = norm < limit
    return cast(wide / raw.SelectV2(fits, 1, norm) * raw.SelectV2(fits, 1, limit), x.dtype)


@export("clip_by_norm")
@keeps_slices
def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: Any = None) -> Tensor:
    x = convert(t)
    norm = raw.EuclideanNorm(_inexact(x), axes_or_all(x, axes), keep_dims=True)
    clipped = _clipped(x, norm, clip_norm)
    x.shape.assert_is_compatible_with(clipped.shape)
    return clipped


def _tensors(t_list: Any) -> list[Any]:
    if not isinstance(t_list, Sequence) or isinstance(t_list, str):
        raise TypeError(f"`t_list` must be a sequence of tensors, not a {type(t_list).__name__}.")
    return [t if t is None or isinstance(t, Slices) else convert(t) for t in t_list]


def _wide_global_norm(tensors: list[Any]) -> tuple[Tensor, dtypes.DType]:
    """The norm before it is rounded, and the dtype to round it to."""
    present = [x.values if isinstance(x, Slices) else x for x in tensors if x is not None]
    if not present:
        return convert(0.0), dtypes.float32
    norms = [raw.EuclideanNorm(_inexact(x), axes_or_all(x, None)) for x in present]
    return raw.EuclideanNorm(raw.Reshape(raw.Pack(norms), [-1]), 0), present[0].dtype


@export("linalg.global_norm")
def global_norm(t_list: Any, name: Any = None) -> Tensor:
    return cast(*_wide_global_norm(_tensors(t_list)))


@export("clip_by_global_norm")
def clip_by_global_norm(
    t_list: Any, clip_norm: Any, use_norm: Any = None, name: Any = None
) -> tuple[list[Tensor | None], Tensor]:
    """If the norm is not finite, every element becomes NaN, so that the fault shows."""
    tensors = _tensors(t_list)
    if use_norm is None:
        norm, dtype = _wide_global_norm(tensors)
    else:
        norm, dtype = widen(convert(use_norm)), convert(use_norm).dtype
    spoiled = norm + (norm - norm)
    clipped = [None if x is None else _clipped(x, spoiled, clip_norm) for x in tensors]
    return clipped, cast(norm, dtype)
