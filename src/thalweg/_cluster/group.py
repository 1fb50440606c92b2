"""Collectives among workers, over MPI.

MPI itself would wait for ever for a lost peer, and would mix up buffers of different sizes. So
every wait here is watched, and the workers compare what they are about to do before they do it.
"""

from __future__ import annotations

import hashlib
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

import numpy as np

from thalweg._cluster import access
from thalweg._cluster.member import Member
from thalweg._cluster.spec import split_address
from thalweg._core.errors import AbortedError, OpError, UnavailableError, invalid
from thalweg._core.memory import aligned_bytes
from thalweg._core.tensor import Array

_Result = TypeVar("_Result")
# Pieces of this size stay in the cache between the socket and the sum.
_PIECE_BYTES = 1 << 20
_PIECES_IN_FLIGHT = 4
_SPIN_SECONDS = 0.005
_NAP_SECONDS = 1e-4
_WATCH_SECONDS = 0.5


def _interface_towards(address: str) -> str:
    """Connecting a datagram socket sends nothing, but settles which interface it would use."""
    host, port = split_address(address)
    found = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(found, key=lambda each: each[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        own = probe.getsockname()[0]
    interfaces = access.library("psutil").net_if_addrs().items()
    return next(name for name, known in interfaces if any(x.address == own for x in known))


def _mpi(others: Sequence[str]) -> Any:
    """TCP is the one transport that has been seen to outlive a killed peer."""
    routes = [_interface_towards(address) for address in others[:: max(1, len(others) // 8)]]
    os.environ.setdefault("MPICH_CH4_NETMOD", "ofi")
    os.environ.setdefault("FI_PROVIDER", "tcp")
    os.environ.setdefault("FI_TCP_IFACE", max(routes, key=lambda name: not name.startswith("lo")))
    # Finalising waits for every peer, the dead ones too.
    access.library("mpi4py").rc.finalize = False
    return access.library("mpi4py.MPI")


class Group:
    """Its collectives run one at a time, in the order in which they were asked for."""

    def __init__(self, member: Member, tasks: Sequence[str]) -> None:
        self._member, self._tasks = member, list(tasks)
        self.rank, self.size = self._tasks.index(member.name), len(tasks)
        self.spans_machines = len({split_address(member.addresses[x])[0] for x in tasks}) > 1
        self._last: Future[Any] | None = None
        self._turn = threading.RLock()
        self._failure: BaseException | None = None
        self._is_in_background = False
        self._what, self._seconds = "the start of the job", access.time_limit()
        member.report.update(begun=0, ended=0)
        member.barrier("thalweg/start", among=tasks)
        self._mpi = _mpi([member.addresses[task] for task in tasks if task != member.name])
        connecting = _in_thread(self._connect)
        member.report["begun"] = 1
        self._watch(connecting.done, spins=False)
        self._world = connecting.result()
        self.run("the start of the job", None, lambda: None)

    def _connect(self) -> Any:
        """Processes that were started apart merge in pairs, then pairs of pairs, and so on."""
        world, span = self._mpi.COMM_SELF, 1
        while span < self.size:
            first = self.rank - self.rank % (2 * span)
            key, is_upper = f"thalweg/port/{span}/{first}", self.rank >= first + span
            port = None
            if is_upper:
                if world.rank == 0:
                    port = self._member.get(key, setter=self._tasks[first]).decode()
                world = world.Connect(port).Merge(high=True)
            elif first + span < self.size:
                if world.rank == 0:
                    port = self._mpi.Open_port()
                    self._member.set(key, port.encode())
                world = world.Accept(port).Merge(high=False)
            span *= 2
        return world

    def run(self, what: str, seconds: float | None, work: Callable[[], _Result]) -> _Result:
        """Does `work` once every worker has come here with the same `what`."""
        with self._turn:
            if self._last is not None:
                self._last.exception()
                self._last = None
            self._is_in_background = False
            return self._perform(what, seconds, work)

    def begin(self, what: str, seconds: float | None, work: Callable[[], Any]) -> Future[Any]:
        """Like `run`, on another thread."""

        def in_turn(earlier: Future[Any] | None) -> Any:
            if earlier is not None:
                earlier.exception()
            return self._perform(what, seconds, work)

        with self._turn:
            self._is_in_background = True
            self._last = _in_thread(in_turn, self._last)
            return self._last

    def _perform(self, what: str, seconds: float | None, work: Callable[[], _Result]) -> _Result:
        if self._failure is not None:
            reason = f"An earlier collective failed, so the job must restart: {self._failure!s}"
            raise AbortedError(None, None, reason)
        self._what, self._seconds = what, access.time_limit(seconds or None)
        report = self._member.report
        report["begun"] = report["ended"] + 1
        try:
            disagreement = self._compare(what)
            result = None if disagreement else work()
        except self._mpi.Exception as error:
            self._failure = self._blame(error)
            raise self._failure from None
        except BaseException as error:
            self._failure = error
            raise
        report["ended"] += 1
        if disagreement:
            raise disagreement
        return result  # type: ignore[return-value]

    def _compare(self, what: str) -> OpError | None:
        digest = int.from_bytes(hashlib.blake2b(what.encode(), digest_size=7).digest())
        extremes = np.array([digest, -digest], np.int64)
        self._wait(self._world.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX))
        if extremes[0] == -extremes[1]:
            return None
        texts = [text.decode() for text in self.gather(what.encode())]
        other = next(rank for rank, text in enumerate(texts) if text != texts[0])
        ours, theirs = _where_they_part(texts[0], texts[other])
        return invalid(
            f"The workers are out of step. {self._tasks[0]} is at {ours}, but "
            f"{self._tasks[other]} is at {theirs}. Every worker must build the same model, and "
            "make the same calls in the same order."
        )

    def _wait(self, request: Any) -> None:
        self._watch(request.Test, spins=not self._is_in_background)

    def _watch(self, is_done: Callable[[], bool], *, spins: bool) -> None:
        start = watched = time.monotonic()
        while not is_done():
            now = time.monotonic()
            if spins and now - start < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS if now - start < _WATCH_SECONDS else 10 * _NAP_SECONDS)
            if now - watched > _WATCH_SECONDS:
                self._look_around(now - start)
                watched = time.monotonic()

    def _look_around(self, waited: float) -> None:
        states, number = self._member.survey(), self._member.report["begun"]
        owing = [task for task in self._tasks if states[task].get("ended", 0) < number]
        self._member.require_present(owing, states, f"Waiting at {self._what:.200}")
        if waited > self._seconds:
            late = [task for task in self._tasks if states[task].get("begun", 0) < number]
            others = [task for task in self._tasks if task != self._member.name]
            raise self._member.lateness(late or others, f"{self._what:.200}", self._seconds)

    def _blame(self, error: Exception) -> OpError:
        time.sleep(_WATCH_SECONDS)
        try:
            self._look_around(0)
        except OpError as cause:
            return cause
        return UnavailableError(None, None, f"MPI failed at {self._what:.200}: {error}")

    def sum(self, arrays: Sequence[Array]) -> list[Array]:
        """Small arrays travel together, and large ones in pieces."""
        together: dict[Any, list[int]] = {}
        for at, array in enumerate(arrays):
            together.setdefault(array.dtype if array.nbytes < _PIECE_BYTES else at, []).append(at)
        sums: dict[int, Array] = {}
        flying: deque[Any] = deque()
        for places in together.values():
            parts = [arrays[at] for at in places]
            total = aligned_bytes(sum(part.nbytes for part in parts)).view(parts[0].dtype)
            # mpi4py does not keep a sum's buffers alive, so none may be a temporary copy.
            is_whole = len(parts) == 1 and parts[0].flags.c_contiguous
            source = parts[0].reshape(-1) if is_whole else None
            if source is None:
                np.concatenate([part.reshape(-1) for part in parts], out=total)
            step = _PIECE_BYTES // total.itemsize
            for start in range(0, len(total), step):
                if len(flying) == _PIECES_IN_FLIGHT:
                    self._wait(flying.popleft())
                given = self._mpi.IN_PLACE if source is None else source[start : start + step]
                flying.append(self._world.Iallreduce(given, total[start : start + step]))
            start = 0
            for at in places:
                sums[at] = total[start : start + arrays[at].size].reshape(arrays[at].shape)
                start += arrays[at].size
        for request in flying:
            self._wait(request)
        return [sums[at] for at in range(len(arrays))]

    def gather(self, data: bytes) -> list[bytes]:
        """Every worker's bytes. Their lengths may differ."""
        length, lengths = np.array([len(data)], np.int64), np.empty(self.size, np.int64)
        self._wait(self._world.Iallgather(length, lengths))
        # `Iallgatherv` would spare the padding, but mpi4py frees its counts while MPI may use them.
        rows = np.empty((self.size, lengths.max()), np.uint8)
        own = data.ljust(rows.shape[1], b"\0")
        self._wait(self._world.Iallgather(own, rows))
        return [row[:size].tobytes() for row, size in zip(rows, lengths, strict=True)]

    def broadcast(self, data: bytes) -> bytes:
        """The first worker's bytes."""
        length = np.array([len(data)], np.int64)
        self._wait(self._world.Ibcast(length))
        buffer = bytearray(data if self.rank == 0 else int(length[0]))
        self._wait(self._world.Ibcast(buffer))
        return bytes(buffer)


def _where_they_part(first: str, second: str) -> tuple[str, str]:
    """Long lists of shapes are cut down to the neighbourhood of their first difference."""
    start = next((at for at, x in enumerate(first) if x != second[at : at + 1]), len(first)) - 40
    if start < 80:
        return f"{first:.240}", f"{second:.240}"
    return f"{first[:40]}...{first[start:]:.160}", f"{second[:40]}...{second[start:]:.160}"


def _in_thread(work: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Unlike an executor's thread, this one cannot hold up the end of the process."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="thalweg-collective", daemon=True).start()
    return future


@cache
def group_of(member: Member, tasks: tuple[str, ...]) -> Group:
    return Group(member, tasks)
