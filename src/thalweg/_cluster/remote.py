"""Applying an op on another task: both ends of that call, and the tensors that stay there."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from typing import Any

from thalweg._cluster import wire
from thalweg._cluster.calls import Peer
from thalweg._core.context import eagerly, placed_on
from thalweg._core.convert import convert
from thalweg._core.dtypes import resource, variant
from thalweg._core.errors import OpError, UnavailableError
from thalweg._core.graph import has_effects
from thalweg._core.registry import Op, apply, host, raw
from thalweg._core.resident import held
from thalweg._core.settings import counters
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, spec_of, unwrap, wrap
from thalweg._ops.state import Storage, value_of

HANDLES = frozenset({resource, variant})
# A result of this many elements is fetched only once it is read.
_LARGE = 1 << 14
# What this process holds for others.
_objects: dict[bytes, Any] = {}


class Reference:
    """A tensor that another task holds. For a variable's handle, it stands for the `Storage`."""

    trainable = False

    def __init__(self, task: Task, key: bytes, spec: Spec, device: str | None = None) -> None:
        self.task, self.key, self.spec = task, key, spec
        self.device_name = task.device_name(device)
        self.variable: Callable[[], Any] = lambda: None
        self.lock = threading.RLock()

    def tensor(self) -> EagerTensor:
        if self.spec.dtype in HANDLES:
            return wrap(self, self.spec.dtype, self.spec.content)
        return RemoteTensor(self)

    @property
    def array(self) -> Array:
        with eagerly():
            return value_of(self.tensor())._value  # type: ignore[return-value]


class RemoteTensor(EagerTensor):
    """Its elements come from the task that holds them, once something here reads them."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self.dtype, self._dims = reference.spec[:2]
        self.device = self.backing_device = reference.device_name

    @cached_property
    def _value(self) -> Array:  # type: ignore[override]
        (copy,) = self._reference.task.begin(raw.Identity, [self], {}, keeps=[False])()
        return copy._value


def reference_in(value: Any) -> Reference | None:
    if type(value) is RemoteTensor:
        return value._reference
    is_handle = isinstance(value, EagerTensor) and value.dtype in HANDLES and not value._dims
    return unwrap(value) if is_handle and isinstance(unwrap(value), Reference) else None


@host("_NewVariable", returns=resource, stateful="writes")
def new_variable(value: EagerTensor, *, shape: TensorShape) -> Tensor:
    storage = Storage(value, None, trainable=False)
    return wrap(storage, resource, Spec(value.dtype, as_dims(shape)))


class _Forgotten(Exception):
    """This task is new since it was sent something that the caller now refers to."""


@wire.builder
def _kept(key: bytes, recipe: wire.Recipe | None) -> Any:
    if key not in _objects:
        if recipe is None:
            raise _Forgotten
        _objects.setdefault(key, recipe[0](*recipe[1]))
    return _objects[key]


@wire.builder
def _here(key: bytes) -> Tensor:
    if key not in _objects:
        reason = "A task has restarted, and lost its variables. Start again from a checkpoint."
        raise UnavailableError(None, None, reason)
    return _objects[key]


@wire.builder
def _elsewhere(name: str, address: str, key: bytes, spec: Spec) -> Tensor:
    return Reference(task_at(name, address), key, spec).tensor()


@wire.builder
def _let_go(keys: list[bytes]) -> None:
    for key in keys:
        _objects.pop(key, None)


def _storages(inputs: Sequence[Any]) -> list[Storage]:
    handles = (x for x in inputs if isinstance(x, EagerTensor) and x.dtype is resource)
    return [storage for storage in map(unwrap, handles) if isinstance(storage, Storage)]


def serve(request: bytes) -> bytes:
    """`keeps` says which results stay here. If it is None, the large ones do."""
    try:
        _, op, inputs, attrs, device, keeps = wire.read(request)
    except _Forgotten:
        return wire.Writer().written(None)
    with placed_on(device), ExitStack() as locks:
        # Several workers may be updating these variables, and each one's update is to be whole.
        for storage in sorted(_storages(inputs), key=id) if has_effects(op, attrs) else ():
            locks.enter_context(storage.lock)
        outputs = apply(op, inputs, attrs)
    keeps = [held(x).size >= _LARGE for x in outputs] if keeps is None else keeps
    results: list[Any] = []
    for output, is_kept in zip(outputs, keeps, strict=True):
        if is_kept or output.dtype in HANDLES:
            _objects[key := os.urandom(16)] = output
            results.append([key, spec_of(output)])
        else:
            results.append(output)
    return wire.Writer().written(results)


class _Release:
    """It is first in a request, so that a variable's old readers are gone before it is written."""

    def __init__(self, keys: list[bytes]) -> None:
        self.keys = keys


class _Request(wire.Writer):
    def __init__(self, task: Task) -> None:
        super().__init__(task.name)
        self._to = task
        self.introduced: list[bytes] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _Release):
            return _let_go, (value.keys,)
        if (reference := reference_in(value)) is None:
            return super().reducer_override(value)
        if reference.task is self._to:
            return _here, (reference.key,)
        return _elsewhere, (
            reference.task.name,
            reference.task.address,
            reference.key,
            reference.spec,
        )

    def lasting(self, value: Any) -> wire.Recipe:
        key = self._to.keys.get(id(value))
        if key in self._to.sent:
            return _kept, (key, None)
        recipe = super().lasting(value)
        self.introduced.append(key or self._to.new_key(value))
        return _kept, (self.introduced[-1], recipe)


class Task(Peer):
    """A task that runs ops. It holds what it was sent, and what it made, while this side does."""

    def __init__(self, name: str, address: str) -> None:
        super().__init__(name, address)
        self.keys: dict[int, bytes] = {}
        self.sent: set[bytes] = set()
        self._released: deque[bytes] = deque()
        atexit.register(self._release_all)

    def device_name(self, device: str | None) -> str:
        return f"{self.name}/device:{device or 'CPU:0'}"

    def new_key(self, value: Any) -> bytes:
        key = self.keys.setdefault(id(value), os.urandom(16))
        weakref.finalize(value, self._release, key, id(value)).atexit = False
        return key

    def _release(self, key: bytes, identity: int | None = None) -> None:
        if identity is not None:
            self.keys.pop(identity, None)
        self.sent.discard(key)
        self._released.append(key)

    def _release_all(self) -> None:
        keys = _Release([*self.sent, *self._released])
        with suppress(OpError):
            request = _Request(self).written((keys, raw.Identity, [convert(0)], {}, None, None))
            self.send("apply", request, seconds=2, waits=False)()

    def begin(
        self,
        op: Op,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        device: str | None = None,
        keeps: Sequence[bool] | None = None,
    ) -> Callable[[], list[Any]]:
        """Starts the op, and gives a function that waits for its results."""
        released = _Release(list(iter(self._next_released, None)))
        request = _Request(self)
        try:
            message = request.written((released, op, list(inputs), attrs, device, keeps))
            reply = self.send("apply", message)
        except BaseException:
            # Nothing was sent, so the task still holds them.
            self._released.extend(released.keys)
            raise

        def results() -> list[Any]:
            answer = reply()
            counters.update(task_calls=1, task_bytes=len(message) + len(answer))
            found = wire.read(answer)
            if found is None:
                self.sent.difference_update(list(self.keys.values()))
                return self.begin(op, inputs, attrs, device, keeps)()
            self.sent.update(request.introduced)
            return [self._received(each, device) for each in found]

        return results

    def _next_released(self) -> bytes | None:
        with suppress(IndexError):
            return self._released.popleft()
        return None

    def _received(self, result: Any, device: str | None) -> Tensor:
        if isinstance(result, EagerTensor):
            result.device = result.backing_device = self.device_name(device)
            return result
        reference = Reference(self, result[0], result[1], device)
        self.sent.add(reference.key)
        weakref.finalize(reference, self._release, reference.key).atexit = False
        return reference.tensor()


@cache
def task_at(name: str, address: str) -> Task:
    return Task(name, address)
