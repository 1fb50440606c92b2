"""`tf.profiler.experimental`."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._core.errors import AlreadyExistsError, UnavailableError, refuse
from thalweg._devices import catalog
from thalweg._formats.files import accessing, local_path, replacing
from thalweg._formats.timelines import timeline
from thalweg._runtime import profiler

_logdir = ""
_started: list[Any] = []


@export("profiler.experimental.ProfilerOptions")
class ProfilerOptions(NamedTuple):
    """A level of 0 leaves out host ops and `Trace`s, or kernels. Python is never traced."""

    host_tracer_level: int = 2
    python_tracer_level: int = 0
    device_tracer_level: int = 1
    delay_ms: int | None = None


@export("profiler.experimental.start")
def start(logdir: Any, options: ProfilerOptions | None = None) -> None:
    """Starts timing. `stop` writes a table and two timelines under `logdir`/plugins/profile."""
    global _logdir
    if profiler.current is not None:
        raise AlreadyExistsError(None, None, "Another profiler is running. Stop it first.")
    host, python, device, delay = options or ProfilerOptions()
    refuse("tf.profiler.experimental.start", python_tracer_level=python or None)
    ignored = {*(() if host else ("host", "trace")), *(() if device else ("kernel",))}
    _logdir = local_path(logdir)
    if catalog.libraries():
        catalog.entries()
    _started[:] = profiler.companions if device else ()
    for companion in _started:
        companion.start()
    profiler.current = profiler.Profile(ignored, time.monotonic_ns() + (delay or 0) * 10**6)


@export("profiler.experimental.stop")
def stop(save: bool = True) -> None:
    profile, profiler.current = profiler.current, None
    if profile is None:
        raise UnavailableError(None, None, "No profiler is running. Start one first.")
    planes = b"".join(companion.stop() for companion in _started)
    if save:
        folder = os.path.join(_logdir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S"))
        with accessing(folder):
            os.makedirs(folder, exist_ok=True)
        for name, text in (("trace.json", profile.trace()), ("kernels.txt", profile.table())):
            with replacing(os.path.join(folder, name)) as file:
                file.write(f"{text}\n".encode())
        with replacing(os.path.join(folder, "host.xplane.pb")) as file:
            file.write(timeline(profile.spans()) + planes)


@export("profiler.experimental.Profile")
class Profile:
    def __init__(self, logdir: Any, options: ProfilerOptions | None = None) -> None:
        self._arguments = logdir, options

    def __enter__(self) -> None:
        start(*self._arguments)

    def __exit__(self, *error: object) -> None:
        stop()


@export("profiler.experimental.Trace")
class Trace:
    """Marks a span of the user's own in the trace."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        self._name, self._details = name, kwargs

    def set_metadata(self, **kwargs: Any) -> None:
        self._details |= kwargs

    def __enter__(self) -> Trace:
        self._start = time.monotonic_ns()
        return self

    def __exit__(self, *error: object) -> None:
        if profiler.current is not None:
            details = ", ".join(f"{key}={value}" for key, value in self._details.items())
            activity = profiler.Activity("trace", self._name, details)
            profiler.current.note(activity, self._start, time.monotonic_ns())
