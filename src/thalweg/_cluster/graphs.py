"""Graphs as plain data, and graphs made of some of another's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from thalweg._core.context import attributed_to, placed_on
from thalweg._core.graph import Closure, Graph, Node, Values
from thalweg._core.registry import raw
from thalweg._core.tensor import Spec, Tensor, constant_value


def _known_of(tensor: Tensor) -> Spec:
    return Spec(tensor.dtype, tensor._dims, tensor._value, tensor._content)


def operands(node: Node) -> Sequence[Tensor]:
    """Without those that only a custom gradient would reach."""
    return node.inputs[: len(node.outputs)] if node._op is raw.IdentityN else node.inputs


def _attrs(node: Node) -> dict[str, Any]:
    return {name: None if isinstance(x, Closure) else x for name, x in node._attrs.items()}


def described(graph: Graph, task: str) -> tuple[Any, ...]:
    """The arguments of `rebuilt`, for the task that is to run the graph."""
    numbers = {id(tensor): at for at, tensor in enumerate(graph.inputs)}
    nodes = []
    for node in graph.live_nodes:
        inputs = [numbers[id(tensor)] for tensor in operands(node)]
        place = node._device, None if node._task == task else node._task
        specs = list(map(_known_of, node.outputs))
        nodes.append((node._op, inputs, _attrs(node), specs, node._source, place))
        numbers.update({id(x): at for at, x in enumerate(node.outputs, len(numbers))})
    outputs = [numbers[id(tensor)] for tensor in graph.outputs]
    return graph.name, list(map(_known_of, graph.inputs)), len(graph.parameters), nodes, outputs


def rebuilt(
    name: str, specs: list[Spec], parameters: int, nodes: list[Any], outputs: list[int]
) -> Graph:
    graph = Graph(name)
    tensors = list(map(graph.placeholder, specs))
    graph.parameters, graph.captured = tensors[:parameters], tensors[parameters:]
    graph._stand_ins = {id(tensor): tensor for tensor in graph.captured}
    for op, inputs, attrs, results, source, place in nodes:
        with attributed_to(source), placed_on(*place):
            tensors += graph.append(op, [tensors[at] for at in inputs], attrs, results).outputs
    graph.finish([tensors[at] for at in outputs])
    return graph


def excerpt(
    name: str, nodes: Iterable[tuple[Node, str | None]], outputs: Sequence[Tensor]
) -> tuple[Graph, list[Tensor]]:
    """A graph of these nodes, each on a device, and the tensors that its parameters stand for."""
    graph, sources = Graph(name), []
    values: Values = {}

    def own(tensor: Tensor) -> Tensor:
        if id(tensor) not in values:
            if (array := constant_value(tensor)) is not None:
                values[id(tensor)] = graph.constant(array, tensor.dtype)
            else:
                values[id(tensor)] = graph.add_parameter(_known_of(tensor))
                sources.append(tensor)
        return values[id(tensor)]

    for node, device in nodes:
        with attributed_to(node._source), placed_on(device):
            inputs, specs = list(map(own, operands(node))), list(map(_known_of, node.outputs))
            copy = graph.append(node._op, inputs, _attrs(node), specs)
        values.update(zip(map(id, node.outputs), copy.outputs, strict=True))
    with placed_on(None):
        graph.finish(list(map(own, outputs)))
    return graph, sources
