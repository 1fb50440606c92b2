"""Which tasks a cluster has, and where they listen."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any

from thalweg._core.errors import NotBuiltError

_JOB = re.compile(r"[A-Za-z]\w*", re.ASCII)
_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>\d{1,5})", re.ASCII)
_PORTS = range(1 << 16)


def task_name(job: str, index: int) -> str:
    return f"/job:{job}/replica:0/task:{index}"


def split_address(address: Any) -> tuple[str, int]:
    parts = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if parts is None or int(parts["port"]) not in _PORTS:
        raise ValueError(f"{address!r} is not an address such as 'host:2222'.")
    return parts["host"].strip("[]"), int(parts["port"])


def is_loopback(address: str) -> bool:
    host = split_address(address)[0]
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tasks_of(job: Any, tasks: Any) -> dict[int, str]:
    if not isinstance(job, str) or not _JOB.fullmatch(job):
        raise ValueError(f"{job!r} is not a job's name, such as 'worker'.")
    if isinstance(tasks, Mapping):
        numbered = {int(index): address for index, address in tasks.items()}
    elif isinstance(tasks, Sequence) and not isinstance(tasks, str):
        numbered = dict(enumerate(tasks))
    else:
        raise TypeError(f"The job {job!r} must be a list of addresses, but is {tasks!r:.100}.")
    if not all(isinstance(address, str) for address in numbered.values()):
        raise TypeError(f"The addresses of the job {job!r} must be strings: {tasks!r:.100}.")
    return dict(sorted(numbered.items()))


class ClusterSpec:
    """Jobs by name, each with the addresses of its tasks.

    >>> cluster = tf.train.ClusterSpec({"worker": ["a:2222", "b:2222"], "ps": ["c:2222"]})
    >>> cluster.task_address("worker", 1)
    'b:2222'
    """

    def __init__(self, cluster: Any) -> None:
        jobs = cluster.as_dict() if isinstance(cluster, ClusterSpec) else cluster
        if not isinstance(jobs, Mapping):
            raise TypeError(f"A cluster must map jobs to addresses, but is {cluster!r:.100}.")
        self._jobs = {job: _tasks_of(job, tasks) for job, tasks in jobs.items()}

    @property
    def jobs(self) -> list[str]:
        return list(self._jobs)

    def _job(self, name: str) -> dict[int, str]:
        if name not in self._jobs:
            raise ValueError(f"No such job in cluster: {name!r}. There are: {self.jobs}.")
        return self._jobs[name]

    def num_tasks(self, job_name: str) -> int:
        return len(self._job(job_name))

    def task_indices(self, job_name: str) -> list[int]:
        return list(self._job(job_name))

    def task_address(self, job_name: str, task_index: int) -> str:
        if task_index not in self._job(job_name):
            raise ValueError(
                f"No task with index {task_index!r} in job {job_name!r}. There are: "
                f"{self.task_indices(job_name)}."
            )
        return self._jobs[job_name][task_index]

    def job_tasks(self, job_name: str) -> list[str | None]:
        tasks = self._job(job_name)
        return [tasks.get(index) for index in range(max(tasks, default=-1) + 1)]

    def as_dict(self) -> dict[str, Any]:
        return {
            job: list(tasks.values()) if list(tasks) == list(range(len(tasks))) else dict(tasks)
            for job, tasks in self._jobs.items()
        }

    def as_cluster_def(self) -> Any:
        raise NotBuiltError("ClusterSpec.as_cluster_def", "Use `as_dict`.")

    def _addresses(self, *jobs: str) -> dict[str, str]:
        """By task name, for these jobs in this order, or else for all with the leader first."""
        order = jobs or sorted(self._jobs, key=lambda job: (job != "chief", job != "worker", job))
        found = {
            task_name(job, index): address
            for job in order
            for index, address in self._jobs.get(job, {}).items()
        }
        owners: dict[str, str] = {}
        for name, address in found.items():
            if split_address(address)[1] and owners.setdefault(address, name) != name:
                raise ValueError(f"{owners[address]} and {name} have one address, {address}.")
        return found

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClusterSpec) and self._jobs == other._jobs

    def __repr__(self) -> str:
        return f"ClusterSpec({dict(sorted(self.as_dict().items()))})"
