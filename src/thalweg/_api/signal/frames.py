"""Cutting a signal into overlapping frames, joining them again, and their spectra."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export
from thalweg._api.signal.fourier import inverse_real_transform, real_transform
from thalweg._api.signal.windows import as_count, hann_window
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import float64, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.sizes import ceil_divide
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of
from thalweg._ops.fourier import last_dims, resized


def _as_step(frame_step: Any) -> Tensor:
    step = as_count(frame_step)
    value = constant_value(step)
    if value is not None and value < 1:
        raise invalid(f"`frame_step` must be positive, but is {value}.")
    return step


def _sample_places(count: Any, length: Any, step: Tensor) -> Tensor:
    """For each frame, where its samples are in the signal."""
    return raw.Range(0, count, 1)[:, None] * step + raw.Range(0, length, 1)


@export("signal.frame")
def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: Any = -1,
    name: Any = None,
) -> Tensor:
    """Replaces `axis` with two: one for the frames, and one for the samples of a frame."""
    samples, length, step = convert(signal), as_count(frame_length), _as_step(frame_step)
    samples.shape.with_rank_at_least(1)
    size = raw.Shape(samples)[axis]
    if pad_end:
        count = ceil_divide(size, step)
        missing = raw.Maximum((count - 1) * step + length - size, 0)
        at_axis = raw.OneHot(as_count(axis) % raw.Rank(samples), raw.Rank(samples), 1, 0)
        padded = raw.PadV2(samples, at_axis[:, None] * [0, missing], pad_value)
    else:
        count, padded = raw.Maximum((size - length) // step + 1, 0), samples
    frames = raw.GatherV2(padded, _sample_places(count, length, step), axis)
    if pad_end:
        # The amounts of padding may be unknown while tracing, even for the other axes.
        at = as_count(axis) % raw.Rank(samples)
        before, after = raw.Shape(samples)[:at], raw.Shape(samples)[at + 1 :]
        frames = raw.Reshape(frames, raw.ConcatV2([before, [count, length], after], 0))
    return frames


@export("signal.overlap_and_add")
def overlap_and_add(signal: Any, frame_step: Any, name: Any = None) -> Tensor:
    frames, step = convert(signal), _as_step(frame_step)
    frames.shape.with_rank_at_least(2)
    batch, (count, length) = raw.Shape(frames)[:-2], last_dims(frames, 2)
    size = raw.Maximum((count - 1) * step + length, 0)
    batch_last = raw.Transpose(raw.Reshape(frames, [raw.Prod(batch, 0), count, length]), [1, 2, 0])
    sums = raw.UnsortedSegmentSum(batch_last, _sample_places(count, length, step), size)
    return raw.Reshape(raw.Transpose(sums, [1, 0]), raw.ConcatV2([batch, [size]], 0))


def windowed(frames: Tensor, window_fn: Any, frame_length: Any) -> Tensor:
    if window_fn is None:
        return frames
    return frames * window_fn(as_count(frame_length), dtype=frames.dtype)


def _fft_length(fft_length: Any, frame_length: Any) -> list[Tensor]:
    """By default, the least power of two that holds a frame."""
    if fft_length is None:
        bits = raw.Ceil(raw.Log(cast(as_count(frame_length), float64) - 0.5) / math.log(2))
        fft_length = raw.LeftShift(1, cast(raw.Maximum(bits, 0), int32))
    return [cast(raw.Reshape(fft_length, ()), int32)]


@export("signal.stft")
def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    pad_end: bool = False,
    name: Any = None,
) -> Tensor:
    frames = windowed(frame(signals, frame_length, frame_step, pad_end), window_fn, frame_length)
    return real_transform(frames, _fft_length(fft_length, frame_length))


@export("signal.inverse_stft")
def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Any = hann_window,
    name: Any = None,
) -> Tensor:
    """To get the signal back, take `window_fn` from `inverse_stft_window_fn`."""
    frames = inverse_real_transform(stfts, _fft_length(fft_length, frame_length))
    frames = resized(frames, [as_count(frame_length)])
    return overlap_and_add(windowed(frames, window_fn, frame_length), frame_step)


@export("signal.inverse_stft_window_fn")
def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Any = hann_window, name: Any = None
) -> Callable[..., Tensor]:
    """Divides the window by the energy of all the windows that overlap at each sample."""

    def inverse_window(frame_length: Any, dtype: Any = dtypes.float32) -> Tensor:
        window, step = forward_window_fn(frame_length, dtype=dtype), _as_step(frame_step)
        offsets = raw.Range(0, dim_of(window, 0), 1) % step
        energy = raw.UnsortedSegmentSum(window * window, offsets, step)
        return window / raw.GatherV2(energy, offsets, 0)

    return inverse_window
