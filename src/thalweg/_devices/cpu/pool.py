"""Worker threads. They enter generated code once, and never take the interpreter's lock again."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cached_property

from thalweg._devices.cpu import workers
from thalweg._devices.processors import processor_count


def thread_count() -> int:
    """THALWEG_THREADS, or else as many processors as the process may use."""
    setting = os.environ.get("THALWEG_THREADS")
    if setting is not None:
        if not setting.isdecimal() or not 1 <= int(setting) <= workers.MAX_THREADS:
            raise ValueError(
                f"THALWEG_THREADS must be 1 to {workers.MAX_THREADS}, not {setting!r}."
            )
        return int(setting)
    return min(processor_count(), workers.MAX_THREADS)


class Pool:
    # The number of threads that the program has asked for, or 0 if it leaves that open.
    requested = 0
    _started_with = 0

    @classmethod
    def request(cls, count: int) -> None:
        if not 0 <= count <= workers.MAX_THREADS:
            raise ValueError(f"The number of threads must be 0 to {workers.MAX_THREADS}: {count}.")
        if cls._started_with not in (0, count or thread_count()):
            raise RuntimeError("The number of threads cannot change once compiled code has run.")
        cls.requested = count

    def __init__(self, worker_address: int) -> None:
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(worker_address)
        self._lock = threading.Lock()
        self._address = 0
        os.register_at_fork(after_in_child=self._forget)

    @cached_property
    def size(self) -> int:
        Pool._started_with = Pool.requested or thread_count()
        return Pool._started_with

    def _forget(self) -> None:
        """A forked child has none of the threads, and must not wake its parent's."""
        self._lock = threading.Lock()
        self._address = 0

    def address(self) -> int:
        """The address of the pool's state. The first call starts the workers."""
        if not self._address:
            with self._lock:
                self._address = self._address or self._start()
        return self._address

    def _start(self) -> int:
        state = (ctypes.c_int64 * (workers.QUEUES + self.size * workers.QUEUE_WORDS))()
        # Workers use the state until the process ends, so it is never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))
        state[workers.THREADS] = self.size
        state[workers.WAKE_READER], state[workers.WAKE_WRITER] = os.pipe()
        address = ctypes.addressof(state)
        for number in range(1, self.size):
            threading.Thread(None, self._work, "thalweg", (address, number), daemon=True).start()
        return address
