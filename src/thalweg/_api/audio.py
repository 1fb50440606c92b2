"""`tf.audio`."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


class DecodeWav(NamedTuple):
    audio: Tensor
    sample_rate: Tensor


@export("audio.decode_wav")
def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: Any = None
) -> DecodeWav:
    """The audio has the shape [samples, channels], and values from -1 to 1."""
    wanted = {"desired_channels": int(desired_channels), "desired_samples": int(desired_samples)}
    return DecodeWav(*raw.DecodeWav(contents, **wanted))


@export("audio.encode_wav")
def encode_wav(audio: Any, sample_rate: Any, name: Any = None) -> Tensor:
    return raw.EncodeWav(convert(audio, float32), convert(sample_rate, int32))
