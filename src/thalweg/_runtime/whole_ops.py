"""Runs ops on a device that has only kernels of its own, as a C plugin's has.

An op takes the device's kernel, else its decomposition if the device has all of that, else the CPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core.cache import BoundedCache
from thalweg._core.context import Context, eagerly, entered, placed_on, state
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.graph import subgraphs
from thalweg._core.inference import infer, results
from thalweg._core.registry import Op, raw
from thalweg._core.resident import DeviceTensor, Resident, held
from thalweg._core.tensor import SymbolicTensor, Tensor, constant_value, spec_of
from thalweg._devices.whole_ops import WholeOpDevice
from thalweg._ops.control import call
from thalweg._ops.state import assign, read
from thalweg._runtime import placement, routing
from thalweg._runtime.eager import EagerContext, by_parts, located
from thalweg._runtime.executor import Executor, executor_of
from thalweg._runtime.lazy.queue import settled, using

# These give the same bytes again.
_VIEWS = ("Identity", "Reshape")
_is_covered: BoundedCache[list[bool]] = BoundedCache(4096)


def _backend(request: str | None) -> Any:
    backend = placement.remote(request)
    return backend if backend and isinstance(backend.device, WholeOpDevice) else None


class _Survey(Context):
    """Goes through a decomposition on shapes alone. It gives up at an op that the device lacks."""

    is_abstract = True

    def __init__(self, device: WholeOpDevice) -> None:
        self._device = device

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        is_free = op in (read, assign) or op.name in _VIEWS
        is_constant = all(constant_value(x) is not None for x in inputs if isinstance(x, Tensor))
        if is_free or (is_constant and op.is_pure) or self._device.kernel_for(op, inputs, attrs):
            return list(map(SymbolicTensor, infer(op, inputs, attrs)))
        if op.parts is None:
            raise NotStatic
        return results(op, op.parts(*op.group(op.resolve(inputs)), **attrs))


def _stand_ins(op: Op, inputs: Sequence[Any]) -> list[Any]:
    """Rules would bring a small tensor's elements to the host, to fold them."""
    return [SymbolicTensor(spec_of(x)) if isinstance(x, Tensor) else x for x in op.resolve(inputs)]


def _decomposes(device: WholeOpDevice, op: Op, inputs: Sequence[Any], attrs: Any) -> bool:
    if op.parts is None:
        return False
    stand_ins = _stand_ins(op, inputs)
    key = (
        device,
        op,
        *(spec_of(x) if isinstance(x, Tensor) else x for x in stand_ins),
        repr(attrs),
    )
    if known := _is_covered.get(key):
        return known[0]
    try:
        with entered(_Survey(device)):
            op.parts(*op.group(stand_ins), **attrs)
    except (NotStatic, OpError):
        return _is_covered.put(key, [False])[0]
    return _is_covered.put(key, [True])[0]


class _Parts(EagerContext):
    """Within a decomposition, only arithmetic on constants is left to the CPU."""

    allows_shortcuts = False

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        return _executed(_backend(state.device), op, inputs, attrs, quietly=True)


def _on_device(backend: Any, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if op.name in _VIEWS and (placement.is_insisted_on() or isinstance(inputs[0], DeviceTensor)):
        ((dtype, dims, *_),) = infer(op, _stand_ins(op, inputs), attrs)
        if placement.is_portable(dtype):
            memory = backend.moved_here(held(inputs[0])).memory
            return [DeviceTensor(Resident(backend, memory, dtype, dims))]  # type: ignore[arg-type]
    if kernel := backend.device.kernel_for(op, inputs, attrs):
        infer(op, _stand_ins(op, inputs), attrs)
        return kernel(backend, inputs)
    op.check_types(inputs)
    if _decomposes(backend.device, op, inputs, attrs):
        with entered(_PARTS):
            return by_parts(op, op.parts, op.resolve(inputs), attrs)
    return None


def _on_cpu(op: Op, inputs: Sequence[Any], attrs: Any, *, quietly: bool) -> list[Tensor]:
    with eagerly(), placed_on(placement.HOST):
        outputs = state.context.execute(op, inputs, attrs)
    if (
        not quietly
        and op.name not in _VIEWS
        and placement.is_computation(op, inputs, outputs, attrs)
    ):
        placement.note_fallback()
    return outputs


def _executed(backend: Any, op: Op, inputs: Sequence[Any], attrs: Any, *, quietly: bool) -> Any:
    with located(op, attrs):
        if subgraphs(attrs):
            return by_parts(op, op.function, inputs, attrs)
        outputs = _on_device(backend, op, inputs, attrs)
        if outputs is None and op in (read, assign):
            return results(op, op.function(*inputs, **attrs))
        return _on_cpu(op, inputs, attrs, quietly=quietly) if outputs is None else outputs


class _Diversion:
    """Its methods give None for work that is another device's."""

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor] | None:
        backend = _backend(state.device)
        if backend is None or op is call or op is raw.IdentityN or state.task is not None:
            return None
        if SymbolicTensor in map(type, inputs):
            return None
        # Its stream runs behind the host already.
        if state.queue is not None:
            state.queue.wait()
        with using(None):
            return _executed(backend, op, list(map(settled, inputs)), attrs, quietly=False)

    def run(self, executor: Executor, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        backend, graph, requests = _backend(state.device), executor.graph, executor.requests
        if backend is None and not any(map(_backend, requests)):
            return None
        if backend is not None and not requests:
            if backend not in graph.derived:
                graph.derived[backend] = backend.device.optimised(graph, backend.name)
            if (better := graph.derived[backend]) is not graph:
                executor, inputs = executor_of(better), [*inputs, *better.captured]
        with eagerly():
            return executor.run_op_by_op(inputs, state.context)


_PARTS = _Parts()


def activate() -> None:
    """From now on, every eager op first asks whether it is for such a device."""
    routing.diversion = _Diversion()
    with eagerly():
        state.context.allows_shortcuts = False
