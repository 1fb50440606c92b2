"""Runs a graph: op by op while it is small and cold, and otherwise as compiled clusters."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from thalweg._core import settings
from thalweg._core.context import Context, entered, state
from thalweg._core.dtypes import resource
from thalweg._core.graph import Graph, Node, Values, replay_node, subgraphs
from thalweg._core.registry import raw
from thalweg._core.sizes import UNKNOWN, product
from thalweg._core.tensor import Tensor
from thalweg._runtime import placement, profiler, routing
from thalweg._runtime.bookkeeping import is_bookkeeping, keep_books, with_books_deferred
from thalweg._runtime.borrowing import owned
from thalweg._runtime.eager import NUMPY_ONLY

if TYPE_CHECKING:
    from thalweg._runtime.site import Site

# The tier depends on these counts alone, so a seeded program gives the same bits on every run.
_HOT_CALLS = 8
_LARGE_ELEMENTS = 1 << 18
# NumPy gets through about this many elements in the time that it takes to compile a node.
_ELEMENTS_PER_COMPILE = 1 << 19


class _Numbered(threading.local):
    """The number that this thread's caller gave to the call under way, if it gave one."""

    call: int | None = None


_numbered = _Numbered()


def _elements(tensors: Sequence[Tensor]) -> int:
    shapes = (tensor._dims for tensor in tensors if tensor._dims is not None)
    return sum(product(1 if size is UNKNOWN else size for size in shape) for shape in shapes)


def _has_loop(graph: Graph) -> bool:
    nodes = graph.live_nodes
    return any(n._op is raw.While or any(map(_has_loop, subgraphs(n._attrs))) for n in nodes)


def _requests(graph: Graph) -> set[str]:
    """The devices that the graph's nodes ask for."""
    inner = (_requests(each) for node in graph.live_nodes for each in subgraphs(node._attrs))
    return {node._device for node in graph.live_nodes if node._device}.union(*inner)


class Executor:
    """
    Args:
        sizes_vary: The graph's unknown dimensions have been seen to differ between calls.
        may_run_once: The first call is not compiled if NumPy would finish it sooner.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        always_compile: bool = False,
        sizes_vary: bool = False,
        may_run_once: bool = False,
    ) -> None:
        self.graph = graph
        self.nodes = with_books_deferred(graph.live_nodes)
        self.sizes_vary = sizes_vary
        self.last_use = {id(x): at for at, node in enumerate(self.nodes) for x in node.inputs}
        self.last_use.update(dict.fromkeys(map(id, graph.outputs), len(self.nodes)))
        writers = (node for node in self.nodes if node._op.stateful == "writes")
        self.written = {id(x) for node in writers for x in node.inputs if x.dtype is resource}
        self._input_ids = [id(tensor) for tensor in graph.inputs]
        self._own_elements = _elements([output for node in self.nodes for output in node.outputs])
        self._always_compile = always_compile or _has_loop(graph)
        self.requests = _requests(graph)
        self._may_run_once = may_run_once
        self._is_hot = False
        self._calls = 0
        self._sites: dict[tuple[Any, ...], Site] = {}

    def _wants_compiling(self, inputs: Sequence[Tensor], options: settings.Settings) -> bool:
        if options.compile == "never" or "specialise" in options.disable:
            return False
        if self._always_compile or options.compile == "always":
            return True
        if placement.is_insisted_on() or any(map(placement.remote, self.requests)):
            return True
        if _numbered.call is not None:
            return _numbered.call >= _HOT_CALLS or self._is_large(inputs)
        if not self._is_hot:
            self._calls += 1
            if self._calls == 1 and self._may_run_once and self._is_sooner_in_numpy(inputs):
                return False
            self._is_hot = self._calls > _HOT_CALLS or self._is_large(inputs)
        return self._is_hot

    def _is_large(self, inputs: Sequence[Tensor]) -> bool:
        return self._own_elements + _elements(inputs) >= _LARGE_ELEMENTS

    def _is_sooner_in_numpy(self, inputs: Sequence[Tensor]) -> bool:
        """The work grows with the arguments' unknown dimensions, which were counted as 1."""
        declared = self.graph.parameters
        growth = _elements(inputs[: len(declared)]) / max(_elements(declared), 1)
        return self._own_elements * max(growth, 1) < len(self.nodes) * _ELEMENTS_PER_COMPILE

    def run_numbered(self, inputs: Sequence[Tensor], number: int) -> list[Tensor]:
        """Runs as if `number` calls had gone before, and so do the graphs that this one calls.

        Tiers differ in the last bit, so threads that race must not choose by a shared count.
        """
        outer, _numbered.call = _numbered.call, number
        try:
            return self.run(inputs)
        finally:
            _numbered.call = outer

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if routing.router and (outputs := routing.router.run(self.graph, inputs)) is not None:
            return outputs
        if routing.diversion and (outputs := routing.diversion.run(self, inputs)) is not None:
            return outputs
        options = settings.current()
        values = dict(zip(self._input_ids, inputs, strict=True))
        position = 0
        if not self._wants_compiling(inputs, options):
            position = self.interpret(0, len(self.nodes), values)
        while position < len(self.nodes):
            position = self.site(position, options).run(values)
        return self._outputs(values)

    def run_op_by_op(self, inputs: Sequence[Tensor], context: Context) -> list[Tensor]:
        values = dict(zip(self._input_ids, inputs, strict=True))
        self.interpret(0, len(self.nodes), values, context)
        return self._outputs(values)

    def _outputs(self, values: Values) -> list[Tensor]:
        return [owned(values[id(output)]) for output in self.graph.outputs]

    def site(self, position: int, options: settings.Settings) -> Site:
        key = position, options, state.device, settings.precision.allows_tensor_float
        site = self._sites.get(key)
        if site is None:
            # The compiler is imported only once something needs compiling.
            from thalweg._runtime.site import Site

            site = self._sites.setdefault(key, Site(self, position, options))
        return site

    @cached_property
    def _steps(self) -> list[tuple[Node, bool, set[int]]]:
        """Each node, whether it is bookkeeping, and the values that nothing needs after it."""

        def released(at: int, node: Node) -> set[int]:
            keys = map(id, (*node.inputs, *node.outputs))
            return {key for key in keys if self.last_use.get(key, at) == at}

        return [(x, is_bookkeeping(x), released(at, x)) for at, x in enumerate(self.nodes)]

    def interpret(
        self, start: int, stop: int, values: Values, context: Context = NUMPY_ONLY
    ) -> int:
        with entered(context):
            for node, is_quick, released in self._steps[start:stop]:
                run = keep_books if is_quick and not state.task else replay_node
                for key in map(id, node.inputs):
                    values[key] = owned(values[key])
                if profiler.current is None or subgraphs(node._attrs):
                    run(node, values)
                else:
                    with profiler.timed("host", node.type, node._source):
                        run(node, values)
                for key in released:
                    del values[key]
        return stop


def executor_of(graph: Graph) -> Executor:
    if Executor not in graph.derived:
        graph.derived.setdefault(Executor, Executor(graph))
    executor: Executor = graph.derived[Executor]
    return executor
