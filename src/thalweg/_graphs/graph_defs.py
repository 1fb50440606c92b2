"""`tf.import_graph_def`, and `Graph.as_graph_def`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import DataLossError, refuse
from thalweg._core.graph import Graph
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._formats import messages
from thalweg._formats.op_signatures import MAX_LIST_LENGTH, set_attr
from thalweg._graphs.definitions import Body, Edge, body_of, edge_of
from thalweg._graphs.evaluation import Run
from thalweg._graphs.export import GraphExport, seeds_of
from thalweg._graphs.nodes import StoredNode
from thalweg._graphs.open_graph import OpenGraph, default_graph
from thalweg._graphs.resources import Resources
from thalweg._graphs.writer import Functions, Port, Writer, new_graph_def
from thalweg._state.names import scoped_name


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    producer_op_list: Any = None,
) -> list[Any] | None:
    """Adds a GraphDef's nodes to the default graph. `producer_op_list` is a hint."""
    if not isinstance(graph_def, messages.GraphDef):
        raise TypeError(f"`graph_def` must be a GraphDef, but is a {type(graph_def).__name__}.")
    graph, wanted = default_graph(), list(return_elements or ())
    body, given = to_import(graph_def, input_map, "The GraphDef")
    _require_nodes(body, map(edge_of, wanted))
    if not graph.is_open:
        edges = [edge_of(each) for each in wanted if each not in body.nodes]
        found = iter(Run(Resources()).fetch(body, given, edges, set(wanted) & body.nodes.keys()))
        return [None if each in body.nodes else next(found) for each in wanted] or None
    try:
        prefix = add_nodes(graph, body, given, "import" if name is None else name)
    except DataLossError as error:
        raise ValueError(error.message) from None
    return [graph.as_graph_element(prefix + each) for each in wanted] if return_elements else None


def _require_nodes(body: Body, edges: Iterable[Edge]) -> None:
    for name, _ in edges:
        if name not in body.nodes:
            raise ValueError(f"{body.library.place} has no node named {name!r}.")


def to_import(
    graph_def: Any, input_map: Mapping[str, Any] | None, place: str
) -> tuple[Body, dict[Edge, Tensor]]:
    """A copy of the nodes, as the caller may go on to change them, and the edges to replace."""
    body = body_of(deepcopy(graph_def), place)
    if len(body.nodes) != len(graph_def.node):
        raise ValueError(f"{place} has two nodes of one name.")
    with default_graph().as_default():
        given = {edge_of(key): convert(value) for key, value in (input_map or {}).items()}
    _require_nodes(body, given)
    return body, given


def _free_prefix(graph: OpenGraph, scope: str) -> str:
    base = unique = scoped_name(scope).rstrip("/")
    endings = (name.removeprefix(base) for name in graph.body.nodes if name.startswith(base))
    taken = {base + ending.partition("/")[0] for ending in endings}
    while scope and unique in taken:
        graph._names[base] += 1
        unique = f"{base}_{graph._names[base]}"
    return unique and f"{unique}/"


def add_nodes(graph: OpenGraph, body: Body, given: Mapping[Edge, Tensor], scope: str) -> str:
    """Returns the prefix of their names. A name that is taken even so gets a number."""
    prefix, steps = _free_prefix(graph, scope), list(map(body.__getitem__, body.nodes))
    counts: dict[str, int] = {}
    for name, index in (edge for step in steps for edge in step.inputs):
        counts[name] = min(max(counts.get(name, 1), index + 1), MAX_LIST_LENGTH)
    nodes = {s.name: StoredNode(graph, s.node, body.library, counts.get(s.name, 1)) for s in steps}

    def tensor_at(edge: Edge) -> Tensor:
        if edge[0] not in nodes or edge[1] >= len(nodes[edge[0]].outputs):
            raise body.library.damage(f"it refers to '{edge[0]}:{edge[1]}', which it lacks.")
        own = nodes[edge[0]].outputs[edge[1]]
        if edge in given and given[edge].dtype is not own.dtype:
            raise ValueError(f"`input_map` has {given[edge]!r} for a tensor of {own.dtype.name}.")
        return graph.capture(given.get(edge, own))

    for step in steps:
        nodes[step.name].inputs = tuple(map(tensor_at, step.inputs))
        nodes[step.name].control_inputs = [nodes[body[name].name] for name in step.controls]
    for step in steps:
        with graph.name_scope(None):
            graph.register(nodes[step.name], graph.unique_name(prefix + step.name))
        _keep_apart(nodes[step.name], prefix)
    return prefix


def _keep_apart(node: StoredNode, prefix: str) -> None:
    """Two imports of one loop are two loops."""
    if prefix and "frame_name" in node.attrs:
        node.definition.attr["frame_name"].s = prefix.encode() + node.attrs["frame_name"]


def _ports(node: StoredNode) -> list[Port]:
    return [Port(x.name, x.name, x.dtype) for x in node.outputs]


class _NamedExport(GraphExport):
    def name_for(self, node: Any) -> str:
        return node.name


def _write_open(graph: OpenGraph, proto: Any) -> GraphExport:
    writer, stored = Writer(proto.node), [n for n in graph.nodes if isinstance(n, StoredNode)]
    for library in dict.fromkeys(node.library for node in stored):
        _merge_library(proto.library, library)
    export = _NamedExport(writer, Functions(proto.library))
    for node in graph.nodes:
        writer.names.unique(node.name)
    for node in stored:
        export.bind(node.outputs, _ports(node))
    streams = {
        id(stand_in): seeds_of(x)
        for x, stand_in in zip(graph.captured, graph.inputs[len(graph.parameters) :], strict=True)
    }
    export.streams = {key: seeds for key, seeds in streams.items() if seeds}
    export.ports |= export.streams
    export.follow_streams(graph.nodes)
    copies = []
    for node in graph.nodes:
        after = [other.name for other in node.control_inputs]  # type: ignore[attr-defined]
        if export.moves_stream(node):
            writer.add("NoOp", named=node.name, after=after)
        elif not isinstance(node, StoredNode):
            export.node(node, after)
        elif not any(id(x) in export.streams for x in node.outputs):
            copies.append((node, after, proto.node.add()))
    for node, after, copy in copies:
        copy.CopyFrom(node.definition)
        copy.name = node.name
        copy.attr.pop("_class", None)
        copy.input[:] = [writer.reference(export.ports[id(x)]) for x in node.inputs]
        copy.input.extend(f"^{name}" for name in after)
    return export


def _merge_library(proto: Any, library: Any) -> None:
    present = {function.signature.name: function for function in proto.function}
    for name, function in library.definitions.items():
        if name not in present:
            proto.function.append(function)
        elif present[name] != function:
            raise ValueError(
                f"The graph was imported from two that differ on the function {name!r}."
            )


def _write_traced(graph: Graph, proto: Any) -> GraphExport:
    """The inputs become placeholders, and the results are named Identity, Identity_1 and so on."""
    writer = Writer(proto.node)
    results = [writer.names.unique("Identity") for _ in graph.outputs]

    def port_for(inner: Any, outer: Tensor | None) -> Any:
        if outer is not None and (seeds := seeds_of(outer)):
            return seeds
        name = writer.names.unique(inner.op.name)
        if isinstance(outer, EagerTensor) and outer.dtype.is_numpy_compatible:
            return writer.constant(outer._value, outer.dtype, named=name)
        is_table = inner.dtype is dtypes.variant and outer is not None
        dtype = dtypes.resource if is_table else inner.dtype
        return writer.one("Placeholder", named=name, dtype=dtype, shape=inner.shape)

    export = GraphExport(writer, Functions(proto.library))
    outers = [*[None] * len(graph.parameters), *graph.captured]
    outputs = export.graph(graph, list(map(port_for, graph.inputs, outers)))
    for name, port in zip(results, outputs, strict=True):
        writer.add("Identity", port, named=name, after=writer.effects)
    return export


def written(graph: Graph) -> tuple[Any, dict[int, Port]]:
    """The GraphDef, and what each tensor is called there, by its `id`."""
    proto = new_graph_def()
    export = _write_open(graph, proto) if graph.is_open else _write_traced(graph, proto)  # type: ignore[arg-type]
    return proto, export.ports


def as_graph_def(graph: Graph, from_version: Any = None, add_shapes: bool = False) -> Any:
    refuse("Graph.as_graph_def", from_version=from_version)
    proto, _ = written(graph)
    own = {node.name: node for node in graph.nodes if isinstance(node, StoredNode)}
    for node in proto.node if add_shapes else ():
        if node.name in own:
            shapes = [TensorShape(x.shape) for x in own[node.name].outputs]
            set_attr(node, "_output_shapes", shapes, "list(shape)")
    return proto
