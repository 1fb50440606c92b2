"""Version 1's ops, which each give a serialized `Summary` for the program to write."""

from __future__ import annotations

import sys
from collections import Counter
from functools import cache, wraps
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from thalweg._core.dtypes import FLOATS, INTEGERS, bool_, float32, int32, string, uint8
from thalweg._core.errors import invalid
from thalweg._core.registry import Op, Rule, host, raw
from thalweg._core.sizes import show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, unwrap, wrap
from thalweg._formats import messages
from thalweg._ops.records.serialization import tensor_message
from thalweg._ops.text.elements import STRINGS, elements, excerpt, scalar

_NUMBERS = FLOATS | INTEGERS | {bool_}
_RED = np.array([255, 0, 0, 255], np.uint8)


def parsed(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise invalid(f"{excerpt(data)} is not a serialized {kind.__name__}.") from None


def _text(tag: bytes) -> str:
    return tag.decode(errors="replace")


def tensor_value(tag: Tensor, tensor: Tensor, metadata: Tensor) -> dict[str, Any]:
    """The fields of a summary's value."""
    proto = tensor_message(np.asarray(tensor), tensor.dtype)
    fields = {"tag": _text(scalar(tag, "tag")), "tensor": proto}
    if described := scalar(metadata, "summary_metadata"):
        fields["metadata"] = parsed(messages.SummaryMetadata, described)
    return fields


def _summary_op(name: str, many: str | None = None, **own: Any) -> Rule:
    """Defines an op by a function that gives the values. Inputs not in `own` are strings."""

    def define(values: Rule) -> Op:
        def run(*inputs: Any, **attrs: Any) -> Tensor:
            summary = messages.Summary(value=values(*inputs, **attrs))
            return wrap(summary.SerializeToString(), string)

        op = host(name, types=STRINGS, own=own, many=many, returns=string)(values)
        op.function = wraps(values)(run)
        op.shape(lambda *inputs, **attrs: ())
        return op.without_gradient()

    return define


@_summary_op("TensorSummaryV2", tensor=None)
def tensor_summary(tag: Tensor, tensor: Tensor, serialized_summary_metadata: Tensor) -> list[Any]:
    return [tensor_value(tag, tensor, serialized_summary_metadata)]


@_summary_op("ScalarSummary", values=_NUMBERS)
def scalar_summary(tags: Tensor, values: Tensor) -> list[Any]:
    if dims(tags) != dims(values):
        raise invalid(f"tags and values differ in shape: {show(dims(tags))}, {show(dims(values))}.")
    pairs = zip(elements(tags), elements(values), strict=True)
    return [{"tag": _text(tag), "simple_value": float(value)} for tag, value in pairs]


@_summary_op("MergeSummary", many="inputs")
def merge_summary(inputs: list[Tensor]) -> list[Any]:
    summaries = [parsed(messages.Summary, data) for each in inputs for data in elements(each)]
    values = [value for summary in summaries for value in summary.value]
    for tag, count in Counter(value.tag for value in values).items():
        if tag and count > 1:
            raise invalid(f"Duplicate tag {tag!r} found in the summaries.")
    return values


@cache
def _bucket_limits() -> Array:
    """They grow by a tenth from 1e-12 to 1e20, on each side of zero."""
    steps = np.cumprod([1e-12, *[1.1] * 800])
    positive = np.append(steps[steps < 1e20], sys.float_info.max)
    return np.concatenate([-positive[::-1], [0.0], positive])


@_summary_op("HistogramSummary", values=_NUMBERS)
def histogram_summary(tag: Tensor, values: Tensor) -> list[Any]:
    name, numbers = _text(scalar(tag, "tag")), np.asarray(values).astype(float).ravel()
    if not np.isfinite(numbers).all():
        fault = "Nan" if np.isnan(numbers).any() else "Infinity"
        raise invalid(f"{fault} in summary histogram for: {name}")
    limits = _bucket_limits()
    counts = np.bincount(np.searchsorted(limits[:-1], numbers, "right"), minlength=len(limits))
    # The last of several empty buckets stands for them all.
    is_kept = (counts > 0) | np.append(counts[1:] > 0, True)
    histogram = {
        "min": numbers.min(initial=limits[-1]),
        "max": numbers.max(initial=limits[0]),
        "num": len(numbers),
        "sum": numbers.sum(),
        "sum_squares": numbers @ numbers,
        "bucket_limit": limits[is_kept].tolist(),
        "bucket": counts[is_kept].tolist(),
    }
    return [{"tag": name, "histo": histogram}]


def _tagged(tag: Tensor, kind: str, batch: Array, most: int) -> list[tuple[str, Array]]:
    name = f"{_text(scalar(tag, 'tag'))}/{kind}"
    return [(f"{name}/{at}" if most > 1 else name, each) for at, each in enumerate(batch[:most])]


def _stretched(image: Array, bad_color: Array) -> Array:
    """Fills the range of a byte. With negative values, zero becomes grey."""
    image = image.astype(np.float32)
    is_finite = np.isfinite(image).all(axis=-1, keepdims=True)
    image = np.where(is_finite, image, 0)
    reach, offset = (127, 128) if image.min(initial=0) < 0 else (255, 0)
    peak = np.abs(image).max(initial=0)
    levels = (image * (reach / peak if peak >= 1e-6 else 0) + offset).astype(np.uint8)
    return np.where(is_finite, levels, np.resize(bad_color, image.shape[-1]).astype(np.uint8))


@_summary_op("ImageSummary", tensor=FLOATS | {uint8})
def image_summary(
    tag: Tensor, tensor: Tensor, *, max_images: int = 3, bad_color: Any = None
) -> list[Any]:
    if len(dims(tensor)) != 4 or dims(tensor)[3] not in (1, 3, 4):
        raise invalid(f"images must have 4 axes and 1, 3 or 4 channels, not {show(dims(tensor))}.")
    values = []
    for name, image in _tagged(tag, "image", np.asarray(tensor), max_images):
        if tensor.dtype is not uint8:
            image = _stretched(image, _RED if bad_color is None else bad_color)
        fields = dict(zip(("height", "width", "colorspace"), image.shape, strict=True))
        png = unwrap(raw.EncodePng(EagerTensor(image, uint8)))
        values.append({"tag": name, "image": fields | {"encoded_image_string": png}})
    return values


@_summary_op("AudioSummaryV2", tensor={float32}, sample_rate={float32})
def audio_summary(
    tag: Tensor, tensor: Tensor, sample_rate: Tensor, *, max_outputs: int = 3
) -> list[Any]:
    if len(dims(tensor)) not in (2, 3):
        raise invalid("audio must be [clips, frames] or [clips, frames, channels].")
    values, rate = [], scalar(sample_rate, "sample_rate")
    for name, clip in _tagged(tag, "audio", np.atleast_3d(np.asarray(tensor)), max_outputs):
        wave = raw.EncodeWav(EagerTensor(clip, float32), raw.Cast(round(rate, 0), DstT=int32))
        fields = {"sample_rate": rate, "length_frames": len(clip), "num_channels": clip.shape[1]}
        encoding = {"encoded_audio_string": unwrap(wave), "content_type": "audio/wav"}
        values.append({"tag": name, "audio": fields | encoding})
    return values
