"""Eager execution: small ops go straight to NumPy, and large ones to generated kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from thalweg._core.context import Context, eagerly, entered, placed_on, state
from thalweg._core.dtypes import DType, resource
from thalweg._core.errors import OpError, exhausted, locate
from thalweg._core.graph import Graph, out_of_scope, subgraphs
from thalweg._core.inference import results, run_reference
from thalweg._core.quick import SMALL
from thalweg._core.registry import Op, raw
from thalweg._core.resident import DeviceTensor, held
from thalweg._core.source import user_source
from thalweg._core.tensor import Array, EagerTensor, SymbolicTensor, Tensor, unwrap
from thalweg._ops.control import call
from thalweg._ops.state import Storage
from thalweg._runtime import placement, routing
from thalweg._runtime.recipes import run_by_recipe

# Each shape needs code of its own, which only so many elements repay.
_MANY = 1 << 23


class EagerContext(Context):
    is_eager = True
    allows_shortcuts = True

    def __init__(self, *, may_compile: bool = True) -> None:
        self._may_compile = may_compile

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        diversion = routing.diversion if self._may_compile else None
        if diversion and (taken := diversion.execute(op, inputs, attrs)) is not None:
            return taken
        if state.queue is not None and self._may_compile:
            return state.queue.execute(op, inputs, attrs)
        if op is call and SymbolicTensor not in map(type, inputs):
            # This spares a look at each of a model's variables.
            return list(map(_distinct, state.context.call(attrs["f"], inputs)))
        if routing.router and (outputs := routing.router.execute(op, inputs, attrs)) is not None:
            return outputs
        is_placed = self._may_compile and state.device is not None and placement.is_insisted_on()
        if op.is_pure and not is_placed and (outputs := run_by_recipe(op, inputs, attrs)):
            return outputs
        elements = 0
        for value in inputs:
            if isinstance(value, EagerTensor):
                elements += (value._resident or value._value).size
            elif isinstance(value, SymbolicTensor):
                raise out_of_scope(value)
        try:
            shared = op.check_types(inputs)
            inputs = op.resolve(inputs)
            is_compiled = op.is_pure or op.decomposition_rule is not None
            if is_placed and op is raw.Identity:
                return [_moved(inputs[0])]
            is_large = elements >= SMALL or _asks_for_many(op, inputs)
            if is_compiled and (is_placed or (is_large and self._may_compile)):
                return _run_large(op, inputs, attrs)
            is_update = op.kind == "composite" and op.stateful == "writes" and self._may_compile
            if is_update and (device := placement.for_update(inputs[0])):
                with placed_on(device):
                    return _run_large(op, inputs, attrs)
            if op.kind == "primitive":
                return [_run_primitive(op, inputs, attrs, shared)]
            if is_placed and op.kind == "host":
                return _run_on_host(op, inputs, attrs)
            return by_parts(op, op.function, inputs, attrs)
        except (OpError, MemoryError):
            with located(op, attrs):
                raise

    def constant(self, array: Array, dtype: DType) -> Tensor:
        tensor = EagerTensor(array, dtype)
        is_placed = state.device is not None and state.task is None
        if is_placed and self._may_compile and placement.is_portable(dtype):
            # The elements follow when an op there first needs them.
            tensor.device = placement.name_of(state.device)
        return tensor

    def call(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        from thalweg._runtime.executor import executor_of

        return executor_of(graph).run(inputs)


class _Unfolding(EagerContext):
    """For an op that its device cannot compile whole: each of its parts is placed by itself."""

    allows_shortcuts = False

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        with located(op, attrs):
            op.check_types(inputs)
            inputs = op.resolve(inputs)
            if op.parts is None:
                return _run_on_host(op, inputs, attrs)
            with eagerly():
                return by_parts(op, op.parts, inputs, attrs)


def by_parts(op: Op, function: Any, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    """An update reads its variables and then writes them, and no other thread may come between."""
    if op.stateful != "writes" or op.kind != "composite":
        return list(map(_distinct, results(op, function(*op.group(inputs), **attrs))))
    handles = (x for x in inputs if isinstance(x, Tensor) and x.dtype is resource)
    with ExitStack() as locks:
        for storage in sorted(map(unwrap, handles), key=id):
            if isinstance(storage, Storage):
                locks.enter_context(storage.lock)
        return list(map(_distinct, results(op, function(*op.group(inputs), **attrs))))


@contextmanager
def located(op: Op, attrs: dict[str, Any]) -> Iterator[None]:
    """An error in the block is given the op's name and the user's line."""
    try:
        yield
    except OpError as error:
        if not (subgraphs(attrs) and error._op_name):
            locate(error, op.name, state.source or user_source())
        raise
    except MemoryError as error:
        raise exhausted(error, op.name, state.source or user_source()) from None


NUMPY_ONLY = EagerContext(may_compile=False)
UNFOLDING = _Unfolding()


def _run_on_host(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    with entered(NUMPY_ONLY):
        outputs = NUMPY_ONLY.execute(op, inputs, attrs)
    if placement.is_computation(op, inputs, outputs, attrs):
        placement.note_fallback()
    return outputs


def _asks_for_many(op: Op, inputs: Sequence[Any]) -> bool:
    """Whether an op with small inputs, such as a random draw, is to make a very large result."""
    if "shape" not in op.static or op.many is not None:
        return False
    shape = inputs[op.parameters.index("shape")]
    is_plain = isinstance(shape, tuple) and all(type(size) is int for size in shape)
    return is_plain and math.prod(shape) >= _MANY


def _run_large(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
    from thalweg._runtime.large_ops import run_compiled

    outputs = run_compiled(op, inputs, attrs)
    if outputs is None:
        with entered(NUMPY_ONLY):
            return NUMPY_ONLY.execute(op, inputs, attrs)
    return list(map(_distinct, outputs))


def _run_primitive(op: Op, inputs: Sequence[Any], attrs: dict[str, Any], shared: Any) -> Tensor:
    assert op.shape_rule is not None
    (dtype,) = op.result_types(shared, attrs)
    if not op.elementwise:
        op.shape_rule(*op.group(inputs), **attrs)
    arrays = [value._value if isinstance(value, Tensor) else value for value in inputs]
    try:
        return EagerTensor(run_reference(op, arrays, attrs, dtype), dtype)
    except ValueError as error:
        # NumPy has done the broadcasting check. The shape rule has the right words for it.
        op.shape_rule(*op.group(inputs), **attrs)
        raise MemoryError(str(error)) if "too big" in str(error) else error from None


def _moved(tensor: Tensor) -> Tensor:
    backend = placement.remote(state.device)
    if backend is None or not placement.is_portable(tensor.dtype):
        return _distinct(tensor)
    return DeviceTensor(backend.moved_here(held(tensor)))


def _distinct(tensor: Any) -> Tensor:
    """Tapes tell tensors apart by identity, so a result is never the same object as an input."""
    is_placed = state.device is not None and placement.is_insisted_on()
    if tensor._resident is not None and (is_placed or state.device is None):
        return DeviceTensor(tensor._resident)
    copy = EagerTensor(tensor._value, tensor.dtype)
    if is_placed:
        copy.device = tensor.device
    if tensor._content is not None:
        copy._content = tensor._content
    return copy
