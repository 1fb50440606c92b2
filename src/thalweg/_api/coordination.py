"""`thalweg.coordination`: what the tasks of a cluster share besides tensors.

Each `timeout` is in seconds. By default it is THALWEG_TIMEOUT's.
"""

from __future__ import annotations

from collections.abc import Sequence

from thalweg._api.exports import export
from thalweg._cluster import member
from thalweg._cluster.spec import task_name
from thalweg._runtime.device_scopes import parsed


def _key(key: str) -> str:
    if not isinstance(key, str) or not key or key.partition("/")[0] == "thalweg":
        raise ValueError(f"A key or a barrier's name must be a string outside thalweg/: {key!r}.")
    return key


@export("coordination.set")
def set_value(
    key: str, value: str | bytes, *, overwrite: bool = False, timeout: float | None = None
) -> None:
    if not isinstance(value, str | bytes):
        raise TypeError(f"`value` must be a string or bytes, but is {value!r:.200}.")
    data = value.encode() if isinstance(value, str) else value
    member.current().set(_key(key), data, timeout, overwrite=overwrite)


@export("coordination.get")
def get_value(key: str, *, timeout: float | None = None) -> bytes:
    """Waits until some task has set the key."""
    return member.current().get(_key(key), timeout)


@export("coordination.delete")
def delete_value(key: str, *, timeout: float | None = None) -> None:
    """Also deletes the keys that start with `key` and a slash."""
    member.current().delete(_key(key), timeout)


@export("coordination.barrier")
def barrier(name: str, *, tasks: Sequence[str] | None = None, timeout: float | None = None) -> None:
    """Waits for `tasks`, by default all. A name may be used again and again."""
    own = member.current()
    among = [task_name(each.job or "", each.task or 0) for each in map(parsed, tasks or ())]
    if tasks is not None and not (own.name in among and set(among) <= set(own.addresses)):
        raise ValueError(f"`tasks` must hold {own.name}, and only tasks of the cluster: {tasks}.")
    own.barrier(_key(name), timeout, among)


@export("coordination.task_states")
def task_states(*, timeout: float | None = None) -> dict[str, str]:
    """For each task by name: running, absent, dead, failed or finished."""
    return {task: report["state"] for task, report in member.current().survey(timeout).items()}
