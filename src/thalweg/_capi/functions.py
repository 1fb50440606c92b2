"""TF_Function: a part of a graph as a FunctionDef, and loops that are made of two of those."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from thalweg._capi import handles, op_defs
from thalweg._capi.binding import STRUCTS, implements
from thalweg._capi.foreign import Pointer, ffi, fill, fill_buffer, items, parsed
from thalweg._capi.graphs import Graph, as_struct, output_of
from thalweg._core import dtypes
from thalweg._core.errors import NotBuiltError, invalid
from thalweg._formats import messages
from thalweg._formats.op_signatures import set_attr
from thalweg._graphs.nodes import GraphTensor, StoredNode
from thalweg._graphs.writer import Names

STRUCTS["TF_WhileParams"] = (tuple, tuple)


@handles.opaque("TF_Function")
class Function:
    def __init__(self, definition: Any) -> None:
        self.definition, self.name = deepcopy(definition), definition.signature.name


def _local_name(tensor: Any) -> str:
    node = tensor.op
    outputs = op_defs.signature_in(node.library, node.type).outputs
    places = [f"{x.name}:{at}" for x in outputs for at in range(x.length(node.attrs))]
    return f"{node.name}:{places[tensor.value_index]}"


def function_of(
    name: str,
    nodes: Sequence[Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    output_names: Sequence[str] | None = None,
) -> Any:
    """A FunctionDef. Control inputs from outside `nodes` are left out."""
    definition, names, inside = messages.FunctionDef(signature={"name": name}), Names(), set(nodes)
    for taken in (*(node.name for node in nodes), *(output_names or ())):
        names.unique(taken)
    arguments = {tensor: names.for_argument(tensor.op.name) for tensor in inputs}
    if len(arguments) < len(inputs):
        raise invalid(f"an input of '{name}' appears more than once.")

    def reference(tensor: Any) -> str:
        if tensor not in arguments and tensor.op not in inside:
            raise invalid(
                f"'{name}' needs {tensor.name}, which is neither an input nor in its body."
            )
        return arguments.get(tensor) or _local_name(tensor)

    for tensor, argument in arguments.items():
        definition.signature.input_arg.add(name=argument, type=tensor.dtype._enum)
    for node in nodes:
        controls = [f"^{other.name}" for other in node.control_inputs if other in inside]
        definition.node_def.append(node.node_def)
        definition.node_def[-1].input[:] = [*map(reference, node.inputs), *controls]
        definition.signature.is_stateful |= op_defs.signature_in(
            node.library, node.type
        ).is_stateful
    for at, tensor in enumerate(outputs):
        result = output_names[at] if output_names else names.for_argument(tensor.op.name)
        if result in definition.ret:
            raise invalid(f"two outputs of '{name}' are named '{result}'.")
        definition.signature.output_arg.add(name=result, type=tensor.dtype._enum)
        definition.ret[result] = reference(tensor)
    return definition


def add_hash(definition: Any) -> None:
    definition.signature.name += (
        f"_{hashlib.sha256(messages.serialize(definition)).hexdigest()[:12]}"
    )


def _texts(pointer: Pointer | None, count: int) -> list[str] | None:
    return [os.fsdecode(ffi.string(x)) for x in items(pointer, count)] if pointer else None


def _nodes(pointer: Pointer | None, count: int) -> list[Any]:
    return [handles.find(each, "TF_Operation") for each in items(pointer, count)]


def _without_sources(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    sources = {tensor.op for tensor in inputs}
    if several := [node.name for node in sources if len(node.outputs) != 1]:
        raise invalid(f"'{several[0]}' has several outputs, so the body's nodes must be listed.")
    return [node for node in graph.open.nodes if node not in sources]


@implements("TF_GraphToFunctionWithControlOutputs")
def graph_to_function(
    graph: Graph,
    name: str,
    appends_hash: bool,
    node_count: int,
    nodes: Any | None,
    input_count: int,
    inputs: Any | None,
    output_count: int,
    outputs: Any | None,
    output_names: Any | None,
    control_count: int,
    controls: Any | None,
    control_names: Any | None,
    options: Any | None,
    description: str | None,
) -> Function:
    given = graph.own(list(map(output_of, items(inputs, input_count))))
    results = graph.own(list(map(output_of, items(outputs, output_count))))
    body = _without_sources(graph, given) if node_count == -1 else _nodes(nodes, node_count)
    made = function_of(name, graph.own(body), given, results, _texts(output_names, output_count))
    effects = _nodes(controls, control_count)
    labels = _texts(control_names, control_count) or [node.name for node in effects]
    if outside := [node.name for node in effects if node not in body]:
        raise invalid(f"the control output '{outside[0]}' is not in the body of '{name}'.")
    made.signature.control_output.extend(labels)
    made.control_ret.update({label: x.name for label, x in zip(labels, effects, strict=True)})
    made.signature.description = description or ""
    if appends_hash:
        add_hash(made)
    return Function(made)


@implements("TF_GraphToFunction")
def graph_to_plain_function(
    graph: Graph,
    name: str,
    appends_hash: bool,
    node_count: int,
    nodes: Any | None,
    input_count: int,
    inputs: Any | None,
    output_count: int,
    outputs: Any | None,
    output_names: Any | None,
    options: Any | None,
    description: str | None,
) -> Function:
    parts = node_count, nodes, input_count, inputs, output_count, outputs, output_names
    return graph_to_function(graph, name, appends_hash, *parts, 0, None, None, options, description)


implements("TF_FunctionName")(lambda function: function.name)
implements("TF_FunctionToFunctionDef")(lambda function, to: fill_buffer(to, function.definition))
implements("TF_GraphNumFunctions")(lambda graph: len(graph.library.definitions))


@implements("TF_FunctionImportFunctionDef")
def import_function(data: bytes) -> Function:
    return Function(parsed(messages.FunctionDef, data))


@implements("TF_GraphCopyFunction")
def copy_function(graph: Graph, function: Function, gradient: Function | None) -> None:
    if gradient is not None:
        raise NotBuiltError("The argument `grad`", "TF_AddGradients differentiates the body.")
    graph.library.add(deepcopy(function.definition))


@implements("TF_GraphGetFunctions")
def get_functions(graph: Graph, into: Any | None, room: int) -> int:
    definitions = list(graph.library.definitions.values())[: max(room, 0)]
    return fill(into, map(handles.give, map(Function, definitions)), room)


@implements("TF_GraphRemoveFunction", "TFE_ContextRemoveFunction")
def remove_function(owner: Any, name: str) -> None:
    owner.library.remove(name)


class _Part(Graph):
    """A loop's condition or body, while it is being built."""

    def __init__(self, outer: Graph, inputs: Sequence[GraphTensor], name: str) -> None:
        super().__init__()
        self.outer, self.outer_inputs, self.library = outer, inputs, outer.library
        self.inputs = [self._placeholder(f"{name}_input{at}", x) for at, x in enumerate(inputs)]
        self.input_structs = ffi.new("TF_Output[]", list(map(as_struct, self.inputs)))
        self.output_structs = ffi.new("TF_Output[]", len(inputs))

    def _placeholder(self, name: str, like: GraphTensor) -> Any:
        definition = messages.NodeDef(name=name, op="Placeholder")
        set_attr(definition, "dtype", like.dtype, "type")
        return self.add(definition, []).outputs[0]

    def defined(self, name: str, outputs: Sequence[Any]) -> str:
        made = function_of(
            name, _without_sources(self, self.inputs), self.inputs, self.own(outputs)
        )
        add_hash(made)
        self.library.add(made)
        return made.signature.name


@implements("TF_NewWhile")
def new_loop(graph: Graph, inputs: list[GraphTensor]) -> tuple[Any, ...]:
    if not inputs:
        raise invalid("a loop needs at least one input.")
    test, body = (_Part(graph, graph.own(inputs), name) for name in ("cond", "body"))
    tests = handles.give(test), test.input_structs, (ffi.NULL, -1)
    bodies = handles.give(body), body.input_structs, body.output_structs
    return len(inputs), *tests, *bodies, ffi.NULL


@implements("TF_AbortWhile")
def abort_loop(loop: Pointer) -> None:
    handles.release(loop.cond_graph)
    handles.release(loop.body_graph)


@implements("TF_FinishWhile")
def finish_loop(loop: Pointer, outputs: Pointer) -> None:
    test, body = (handles.find(each, "TF_Graph") for each in (loop.cond_graph, loop.body_graph))
    abort_loop(loop)
    if not loop.name:
        raise invalid("TF_WhileParams `name` field is null")
    condition, results = output_of(loop.cond_output), list(map(output_of, body.output_structs))
    if condition.dtype is not dtypes.bool_:
        raise invalid(f"the condition is {condition.dtype.name}, and must be bool.")
    if [x.dtype for x in results] != [x.dtype for x in body.inputs]:
        raise invalid("the body's outputs must have the dtypes of its inputs.")
    name = body.outer.open.unique_name(ffi.string(loop.name).decode())
    definition = messages.NodeDef(name=name, op="While")
    set_attr(definition, "cond", test.defined("cond", [condition]), "func")
    set_attr(definition, "body", body.defined("body", results), "func")
    node: StoredNode = body.outer.add(definition, [body.outer_inputs])
    fill(outputs, map(as_struct, node.outputs), len(results))
