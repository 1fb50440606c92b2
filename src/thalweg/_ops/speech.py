"""The features that speech models compute from samples."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._core.dtypes import float32, float64
from thalweg._core.errors import invalid
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, exact, larger, same
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.creation import zeros
from thalweg._ops.windows import windows_op

_LEAST_ENERGY = 1e-12


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


@composite("AudioSpectrogram", types={float32})
def spectrogram(
    input: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Tensor:
    """From `[samples, channels]` to `[channels, frames, bins]`, under a periodic Hann window."""
    shape = _spectrogram_shape(input, window_size=window_size, stride=stride)
    if same(shape[1], 0):
        return zeros(shape, float32)
    channels = raw.Transpose(cast(input, float64), (1, 0))
    frames = windows_op(
        channels, counts=shape[1:2], sizes=(window_size,), strides=(stride,), dilations=(1,)
    )
    hann, size = np.hanning(window_size + 1)[:-1], _fft_length(window_size)
    padded = raw.Pad(frames * hann, [[0, 0], [0, 0], [0, size - window_size]])
    magnitudes = abs(raw.RFFT(padded, [size]))
    return cast(magnitudes * magnitudes if magnitude_squared else magnitudes, float32)


@spectrogram.shape
def _spectrogram_shape(input: Tensor, *, window_size: int, stride: int, **_: Any) -> Dims:
    if window_size < 2 or stride < 1:
        raise invalid(f"need window_size > 1 and stride > 0, but got {window_size} and {stride}.")
    samples, channels = checked_dims(input, "input", (UNKNOWN, UNKNOWN))
    return (
        channels,
        larger((samples - window_size) // stride + 1, 0),
        _fft_length(window_size) // 2 + 1,
    )


def _mel(hertz: Any) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))


def _filterbank(bins: int, sample_rate: int, lowest: float, highest: float, count: int) -> Array:
    """Triangles that are evenly spaced in mels, as a matrix with a row for each bin."""
    if bins < 2 or count < 1 or not 0 <= lowest < highest or sample_rate < 1:
        raise invalid("need two bins, a channel, a positive rate, and frequency limits that rise.")
    bin_width = sample_rate / 2 / (bins - 1)
    first, last = int(1.5 + lowest / bin_width), int(highest / bin_width)
    if last >= bins:
        raise invalid(f"`upper_frequency_limit` is above half of the sample rate {sample_rate}.")
    corners, spacing = np.linspace(_mel(lowest), _mel(highest), count + 2, retstep=True)
    numbers = np.arange(bins)[:, None]
    weights = np.maximum(1 - abs(_mel(numbers * bin_width) - corners[1:-1]) / spacing, 0)
    return np.where((first <= numbers) & (numbers <= last), weights, 0)


@composite("Mfcc", types={float32}, static=("sample_rate",))
def cepstrum(
    spectrogram: Tensor,
    sample_rate: Dim,
    *,
    upper_frequency_limit: float = 4000,
    lower_frequency_limit: float = 20,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    """Mel-frequency cepstral coefficients, from squared magnitudes."""
    count, limits = filterbank_channel_count, (lower_frequency_limit, upper_frequency_limit)
    if not 1 <= dct_coefficient_count <= count:
        raise invalid(f"`dct_coefficient_count` must be from 1 to the {count} channels.")
    bins = checked_dims(spectrogram, "spectrogram", (UNKNOWN,) * 3)[2]
    bank = _filterbank(exact(bins), exact(sample_rate), *limits, count)
    energies = raw.BatchMatMulV2(raw.Sqrt(cast(spectrogram, float64)), bank)
    angles = np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count
    logarithms = raw.Log(raw.Maximum(energies, _LEAST_ENERGY))
    return cast(raw.BatchMatMulV2(logarithms, math.sqrt(2 / count) * np.cos(angles)), float32)


@cepstrum.shape
def _cepstrum_shape(spectrogram: Tensor, sample_rate: Dim, **attrs: Any) -> Dims:
    return (
        *checked_dims(spectrogram, "spectrogram", (UNKNOWN,) * 3)[:2],
        attrs["dct_coefficient_count"],
    )


cepstrum.partial_shape(lambda spectrogram, sample_rate: (UNKNOWN,) * 3)
spectrogram.without_gradient()
cepstrum.without_gradient()
