"""`ClusterCoordinator`: hands steps to whichever worker is free."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from thalweg._cluster import access, wire
from thalweg._cluster.calls import Unreachable
from thalweg._cluster.remote import Task
from thalweg._core import nest
from thalweg._core.errors import CancelledError, UnavailableError
from thalweg._core.tensor import Tensor, unwrap, wrap
from thalweg._data.dataset import DatasetV2
from thalweg._data.iterator import Cursor
from thalweg._data.stage import Stage
from thalweg._distribute.inputs import DistributedDataset, DistributedIterator
from thalweg._distribute.parameter_server import ParameterServerStrategy
from thalweg._ops import control
from thalweg._runtime.borrowing import owned
from thalweg._tracing.function import BoundFunction, ConcreteFunction, Function

_MOST_QUEUED = 256 * 1024
_RETRY_SECONDS = 0.5
_new_cursor = wire.builder(Cursor)


class RemoteValue:
    """The results of a step, which may not have run yet."""

    def __init__(self) -> None:
        self._future: Future[Any] = Future()

    def get(self) -> Any:
        return self._future.result()

    def fetch(self) -> Any:
        return nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, self.get())


class _OnEachWorker:
    """Each worker makes an iterator of its own from this, and so does one that has restarted."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def recipe(self) -> wire.Recipe:
        return _new_cursor, (self._stage,)

    def advance(self) -> None:
        raise NotImplementedError("A per-worker iterator works only in a scheduled function.")


class PerWorkerValues(DistributedIterator):
    pass


class PerWorkerDataset:
    def __init__(self, dataset: DatasetV2 | DistributedDataset) -> None:
        self._stage, self.element_spec = unwrap(dataset._handle), dataset.element_spec

    def __iter__(self) -> PerWorkerValues:
        return PerWorkerValues(wrap(_OnEachWorker(self._stage)), self.element_spec)


class _Step(NamedTuple):
    trace: ConcreteFunction
    inputs: list[Tensor]
    result: RemoteValue


class ClusterCoordinator:
    """A step whose worker is lost runs again on another, so it may take effect twice.

    Any other error cancels the steps that wait, and is raised once by `schedule`, `join` or `done`.
    """

    def __new__(cls, strategy: ParameterServerStrategy) -> ClusterCoordinator:
        if not isinstance(strategy, ParameterServerStrategy):
            raise ValueError(f"A coordinator needs a ParameterServerStrategy, not {strategy!r}.")
        return strategy._coordinator or super().__new__(cls)

    def __init__(self, strategy: ParameterServerStrategy) -> None:
        if strategy._coordinator is self:
            return
        self.strategy, strategy._coordinator = strategy, self
        self._waiting: deque[_Step] = deque()
        self._running = 0
        self._error: BaseException | None = None
        # For each worker that does not answer, since when and why.
        self._lost: dict[Task, tuple[float, Unreachable]] = {}
        self._changed = threading.Condition()
        for worker in strategy._workers:
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def create_per_worker_dataset(self, dataset_fn: Any) -> PerWorkerDataset:
        """`dataset_fn` runs once, here. Each worker then runs the pipeline that it made."""
        dataset = dataset_fn() if callable(dataset_fn) else dataset_fn
        if not isinstance(dataset, DatasetV2 | DistributedDataset):
            raise TypeError(f"`dataset_fn` must give a dataset, but gives {dataset!r:.200}.")
        return PerWorkerDataset(dataset)

    def schedule(self, fn: Callable[..., Any], args: Any = None, kwargs: Any = None) -> RemoteValue:
        step = _Step(*self._traced(fn, args or (), kwargs or {}), RemoteValue())
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) < _MOST_QUEUED)
            self._raise_error()
            self._waiting.append(step)
            self._changed.notify_all()
        return step.result

    def _traced(self, fn: Any, args: Any, kwargs: Any) -> tuple[ConcreteFunction, list[Tensor]]:
        if not isinstance(fn, Function | BoundFunction | ConcreteFunction):
            raise TypeError("`schedule` only accepts a `tf.function` or a concrete function.")
        if any(isinstance(leaf, RemoteValue) for leaf in nest.flatten((args, kwargs))):
            raise ValueError("A RemoteValue cannot be an argument. Pass the result of its `get`.")
        with self.strategy.scope():
            trace, tensors = fn._prepared(args, kwargs)
        return trace, [*map(owned, tensors), *trace.graph.captured]

    def _raise_error(self) -> None:
        # Another thread may take the error while this one waits.
        self._changed.wait_for(lambda: self._error is None or not self._running)
        error, self._error = self._error, None
        if error is not None:
            raise error

    def done(self) -> bool:
        with self._changed:
            self._raise_error()
            return not (self._waiting or self._running)

    def join(self) -> None:
        with self._changed:
            self._changed.wait_for(self.done)

    def fetch(self, val: Any) -> Any:
        return nest.map_structure(lambda x: x.fetch() if isinstance(x, RemoteValue) else x, val)

    def _feed(self, worker: Task) -> None:
        while True:
            self._await(worker)
            while self._run_next(worker):
                pass

    def _await(self, worker: Task) -> None:
        """A worker gets no step until it answers, so one that is absent holds none up."""
        while True:
            try:
                worker.send("state", b"", access.silence_limit(), waits=False)()
            except Unreachable as error:
                self._note_loss(worker, error)
            except Exception as error:
                self._fail(error)
            else:
                self._lost.pop(worker, None)
                return
            time.sleep(_RETRY_SECONDS)

    def _note_loss(self, worker: Task, error: Unreachable) -> None:
        with self._changed:
            self._lost.setdefault(worker, (time.monotonic(), error))
            lost, limit = list(self._lost.values()), access.time_limit()
            is_hopeless = all(time.monotonic() - since > limit for since, _ in lost)
            if len(lost) == len(self.strategy._workers) and is_hopeless and self._waiting:
                causes = " ".join(cause.message for _, cause in lost)
                reason = f"No worker has answered for {limit:g} s. {causes:.800}"
                self._fail(UnavailableError(None, None, reason))

    def _run_next(self, worker: Task) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            step = self._waiting.popleft()
            self._running += 1
        try:
            graph = step.trace.graph
            reply = worker.begin(
                control.call, step.inputs, {"f": graph}, None, [False] * len(graph.outputs)
            )
            step.result._future.set_result(step.trace._packed(reply()))
        except Unreachable as error:
            print(f"{error.message} Its step will run elsewhere.", file=sys.stderr)
            with self._changed:
                self._waiting.appendleft(step)
                if self._error is not None:
                    self._fail(self._error)
            return False
        except Exception as error:
            step.result._future.set_exception(error)
            self._fail(error)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
        return True

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            cancelled = CancelledError(None, None, f"The step was cancelled, after this: {error}")
            while self._waiting:
                self._waiting.popleft().result._future.set_exception(cancelled)
            self._changed.notify_all()
