"""Runs one large eager op as a graph of one node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._compiler.blocks import Builder, Step
from thalweg._core import settings
from thalweg._core.cache import BoundedCache
from thalweg._core.context import entered, state
from thalweg._core.dtypes import resource
from thalweg._core.errors import NotStatic, OpError
from thalweg._core.graph import Graph
from thalweg._core.registry import Op, apply, raw
from thalweg._core.resident import DeviceTensor
from thalweg._core.sizes import UNKNOWN, product
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor, dims, rank, spec_of, unwrap
from thalweg._ops.state import content
from thalweg._runtime import placement
from thalweg._runtime.executor import Executor

# A few milliseconds of NumPy's time.
_LARGE_WORK = 1 << 22
_is_large: BoundedCache[bool] = BoundedCache(1024)
_executors: BoundedCache[Executor] = BoundedCache(256)


def run_compiled(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor] | None:
    """The op's results, or None if NumPy should compute them."""
    if settings.current().compile == "never" or op is raw.IdentityN:
        return None
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    kinds = (_loose_spec(x) if isinstance(x, Tensor) else x for x in inputs)
    key = (op, *kinds, _described(attrs))
    if op.stateful != "writes" and not _is_on_device(tensors):
        sized_key = (key, *map(dims, tensors))
        is_large = _is_large.get(sized_key)
        if is_large is None:
            is_large = _is_large.put(sized_key, _work(op, inputs, attrs) >= _LARGE_WORK)
        if not is_large:
            return None
    executor = _executors.get(key) or _executors.put(key, _single_node(op, inputs, attrs))
    return executor.run(tensors)


def _loose_spec(tensor: Tensor) -> Spec:
    """Only the dtype and the rank, which for a handle are those of its variable."""
    if tensor.dtype is not resource:
        return Spec(tensor.dtype, (UNKNOWN,) * rank(tensor))
    value = Spec(content(tensor).dtype, (UNKNOWN,) * unwrap(tensor).held.ndim)
    return Spec(resource, (), None, value)


def _described(attrs: dict[str, Any]) -> tuple[Any, ...]:
    """The text of an array leaves out some of its elements."""
    return tuple(
        (name, x.dtype, x.shape, x.tobytes()) if isinstance(x, np.ndarray) else (name, repr(x))
        for name, x in attrs.items()
    )


def _is_on_device(tensors: Sequence[Tensor]) -> bool:
    """Whether the op belongs on another device than the CPU, however little work it is."""
    if not all(placement.is_portable(x.dtype) for x in tensors):
        return False
    is_there = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    return placement.is_insisted_on() or (is_there and placement.remote(state.device) is not None)


def _work(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> int:
    """The cost of the op's primitives. Views cost nothing, in NumPy as well."""
    builder = Builder(placement.is_portable)
    try:
        with entered(builder):
            stand_ins = [SymbolicTensor(spec_of(x)) if isinstance(x, Tensor) else x for x in inputs]
            builder.execute(op, stand_ins, attrs)
    except (NotStatic, OpError):
        return 0
    total = 0
    for step in builder.blocks[0].steps:
        assert isinstance(step, Step)
        sizes = [product(dims(tensor)) for tensor in (*step.operands, *step.outputs)]
        # For matrices, the three sizes multiply to the square of the number of products.
        total += (
            math.isqrt(product(sizes)) if step.op is raw._Contract else step.op.cost * max(sizes)
        )
    return total


def _single_node(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Executor:
    graph = Graph(op.name)
    with graph.as_default():
        arguments = [
            graph.add_parameter(_loose_spec(x)) if isinstance(x, Tensor) else x for x in inputs
        ]
        graph.finish(apply(op, arguments, attrs))
    return Executor(graph, always_compile=True)
