"""Makes elements on other threads, ahead of the consumer and in their own order."""

from __future__ import annotations

import atexit
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from thalweg._data.stage import AUTOTUNE, END, Items, at_least
from thalweg._devices.processors import processor_count

# Waking a thread and passing it the interpreter's lock costs a good part of this.
_WORTH_A_THREAD_SECONDS = 5e-4
_MOST_VOTES = 24
_FIRST_TRIAL = 64
_IDLE_SECONDS = 1.0
# An element may never arrive, so closing waits only this long for those under way.
_CLOSING_SECONDS = 1.0
# Beyond this, threads mostly wait for the interpreter's lock.
_MOST_AUTOMATIC_THREADS = 8


def parallelism(num_parallel_calls: Any) -> int:
    if num_parallel_calls == AUTOTUNE:
        return min(processor_count(), _MOST_AUTOMATIC_THREADS)
    return at_least(1, "num_parallel_calls", num_parallel_calls)


class Pace:
    """Whether a stage's recent elements were slow enough to repay a thread.

    They vote, since a mean would long remember one compilation. On a thread, even a cheap element
    may be slow, because it waits for the interpreter's lock. So ever more rarely, one is made on
    the consumer's thread as a trial. Results never depend on any of this.
    """

    def __init__(self) -> None:
        self._votes = _MOST_VOTES
        self._is_slow = self._last_was_slow = True
        self._count, self._next_trial = 0, _FIRST_TRIAL

    @property
    def wants_threads(self) -> bool:
        return self._is_slow and self._count < self._next_trial

    def timed(self, work: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        self._last_was_slow = time.perf_counter() - start > _WORTH_A_THREAD_SECONDS
        self._count += 1
        if self._last_was_slow:
            self._votes = min(self._votes + 1, _MOST_VOTES)
            self._is_slow |= self._votes > _MOST_VOTES // 4
        elif self._votes > 0:
            self._votes -= 1
        else:
            self._is_slow = False
        return result

    def end_trial(self) -> None:
        """Called after the consumer's own thread has made an element."""
        if self._count >= self._next_trial:
            self._next_trial = 2 * self._count
            if not self._last_was_slow:
                self._votes, self._is_slow = 0, False


class Workers:
    """Threads that start when there are jobs, and end when they are idle or closed.

    Unlike a `ThreadPoolExecutor`'s, they let the process exit while a job is blocked.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._lock = threading.RLock()
        self._is_closed = False
        _open_workers.add(self)

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._jobs.put(job)
            if len(self._threads) < self._most and not self._is_closed:
                thread = threading.Thread(target=self._serve, name="thalweg-data", daemon=True)
                self._threads.add(thread)
                thread.start()

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            with self._lock:
                if self._jobs.empty():
                    self._threads.remove(threading.current_thread())
                    return False
            return True
        if job is not None and not self._is_closed:
            job()
        return job is not None

    def close(self) -> None:
        with self._lock:
            threads = [] if self._is_closed else list(self._threads)
            self._is_closed = True
        for _ in threads:
            self._jobs.put(None)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(deadline - time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self.close()


_open_workers: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    for workers in list(_open_workers):
        workers.close()


class _Crash(NamedTuple):
    exception: BaseException


class Ahead:
    """Gives `process(item)` for each item, with at most `depth` of them made in advance.

    One thread at a time reads the items. With no `process`, reading them is the work.
    """

    def __init__(
        self,
        items: Items,
        process: Callable[[Any], Any] | None,
        workers: Workers,
        pace: Pace,
        depth: int,
    ) -> None:
        self._items = items
        self._process = process
        self._workers = workers
        self._pace = pace
        self._depth = depth
        self._reading = threading.Lock()
        self._is_exhausted = False
        # One box for each result that is under way, and the boxes that have no item yet.
        self._pending: deque[queue.SimpleQueue[Any]] = deque()
        self._unclaimed: deque[queue.SimpleQueue[Any]] = deque()

    def fill(self) -> None:
        while self._pace.wants_threads and len(self._pending) < self._depth:
            if self._is_exhausted:
                return
            self._pending.append(queue.SimpleQueue())
            self._unclaimed.append(self._pending[-1])
            self._workers.submit(self._work)

    def _read(self) -> Any:
        if self._process is None:
            item = self._pace.timed(next, self._items, END)
        else:
            item = next(self._items, END)
        self._is_exhausted = item is END
        return item

    def _finish(self, item: Any) -> Any:
        if self._process is None or item is END:
            return item
        return self._pace.timed(self._process, item)

    def _work(self) -> None:
        try:
            with self._reading:
                box = self._unclaimed.popleft()
                item = self._read()
            box.put(self._finish(item))
        except BaseException as exception:
            box.put(_Crash(exception))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self.fill()
        if self._pending:
            result = self._pending.popleft().get()
        else:
            result = self._finish(self._read())
            self._pace.end_trial()
        if result is END:
            raise StopIteration
        if type(result) is _Crash:
            raise result.exception
        self.fill()
        return result


def in_background(
    items: Items, process: Callable[[Any], Any] | None, pace: Pace, *, threads: int, depth: int
) -> Items:
    """`Ahead`, on threads of its own, which end when this generator is dropped."""
    with Workers(threads) as workers:
        yield from Ahead(items, process, workers, pace, depth)
