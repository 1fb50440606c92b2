"""The files that TensorBoard reads: records that each hold an `Event`."""

from __future__ import annotations

import itertools
import os
import socket
import threading
import time
from typing import Any

from thalweg._core.errors import NotFoundError
from thalweg._formats import messages
from thalweg._formats.files import accessing
from thalweg._formats.records import RecordWriter

_file_numbers = itertools.count()


class EventLog:
    """One file of events, which any thread may add to."""

    def __init__(self) -> None:
        self._file: RecordWriter | None = None
        self._lock = threading.RLock()

    def open(self, logdir: Any, max_queue: int, flush_seconds: float, suffix: str) -> None:
        """An event is flushed when over `max_queue` wait, or the last flush is that long ago."""
        with accessing(logdir) as folder:
            os.makedirs(folder or ".", exist_ok=True)
        # TensorBoard reads the files of a folder in the order of their names.
        origin = f"{int(time.time())}.{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
        with self._lock:
            self.close()
            self._file = RecordWriter(os.path.join(folder, f"events.out.tfevents.{origin}{suffix}"))
            self._max_queue, self._flush_seconds = max_queue, flush_seconds
            self._waiting, self._flushed_at = 0, time.monotonic()
            self.add(file_version="brain.Event:2", source_metadata={"writer": "thalweg"})
            self.flush()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def add(self, **fields: Any) -> None:
        self.add_event(messages.Event(wall_time=time.time(), **fields).SerializeToString())

    def add_event(self, event: bytes) -> None:
        with self._lock:
            if self._file is None:
                raise NotFoundError(None, None, "The summary writer is closed. Create another.")
            self._file.write(event)
            self._waiting += 1
            is_late = time.monotonic() - self._flushed_at > self._flush_seconds
            if self._waiting > self._max_queue or is_late:
                self.flush()

    def flush(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.flush()
                self._waiting, self._flushed_at = 0, time.monotonic()

    def close(self) -> None:
        with self._lock:
            file, self._file = self._file, None
            if file is not None:
                file.close()
