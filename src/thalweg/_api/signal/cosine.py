"""Discrete cosine transforms, by way of the Fourier transform."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api.activations import along
from thalweg._api.exports import export
from thalweg._api.signal.fourier import inverse_real_transform, real_transform
from thalweg._api.signal.frames import frame, overlap_and_add, windowed
from thalweg._api.signal.windows import as_count, ramp, vorbis_window
from thalweg._core.convert import convert
from thalweg._core.dtypes import float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast
from thalweg._ops.complex_numbers import complex_type
from thalweg._ops.elementwise import dim_of
from thalweg._ops.fourier import resized


def length_of(x: Tensor) -> Tensor:
    return cast(as_count(dim_of(x, -1)), x.dtype)


def _half_sample_shift(x: Tensor) -> Tensor:
    """The phases that delay a signal of twice this length by half a sample."""
    angles = -math.pi / 2 * ramp(dim_of(x, -1)) / cast(length_of(x), float64)
    return cast(raw.Complex(raw.Cos(angles), raw.Sin(angles)), complex_type(x.dtype))


def _orthonormal_weights(x: Tensor, first: float) -> Tensor:
    is_first = raw.Range(0, dim_of(x, -1), 1) < 1
    return raw.SelectV2(is_first, convert(first, x.dtype), 1) * raw.Rsqrt(2 * length_of(x))


def _type_1(x: Tensor, is_orthonormal: bool) -> Tensor:
    if is_orthonormal or x.shape[-1] in (0, 1):
        raise ValueError(f"A DCT of type 1 needs norm=None and 2 samples. The shape is {x.shape}.")
    return raw.Real(real_transform(raw.ConcatV2([x, x[..., -2:0:-1]], -1)))


def _type_2(x: Tensor, is_orthonormal: bool) -> Tensor:
    spectrum = real_transform(x, [2 * dim_of(x, -1)])[..., :-1]
    result = 2 * raw.Real(spectrum * _half_sample_shift(x))
    return result * _orthonormal_weights(x, math.sqrt(0.5)) if is_orthonormal else result


def _type_3(x: Tensor, is_orthonormal: bool) -> Tensor:
    size = dim_of(x, -1)
    weighted = x * _orthonormal_weights(x, math.sqrt(2)) if is_orthonormal else x
    spectrum = raw.Complex(weighted, 0) * raw.Conj(_half_sample_shift(x))
    return 2 * length_of(x) * inverse_real_transform(spectrum, [2 * size])[..., :size]


def _type_4(x: Tensor, is_orthonormal: bool) -> Tensor:
    result = _type_2(resized(x, [2 * dim_of(x, -1)]), is_orthonormal=False)[..., 1::2]
    return result * _orthonormal_weights(x, 1) if is_orthonormal else result


_TYPES = {1: _type_1, 2: _type_2, 3: _type_3, 4: _type_4}


@export("signal.dct")
def dct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, name: Any = None
) -> Tensor:
    """With `n`, the signal is first cut or padded to that length."""
    if type not in _TYPES:
        raise ValueError(f"`type` must be 1, 2, 3 or 4, but is {type!r}.")
    if norm not in (None, "ortho"):
        raise ValueError(f"`norm` must be None or 'ortho', but is {norm!r}.")
    if isinstance(n, int) and n < 1:
        raise ValueError(f"`n` must be None or positive, but is {n}.")

    def transform(x: Tensor) -> Tensor:
        return _TYPES[type](x if n is None else resized(x, [as_count(n)]), norm == "ortho")

    return along(axis, transform, convert(input))


@export("signal.idct")
def idct(
    input: Any, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, name: Any = None
) -> Tensor:
    """Undoes `dct` if `norm` is 'ortho', and otherwise up to a factor."""
    return dct(input, {2: 3, 3: 2}.get(type, type), n, axis, norm)


def _tapered(frames: Tensor, window_fn: Any, frame_length: Any) -> Tensor:
    """Even with no window, the squared weights of two overlapping frames must add up to 1."""
    return windowed(frames, window_fn, frame_length) * (math.sqrt(0.5) if window_fn is None else 1)


@export("signal.mdct")
def mdct(
    signals: Any,
    frame_length: Any,
    window_fn: Any = vorbis_window,
    pad_end: bool = False,
    norm: Any = None,
    name: Any = None,
) -> Tensor:
    """Folds each frame to half its length, and transforms that."""
    length = as_count(frame_length)
    if (value := constant_value(length)) is not None and value % 4:
        raise ValueError(f"`frame_length` must be a multiple of 4, but is {value}.")
    frames = _tapered(frame(signals, length, length // 2, pad_end), window_fn, length)
    first, second, third, fourth = raw.Split(-1, frames, num_split=4)
    folded = raw.ConcatV2([-third[..., ::-1] - fourth, first - second[..., ::-1]], -1)
    return dct(folded, 4, norm=norm)


@export("signal.inverse_mdct")
def inverse_mdct(
    mdcts: Any, window_fn: Any = vorbis_window, norm: Any = None, name: Any = None
) -> Tensor:
    folded = dct(mdcts, 4, norm=norm)
    if norm is None:
        folded /= 2 * length_of(folded)
    first, second = raw.Split(-1, folded, num_split=2)
    frames = raw.ConcatV2([second, -second[..., ::-1], -first[..., ::-1], -first], -1)
    step = dim_of(folded, -1)
    return overlap_and_add(_tapered(frames, window_fn, 2 * step), step)
