"""`thalweg launch`: runs a program once for each task of a job, and again if the job fails."""

from __future__ import annotations

import json
import os
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from thalweg._cluster import access
from thalweg._commands import ray_cluster
from thalweg._commands.task_process import News, Seat, TaskProcess

# After one task has failed, the others have this long to say what they saw.
_GRACE_SECONDS = 3.0
_FORWARDED = ("KERAS_", "TF_", "THALWEG_")


class Job(NamedTuple):
    program: Sequence[str]
    workers: int
    servers: int = 0
    gpus: int = 0
    address: str | None = None
    max_restarts: int = 0

    def roles(self) -> list[tuple[str, int]]:
        counts = {"chief": min(self.servers, 1), "worker": self.workers, "ps": self.servers}
        return [(job, index) for job, count in counts.items() for index in range(count)]


@dataclass(eq=False)
class _Task:
    job: str
    index: int
    actor: Any
    seat: Seat | None = None

    def __str__(self) -> str:
        return f"{self.job} {self.index}"

    def show(self, news: News) -> None:
        for number, line in news.lines:
            # Of a progress bar, only the last state of each line is shown.
            text = line.rstrip(b"\r\n").rpartition(b"\r")[2]
            stream = (sys.stdout if number == 1 else sys.stderr).buffer
            stream.write(f"[{self}] ".encode() + text + b"\n")
            stream.flush()


def _say(text: str) -> None:
    print(f"thalweg launch: {text}", file=sys.stderr, flush=True)


def _ending(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class _Launch:
    def __init__(self, ray: Any, job: Job) -> None:
        self._ray, self._job = ray, job
        self._restarts = 0
        self._tasks: list[_Task] = []
        self._awaited: dict[Any, _Task] = {}
        self._actor = ray.remote(TaskProcess)

    def run(self) -> int:
        while True:
            try:
                self._seat_all()
                status = self._follow()
            finally:
                self._stop_all()
            if status == 0 or not self._may_restart("the job"):
                return status if status >= 0 else 128 - status

    def _may_restart(self, what: str) -> bool:
        if self._restarts == self._job.max_restarts:
            return False
        self._restarts += 1
        _say(f"restarting {what} ({self._restarts} of {self._job.max_restarts}).")
        return True

    def _seat_all(self) -> None:
        for job, index in self._job.roles():
            gpus = self._job.gpus if job == "worker" else 0
            actor = self._actor.options(num_cpus=1, num_gpus=gpus, scheduling_strategy="SPREAD")
            self._tasks.append(_Task(job, index, actor.remote()))
        wanted = [task.actor.reserve.remote() for task in self._tasks]
        try:
            seats = self._ray.get(wanted, timeout=max(access.time_limit(), 60))
        except self._ray.exceptions.GetTimeoutError:
            raise RuntimeError(
                f"Ray found no room for {len(wanted)} tasks. Each needs a CPU, and each worker "
                f"{self._job.gpus} GPUs. The cluster has {_capacity(self._ray)}."
            ) from None
        for task, seat in zip(self._tasks, seats, strict=True):
            task.seat = seat
        for task in self._tasks:
            self._start(task)

    def _settings(self, task: _Task) -> dict[str, str]:
        cluster, neighbours = defaultdict(list), Counter[str]()
        for each in self._tasks:
            assert each.seat is not None
            cluster[each.job].append(f"{each.seat.host}:{each.seat.port}")
            neighbours[each.seat.host] += each.job == "worker"
        assert task.seat is not None
        threads = max(1, task.seat.processors // max(1, neighbours[task.seat.host]))
        config = {"cluster": cluster, "task": {"type": task.job, "index": task.index}}
        return {
            "THALWEG_THREADS": str(threads),
            **{name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)},
            "THALWEG_RESTARTS": str(self._restarts),
            "TF_CONFIG": json.dumps(config),
        }

    def _start(self, task: _Task) -> None:
        started = task.actor.start.remote(self._job.program, os.getcwd(), self._settings(task))
        try:
            self._ray.get(started)
        except FileNotFoundError:
            raise RuntimeError(
                f"The machine of {task} has no folder {os.getcwd()}. Every machine needs the "
                "program and its files at the same paths."
            ) from None
        except self._ray.exceptions.RayActorError:
            # Asking it for news tells of its loss.
            pass
        self._awaited[task.actor.news.remote()] = task

    def _next_ending(self) -> tuple[_Task, int] | None:
        (ready,), _ = self._ray.wait(list(self._awaited))
        task = self._awaited.pop(ready)
        try:
            news = self._ray.get(ready)
        except self._ray.exceptions.RayActorError:
            _say(f"{task} is lost, with its machine or its part of Ray.")
            task.actor = None
            return task, 1
        task.show(news)
        if news.status is None:
            self._awaited[task.actor.news.remote()] = task
            return None
        if news.status:
            _say(f"{task} {_ending(news.status)}.")
        return task, news.status

    def _follow(self) -> int:
        """A job with parameter servers ends with its chief, and can do without a worker."""
        failure, deadline = 0, float("inf")
        while self._awaited and time.monotonic() < deadline:
            if (ending := self._next_ending()) is None:
                continue
            task, status = ending
            if self._job.servers and task.job == "worker" and not failure:
                if status and task.actor is not None and self._may_restart(str(task)):
                    self._start(task)
                if any(each.job == "worker" for each in self._awaited.values()):
                    continue
            if status and not failure:
                failure, deadline = status, time.monotonic() + _GRACE_SECONDS
            if self._job.servers and task.job == "chief":
                break
        return failure

    def _stop_all(self) -> None:
        tasks = [task for task in self._tasks if task.actor is not None]
        last_words = [*self._awaited.items(), *((x.actor.stop.remote(), x) for x in tasks)]
        self._tasks, self._awaited = [], {}
        for news, task in last_words:
            with suppress(self._ray.exceptions.RayError):
                task.show(self._ray.get(news, timeout=10))
        for task in tasks:
            self._ray.kill(task.actor)


def _capacity(ray: Any) -> str:
    resources = ray.cluster_resources()
    return f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"


def _interrupt(number: int, frame: Any) -> None:
    """A second signal must not cut short the ending of the tasks."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise SystemExit(128 + number)


def launch(job: Job) -> int:
    """Gives the status of the task whose failure ended the job, or 0."""
    access.time_limit()
    with ray_cluster.connected(job.address, len(job.roles())) as ray:
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(each, _interrupt)
        if job.address is None and ray.cluster_resources().get("GPU", 0) < job.gpus * job.workers:
            raise RuntimeError(f"{job.gpus * job.workers} GPUs are more than this machine has.")
        return _Launch(ray, job).run()
