"""The Ray actor that runs one task's program, as a process of its own."""

from __future__ import annotations

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from thalweg._cluster import access
from thalweg._commands.guard import guarding
from thalweg._devices.processors import processor_count

_WAIT_SECONDS = 0.2


class Seat(NamedTuple):
    host: str
    port: int
    processors: int


class News(NamedTuple):
    # Each line comes with 1 for the standard output, or 2 for errors.
    lines: list[tuple[int, bytes]]
    status: int | None


class TaskProcess:
    def __init__(self) -> None:
        self._socket = socket.socket()
        self._lines: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._readers: list[threading.Thread] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._guard = ExitStack()

    def reserve(self) -> Seat:
        """The port is held until the program starts, so that no other task is given it."""
        host = access.library("ray").util.get_node_ip_address()
        self._socket.bind((host, 0))
        return Seat(host, self._socket.getsockname()[1], processor_count())

    def start(self, program: Sequence[str], folder: str, settings: Mapping[str, str]) -> None:
        self._socket.close()
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-m", "thalweg", "run", *program],
            cwd=folder,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self._guard.enter_context(guarding([-self._process.pid]))
        streams = enumerate((self._process.stdout, self._process.stderr), 1)
        self._readers = [threading.Thread(target=self._read, args=x, daemon=True) for x in streams]
        for reader in self._readers:
            reader.start()

    def _read(self, number: int, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                self._lines.put((number, line))

    def news(self) -> News:
        assert self._process is not None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_WAIT_SECONDS)
            return self.stop()
        return News(self._unread(), None)

    def stop(self) -> News:
        """Also ends whatever the program has started."""
        if self._process is None:
            return News([], None)
        process, self._process = self._process, None
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self._guard.close()
        for reader in self._readers:
            reader.join(1)
        return News(self._unread(), process.wait())

    def _unread(self) -> list[tuple[int, bytes]]:
        return [self._lines.get() for _ in range(self._lines.qsize())]
