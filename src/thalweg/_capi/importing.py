"""Imports a GraphDef into a TF_Graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._capi import handles, op_defs
from thalweg._capi.attributes import add_defaults
from thalweg._capi.binding import Registration, implements, kept_text
from thalweg._capi.foreign import Pointer, ffi, fill, read_buffer
from thalweg._capi.graphs import Graph, as_struct
from thalweg._core.errors import DataLossError, invalid
from thalweg._formats import messages
from thalweg._graphs.definitions import Body, Edge, body_of
from thalweg._graphs.graph_defs import add_nodes
from thalweg._graphs.nodes import GraphTensor, StoredNode


@handles.opaque("TF_ImportGraphDefOptions")
class Options:
    postponed = None

    def __init__(self) -> None:
        self.prefix = self.device = ""
        self.uniquifies_names = self.uniquifies_prefix = False
        self.inputs: dict[Edge, GraphTensor] = {}
        self.remapped_controls: dict[str, StoredNode] = {}
        self.controls: list[StoredNode] = []
        self.outputs: list[Edge] = []
        self.operations: list[str] = []


@handles.opaque("TF_ImportGraphDefResults")
class Results:
    def __init__(self, outputs: list[Any], nodes: list[Any], unused: list[Edge]) -> None:
        self.outputs = ffi.new("TF_Output[]", list(map(as_struct, outputs)))
        self.nodes = ffi.new("TF_Operation*[]", list(map(handles.lend, nodes)))
        self.unused_names = ffi.new("char*[]", [kept_text(self, name) for name, _ in unused])
        self.unused_indices = ffi.new("int[]", [index for _, index in unused])


def _option(suffix: str) -> Registration:
    return implements(f"TF_ImportGraphDefOptions{suffix}")


implements("TF_NewImportGraphDefOptions")(Options)
_option("SetUniquifyNames")(lambda options, on: setattr(options, "uniquifies_names", on))
_option("SetUniquifyPrefix")(lambda options, on: setattr(options, "uniquifies_prefix", on))
_option("AddControlDependency")(lambda options, node: options.controls.append(node))
_option("NumReturnOutputs")(lambda options: len(options.outputs))
_option("NumReturnOperations")(lambda options: len(options.operations))
# Placement is soft, so a constraint cannot be broken.
_option("SetValidateColocationConstraints")(lambda options, on: None)


@_option("SetPrefix")
def set_prefix(options: Options, prefix: str) -> None:
    options.prefix = prefix.rstrip("/")


@_option("SetDefaultDevice")
def set_device(options: Options, device: str) -> None:
    options.device = device


@_option("AddInputMapping")
def map_input(options: Options, name: str, index: int, tensor: GraphTensor) -> None:
    options.inputs[name, index] = tensor


@_option("RemapControlDependency")
def map_control(options: Options, name: str, node: StoredNode) -> None:
    options.remapped_controls[name] = node


@_option("AddReturnOutput")
def return_output(options: Options, name: str, index: int) -> None:
    options.outputs.append((name, index))


@_option("AddReturnOperation")
def return_operation(options: Options, name: str) -> None:
    options.operations.append(name)


def _check(graph: Graph, body: Body, options: Options) -> None:
    taken, prefix = graph.body.nodes, options.prefix
    if prefix and not options.uniquifies_prefix:
        if any(name == prefix or name.startswith(f"{prefix}/") for name in taken):
            raise invalid(f"the prefix '{prefix}' is in use in the graph.")
    elif not prefix and not options.uniquifies_names and (both := taken.keys() & body.nodes.keys()):
        raise invalid(f"Node name '{min(both)}' already exists in the Graph")
    wanted = [edge[0] for edge in options.outputs if edge not in options.inputs]
    for name in (*wanted, *options.operations):
        if name not in body.nodes:
            raise invalid(f"Requested return node '{name}' not found in graph def")


def add_graph_def(graph: Graph, proto: Any, options: Options) -> dict[str, Any]:
    """The new nodes, by their names in `proto`, which becomes the graph's own."""
    if options.postponed:
        raise options.postponed
    body = body_of(proto, "The GraphDef")
    if len(body.nodes) != len(proto.node):
        raise invalid("the GraphDef has two nodes of one name.")
    graph.own([*options.inputs.values(), *options.remapped_controls.values(), *options.controls])
    for node in proto.node:
        node.device = node.device or options.device
        add_defaults(node)
    with graph.lock:
        _check(graph, body, options)
        for function in proto.library.function:
            graph.library.add(function)
        body.library, start = graph.library, len(graph.open.nodes)
        try:
            add_nodes(graph.open, body, options.inputs, options.prefix)
        except DataLossError as error:
            raise invalid(error.message) from None
        nodes: dict[str, Any] = dict(zip(body.nodes, graph.open.nodes[start:], strict=True))
        _rewire_controls(nodes, options)
    return nodes


def _rewire_controls(nodes: dict[str, Any], options: Options) -> None:
    moved = {nodes[x]: target for x, target in options.remapped_controls.items() if x in nodes}
    new = set(nodes.values())
    for node in new:
        node.control_inputs = [moved.get(other, other) for other in node.control_inputs]
        if new.isdisjoint([*node.control_inputs, *(tensor.op for tensor in node.inputs)]):
            node.control_inputs += options.controls


def _imported(graph: Graph, buffer: Pointer, options: Options) -> Sequence[list[Any]]:
    proto = read_buffer(messages.GraphDef, buffer)
    functions = {function.signature.name for function in proto.library.function}
    for op in {node.op for node in proto.node} - functions:
        op_defs.signature_in(graph.library, op)
    nodes = add_graph_def(graph, proto, options)

    def exists(edge: Edge) -> bool:
        return edge[0] in nodes and 0 <= edge[1] < len(nodes[edge[0]].outputs)

    if bad := [edge for edge in options.outputs if edge not in options.inputs and not exists(edge)]:
        raise invalid(f"Invalid return output {bad[0][1]} of node '{bad[0][0]}'")
    outputs = [
        options.inputs[edge] if edge in options.inputs else nodes[edge[0]].outputs[edge[1]]
        for edge in options.outputs
    ]
    unused = [edge for edge in options.inputs if not exists(edge)]
    return outputs, [nodes[name] for name in options.operations], unused


@implements("TF_GraphImportGraphDef")
def import_graph(graph: Graph, buffer: Pointer, options: Options) -> None:
    _imported(graph, buffer, options)


@implements("TF_GraphImportGraphDefWithResults")
def import_with_results(graph: Graph, buffer: Pointer, options: Options) -> Results:
    return Results(*_imported(graph, buffer, options))


@implements("TF_GraphImportGraphDefWithReturnOutputs")
def import_with_outputs(
    graph: Graph, buffer: Pointer, options: Options, outputs: Any | None, count: int
) -> None:
    if count != len(options.outputs):
        raise invalid(f"`num_return_outputs` is {count}, and not {len(options.outputs)}.")
    fill(outputs, map(as_struct, _imported(graph, buffer, options)[0]), count)


@implements("TF_ImportGraphDefResultsReturnOutputs")
def result_outputs(results: Results, count: Pointer, outputs: Pointer) -> None:
    count[0], outputs[0] = len(results.outputs), results.outputs


@implements("TF_ImportGraphDefResultsReturnOperations")
def result_nodes(results: Results, count: Pointer, nodes: Pointer) -> None:
    count[0], nodes[0] = len(results.nodes), results.nodes


@implements("TF_ImportGraphDefResultsMissingUnusedInputMappings")
def unused_mappings(results: Results, count: Pointer, names: Pointer, indices: Pointer) -> None:
    count[0] = len(results.unused_names)
    names[0], indices[0] = results.unused_names, results.unused_indices
