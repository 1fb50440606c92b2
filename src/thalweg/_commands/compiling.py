"""`thalweg compile`: finds the part of a stored model to build, and its inputs' shapes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from thalweg._aot.library import Call
from thalweg._commands.inspection import model_at
from thalweg._commands.prediction import load_signature
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec
from thalweg._formats import messages
from thalweg._graphs.definitions import body_of, closure, edge_of, predecessors, trusting
from thalweg._graphs.functions import component_specs
from thalweg._graphs.graph_defs import add_nodes
from thalweg._graphs.meta_graphs import read_either
from thalweg._graphs.open_graph import OpenGraph
from thalweg._graphs.program import Program
from thalweg._models.signatures import keywords_of
from thalweg._tracing.specs import TensorSpec

# By the name of its input, which is empty if none was given.
Shapes = dict[str, tuple[int, ...]]
_SHAPE = re.compile(r"([0-9]+([,x][0-9]+)*)?")


def _shapes(arguments: Sequence[str]) -> Shapes:
    shapes: Shapes = {}
    for argument in arguments:
        name, _, text = argument.rpartition("=")
        if not _SHAPE.fullmatch(text):
            raise ValueError(f"{argument!r} is not SHAPE or NAME=SHAPE, as in image=1,28,28,1.")
        if name in shapes:
            raise ValueError(f"{argument!r} gives an input a second shape. Name each input once.")
        shapes[name] = tuple(map(int, re.findall("[0-9]+", text)))
    return shapes


def _exact(declared: Sequence[tuple[str, Spec]], shapes: Shapes) -> list[Spec]:
    names = [name for name, _ in declared]
    if "" in shapes and (len(names) != 1 or len(shapes) != 1):
        raise ValueError(f"Say which input a shape is for, as NAME=SHAPE. The inputs are {names}.")
    if unknown := sorted(shapes.keys() - {"", *names}):
        raise ValueError(f"There is no input {unknown[0]!r}. The inputs are {names}.")
    specs = []
    for name, spec in declared:
        own = TensorShape(spec.dims)
        given = TensorShape(shapes.get(name, shapes.get("", own)))
        if not given.is_fully_defined():
            raise ValueError(f"The input {name!r} has shape {own}. Give every size, as NAME=SHAPE.")
        if not own.is_compatible_with(given):
            raise ValueError(f"The input {name!r} has shape {own}, but was given {given}.")
        specs.append(Spec(spec.dtype, tuple(given)))
    return specs


def _signature_call(model: str, shapes: Shapes, signature: str | None, tags: Any) -> Call:
    _, trace = load_signature(model, signature, tags)
    names, specs = keywords_of(trace), component_specs(trace.structured_input_signature)
    return Call(trace, names, _exact(list(zip(names, specs, strict=True)), shapes))


def _tensor(graph: OpenGraph, name: str, path: str) -> Any:
    node, index = edge_of(name)
    try:
        return graph.get_tensor_by_name(f"{node}:{index}")
    except KeyError:
        raise ValueError(f"{path} has no tensor {name!r}. Try `thalweg inspect`.") from None


def _last_tensors(graph: OpenGraph) -> list[Any]:
    used = {x.op.name for node in graph.nodes for x in node.inputs}  # type: ignore[attr-defined]
    last = [node for node in graph.nodes if node.name not in used and node.inputs]
    return [node.outputs[0] for node in last if node.outputs]


def _short_name(tensor: Any) -> str:
    return tensor.name.removesuffix(":0")


def _graph_call(path: str, shapes: Shapes, fetches: Sequence[str] | None) -> Call:
    """Any tensor that is given a shape is fed, and so is each placeholder that is still needed."""
    graph = OpenGraph()
    with trusting(path):
        body = body_of(read_either(messages.GraphDef, path), path)
        add_nodes(graph, body, {}, "")
    results = [_tensor(graph, name, path) for name in fetches or ()] or _last_tensors(graph)
    if not results:
        raise ValueError(f"{path} computes nothing. Name a tensor with --fetch.")
    named = {name: _tensor(graph, name, path) for name in shapes if name}
    edges = {tensor.edge for tensor in named.values()}
    if len(edges) != len(named):
        raise ValueError(f"{list(named)} gives an input a second shape. Name each input once.")
    wanted = [tensor.op.name for tensor in results if tensor.edge not in edges]
    steps = closure(body, wanted, lambda step: predecessors(step, edges))
    needed = [step.name for step in steps if step.op in ("Placeholder", "PlaceholderV2")]
    feeds = [*named.values(), *(_tensor(graph, f"{name}:0", path) for name in needed)]

    declared = {_short_name(tensor): tensor for tensor in feeds}
    keywords = sorted(declared)
    renamed = {name and _short_name(named[name]): shape for name, shape in shapes.items()}
    specs = _exact([(k, Spec(declared[k].dtype, declared[k]._dims)) for k in keywords], renamed)
    outputs = {_short_name(tensor): tensor for tensor in results}
    trace = Program(body).function(
        "graph",
        [declared[keyword].edge for keyword in keywords],
        [outputs[key].edge for key in sorted(outputs)],
        [],
        ([TensorSpec(TensorShape(spec.dims), spec.dtype) for spec in specs], {}),
        {key: TensorSpec(None, tensor.dtype) for key, tensor in outputs.items()},
        keywords,
    )
    return Call(trace, keywords, specs)


def call_of(
    model: str, inputs: Sequence[str], signature: str | None, tags: Any, fetches: Any
) -> Call:
    model, shapes = model_at(model), _shapes(inputs)
    if os.path.isdir(model):
        if fetches:
            raise ValueError(f"--fetch is for frozen graphs. Choose from {model} with --signature.")
        return _signature_call(model, shapes, signature, tags)
    if signature is not None or tags is not None:
        raise ValueError(f"--signature and --tags are for SavedModels, but {model} is no folder.")
    return _graph_call(model, shapes, fetches)
