"""The kinds of summary that TensorBoard has a page for, each as the tensor that the page reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._api.exports import export
from thalweg._api.image.colour import convert_image_dtype
from thalweg._api.loops import map_fn
from thalweg._api.summaries.writers import summary_scope, write
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, float64, int32, string, uint8
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._formats import messages

# The audio page's settings, serialized: field 2, the encoding, is 11 for WAV.
_WAV = b"\x10\x0b"


def metadata_for(plugin: str, description: str | None = None, content: bytes = b"") -> Any:
    plugin_data = {"plugin_name": plugin, "content": content}
    return messages.SummaryMetadata(plugin_data=plugin_data, summary_description=description)


def _written(name: str, kind: str, make: Callable[[], Tensor], step: Any, metadata: Any) -> Tensor:
    with summary_scope(name, f"{kind}_summary") as (tag, _):
        return write(tag, make, step, metadata)


def _of_rank(rank: int, data: Any, form: str) -> Tensor:
    tensor = convert(data)
    if tensor.shape.rank is None:
        return raw.EnsureShape(tensor, shape=TensorShape([None] * rank))
    if tensor.shape.rank != rank:
        raise ValueError(f"`data` must be {form}, but has the shape {tensor.shape}.")
    return tensor


def _first(batch: Tensor, max_outputs: Any) -> Tensor:
    is_valid = raw.GreaterEqual(max_outputs, 0)
    raw.Assert(is_valid, [convert("`max_outputs` cannot be negative.")])
    return batch[:max_outputs]


@export("summary.scalar")
def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes a number with the default writer. Returns whether anything was written."""
    value = _of_rank(0, data, "a scalar")
    metadata = metadata_for("scalars", description)
    return _written(name, "scalar", lambda: raw.Cast(value, DstT=float32), step, metadata)


@export("summary.text")
def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Writes Markdown. A vector or a matrix of strings is shown as a table."""
    value = convert(data)
    if value.dtype is not string:
        raise TypeError(f"`data` must hold strings, but has the dtype {value.dtype.name}.")
    return _written(name, "text", lambda: value, step, metadata_for("text", description))


def _buckets(data: Any, count: Any) -> Tensor:
    """A row of left edge, right edge and count for each of some buckets of one width."""
    values = raw.Reshape(raw.Cast(raw.StopGradient(data), DstT=float64), [-1])
    count = raw.Maximum(raw.Cast(count, DstT=int32), 0)
    low, high = (
        raw.SelectV2(raw.Size(values) > 0, end(values, 0), 0) for end in (raw.Min, raw.Max)
    )
    total = raw.Cast(count, DstT=float64)
    width = (high - low) / total
    # Equal values all go in the last bucket. With a NaN or an infinity, nothing is counted.
    places = raw.SelectV2(raw.Equal(low, high), total, raw.Floor((values - low) / width))
    places = raw.SelectV2(raw.IsFinite(high - low), raw.Minimum(places, total - 1), -1)
    counts = raw.UnsortedSegmentSum(raw.OnesLike(values), raw.Cast(places, DstT=int32), count)
    starts = low + width * raw.Cast(raw.Range(0, count, 1), DstT=float64)
    ends = raw.ConcatV2([starts, [high]], 0)[1:]
    return raw.Pack([starts, ends, counts], axis=1)


@export("summary.histogram")
def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    count = 30 if buckets is None else buckets
    metadata = metadata_for("histograms", description)
    return _written(name, "histogram", lambda: _buckets(data, count), step, metadata)


@export("summary.image")
def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """Writes the first images of a batch. Floats are clipped to [0, 1]."""

    def encoded() -> Tensor:
        images = _of_rank(4, data, "[images, height, width, channels]")
        pixels = convert_image_dtype(_first(images, max_outputs), uint8, saturate=True)
        width_and_height = raw.AsString(raw.Shape(images)[2:0:-1])
        return raw.ConcatV2([width_and_height, raw.EncodePng(pixels)], 0)

    return _written(name, "image", encoded, step, metadata_for("images", description))


@export("summary.audio")
def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """Writes the first clips of a batch. Samples are clipped to [-1, 1]."""
    if encoding not in (None, "wav"):
        raise ValueError(f"`encoding` must be 'wav', but is {encoding!r}.")

    def encoded() -> Tensor:
        clips = _first(_of_rank(3, data, "[clips, frames, channels]"), max_outputs)
        rate = raw.Cast(sample_rate, DstT=int32)
        files = map_fn(lambda clip: raw.EncodeWav(clip, rate), clips, fn_output_signature=string)
        files = raw.Reshape(files, [-1])
        labels = raw.Fill(raw.Shape(files), b"")
        return raw.Pack([files, labels], axis=1)

    return _written(name, "audio", encoded, step, metadata_for("audio", description, _WAV))
