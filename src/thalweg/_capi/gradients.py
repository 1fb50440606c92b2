"""TF_AddGradients.

What lies between the sources and the targets becomes a function, and one SymbolicGradient node
differentiates that when it runs. So ranks need not be known, and the compiler shares the repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer, fill, items
from thalweg._capi.functions import add_hash, function_of
from thalweg._capi.graphs import Graph, as_struct, output_of
from thalweg._core import dtypes
from thalweg._core import graph as traced
from thalweg._core.errors import NotBuiltError, NotFoundError, OpError, invalid
from thalweg._formats import messages
from thalweg._formats.op_signatures import set_attr
from thalweg._graphs.evaluation import Run
from thalweg._graphs.nodes import GraphTensor
from thalweg._graphs.resources import Resources
from thalweg._graphs.survey import CONTROL_FLOW
from thalweg._graphs.translations.functional import gradients_of


def _flows(tensor: Any) -> bool:
    return tensor.dtype in dtypes.INEXACT or not tensor.dtype.is_numpy_compatible


def _reached(start: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> set[Any]:
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += neighbours(node)
    return found


def _between(graph: Graph, sources: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
    behind = _reached(
        (y.op for y in targets), lambda node: (x.op for x in node.inputs if _flows(x))
    )
    users: dict[Any, list[Any]] = {}
    for node in behind:
        for tensor in filter(_flows, node.inputs):
            users.setdefault(tensor, []).append(node)

    def users_of(tensors: Iterable[Any]) -> list[Any]:
        return [node for tensor in tensors for node in users.get(tensor, ())]

    for source in sources:
        if source not in users and source not in targets:
            reason = "as it's unreachable from the output node(s)."
            raise invalid(f"Cannot compute the partial derivative for '{source.name}' {reason}")
    found = _reached(users_of(sources), lambda node: users_of(node.outputs))
    return [node for node in graph.open.nodes if node in found]


def _try(graph: Graph, name: str, inputs: Sequence[Any], wanted: Sequence[int]) -> None:
    """Finds now what would go wrong at run time, as far as the ranks are known."""
    with suppress(OpError, ValueError), traced.Graph(name).as_default() as trial:
        given = [trial.add_parameter(graph.spec_of(tensor)) for tensor in inputs]
        gradients_of(Run(Resources()), graph.library[name], given, wanted)


def _add_node(graph: Graph, op: str, name: str, inputs: Sequence[Any], **attrs: Any) -> Any:
    definition = messages.NodeDef(name=graph.open.unique_name(name), op=op)
    for key, (value, kind) in attrs.items():
        set_attr(definition, key, value, kind)
    return graph.add(definition, [inputs]).outputs


def _gradient_type(graph: Graph, tensor: Any) -> dtypes.DType:
    if tensor.dtype is not dtypes.resource:
        return tensor.dtype
    content = graph.spec_of(tensor).content
    return content.dtype if content else dtypes.float32


def _gradients(
    graph: Graph, prefix: str, targets: list[Any], sources: list[Any], seeds: list[Any]
) -> dict[Any, Any]:
    nodes = _between(graph, sources, targets)
    if old := [node.type for node in nodes if node.type.removeprefix("Ref") in CONTROL_FLOW]:
        raise NotBuiltError(f"The gradient of {old[0]}", "Use If and While.")
    inside = set(nodes)
    # A source that lies behind another is part of that one's function, and needs one of its own.
    later = [source for source in sources if source.op in inside]
    first = [source for source in sources if source.op not in inside]
    used = [*(x for node in nodes for x in node.inputs), *targets]
    inputs = list(dict.fromkeys([*first, *(x for x in used if x.op not in inside)]))
    function = function_of("forward", nodes, inputs, targets)
    add_hash(function)
    graph.library.add(function)
    name, wanted = function.signature.name, range(len(first))
    try:
        _try(graph, name, [*inputs, *seeds], wanted)
    except LookupError as error:
        raise NotFoundError(None, None, str(error)) from None
    found = _add_node(
        graph,
        "SymbolicGradient",
        f"{prefix}/SymbolicGradient",
        [*inputs, *seeds],
        f=(name, "func"),
        Tout=([_gradient_type(graph, tensor) for tensor in inputs], "list(type)"),
        _wanted=(wanted, "list(int)"),
    )
    others = _gradients(graph, prefix, targets, later, seeds) if later else {}
    return dict(zip(first, found, strict=False)) | others


@implements("TF_AddGradientsWithPrefix")
def add_gradients(
    graph: Graph,
    prefix: str | None,
    targets: list[GraphTensor],
    sources: list[GraphTensor],
    seeds: Any | None,
    results: Pointer,
) -> None:
    def is_taken(scope: str) -> bool:
        return any(name == scope or name.startswith(f"{scope}/") for name in graph.body.nodes)

    with graph.lock:
        if prefix is not None and is_taken(prefix):
            raise invalid(f"prefix [{prefix}] conflicts with existing node in the graph")
        scopes = (f"gradients{f'_{n}' if n else ''}" for n in range(len(graph.body.nodes) + 1))
        scope = prefix or next(each for each in scopes if not is_taken(each))
        _between(graph, graph.own(sources), graph.own(targets))
        given = (
            list(map(output_of, items(seeds, len(targets))))
            if seeds
            else [_add_node(graph, "OnesLike", f"{scope}/OnesLike", [y])[0] for y in targets]
        )
        found = _gradients(graph, scope, targets, list(dict.fromkeys(sources)), given)
    fill(results, (as_struct(found[source]) for source in sources), len(sources))


@implements("TF_AddGradients")
def add_plain_gradients(
    graph: Graph,
    targets: list[GraphTensor],
    sources: list[GraphTensor],
    seeds: Any | None,
    results: Pointer,
) -> None:
    add_gradients(graph, None, targets, sources, seeds, results)
