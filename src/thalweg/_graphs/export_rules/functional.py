"""Calls, branches, loops and custom gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.graph import Graph
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec
from thalweg._formats.op_signatures import set_attr
from thalweg._graphs.export import Seeds, Site, parameter_for, saved_by, with_seeds
from thalweg._graphs.writer import Parameter, Port, Writer

# TensorFlow differentiates only a loop whose first variables are these.
_COUNTERS = [Parameter(name, Spec(dtypes.int32, ())) for name in ("counter", "maximum_iterations")]


def _real(inputs: Sequence[Any]) -> list[Port]:
    return [port for port in inputs if not isinstance(port, Seeds)]


def _parameters(graph: Graph, inputs: Sequence[Any]) -> list[Parameter]:
    pairs = zip(graph.inputs, inputs, strict=True)
    return [parameter_for(x, port.dtype) for x, port in pairs if not isinstance(port, Seeds)]


def _function(
    site: Site,
    graph: Graph,
    inputs: Sequence[Any],
    finish: Callable[[Writer, list[Port], list[Port]], list[Port]] = lambda writer, args, out: out,
    extra: Sequence[Parameter] = (),
) -> Any:
    def build(writer: Writer, ports: list[Port]) -> list[Port]:
        outputs = site.owner.inner(writer).graph(graph, with_seeds(inputs, ports[len(extra) :]))
        return finish(writer, ports, outputs)

    parameters = [*extra, *_parameters(graph, inputs)]
    return site.owner.functions.define(graph.name, parameters, build).signature


def _scalar(writer: Writer, condition: Port, shape: TensorShape) -> Port:
    """TensorFlow would take any other tensor that has an element as true."""
    return condition if shape.rank == 0 else writer.one("Reshape", condition, writer.constant([]))


def _emit(site: Site, op: str, functions: dict[str, Any], *inputs: Any, **attrs: Any) -> list[Port]:
    prefix = "" if any(f.is_stateful for f in functions.values()) else "Stateless"
    names = {attribute: function.name for attribute, function in functions.items()}
    ports = site.emit(prefix + op, *inputs, **names, **attrs)
    set_attr(site.writer.nodes[-1], "_lower_using_switch_merge", True, "bool")
    return ports


def _result_types(function: Any) -> list[dtypes.DType]:
    return [dtypes.as_dtype(result.type) for result in function.output_arg]


@saved_by("StatefulPartitionedCall")
def call(site: Site) -> list[Port]:
    function = _function(site, site.attrs["f"], site.inputs)
    return site.emit(
        site.node.type, _real(site.inputs), f=function.name, Tout=_result_types(function)
    )


@saved_by("If")
def branch(site: Site) -> list[Port]:
    condition, *inputs = site.inputs
    sides = {name: _function(site, graph, inputs) for name, graph in site.attrs.items()}
    return _emit(
        site,
        "If",
        sides,
        _scalar(site.writer, condition, site.node.inputs[0].shape),
        _real(inputs),
        Tout=_result_types(sides["then_branch"]),
        output_shapes=[x.shape for x in site.node.outputs],
    )


@saved_by("While")
def loop(site: Site) -> list[Port]:
    cond, body, inputs = site.attrs["cond"], site.attrs["body"], site.inputs

    def test(writer: Writer, arguments: list[Port], outputs: list[Port]) -> list[Port]:
        return [_scalar(writer, outputs[0], cond.outputs[0].shape)]

    def advance(writer: Writer, arguments: list[Port], outputs: list[Port]) -> list[Port]:
        counted = writer.one("AddV2", arguments[0], writer.constant(1))
        return [counted, arguments[1], *outputs, *arguments[2 + len(outputs) :]]

    functions = {
        "cond": _function(site, cond, inputs, test, _COUNTERS),
        "body": _function(site, body, inputs, advance, _COUNTERS),
    }
    first = [site.writer.constant(0), site.writer.constant(-1), *_real(inputs)]
    shapes = [TensorShape(p.spec.dims) for p in (*_COUNTERS, *_parameters(body, inputs))]
    return _emit(site, "While", functions, first, output_shapes=shapes, results=())[2:]


@saved_by("IdentityN")
def identities(site: Site) -> list[Port]:
    gradients, count = site.owner.gradients, site.attrs["N"]
    if site.attrs["gradient"] is None or gradients is None:
        return site.emit("IdentityN", site.inputs[:count])
    label = gradients.get(site.node)
    if label is None:
        reason = "Its custom gradient was not saved. One inside a branch or a loop cannot be."
        ports = site.emit("IdentityN", site.inputs[:count])
        return [site.writer.one("PreventGradient", port, message=reason) for port in ports]
    # A variable takes part by its value, as it does in TensorFlow.
    reached = [
        site.writer.one("ReadVariableOp", port, dtype=tensor._content.dtype)
        if port.dtype is dtypes.resource and tensor._content
        else port
        for tensor, port in zip(site.node.inputs, site.inputs, strict=True)
    ]
    ports = site.emit("IdentityN", reached, results=())
    set_attr(site.writer.nodes[-1], "_gradient_op_type", label, "string")
    return ports
