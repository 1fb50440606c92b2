"""The asynchronous executor: decides which of TensorFlow's eager ops a queue records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from thalweg._core.context import state
from thalweg._core.errors import NotStatic, OpError, locate
from thalweg._core.registry import MAX_STATIC_ELEMENTS, Op, apply, are_simple
from thalweg._core.source import user_source
from thalweg._core.tensor import EagerTensor, Tensor, unwrap
from thalweg._ops.state import assign, assign_add, assign_sub, read
from thalweg._runtime import placement, routing
from thalweg._runtime.lazy.queue import Queue, settled, using

# Marks a tensor's place among an op's inputs.
_OPERAND = object()


def _applied(op: Op, pattern: Sequence[Any], attrs: dict[str, Any], *tensors: Tensor) -> Any:
    remaining = iter(tensors)
    return apply(op, [next(remaining) if x is _OPERAND else x for x in pattern], attrs)


def _is_recordable(op: Op, tensors: Sequence[Tensor], attrs: dict[str, Any]) -> bool:
    is_compiled = op.kind != "host" or op.decomposition_rule is not None
    return (
        is_compiled
        and op.stateful in (None, "checks")
        and all(isinstance(x, EagerTensor) and placement.is_portable(x.dtype) for x in tensors)
        and are_simple(attrs)
    )


def _is_like_a_shape(tensor: Any) -> bool:
    """Arithmetic on shapes is done at once, since the next op may need its value."""
    is_known = tensor._resident is None and tensor.dtype.is_integer
    return is_known and tensor._value.size <= MAX_STATIC_ELEMENTS


class AsynchronousExecutor(Queue):
    """A variable takes a promise as its value at once, so the queue itself has no effects."""

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        self.check()
        if routing.router is None:
            if op in (read, assign):
                return self._on_variable(op, inputs, attrs)
            try:
                if (outputs := self._deferred(op, inputs, attrs)) is not None:
                    return outputs
            except OpError as error:
                if error._source is None:
                    locate(error, op.name, state.source or user_source())
                raise
        if not op.is_pure:
            self.wait()
        with using(None):
            return state.context.execute(op, list(map(settled, inputs)), attrs)

    def _on_variable(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op is assign and isinstance(inputs[0], EagerTensor):
            self.note_write(unwrap(inputs[0]))
        with using(None):
            return state.context.execute(op, inputs, attrs)

    def _deferred(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> list[Tensor] | None:
        if op in (assign_add, assign_sub):
            op.check_types(inputs)
            op.function(*inputs)
            return []
        if not _is_recordable(op, [x for x in inputs if isinstance(x, Tensor)], attrs):
            return None
        op.check_types(inputs)
        resolved = op.resolve(inputs)
        tensors = [x for x in resolved if isinstance(x, Tensor)]
        if op.is_pure and tensors and all(map(_is_like_a_shape, tensors)):
            return None
        pattern = tuple(_OPERAND if isinstance(x, Tensor) else x for x in resolved)
        try:
            function = partial(_applied, op, pattern, attrs)
            return self.record((op, pattern, repr(attrs)), function, tensors)
        except NotStatic:
            return None
