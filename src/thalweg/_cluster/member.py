"""This process as a task of a cluster, and the ways in which it coordinates with the others."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from thalweg._cluster import access
from thalweg._cluster.calls import Listener, Method, Peer
from thalweg._cluster.registry import Registry
from thalweg._cluster.resolvers import ClusterResolver, TFConfigClusterResolver, cluster_of
from thalweg._cluster.spec import split_address, task_name
from thalweg._core.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    OpError,
    UnavailableError,
    invalid,
)

_TURN_SECONDS = 1.0
# A task that fails stays this long, so that the others find the first fault and not its echo.
_AFTER_FAILURE_SECONDS = 2.0
_GONE = {
    "dead": "has died, is frozen, or cannot be reached",
    "failed": "has ended with an error",
    "finished": "has finished its program",
}
_MOST_NAMED = 8


class Member:
    """Listens at the task's address. The first of `addresses` leads, and keeps the registry."""

    def __init__(
        self, name: str, addresses: Mapping[str, str], methods: Mapping[str, Method]
    ) -> None:
        self.name, self.addresses = name, dict(addresses)
        # The others are told this when they ask.
        self.report: dict[str, Any] = {"state": "running"}
        self.has_lost_a_peer = False
        self._passed: Counter[str] = Counter()
        self._has_joined = False
        leader = next(iter(addresses))
        methods = {**methods, "state": lambda _: json.dumps(self.report).encode()}
        if name == leader:
            methods["registry"] = Registry(self.addresses).answer
        self._listener = Listener(name, addresses[name], methods)
        host = addresses[name].rpartition(":")[0]
        self.addresses[name] = f"{host}:{self._listener.port}"
        self._leader = Peer(leader, self.addresses[leader])
        # Ordinary exit handlers run after thread pools have closed, when nothing can be served.
        threading._register_atexit(self.leave)  # type: ignore[attr-defined]

    def _call(self, *request: Any, seconds: float | None = None) -> Any:
        try:
            reply = self._leader.call("registry", json.dumps(request).encode(), seconds)
        except UnavailableError:
            self.has_lost_a_peer = True
            raise
        return json.loads(bytes(reply))

    def join(self, seconds: float | None = None) -> None:
        if self._has_joined:
            return
        theirs = self._call("join", self.name, seconds=seconds)
        if list(theirs.items()) != list(self.addresses.items()):
            raise invalid(
                f"{self.name} and {self._leader.name} were given different clusters: "
                f"{self.addresses!r:.400} and {theirs!r:.400}."
            )
        self._has_joined = True

    def _ask(self, *request: Any, seconds: float | None = None) -> Any:
        """Even with no time to wait, the leader has a moment in which to answer."""
        limit = access.time_limit(seconds) + 2 * _TURN_SECONDS
        self.join(limit)
        return self._call(*request, seconds=min(limit, access.silence_limit() + 2 * _TURN_SECONDS))

    def set(
        self, key: str, value: bytes, seconds: float | None = None, *, overwrite: bool = False
    ) -> None:
        self._ask("set", key, value.decode("latin-1"), overwrite, seconds=seconds)

    def delete(self, key: str, seconds: float | None = None) -> None:
        self._ask("delete", key, seconds=seconds)

    def get(self, key: str, seconds: float | None = None, setter: str | None = None) -> bytes:
        limit = access.time_limit(seconds)
        for turn in _turns(limit):
            if (value := self._ask("get", key, turn, seconds=limit)) is not None:
                return value.encode("latin-1")
            if setter is not None:
                self.require_present([setter], self.survey(limit), f"Waiting for the key {key!r}")
        raise DeadlineExceededError(None, None, f"No task set the key {key!r} in {limit:g} s.")

    def barrier(self, name: str, seconds: float | None = None, among: Collection[str] = ()) -> None:
        limit, request = access.time_limit(seconds), (name, self.name, self._passed[name] + 1)
        suspects: list[str] = []
        states: dict[str, Any] = {}
        for turn in _turns(limit):
            missing = self._ask("arrive", *request, list(among), turn, seconds=limit)
            if not missing:
                self._passed[name] += 1
                return
            # A task may have come and gone between the two questions, so the survey goes first.
            self.require_present(
                [x for x in missing if x in suspects], states, f"The barrier {name!r}"
            )
            suspects, states = missing, self.survey(limit)
        raise self.lateness(missing, f"the barrier {name!r}", limit)

    def survey(self, seconds: float | None = None) -> dict[str, dict[str, Any]]:
        """What each task reports. Its state is running, absent, dead, failed or finished."""
        patience = min(access.silence_limit(), max(access.time_limit(seconds), _TURN_SECONDS))
        return self._ask("survey", patience, seconds=seconds)

    def _named(self, tasks: list[str]) -> str:
        named = ", ".join(f"{task} at {self.addresses[task]}" for task in tasks[:_MOST_NAMED])
        return (
            named if len(tasks) <= _MOST_NAMED else f"{named} and {len(tasks[_MOST_NAMED:])} more"
        )

    def require_present(self, tasks: Collection[str], states: Mapping[str, Any], what: str) -> None:
        for state, words in _GONE.items():
            if gone := [task for task in tasks if states[task]["state"] == state]:
                self.has_lost_a_peer = True
                raise UnavailableError(None, None, f"{what} failed: {self._named(gone)} {words}.")

    def lateness(self, tasks: list[str], what: str, seconds: float) -> OpError:
        reason = (
            f"{self._named(tasks)} did not reach {what} in {seconds:g} s. It is stuck, slow or not "
            "started. THALWEG_TIMEOUT sets the limit."
        )
        return DeadlineExceededError(None, None, reason)

    def leave(self) -> None:
        """The leader stays for as long as another task may need the registry."""
        if self.report["state"] in ("failed", "finished"):
            return
        has_failed = hasattr(sys, "last_value")
        self.report["state"] = "failed" if has_failed else "finished"
        is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
        is_broken = has_failed or self.has_lost_a_peer
        with suppress(OpError, KeyboardInterrupt):
            if self._has_joined and self.name != self._leader.name:
                self._call("leave", self.name, self.report, seconds=_TURN_SECONDS)
            elif self._has_joined and not is_interrupted:
                self._outstay(_AFTER_FAILURE_SECONDS if is_broken else access.time_limit())
        self._listener.stop()

    def _outstay(self, seconds: float) -> None:
        for _ in _turns(seconds):
            reports = self.survey(seconds).values()
            if not any(x["state"] == "running" and not x.get("only_serves") for x in reports):
                return
            time.sleep(0.05)


def _turns(seconds: float) -> Iterator[float]:
    """The lengths of short waits that add up to `seconds`. There is at least one."""
    deadline = time.monotonic() + seconds
    yield min(seconds, _TURN_SECONDS)
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, _TURN_SECONDS)


members: list[Member] = []


def member_for(resolver: ClusterResolver, methods: Mapping[str, Method] | None = None) -> Member:
    """The task that `resolver` describes. It starts to listen when it is first asked for."""
    cluster, job, index = cluster_of(resolver), resolver.task_type, resolver.task_id
    if job is None or index is None:
        raise ValueError(
            'This process must be told which task it is, by "type" and "index" under "task" in '
            "TF_CONFIG, or by the resolver's `task_type` and `task_id`."
        )
    address, name = cluster.task_address(job, index), task_name(job, index)
    # An evaluator reads checkpoints by itself, and nothing waits for it.
    addresses = {
        task: place
        for task, place in cluster._addresses().items()
        if task == name or not task.startswith("/job:evaluator/")
    }
    for member in members:
        if methods is None and (member.name, member.addresses) == (name, addresses):
            return member
    if not split_address(address)[1] and len(addresses) > 1:
        raise ValueError(f"The other tasks cannot find {name} at {address}. Give it a port.")
    members.append(Member(name, addresses, methods or {}))
    return members[-1]


def current() -> Member:
    if not members:
        resolver = TFConfigClusterResolver()
        if not resolver.cluster_spec():
            reason = "This process is in no cluster. Set TF_CONFIG, or use `thalweg launch`."
            raise FailedPreconditionError(None, None, reason)
        member_for(resolver)
    return members[0]
