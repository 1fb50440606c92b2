"""Summary writers, and what decides whether, where and at which step a summary is written."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from thalweg._api.exports import export
from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import bool_, int64, string
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._state.names import name_scope, scoped_name
from thalweg._tracing.control_flow import choose


class _Current(threading.local):
    # The handle of the default writer.
    writer: Tensor | None = None
    step: Any = None
    condition: Any = True


current = _Current()


@contextmanager
def _setting(**values: Any) -> Iterator[None]:
    saved = {name: getattr(current, name) for name in values}
    vars(current).update(values)
    try:
        yield
    finally:
        vars(current).update(saved)


@export("summary.SummaryWriter")
class SummaryWriter:
    """Made by `create_file_writer`. One without a file changes nothing when it is the default."""

    def __init__(self, handle: Tensor | None = None) -> None:
        self._handle = handle
        self._is_closed = False

    def _defaults(self, step: Any) -> dict[str, Any]:
        if self._is_closed:
            raise RuntimeError("This summary writer is already closed. Create another.")
        if self._handle is None:
            return {}
        return {"writer": self._handle} | ({} if step is None else {"step": step})

    def set_as_default(self, step: Any = None) -> None:
        vars(current).update(self._defaults(step))

    @contextmanager
    def as_default(self, step: Any = None) -> Iterator[SummaryWriter]:
        """Summaries in this block go here, and are flushed when it ends."""
        with _setting(**self._defaults(step)):
            try:
                yield self
            finally:
                self.flush()

    def init(self) -> None:
        """The file is made with the writer, so this only checks that it is still open."""
        self._defaults(None)

    def flush(self) -> None:
        if self._handle is not None:
            raw.FlushSummaryWriter(self._handle)

    def close(self) -> None:
        if self._handle is not None:
            raw.CloseSummaryWriter(self._handle)
            self._is_closed = state.context.is_eager


@export("summary.create_file_writer")
def create_file_writer(
    logdir: Any,
    max_queue: Any = None,
    flush_millis: Any = None,
    filename_suffix: Any = None,
    name: Any = None,
    experimental_trackable: bool = False,
    experimental_mesh: Any = None,
) -> SummaryWriter:
    """Starts a new file of events in `logdir`, at once even inside a `tf.function`."""
    refuse(
        "tf.summary.create_file_writer",
        experimental_trackable=experimental_trackable,
        experimental_mesh=experimental_mesh,
    )
    if logdir is None:
        raise ValueError("`logdir` cannot be None. To write nothing, use create_noop_writer().")
    with eagerly():
        handle = raw.SummaryWriter()
        raw.CreateSummaryFileWriter(
            handle,
            os.fsencode(logdir) if isinstance(logdir, str | os.PathLike) else logdir,
            10 if max_queue is None else max_queue,
            120_000 if flush_millis is None else flush_millis,
            ".v2" if filename_suffix is None else filename_suffix,
        )
    return SummaryWriter(handle)


@export("summary.create_noop_writer")
def create_noop_writer() -> SummaryWriter:
    return SummaryWriter()


@export("summary.flush")
def flush(writer: SummaryWriter | None = None, name: Any = None) -> None:
    if writer is not None and not isinstance(writer, SummaryWriter):
        raise ValueError(f"`writer` must be a tf.summary.SummaryWriter, but is {writer!r}.")
    (writer or SummaryWriter(current.writer)).flush()


@export("summary.record_if")
def record_if(condition: Any) -> AbstractContextManager[None]:
    """`condition` is a bool, a tensor, or a function that is asked anew for each summary."""
    return _setting(condition=condition)


@export("summary.should_record_summaries")
def should_record_summaries() -> Tensor:
    condition = current.writer is not None and current.condition
    return raw.Cast(convert(condition() if callable(condition) else condition), DstT=bool_)


@export("summary.experimental.get_step")
def get_step() -> Any:
    return current.step


@export("summary.experimental.set_step")
def set_step(step: Any) -> None:
    """A `tf.function` follows a variable that is set here, but keeps a number from its trace."""
    current.step = step


@export("summary.experimental.summary_scope")
@contextmanager
def summary_scope(
    name: str | None, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """Yields the tag for a summary of this name, and the name scope that it opens."""
    name = name or default_name
    tag = scoped_name(name)
    with name_scope(re.sub(r"[^-/\w.]", "", name) or default_name) as scope:
        yield tag, scope


def _if_recording(step: Any, write: Callable[[Tensor, Tensor], Any]) -> Tensor:
    """Calls `write(handle, step)` if summaries are wanted, and returns whether they are."""
    step, handle = current.step if step is None else step, current.writer

    def record() -> Tensor:
        if step is None:
            raise ValueError(
                "No step is set. Pass `step`, or use `writer.as_default(step)` or "
                "tf.summary.experimental.set_step."
            )
        assert handle is not None
        number = convert(step, hint=int64)
        if not number.dtype.is_integer:
            raise TypeError(f"`step` must be an integer, but has the dtype {number.dtype.name}.")
        write(handle, raw.Cast(number, DstT=int64))
        return convert(True)

    is_wanted = should_record_summaries()
    if (known := constant_value(is_wanted)) is not None:
        return record() if known else convert(False)
    return choose(is_wanted, record, lambda: convert(False))


@export("summary.write")
def write(
    tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: Any = None
) -> Tensor:
    """Writes any tensor. If `tensor` is a function, it is called only when that will happen."""
    if hasattr(metadata, "SerializeToString"):
        metadata = metadata.SerializeToString()

    def record(handle: Tensor, step: Tensor) -> None:
        value = convert(tensor() if callable(tensor) else tensor)
        raw.WriteSummary(handle, step, value, tag, b"" if metadata is None else metadata)

    return _if_recording(step, record)


@export("summary.experimental.write_raw_pb")
def write_raw_pb(tensor: Any, step: Any = None, name: Any = None) -> Tensor:
    """Writes serialized `Summary` messages, as one event."""
    return _if_recording(
        step, lambda *where: raw.WriteRawProtoSummary(*where, convert(tensor, string))
    )
