"""Devices' names, and `tf.device`."""

from __future__ import annotations

import re
import threading
from typing import Any, NamedTuple

from thalweg._core.context import state
from thalweg._core.errors import invalid
from thalweg._devices import machine
from thalweg._runtime import placement, routing

_NAME = re.compile(
    r"(/job:(?P<job>\w+))?(/replica:\d+)?(/task:(?P<task>\d+))?"
    r"/?((device:)?(?P<type>[A-Za-z_]+)(:(?P<index>\d+|\*))?)?"
)


class DeviceName(NamedTuple):
    """Each part, as far as the name gives it."""

    job: str | None
    task: int | None
    type: str | None
    number: int | None


def parsed(device_name: Any) -> DeviceName:
    name = getattr(device_name, "name", device_name) or ""
    parts = _NAME.fullmatch(name) if isinstance(name, str) else None
    if parts is None:
        raise ValueError(f"{device_name!r} is not a device's name, such as '/device:CPU:0'.")
    task, number = (None if x in (None, "*") else int(x) for x in parts.group("task", "index"))
    return DeviceName(parts["job"], task, parts["type"] and parts["type"].upper(), number)


class DeviceScope(threading.local):
    """May be entered many times, from within itself and by several threads.

    What the name leaves out comes from the enclosing scope. None leaves the whole choice open.
    """

    def __init__(self, device_name: Any) -> None:
        self._name, self._resets = parsed(device_name), device_name is None
        self._outer: list[tuple[str | None, str | None]] = []

    def _task(self) -> str | None:
        job, index = self._name.job, self._name.task
        if routing.router is None or self._resets or job == "localhost":
            return None
        if job is None and (index is None or state.task is None):
            return state.task
        name = f"/job:{job or parsed(state.task).job}/replica:0/task:{index or 0}"
        if name == routing.router.own_name:
            return None
        if name not in routing.router.task_names:
            known = ", ".join(routing.router.task_names)
            raise invalid(f"There is no task {name} in the cluster, only {known:.400}.")
        return name

    def _device(self, task: str | None) -> str | None:
        kind, number = self._name.type, self._name.number
        if kind is None:
            return None if self._resets or task != state.task else state.device
        if number is None and (state.device or "").startswith(f"{kind}:"):
            return state.device
        name = f"{kind}:{number or 0}"
        if task is not None or name == placement.HOST or name in machine.logical():
            return name
        if not placement.is_soft:
            raise placement.missing(name, ", and soft placement is off")
        return None

    def __enter__(self) -> None:
        task = self._task()
        device = self._device(task)
        self._outer.append((state.task, state.device))
        state.task, state.device = task, device

    def __exit__(self, *error: object) -> None:
        state.task, state.device = self._outer.pop()
