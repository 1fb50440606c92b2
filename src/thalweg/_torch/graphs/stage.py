"""A run of nodes that have rules, as one compiled function of PyTorch's CPU tensors."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from thalweg._core.cache import BoundedCache
from thalweg._core.context import eagerly
from thalweg._core.errors import InvalidArgumentError
from thalweg._core.graph import Graph
from thalweg._core.registry import MAX_STATIC_ELEMENTS
from thalweg._core.resident import held, on_host
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor
from thalweg._runtime.lazy.queue import using
from thalweg._torch.crossing import (
    Order,
    inverse,
    order_of,
    tensor_over,
    traced_order,
)
from thalweg._torch.errors import as_pytorch_error
from thalweg._torch.graphs.translation import Translation, example, is_size, spec_for
from thalweg._torch.graphs.weights import Weights, array_to_read
from thalweg._torch.lowering import shapes
from thalweg._torch.lowering.table import REFUSALS
from thalweg._torch.report import ReportingExecutor
from thalweg._torch.threads import on_pytorchs_threads

# In the `meta` of a result that only a later graph of Thalweg's reads.
ANY_ORDER = "thalweg_any_order"
_REMEMBERED_VARIANTS = 64


class _Variant(NamedTuple):
    executor: ReportingExecutor
    # For each input of the graph, its place among the stage's.
    plain: list[int]
    lasting: list[int]
    # For each result, the order of axes that turns it into PyTorch's tensor.
    orders: list[Order | None]


class Stage:
    """
    Args:
        lasting: The inputs that seldom change, of which the compiler may keep packed forms.
        title: Names the graph in the report.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        lasting: Collection[Node],
        title: str,
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._nodes, self._lasting, self._title = nodes, lasting, title
        self._specs = list(map(spec_for, inputs))
        self._variants: BoundedCache[_Variant] = BoundedCache(_REMEMBERED_VARIANTS)
        # Some rule needs to know a size that varies.
        self._needs_sizes = False
        self._weights: list[Tensor] = []

    def __call__(self, *arguments: Any) -> list[Any]:
        orders = [order_of(x) if isinstance(x, torch.Tensor) else None for x in arguments]
        with using(None), eagerly(), on_pytorchs_threads():
            variant, weights = self._variant(arguments, orders), Weights()
            given = [self._crossed(arguments[at], orders[at], at) for at in variant.plain]
            kept = [weights.tensor(arguments[at], orders[at]) for at in variant.lasting]
            # Holding them is what lets the next call find the same ones.
            self._weights = kept
            try:
                results = variant.executor.run([*given, *kept])
            except InvalidArgumentError as error:
                raise as_pytorch_error(error) from None
        taken = {id(_owner(held(tensor))) for tensor in (*given, *kept)}
        arrays = [_own_memory(on_host(held(result)), taken) for result in results]
        return list(map(_returned, arrays, variant.orders))

    def _crossed(self, value: Any, order: Order | None, at: int) -> EagerTensor:
        dtype = self._specs[at].dtype
        if isinstance(value, torch.Tensor):
            return EagerTensor(array_to_read(value, order), dtype)
        return EagerTensor(np.array(value, dtype._numpy), dtype)

    def _variant(self, arguments: Sequence[Any], orders: list[Order | None]) -> _Variant:
        key: Hashable = tuple(orders)
        if self._needs_sizes:
            sizes = (getattr(x, "shape", x) for x in arguments if not isinstance(x, float))
            key = key, tuple(sizes)
        if known := self._variants.get(key):
            return known
        try:
            return self._variants.put(key, self._trace(arguments, orders))
        except (*REFUSALS, ValueError):
            # Every rule has been tried on fixed sizes, so one of them must be missing these.
            if self._needs_sizes:
                raise
            self._needs_sizes = True
            return self._variant(arguments, orders)

    def _trace(self, arguments: Sequence[Any], orders: list[Order | None]) -> _Variant:
        outer, weights = Graph("weights"), Weights()
        graph, values = Graph(self._title, outer), {}
        plain, lasting = list[int](), list[int]()
        with graph.as_default():
            for at, node in enumerate(self.inputs):
                value, (dtype, shape, *_) = arguments[at], self._specs[at]
                if self._needs_sizes and is_size(node):
                    values[node] = value
                    continue
                sizes: Any = tuple(getattr(value, "shape", ())) if self._needs_sizes else shape
                order = orders[at] or tuple(range(len(sizes)))
                spec = Spec(dtype, tuple(sizes[axis] for axis in order))
                lasts = node in self._lasting and UNKNOWN not in sizes and weights.can_watch(value)
                (lasting if lasts else plain).append(at)
                # The engine expects a captured tensor to stay the same.
                stored = graph.capture((outer if lasts else graph).add_parameter(spec))
                values[node] = shapes.transposed(stored, inverse(order))
            translation = Translation(values)
            translation.apply(self._nodes)
            results = [_stored(node, translation[node]) for node in self.outputs]
            graph.finish([tensor for tensor, _ in results])
        reason = f"{self._title} was new"
        if len(self._variants):
            change = "sizes, which one of its ops needs" if self._needs_sizes else "strides"
            reason = f"{self._title} met other {change}"
        executor = ReportingExecutor(graph, reason, sizes_vary=True)
        return _Variant(executor, plain, lasting, [order for _, order in results])


def _stored(node: Node, value: Any) -> tuple[Tensor, Order | None]:
    """A result as it will lie in memory, which is as in PyTorch if anything there can tell."""
    if is_size(node):
        return shapes.as_tensor(value, spec_for(node).dtype), None
    if node.meta.get(ANY_ORDER):
        return shapes.untransposed(value)
    order = traced_order(example(node))
    return shapes.transposed(value, order), inverse(order)


def _owner(array: Any) -> Any:
    return array.base if isinstance(getattr(array, "base", None), np.ndarray) else array


def _own_memory(array: Array, taken: set[int]) -> Array:
    """PyTorch may write to a result, so that must be no input, constant or other result."""
    owner = _owner(array)
    is_fresh = owner.flags.owndata and id(owner) not in taken and array.flags.carray
    taken.add(id(owner))
    return array if is_fresh and array.size > MAX_STATIC_ELEMENTS else array.copy()


def _returned(array: Array, order: Order | None) -> Any:
    return array.item() if order is None else tensor_over(array.transpose(order))
