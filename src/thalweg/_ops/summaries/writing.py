"""Ops on a file of events. Graphs reach it through a variant handle."""

from __future__ import annotations

import os
from typing import Any

from thalweg._core.dtypes import int32, int64, variant
from thalweg._core.errors import invalid
from thalweg._core.registry import Op, Rule, host
from thalweg._core.tensor import Tensor, unwrap, wrap
from thalweg._formats import messages
from thalweg._formats.events import EventLog
from thalweg._ops.summaries.values import parsed, tensor_value
from thalweg._ops.text.elements import STRINGS, elements, scalar


@host("SummaryWriter", returns=variant, stateful="reads")
def summary_writer() -> Tensor:
    return wrap(EventLog())


summary_writer.shape(lambda: ())


def _log(writer: Tensor) -> EventLog:
    if not isinstance(unwrap(writer), EventLog):
        raise invalid("`writer` is not a summary writer's handle.")
    return unwrap(writer)


def _on_writer(name: str, **own: Any) -> Rule:
    """Inputs are strings, except for the handle, the step and those in `own`."""

    def define(function: Rule) -> Op:
        types = {"writer": None, "step": {int64}} | own
        op = host(name, types=STRINGS, own=types, returns=(), stateful="writes")(function)
        op.shape(lambda *inputs: [])
        return op.without_gradient()

    return define


@_on_writer("CreateSummaryFileWriter", max_queue={int32}, flush_millis={int32})
def create_file_writer(
    writer: Tensor, logdir: Tensor, max_queue: Tensor, flush_millis: Tensor, filename_suffix: Tensor
) -> None:
    if not _log(writer).is_open:
        suffix = os.fsdecode(scalar(filename_suffix, "filename_suffix"))
        limits = scalar(max_queue, "max_queue"), scalar(flush_millis, "flush_millis") / 1000
        dot = "" if suffix.startswith(".") else "."
        _log(writer).open(scalar(logdir, "logdir"), *limits, dot + suffix)


@_on_writer("FlushSummaryWriter")
def flush(writer: Tensor) -> None:
    _log(writer).flush()


@_on_writer("CloseSummaryWriter")
def close(writer: Tensor) -> None:
    _log(writer).close()


@_on_writer("WriteSummary", tensor=None)
def write_summary(
    writer: Tensor, step: Tensor, tensor: Tensor, tag: Tensor, summary_metadata: Tensor
) -> None:
    summary = {"value": [tensor_value(tag, tensor, summary_metadata)]}
    _log(writer).add(step=scalar(step, "step"), summary=summary)


@_on_writer("WriteRawProtoSummary")
def write_raw(writer: Tensor, step: Tensor, tensor: Tensor) -> None:
    values = [value for data in elements(tensor) for value in parsed(messages.Summary, data).value]
    _log(writer).add(step=scalar(step, "step"), summary={"value": values})


@_on_writer("WriteGraphSummary")
def write_graph(writer: Tensor, step: Tensor, tensor: Tensor) -> None:
    _log(writer).add(step=scalar(step, "step"), graph_def=scalar(tensor, "tensor"))


@_on_writer("ImportEvent")
def import_event(writer: Tensor, event: Tensor) -> None:
    _log(writer).add_event(parsed(messages.Event, scalar(event, "event")).SerializeToString())
