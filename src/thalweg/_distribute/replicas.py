"""Runs a function once for each replica.

The replicas take turns, and never run at the same time. The first runs on the caller's thread.
Each of the others has a thread only so that it can stop halfway, to meet the rest.
"""

from __future__ import annotations

import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from thalweg._core.context import entered, placed_on, state
from thalweg._distribute.scopes import Role, Scope, in_scope
from thalweg._distribute.values import part_of
from thalweg._runtime.device_scopes import DeviceScope

if TYPE_CHECKING:
    from thalweg._distribute.strategy import Strategy

_UNEVEN = "Some replicas made a different number of calls to `merge_call` or `all_reduce`."


class _Stop(BaseException):
    """Unwinds a replica after another has failed."""


class _Report(NamedTuple):
    has_ended: bool
    value: Any
    error: BaseException | None = None


class _Current(threading.local):
    team: Team | None = None


current = _Current()


class _Follower:
    def __init__(self, work: Callable[[], Any]) -> None:
        self._orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._live, work), daemon=True)

    def _live(self, work: Callable[[], Any]) -> None:
        try:
            self._reports.put(_Report(True, work()))
        except BaseException as error:
            self._reports.put(_Report(True, None, error))

    def pause(self, offer: Any) -> Any:
        """Called by the replica itself."""
        self._reports.put(_Report(False, offer))
        if (result := self._orders.get()) is _Stop:
            raise _Stop
        return result

    def advance(self, result: Any, *, to_its_end: bool) -> Any:
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._orders.put(result)
        report = self._reports.get()
        if report.error is not None:
            raise report.error
        if report.has_ended != to_its_end:
            raise RuntimeError(_UNEVEN)
        return report.value

    def stop(self) -> None:
        self._orders.put(_Stop)


class Team:
    """One call of `strategy.run`."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self._context, self.tapes = state.context, state.tapes
        self._place = state.device, state.task
        self._followers: list[_Follower] = []
        self._outcome: Any = None

    @contextmanager
    def _as_replica(self, number: int) -> Iterator[None]:
        outer, current.team = current.team, self
        try:
            with (
                entered(self._context, self.tapes),
                placed_on(*self._place),
                DeviceScope(self._strategy.extended._devices[number]),
                in_scope(Scope(self._strategy, Role.REPLICA, number)),
            ):
                yield
        finally:
            current.team = outer

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> list[Any]:
        def replica(number: int) -> Any:
            with self._as_replica(number):
                return function(*part_of(args, number), **part_of(kwargs, number))

        count = len(self._strategy.extended._devices)
        self._followers = [_Follower(lambda at=at: replica(at)) for at in range(1, count)]  # type: ignore[misc]
        try:
            first = replica(0)
            return [first, *(x.advance(self._outcome, to_its_end=True) for x in self._followers)]
        finally:
            for follower in self._followers:
                follower.stop()

    def meet(self, combine: Callable[[Sequence[Any]], Any], offer: Any) -> Any:
        """Calls `combine` once, on every replica's offer, and gives each of them its result."""
        if self._followers and state.context is not self._context:
            raise RuntimeError(
                "`merge_call` or `all_reduce` was called while defining a new graph, such as a "
                "branch, a loop or a tf.function that is called eagerly. Move the branch or loop "
                "outside `strategy.run`, and call `strategy.run` inside a tf.function."
            )
        if state.scope.number:
            return self._followers[state.scope.number - 1].pause(offer)
        others = [follower.advance(self._outcome, to_its_end=False) for follower in self._followers]
        tapes = self.tapes if state.context is self._context else ()
        with entered(state.context, tapes), in_scope(Scope(self._strategy)):
            self._outcome = combine([offer, *others])
        return self._outcome
