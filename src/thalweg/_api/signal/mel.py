"""The mel scale of pitch, as the Hidden Markov Toolkit defines it."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._api.signal.cosine import dct, length_of
from thalweg._api.signal.windows import as_count, as_float_table, ramp
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * raw.Log1p(hertz / 700)


def _evenly_spaced(first: Any, last: Any, count: Any) -> Tensor:
    return first + (last - first) * ramp(count) / cast(raw.Maximum(as_count(count) - 1, 1), float64)


@export("signal.linear_to_mel_weight_matrix")
def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = dtypes.float32,
    name: Any = None,
) -> Tensor:
    """Each column is a triangle that peaks where those of its neighbours end."""
    given = (num_mel_bins, sample_rate, lower_edge_hertz, upper_edge_hertz)
    bands, rate, low, high = (cast(convert(x, hint=float64), float64) for x in given)
    is_valid = constant_value((bands > 0) & (low >= 0) & (low < high) & (high <= rate / 2))
    if is_valid is not None and not is_valid:
        raise ValueError(
            "Need num_mel_bins > 0 and 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2"
            f", but got {num_mel_bins} bins from {lower_edge_hertz} to {upper_edge_hertz} Hz, at "
            f"a rate of {sample_rate}."
        )
    pitches = _mel(_evenly_spaced(0, rate / 2, num_spectrogram_bins))[:, None]
    edges = _evenly_spaced(_mel(low), _mel(high), as_count(num_mel_bins) + 2)
    start, peak, end = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (pitches - start) / (peak - start), (end - pitches) / (end - peak)
    return as_float_table(raw.Maximum(raw.Minimum(rising, falling), 0), dtype)


@export("signal.mfccs_from_log_mel_spectrograms")
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Any, name: Any = None) -> Tensor:
    bands = convert(log_mel_spectrograms)
    if bands.shape[-1] == 0:
        raise ValueError(f"The last axis must hold at least one mel bin, but got {bands.shape}.")
    return dct(bands) * raw.Rsqrt(2 * length_of(bands))
