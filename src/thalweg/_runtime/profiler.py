"""Times each kernel and each op that runs on the host, for a table and a Perfetto trace."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from thalweg._core.source import Source

# A longer trace would not open. The table goes on counting.
_MAX_EVENTS = 500_000
_TABLE_ROWS = 40
_NAME_WIDTH = 60


class Activity(NamedTuple):
    """Something that can take time, such as one kernel on one shape."""

    kind: str
    name: str
    shape: str = ""
    flops: int = 0
    source: Source | None = None


@dataclass
class _Total:
    calls: int = 0
    nanoseconds: int = 0


class Profile:
    def __init__(self, ignored_kinds: Collection[str] = (), start: int = 0) -> None:
        self._ignored_kinds, self._start = ignored_kinds, start
        self._totals: dict[Activity, _Total] = {}
        self._events: list[tuple[Activity, int, int, int]] = []
        self._lock = threading.Lock()

    def note(self, activity: Activity, start: int, stop: int) -> None:
        if activity.kind in self._ignored_kinds or start < self._start:
            return
        with self._lock:
            total = self._totals.setdefault(activity, _Total())
            total.calls += 1
            total.nanoseconds += stop - start
            if len(self._events) < _MAX_EVENTS:
                self._events.append((activity, start, stop, threading.get_native_id()))

    def table(self) -> str:
        """Kernels and host ops, the costliest first."""
        rows = [pair for pair in self._totals.items() if pair[0].kind in ("kernel", "host")]
        rows.sort(key=lambda pair: -pair[1].nanoseconds)
        everything = sum(total.nanoseconds for _, total in rows) or 1
        lines = [f"{'ms':>9} {'share':>6} {'calls':>7} {'µs each':>9} {'GFLOP/s':>8}  kernel"]
        for activity, total in rows[:_TABLE_ROWS]:
            spent = max(total.nanoseconds, 1)
            rate = f"{activity.flops * total.calls / spent:.1f}" if activity.flops else ""
            name = activity.name if activity.kind == "kernel" else f"on the host: {activity.name}"
            place = f"{activity.source.file}:{activity.source.line}" if activity.source else ""
            lines.append(
                f"{spent / 1e6:9.2f} {spent / everything:6.1%} {total.calls:7} "
                f"{spent / total.calls / 1e3:9.1f} {rate:>8}  "
                f"{name[:_NAME_WIDTH]} {activity.shape}  {place}"
            )
        compiling = sum(t.nanoseconds for a, t in self._totals.items() if a.kind == "compiler")
        lines.append(
            f"{len(rows)} kinds took {everything / 1e6:.1f} ms, compiling {compiling / 1e6:.0f} ms."
        )
        return "\n".join(lines)

    def spans(self) -> list[tuple[str, int, int, int]]:
        """Each activity's name, start, end and thread."""
        return [(event[0].name, *event[1:]) for event in self._events]

    def trace(self) -> str:
        """The Trace Event format, which Perfetto opens."""

        def event(activity: Activity, start: int, stop: int, thread: int) -> dict[str, Any]:
            details = {"shape": activity.shape, "flops": activity.flops, "line": activity.source}
            return {
                "name": activity.name,
                "cat": activity.kind,
                "ph": "X",
                "ts": start / 1e3,
                "dur": (stop - start) / 1e3,
                "pid": 0,
                "tid": thread,
                "args": {key: str(value) for key, value in details.items() if value},
            }

        return json.dumps({"traceEvents": [event(*each) for each in self._events]})


current: Profile | None = None
# Plugins' own profilers. Each has `start`, and `stop`, which gives a serialized XSpace.
companions: list[Any] = []


@contextmanager
def timed(kind: str, name: str, source: Source | None = None) -> Iterator[None]:
    start = time.monotonic_ns()
    try:
        yield
    finally:
        if current is not None:
            current.note(Activity(kind, name, source=source), start, time.monotonic_ns())
