"""A stored summary writer, and the older ops that make or write one kind of summary."""

from __future__ import annotations

from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._graphs.definitions import Step
from thalweg._graphs.evaluation import Run
from thalweg._graphs.operations import translates


@translates("SummaryWriter")
def summary_writer(*, container: str, shared_name: str, run: Run, step: Step) -> Tensor:
    key = "SummaryWriter", container, shared_name or step.name
    return run.resources.shared(key, raw.SummaryWriter)


@translates("AudioSummary")
def audio_summary(tag: Tensor, tensor: Tensor, *, sample_rate: float, max_outputs: int) -> Tensor:
    return raw.AudioSummaryV2(tag, tensor, sample_rate, max_outputs=max_outputs)


@translates("WriteScalarSummary")
def write_scalar(writer: Tensor, step: Tensor, tag: Tensor, value: Tensor) -> None:
    raw.WriteRawProtoSummary(writer, step, raw.ScalarSummary(tag, value))


@translates("WriteHistogramSummary")
def write_histogram(writer: Tensor, step: Tensor, tag: Tensor, values: Tensor) -> None:
    raw.WriteRawProtoSummary(writer, step, raw.HistogramSummary(tag, values))


@translates("WriteImageSummary")
def write_image(writer: Tensor, step: Tensor, *inputs: Tensor, max_images: int) -> None:
    tag, tensor, bad_color = inputs
    summary = raw.ImageSummary(
        tag, tensor, max_images=max_images, bad_color=constant_value(bad_color)
    )
    raw.WriteRawProtoSummary(writer, step, summary)


@translates("WriteAudioSummary")
def write_audio(writer: Tensor, step: Tensor, *inputs: Any, max_outputs: int) -> None:
    raw.WriteRawProtoSummary(writer, step, raw.AudioSummaryV2(*inputs, max_outputs=max_outputs))
