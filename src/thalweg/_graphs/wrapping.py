"""`tf.compat.v1.wrap_function`, and `prune`: parts of a `tf.Graph` as concrete functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core import nest
from thalweg._core.context import eagerly
from thalweg._core.graph import Node
from thalweg._graphs.functions import LoadedFunction
from thalweg._graphs.open_graph import OpenGraph
from thalweg._graphs.program import Program
from thalweg._graphs.session import program_of
from thalweg._graphs.variables import GLOBAL, LOCAL
from thalweg._tracing.specs import TensorSpec, components, type_spec_from_value


def pruned(
    graph: OpenGraph, program: Program, feeds: Any, fetches: Any, name: Any
) -> LoadedFunction:
    def element(given: Any) -> Any:
        is_plain = given is None or hasattr(given, "_components")
        return given if is_plain else graph.as_graph_element(given)

    def spec(found: Any) -> Any:
        return None if found is None or isinstance(found, Node) else type_spec_from_value(found)

    inputs: Any = components(nest.map_structure(element, feeds))
    results = nest.map_structure(element, fetches)
    outputs: Any = components(results)
    return program.function(
        name or "pruned",
        [tensor.edge for tensor in inputs],
        [tensor.edge for tensor in outputs],
        [found.name for found in nest.flatten(results) if isinstance(found, Node)],
        (tuple(TensorSpec.from_tensor(tensor, tensor.op.name) for tensor in inputs), {}),
        nest.map_structure(spec, results),
        [tensor.op.name for tensor in inputs],
    )


class WrappedFunction:
    """A function that builds a graph in version 1's manner. Its variables are initialized once.

    As in a session, a call runs only what its results need.
    """

    def __init__(self, fn: Callable[..., Any], signature: Any, name: str | None = None) -> None:
        self.graph = graph = OpenGraph()
        with graph.as_default():
            arguments = nest.map_structure(
                lambda x: (
                    graph.placeholder(x._as_spec(), x.name) if isinstance(x, TensorSpec) else x
                ),
                list(signature),
            )
            self.structured_outputs = fn(*arguments)
        self.inputs, self.outputs = components(arguments), components(self.structured_outputs)
        self._program = program_of(graph)
        declared = graph.get_collection(GLOBAL) + graph.get_collection(LOCAL)
        self._program.run_once({}, [], [variable.initializer.name for variable in declared])
        self._whole = self.prune(self.inputs, self.structured_outputs, name)

    @property
    def variables(self) -> tuple[Any, ...]:
        return tuple(self._program.resources.variables.values())

    def prune(self, feeds: Any, fetches: Any, name: Any = None) -> LoadedFunction:
        with eagerly():
            return pruned(self.graph, program_of(self.graph, self._program), feeds, fetches, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._whole(*nest.flatten(args), **kwargs)
