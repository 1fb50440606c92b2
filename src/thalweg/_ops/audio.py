"""WAV files with 16-bit samples."""

from __future__ import annotations

import io
import wave

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, merge, show
from thalweg._core.tensor import EagerTensor, Tensor, dims

_SAMPLE = np.dtype(np.int16)
_FULL_SCALE = 2**15


def _read(contents: bytes) -> tuple[np.ndarray, int]:
    """A row of samples for each moment, and the number of rows a second."""
    try:
        with wave.open(io.BytesIO(contents)) as file:
            header = file.getparams()
            data = file.readframes(header.nframes)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise invalid(f"this is not a PCM WAV file: {str(error) or 'it is cut short'}.") from None
    if header.sampwidth != _SAMPLE.itemsize:
        raise invalid(f"the WAV file has {8 * header.sampwidth}-bit samples. Convert it to 16.")
    if len(data) != header.nframes * header.nchannels * header.sampwidth:
        raise invalid(f"the WAV file ends before the {header.nframes} samples that it announces.")
    if header.framerate > int32.max:
        raise invalid(f"the WAV file's sample rate of {header.framerate} is out of range.")
    return np.frombuffer(data, _SAMPLE).reshape(-1, header.nchannels), header.framerate


@host("DecodeWav", types={string}, returns=(float32, int32))
def decode_wav(
    contents: EagerTensor, *, desired_channels: int = -1, desired_samples: int = -1
) -> list[Tensor]:
    """Missing samples are silent, and missing channels repeat the last one."""
    wanted, _ = _decoded_shapes(
        contents, desired_channels=desired_channels, desired_samples=desired_samples
    )
    samples, rate = _read(contents._value.item())
    length, channels = (
        found if size is UNKNOWN else size
        for size, found in zip(wanted, samples.shape, strict=True)
    )
    audio = np.zeros((length, channels), np.float32)
    audio[: len(samples)] = samples[:length].take(range(channels), 1, mode="clip") / _FULL_SCALE
    return [EagerTensor(audio, float32), convert(rate, int32)]


@decode_wav.shape
def _decoded_shapes(contents: Tensor, *, desired_channels: int, desired_samples: int) -> list[Dims]:
    merge(contents._dims or (), (), "the shape of `contents` and a scalar's")
    sizes = desired_samples, desired_channels
    if min(sizes) < -1:
        raise invalid(f"the desired samples and channels must be -1 or more, not {show(sizes)}.")
    return [tuple(UNKNOWN if size == -1 else size for size in sizes), ()]


@host("EncodeWav", types={float32}, own={"sample_rate": {int32}}, returns=string)
def encode_wav(audio: EagerTensor, sample_rate: EagerTensor) -> Tensor:
    """Samples outside [-1, 1] are clipped."""
    merge(dims(sample_rate), (), "the shape of `sample_rate` and a scalar's")
    _, channels = merge(dims(audio), (UNKNOWN,) * 2, "the audio's shape and [samples, channels]")
    rate, frame_bytes = sample_rate._value.item(), channels * _SAMPLE.itemsize
    if not (0 < frame_bytes < 2**16 and 0 < rate * frame_bytes < 2**32):
        raise invalid(f"a WAV file cannot have {channels} channels at a rate of {rate}.")
    scaled = np.nan_to_num(audio._value).astype(float) * _FULL_SCALE
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    contents = io.BytesIO()
    with wave.open(contents, "wb") as file:
        file.setparams((channels, _SAMPLE.itemsize, rate, len(samples), "NONE", ""))
        file.writeframes(samples.astype(_SAMPLE).tobytes())
    return convert(contents.getvalue())


encode_wav.shape(lambda audio, sample_rate: ())
decode_wav.without_gradient()
encode_wav.without_gradient()
