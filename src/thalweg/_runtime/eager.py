"""Eager execution: small ops go straight to NumPy, and large ones to generated kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core.context import Context, entered, state
from thalweg._core.errors import OpError, ResourceExhaustedError, locate
from thalweg._core.graph import Graph, out_of_scope, subgraphs
from thalweg._core.inference import results, run_reference
from thalweg._core.quick import SMALL
from thalweg._core.registry import Op
from thalweg._core.source import user_source
from thalweg._core.tensor import EagerTensor, SymbolicTensor, Tensor
from thalweg._ops.control import call
from thalweg._runtime.recipes import run_by_recipe


class EagerContext(Context):
    is_eager = True
    allows_shortcuts = True

    def __init__(self, *, may_compile: bool = True) -> None:
        self._may_compile = may_compile

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op is call and SymbolicTensor not in map(type, inputs):
            # This spares a look at each of a model's variables.
            return list(map(_distinct, state.context.call(attrs["f"], inputs)))
        if op.is_pure and (outputs := run_by_recipe(op, inputs, attrs)) is not None:
            return outputs
        elements = 0
        for value in inputs:
            if isinstance(value, EagerTensor):
                elements += value._value.size
            elif isinstance(value, SymbolicTensor):
                raise out_of_scope(value)
        try:
            shared = op.check_types(inputs)
            inputs = op.resolve(inputs)
            if elements >= SMALL and self._may_compile and op.is_pure:
                return _run_large(op, inputs, attrs)
            if op.kind == "primitive":
                return [_run_primitive(op, inputs, attrs, shared)]
            return list(map(_distinct, results(op, op.function(*op.group(inputs), **attrs))))
        except OpError as error:
            if not (subgraphs(attrs) and error._op_name):
                locate(error, op.name, state.source or user_source())
            raise
        except MemoryError as error:
            exhausted = ResourceExhaustedError(None, None, f"out of memory. {error}")
            locate(exhausted, op.name, state.source or user_source())
            raise exhausted from None

    def call(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        from thalweg._runtime.executor import executor_of

        return executor_of(graph).run(inputs)


NUMPY_ONLY = EagerContext(may_compile=False)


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


def _distinct(tensor: Any) -> Tensor:
    """Tapes tell tensors apart by identity, so a result is never the same object as an input."""
    copy = EagerTensor(tensor._value, tensor.dtype)
    if tensor._content is not None:
        copy._content = tensor._content
    return copy
