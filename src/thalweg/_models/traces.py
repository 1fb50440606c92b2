"""Writes concrete functions and their custom gradients into a SavedModel's library."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes, nest
from thalweg._core.graph import Graph, Node
from thalweg._core.registry import Call
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import SymbolicTensor, Tensor, spec_of
from thalweg._graphs.export import GraphExport, Seeds, parameter_for, seeds_of, with_seeds
from thalweg._graphs.structures import encode
from thalweg._graphs.writer import Functions, Port, Writer
from thalweg._models.contents import Contents
from thalweg._ops.state import content
from thalweg._tracing.function import ConcreteFunction
from thalweg._tracing.specs import CompositeTensor, TensorSpec, type_spec_from_value


class CapturedTensor(NamedTuple):
    """A value of a forward function that its custom gradient uses."""

    name: str
    concrete_function: str


class Written(NamedTuple):
    name: str
    # The numbers of the objects that are its last arguments.
    bound: list[int]
    result_types: list[dtypes.DType]


def _stored_dtype(tensor: Tensor) -> dtypes.DType:
    """The only variant that a saved function captures or returns is a table."""
    is_table = tensor.dtype is dtypes.variant and tensor._content is None
    return dtypes.resource if is_table else tensor.dtype


def _as_spec(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return TensorSpec(leaf.shape, _stored_dtype(leaf))
    return type_spec_from_value(leaf) if isinstance(leaf, CompositeTensor) else leaf


def _output_specs(outputs: Any) -> Any:
    """As in TensorFlow, a tensor that is returned under a key has that as its name."""
    specs = nest.map_structure(_as_spec, outputs)
    if type(specs) is not dict:
        return specs
    plain = ((key, spec) for key, spec in specs.items() if isinstance(spec, TensorSpec))
    return specs | {key: TensorSpec.from_spec(spec, str(key)) for key, spec in plain}


def _gradient_graph(node: Node) -> tuple[Graph, list[Any]]:
    """From a gradient for each input of an IdentityN, those that it passes back."""
    graph = Graph("custom_gradient", node.graph)
    specs = [content(x) if x.dtype is dtypes.resource else spec_of(x) for x in node.inputs]
    with graph.as_default():
        seeds = list(map(graph.add_parameter, specs))[: len(node.outputs)]
        found = node._attrs["gradient"](
            Call(node._op, node.inputs, node._attrs, node.outputs), seeds
        )
        graph.finish([gradient for gradient in found if gradient is not None])
    return graph, found


class Traces:
    def __init__(self, contents: Contents, meta_graph: Any, *, with_gradients: bool) -> None:
        self._contents = contents
        self._saved = meta_graph.object_graph_def.concrete_functions
        self._functions = Functions(meta_graph.graph_def.library)
        self._written: dict[ConcreteFunction, Written] = {}
        self._with_gradients = with_gradients

    def write(self, trace: ConcreteFunction) -> Written:
        if trace not in self._written:
            signature = trace.structured_input_signature
            self._written[trace] = self._write(trace.graph, signature, trace.structured_outputs)
        return self._written[trace]

    def _write(
        self, graph: Graph, inputs: Any, outputs: Any, forward: GraphExport | None = None
    ) -> Written:
        """`forward` is the function whose gradient this is, if it is one."""
        nodes = graph.live_nodes if self._with_gradients and forward is None else []
        custom = {
            n: _gradient_graph(n) for n in nodes if n.type == "IdentityN" and n._attrs["gradient"]
        }
        labels = {node: f"CustomGradient-{os.urandom(6).hex()}" for node in custom}
        kept = [x for inner, _ in custom.values() for x in inner.captured if _is_in(graph, x)]
        streams = [seeds_of(x) or x for x in graph.captured]
        captured = [x for x in streams if not isinstance(x, Seeds)]
        exports = []

        def build(writer: Writer, ports: list[Port]) -> Sequence[Port]:
            gradients = labels if self._with_gradients else None
            exports.append(GraphExport(writer, self._functions, gradients))
            return exports[0].graph(graph, with_seeds([*graph.parameters, *streams], ports), kept)

        parameters = [parameter_for(x, x.dtype) for x in graph.parameters]
        parameters += [parameter_for(x, _stored_dtype(x), "captured") for x in captured]
        signature = self._functions.define(graph.name, parameters, build).signature
        bound = [self._number(tensor, forward) for tensor in captured]
        saved = self._saved[signature.name]
        saved.bound_inputs.extend(bound)
        saved.canonicalized_input_signature.CopyFrom(encode(inputs))
        saved.output_signature.CopyFrom(encode(_output_specs(outputs)))
        for node, (inner, found) in custom.items():
            seeds = tuple(TensorSpec(TensorShape(x.shape), x.dtype) for x in inner.parameters)
            name = self._write(inner, (seeds, {}), found, exports[0]).name
            self._functions.proto.registered_gradients.add(
                gradient_func=name, registered_op_type=labels[node]
            )
        return Written(
            signature.name, bound, [dtypes.as_dtype(x.type) for x in signature.output_arg]
        )

    def _number(self, tensor: Tensor, forward: GraphExport | None) -> int:
        if not isinstance(tensor, SymbolicTensor):
            return self._contents.number_of(tensor)
        if forward is None or id(tensor) not in forward.ports:
            raise ValueError(f"A saved function uses {tensor!r}, which belongs to another trace.")
        source = CapturedTensor(forward.ports[id(tensor)].name, forward.writer.function_name)
        return self._contents.graph.add(source)


def _is_in(graph: Graph, tensor: Tensor) -> bool:
    return isinstance(tensor, SymbolicTensor) and tensor.graph is graph
