"""Version 1's summaries: ops that give messages, and a writer that the program hands them to."""

from __future__ import annotations

import os
import re
from typing import Any, Self

from thalweg._api.exports import EXPORTS, export, export_all
from thalweg._api.summaries.graphs import drawable
from thalweg._api.summaries.kinds import metadata_for
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import string
from thalweg._core.errors import refuse
from thalweg._core.registry import Op, raw
from thalweg._core.tensor import Tensor
from thalweg._formats import messages
from thalweg._formats.events import EventLog
from thalweg._formats.records import RecordIterator
from thalweg._graphs.open_graph import default_graph
from thalweg._state.names import name_scope, scoped_name

_COLLECTION = "summaries"
_CLASSES = {
    "compat.v1": "Event HistogramProto RunMetadata SessionLog Summary SummaryMetadata",
    "compat.v1.summary": "Event SessionLog Summary",
    "core.framework.summary_pb2": "HistogramProto Summary SummaryMetadata",
    "core.util.event_pb2": "Event SessionLog",
}
for _prefix, _names in _CLASSES.items():
    export_all({f"{_prefix}.{name}": getattr(messages, name) for name in _names.split()})


@export("compat.v1.train.summary_iterator", "python.summary.summary_iterator.summary_iterator")
class SummaryIterator(RecordIterator):
    """The `Event`s of a file."""

    def __next__(self) -> Any:
        place = f"{self._name}, at byte {self._offset},"
        return messages.parse(messages.Event, super().__next__(), place)


def _collected(summary: Tensor, collections: Any) -> Tensor:
    for key in collections if state.context.is_open else ():
        default_graph().add_to_collection(key, summary)
    return summary


def _summary(
    op: Op, name: str, family: Any, collections: Any, *inputs: Any, **attrs: Any
) -> Tensor:
    """In a graph, the tag is the name of the result, and so differs from every other."""
    name = re.sub(r"[^-/\w.]", "_", name).lstrip("/")
    name = f"{family}/{name}" if family else name
    is_open = state.context.is_open
    name = default_graph().unique_name(name) if is_open else scoped_name(name)
    summary = op(f"{family}/{name}" if family else name, *inputs, **attrs)
    with name_scope(""):
        summary = EXPORTS["identity"](summary, name=name)
    return _collected(summary, [_COLLECTION] if collections is None else collections)


@export("compat.v1.summary.scalar")
def scalar(name: str, tensor: Any, collections: Any = None, family: Any = None) -> Tensor:
    return _summary(raw.ScalarSummary, name, family, collections, tensor)


@export("compat.v1.summary.histogram")
def histogram(name: str, values: Any, collections: Any = None, family: Any = None) -> Tensor:
    return _summary(raw.HistogramSummary, name, family, collections, values)


@export("compat.v1.summary.image")
def image(
    name: str, tensor: Any, max_outputs: int = 3, collections: Any = None, family: Any = None
) -> Tensor:
    return _summary(raw.ImageSummary, name, family, collections, tensor, max_images=max_outputs)


@export("compat.v1.summary.audio")
def audio(
    name: str,
    tensor: Any,
    sample_rate: Any,
    max_outputs: int = 3,
    collections: Any = None,
    family: Any = None,
) -> Tensor:
    inputs = tensor, sample_rate
    return _summary(raw.AudioSummaryV2, name, family, collections, *inputs, max_outputs=max_outputs)


@export("compat.v1.summary.text")
def text(name: str, tensor: Any, collections: Any = None) -> Tensor:
    inputs = convert(tensor, string), metadata_for("text").SerializeToString()
    return _summary(raw.TensorSummaryV2, name, None, collections, *inputs)


@export("compat.v1.summary.merge")
def merge(inputs: Any, collections: Any = None, name: Any = None) -> Tensor:
    if state.context.is_eager:
        raise RuntimeError("Summaries are merged only in a graph. Eagerly, use tf.summary.")
    return _collected(raw.MergeSummary(list(inputs)), collections or ())


@export("compat.v1.summary.merge_all")
def merge_all(key: str = _COLLECTION, scope: str | None = None, name: Any = None) -> Tensor | None:
    summaries = default_graph().get_collection(key, scope)
    return merge(summaries, name=name) if summaries or state.context.is_eager else None


@export("compat.v1.summary.FileWriter")
class FileWriter:
    """Writes messages to a new file of events. They may be TensorBoard's own classes."""

    def __init__(
        self,
        logdir: Any,
        graph: Any = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        refuse("tf.compat.v1.summary.FileWriter", session=session)
        self._log, self._logdir = EventLog(), os.fspath(logdir)
        self._settings = max_queue, flush_secs, filename_suffix or ""
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        return self._logdir

    def _add(self, step: Any, **fields: Any) -> None:
        self._log.add(step=0 if step is None else int(step), **fields)

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        data = summary if isinstance(summary, bytes) else summary.SerializeToString()
        self._add(global_step, summary=messages.parse(messages.Summary, data, "The summary"))

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        if (graph is None) == (graph_def is None):
            raise ValueError("Pass either `graph` or `graph_def`.")
        proto = drawable(graph_def if graph is None else graph)
        self._add(global_step, graph_def=messages.serialize(proto))

    def add_session_log(self, session_log: Any, global_step: Any = None) -> None:
        own = messages.SessionLog.FromString(session_log.SerializeToString())
        self._add(global_step, session_log=own)

    def add_event(self, event: Any) -> None:
        self._log.add_event(event.SerializeToString())

    def flush(self) -> None:
        self._log.flush()

    def close(self) -> None:
        self._log.close()

    def reopen(self) -> None:
        """After `close`, goes on in a new file."""
        if not self._log.is_open:
            self._log.open(self._logdir, *self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
