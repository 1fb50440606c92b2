"""Makes constants of a function's variables, so that its GraphDef stands alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from thalweg._core import dtypes
from thalweg._core.context import eagerly
from thalweg._core.graph import Graph, Node, replay_node
from thalweg._core.registry import apply, raw
from thalweg._core.tensor import EagerTensor, Tensor, spec_of
from thalweg._graphs.functions import LoadedFunction
from thalweg._ops import control, state
from thalweg._state.seeds import seeds_of
from thalweg._tracing.function import ConcreteFunction
from thalweg._tracing.specs import TensorSpec


def _with_inner_graphs(node: Node, inputs: list[Tensor]) -> list[Tensor]:
    """They are traced again, so that they see the variables themselves and no stand-ins."""
    graphs = node._attrs
    if node._op is control.call:
        return _replayed(graphs["f"], inputs)
    if node._op is control.branch:
        sides = graphs["then_branch"], graphs["else_branch"]
        traced = [
            Graph.trace(side.name, partial(_replayed, side, inputs[1:]), []) for side in sides
        ]
        return apply(control.branch, *control.branch_arguments(inputs[0], *traced))
    count, specs = len(node.outputs), list(map(spec_of, graphs["body"].inputs))

    def again(graph: Graph) -> Graph:
        return Graph.trace(
            graph.name, lambda *x: _replayed(graph, [*x, *inputs[count:]]), specs[:count]
        )

    arguments = control.loop_arguments(inputs[:count], again(graphs["cond"]), again(graphs["body"]))
    return apply(control.loop, *arguments)


def _is_variable(tensor: Tensor) -> bool:
    is_handle = isinstance(tensor, EagerTensor) and tensor.dtype is dtypes.resource
    return is_handle and seeds_of(tensor) is None


def _replayed(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    values = graph.bind(inputs)
    for node in graph.live_nodes:
        given = [values[id(tensor)] for tensor in node.inputs]
        if node._op in (control.call, control.branch, control.loop):
            values.update(zip(map(id, node.outputs), _with_inner_graphs(node, given), strict=True))
        elif node._op is state.read and _is_variable(given[0]):
            with eagerly():
                values[id(node.outputs[0])] = state.value_of(given[0])
        elif node.type == "IdentityN" and any(map(_is_variable, given)):
            # They are there only to be reached by a custom gradient.
            values.update(zip(map(id, node.outputs), given, strict=False))
        elif node._op.stateful == "writes" and any(map(_is_variable, given)):
            raise ValueError(
                f"A function that changes a variable cannot be frozen.\n  {node._source}"
            )
        else:
            replay_node(node, values)
    return [values[id(tensor)] for tensor in graph.outputs]


def _with_named_results(graph: Graph, arguments: list[Tensor]) -> list[Tensor]:
    """They have the names that the GraphDef will give them, which programs note down."""
    results = list(map(raw.Identity, _replayed(graph, arguments + graph.captured)))
    for at, result in enumerate(results):
        result.op.name = f"Identity_{at}" if at else "Identity"
    return results


def convert_variables_to_constants_v2(
    func: ConcreteFunction, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> ConcreteFunction:
    """A function from flat tensors to a list of them. The two flags are hints."""
    graph = func.graph
    names = [parameter.op.name for parameter in graph.parameters]  # type: ignore[attr-defined]
    frozen = LoadedFunction(
        graph.name,
        partial(_with_named_results, graph),
        (tuple(map(TensorSpec.from_tensor, graph.parameters, names)), {}),
        list(map(TensorSpec.from_tensor, graph.outputs)),
        keywords=names,
    )
    # Tracing it now takes the values that the variables have now.
    _ = frozen.graph
    return frozen
