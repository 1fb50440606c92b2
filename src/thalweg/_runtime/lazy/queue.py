"""Records pure calls, and hands out promises of their results.

A promise is an array that is resident in the queue, so the rest of the engine needs to know
nothing of it: whatever reads one makes the queue run.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from thalweg._core.cache import BoundedCache
from thalweg._core.context import eagerly, placed_on, state
from thalweg._core.inference import specs_of
from thalweg._core.resident import DeviceTensor, Resident, held, on_host, tensor_of
from thalweg._core.sizes import UNKNOWN
from thalweg._core.source import user_source
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor
from thalweg._ops.state import Storage
from thalweg._runtime import placement
from thalweg._runtime.lazy.batch import Batch, Entry, Form, Function, Outcome
from thalweg._runtime.lazy.runner import Runner

MAX_ENTRIES = 1024
# Of inputs that the program itself has let go of.
_MAX_KEPT_BYTES = 1 << 28
_forms: BoundedCache[Form] = BoundedCache(1 << 15)
_shared_runner = Runner()


class Promise(Resident):
    """Until the queue has run, `memory` is its place among the results."""

    queue: Queue | None = None
    value: Array | Resident | None = None
    error: Exception | None = None

    def result(self) -> Any:
        if (queue := self.queue) is not None:
            queue.run()
        if self.error is not None:
            raise self.error.with_traceback(None)
        return self.value


class _Home(NamedTuple):
    name: str

    def fetch(self, array: Any) -> Array:
        return on_host(array.result())


class _Write(NamedTuple):
    position: int
    storage: Storage
    # What the variable held before: an array, or the place of a result.
    before: Any


def settled(tensor: Any) -> Any:
    """The tensor itself, unless it is promised."""
    promise = getattr(tensor, "_resident", None)
    return tensor_of(promise.result(), tensor.dtype) if type(promise) is Promise else tensor


@contextmanager
def using(queue: Any) -> Iterator[None]:
    """This thread's eager ops go to `queue`. With None, they run at once."""
    saved, state.queue = state.queue, queue
    try:
        yield
    finally:
        state.queue = saved


def _form(kind: Hashable, function: Function, tensors: Sequence[Tensor]) -> Form:
    key = (kind, state.device, *[(tensor.dtype._enum, tensor._dims) for tensor in tensors])
    form = _forms.get(key)
    if form is None:
        results = specs_of(function, [Spec(tensor.dtype, tensor._dims) for tensor in tensors])
        home = _Home(placement.name_of(state.device)) if all(map(_is_exact, results)) else None
        form = _forms.put(key, Form(kind, function, state.device, results, home))
    return form


def _is_exact(spec: Spec) -> bool:
    return spec.dims is not None and UNKNOWN not in spec.dims and placement.is_portable(spec.dtype)


class Queue:
    """
    Attributes:
        error: That of the first call that failed. Nothing more is recorded until it is cleared.
    """

    def __init__(self, limit: int = MAX_ENTRIES, runner: Runner = _shared_runner) -> None:
        self.error: Exception | None = None
        self._limit, self._runner = limit, runner
        self._lock = threading.RLock()
        self._start_batch()

    def _start_batch(self) -> None:
        self._batch = Batch()
        self._input_places: dict[int, int] = {}
        self._promises: list[weakref.ref[Promise]] = []
        self._writes: list[_Write] = []
        self._new_bytes = 0

    def record(
        self, kind: Hashable, function: Function, tensors: Sequence[Tensor]
    ) -> list[Tensor] | None:
        """Promises `function(*tensors)`. Gives None if the results' shapes depend on the data.

        Two functions of one `kind` must do the same.
        """
        form = _form(kind, function, tensors)
        if form.home is None:
            return None
        if form.results and all(spec.value is not None for spec in form.results):
            return [EagerTensor(spec.value, spec.dtype) for spec in form.results]  # type: ignore[arg-type]
        arrays = list(map(held, tensors))
        for array in arrays:
            # This comes before the lock, or two queues could wait for each other.
            if type(array) is Promise and array.queue is not self:
                array.result()
        with self._lock:
            self.check()
            batch = self._batch
            batch.entries.append(Entry(form, tuple(map(self._place, arrays, tensors))))
            batch.sources.append(state.source or user_source())
            results = [self._promise(form, spec) for spec in form.results]
            if len(batch.entries) >= self._limit or self._keeps_too_much():
                self.run()
        return results

    def _place(self, array: Any, tensor: Tensor) -> int:
        if type(array) is Promise:
            if array.queue is self:
                return array.memory
            array = array.result()
        place = self._input_places.get(id(array))
        if place is None:
            place = self._input_places[id(array)] = ~len(self._batch.inputs)
            # A weight that comes as the same tensor each time keeps its forms most cheaply.
            is_plain = held(tensor) is array
            self._batch.inputs.append(tensor if is_plain else tensor_of(array, tensor.dtype))
            self._new_bytes += array.size * tensor.dtype.size
        return place

    def _promise(self, form: Form, spec: Spec) -> Tensor:
        promise = Promise(form.home, len(self._promises), spec.dtype, spec.dims)  # type: ignore[arg-type]
        promise.queue = self
        self._promises.append(weakref.ref(promise))
        return DeviceTensor(promise)

    def _keeps_too_much(self) -> bool:
        if self._new_bytes < _MAX_KEPT_BYTES:
            return False
        self._new_bytes = 0
        # `sys.getrefcount` counts its own argument too, and here `x`.
        inputs = self._batch.inputs
        kept = (x for x in inputs if (sys.getrefcount(x), sys.getrefcount(held(x))) == (3, 2))
        return sum(held(x).size * x.dtype.size for x in kept) >= _MAX_KEPT_BYTES

    def note_write(self, storage: Storage) -> None:
        """The variable is about to change. That is undone if a call before it fails."""
        with self._lock:
            self.check()
            if self._batch.entries:
                before = storage.held
                is_own = type(before) is Promise and before.queue is self
                self._writes.append(
                    _Write(len(self._batch.entries), storage, before.memory if is_own else before)  # type: ignore[union-attr]
                )

    def run(self) -> None:
        """Computes all that was promised. An error is kept, and not raised."""
        with self._lock:
            if not self._batch.entries:
                return
            alive = {at: found for at, ref in enumerate(self._promises) if (found := ref())}
            earlier = [write.before for write in self._writes if isinstance(write.before, int)]
            with using(None), eagerly(), placed_on(None):
                outcome = self._runner.run(self._batch, alive, earlier)
            for place, promise in alive.items():
                if place in outcome.values:
                    promise.value = held(outcome.values[place])
                else:
                    promise.error = outcome.error
                promise.queue = None
            self.error = self.error or outcome.error
            self._finish_writes(outcome)
            self._start_batch()

    def _finish_writes(self, outcome: Outcome) -> None:
        for position, storage, before in reversed(self._writes):
            if position <= outcome.completed:
                break
            if not isinstance(before, int):
                storage.array = before
            elif before in outcome.values:
                storage.array = held(outcome.values[before])
        for _, storage, _ in self._writes:
            # Waiting could deadlock, and a promise that stays in a variable only costs time.
            if storage.lock.acquire(blocking=False):
                if type(storage.held) is Promise and storage.held.value is not None:
                    storage.array = storage.held.value
                storage.lock.release()

    def fail(self, error: Exception) -> None:
        """As if a call at the end of the queue had raised `error`."""
        with self._lock:
            self.run()
            self.error = self.error or error

    def check(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)

    def wait(self, *, clears: bool = False) -> None:
        self.run()
        try:
            self.check()
        finally:
            if clears:
                self.error = None
