"""Window functions, which taper a frame towards its ends."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api import creation
from thalweg._api.exports import export
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float64, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast


def as_count(value: Any) -> Tensor:
    """A length or a step, as a scalar."""
    count = creation.as_count(value)
    count.shape.assert_has_rank(0)
    return count


def ramp(count: Any) -> Tensor:
    """The numbers from zero. Tables are worked out in double precision and rounded once."""
    return cast(raw.Range(0, as_count(count), 1), float64)


def as_float_table(table: Tensor, dtype: Any) -> Tensor:
    if not as_dtype(dtype).is_floating:
        raise ValueError(f"`dtype` must be a floating type, but is {as_dtype(dtype).name}.")
    return cast(table, as_dtype(dtype))


def _phase(window_length: Any, periodic: Any = False) -> Tensor:
    """Rises from 0 to 1. A window of one sample sits in the middle.

    As in TensorFlow, `periodic` makes no difference to a window of odd length.
    """
    length = as_count(window_length)
    period = cast(length - 1 + cast(convert(periodic), int32) * (1 - length % 2), float64)
    return raw.SelectV2(period > 0, ramp(length) / period, 0.5)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, mean: float) -> Tensor:
    wave = raw.Cos(2 * math.pi * _phase(window_length, periodic))
    return as_float_table(mean - (1 - mean) * wave, dtype)


@export("signal.hann_window")
def hann_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: Any = None
) -> Tensor:
    return _raised_cosine(window_length, periodic, dtype, 0.5)


@export("signal.hamming_window")
def hamming_window(
    window_length: Any, periodic: Any = True, dtype: Any = dtypes.float32, name: Any = None
) -> Tensor:
    return _raised_cosine(window_length, periodic, dtype, 0.54)


@export("signal.kaiser_window")
def kaiser_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: Any = None
) -> Tensor:
    peak = cast(convert(beta, hint=float64), float64)
    height = peak * raw.Sqrt(1 - raw.Square(2 * _phase(window_length) - 1))
    # The scaled Bessel function does not overflow.
    window = raw.Exp(abs(height) - abs(peak)) * raw.BesselI0e(height) / raw.BesselI0e(peak)
    return as_float_table(window, dtype)


@export("signal.kaiser_bessel_derived_window")
def kaiser_bessel_derived_window(
    window_length: Any, beta: Any = 12.0, dtype: Any = dtypes.float32, name: Any = None
) -> Tensor:
    totals = raw.Cumsum(kaiser_window(as_count(window_length) // 2 + 1, beta, float64), 0)
    half = raw.Sqrt(totals[:-1] / totals[-1])
    return as_float_table(raw.ConcatV2([half, half[::-1]], 0), dtype)


@export("signal.vorbis_window")
def vorbis_window(window_length: Any, dtype: Any = dtypes.float32, name: Any = None) -> Tensor:
    angle = math.pi * (ramp(window_length) + 0.5) / cast(as_count(window_length), float64)
    return as_float_table(raw.Sin(math.pi / 2 * raw.Square(raw.Sin(angle))), dtype)
