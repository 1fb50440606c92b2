"""What a cluster's first task keeps for all of them: values by key, barriers, and who is alive.

No request waits for long. A task that wants to wait asks again, so it decides when to give up.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from thalweg._cluster.calls import Peer
from thalweg._core.errors import AlreadyExistsError, OpError

_FRESH_SECONDS = 0.2
_FIRST_ANSWER_SECONDS = 2.0


class Registry:
    def __init__(self, addresses: Mapping[str, str]) -> None:
        self._addresses = addresses
        self._values: dict[str, str] = {}
        # For each barrier, how often each task has reached it.
        self._arrivals: dict[str, dict[str, int]] = {}
        self._changed = threading.Condition()
        self._seen: set[str] = set()
        self._farewells: dict[str, dict[str, Any]] = {}
        self._states: dict[str, dict[str, Any]] = {}
        self._surveyed = -_FRESH_SECONDS
        self._surveying = threading.Lock()

    def answer(self, request: bytes) -> bytes:
        name, *arguments = json.loads(request)
        actions: dict[str, Any] = {
            "join": self._join,
            "leave": self._leave,
            "set": self._set,
            "get": self._get,
            "delete": self._delete,
            "arrive": self._arrive,
            "survey": self._survey,
        }
        return json.dumps(actions[name](*arguments)).encode()

    def _join(self, task: str) -> Mapping[str, str]:
        self._seen.add(task)
        return self._addresses

    def _leave(self, task: str, report: dict[str, Any]) -> None:
        self._farewells[task] = report

    def _set(self, key: str, value: str, overwrite: bool) -> None:
        with self._changed:
            if key in self._values and not overwrite:
                reason = f"The key {key!r} is already set. Delete it, or pass overwrite=True."
                raise AlreadyExistsError(None, None, reason)
            self._values[key] = value
            self._changed.notify_all()

    def _get(self, key: str, seconds: float) -> str | None:
        with self._changed:
            self._changed.wait_for(lambda: key in self._values, seconds)
            return self._values.get(key)

    def _delete(self, key: str) -> None:
        folder = f"{key.rstrip('/')}/"
        with self._changed:
            for each in [x for x in self._values if x == key or x.startswith(folder)]:
                del self._values[each]

    def _arrive(self, name: str, task: str, count: int, among: list[str], seconds: float) -> Any:
        """Gives the tasks that have not come this far."""

        def missing() -> list[str]:
            return [each for each in among or self._addresses if counts.get(each, 0) < count]

        with self._changed:
            counts = self._arrivals.setdefault(name, {})
            counts[task] = count
            if not missing():
                self._changed.notify_all()
            self._changed.wait_for(lambda: not missing(), seconds)
            return missing()

    def _survey(self, seconds: float) -> dict[str, dict[str, Any]]:
        """Tasks are asked only when one of them wants to know, and then once for all."""
        with self._surveying:
            if time.monotonic() - self._surveyed > _FRESH_SECONDS:
                seen = self._seen.copy()
                replies = {name: self._ask(name, seconds, seen) for name in self._addresses}
                self._states = {name: self._state(name, replies[name], seen) for name in replies}
                self._surveyed = time.monotonic()
            return self._states

    @cached_property
    def _peers(self) -> dict[str, Peer]:
        return {name: Peer(name, address) for name, address in self._addresses.items()}

    def _ask(self, name: str, seconds: float, seen: set[str]) -> Callable[[], memoryview]:
        """A connection that was tried before the task had started needs a moment to recover."""
        peer = self._peers[name]
        if name in seen and not peer.has_answered:
            return peer.send("state", b"", min(_FIRST_ANSWER_SECONDS, seconds))
        return peer.send("state", b"", seconds, waits=False)

    def _state(self, name: str, reply: Callable[[], memoryview], seen: set[str]) -> dict[str, Any]:
        try:
            report = json.loads(bytes(reply()))
        except OpError:
            self._peers[name].has_answered |= name in seen
            return self._farewells.get(name) or {"state": "dead" if name in seen else "absent"}
        self._seen.add(name)
        return report
