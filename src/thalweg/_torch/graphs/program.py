"""Divides a graph between compiled stages and PyTorch, which runs the ops that have no rule."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from thalweg._torch import private, report
from thalweg._torch.decompositions import is_random
from thalweg._torch.graphs.aliases import ON_STORAGE, set_results_apart, views_behind
from thalweg._torch.graphs.stage import Stage
from thalweg._torch.graphs.translation import (
    example,
    is_arithmetic,
    is_bookkeeping,
    refusal,
    varying_axes,
)

aten = torch.ops.aten
Values = dict[Node, Any]
_BLANKS = (aten.empty.memory_format, aten.empty_strided.default, aten.empty_permuted.default)
# It checks what tracing has already made sure of.
_IDLE = aten._assert_tensor_metadata.default


def _is_fallback(node: Node) -> bool:
    """Arithmetic on sizes, reading a number and assertions are PyTorch's business anyway."""
    # An empty vector is the token that puts effects in order.
    shapes = (getattr(value, "shape", None) for value in private.leaves(example(node)))
    return any(
        shape is not None and list(map(private.example_of, shape)) != [0] for shape in shapes
    )


def _left_to_pytorch(nodes: Sequence[Node], views: Collection[Node]) -> dict[Node, str | None]:
    """Each such node, with the reason if it counts as a fallback."""
    left: dict[Node, str | None] = dict.fromkeys(views)
    for node in (each for each in nodes if each not in views):
        if is_bookkeeping(node):
            if all(source in left for source in node.all_input_nodes):
                left[node] = None
        elif (
            node.op != "call_function"
            or is_random(node.target)
            or (node.target in _BLANKS and all(is_random(user.target) for user in node.users))
        ):
            left[node] = None
        elif reason := refusal(node):
            left[node] = reason if _is_fallback(node) else None
            if node.target in ON_STORAGE:
                left = dict.fromkeys(views_behind(node.all_input_nodes[0])) | left
    return left


def _rounds(nodes: Sequence[Node], left: Collection[Node]) -> dict[Node, int]:
    """In each round PyTorch runs its nodes, and then comes a stage. Effects keep their order."""
    rounds: dict[Node, int] = {}
    latest_effect = 0
    for node in nodes:
        is_left = node in left
        waits = (rounds[x] + (is_left and x not in left) for x in node.all_input_nodes)
        rounds[node] = max(waits, default=0)
        if is_left and (is_random(node.target) or not node.users) and node.op == "call_function":
            latest_effect = rounds[node] = max(rounds[node], latest_effect)
    return rounds


def _inputs_of(nodes: Sequence[Node]) -> list[Node]:
    """A size is worked out again inside the stage, so that the compiler knows what it is."""
    seen, found = set(nodes), []
    pending = [source for node in reversed(nodes) for source in reversed(node.all_input_nodes)]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if is_arithmetic(node):
                pending += node.all_input_nodes
            else:
                found.append(node)
    given = {formula for formula, *_ in varying_axes(found)}
    symbolic = (node for node in found if isinstance(example(node), torch.SymInt))
    redundant = {node for node in symbolic if private.formula_of(example(node)) in given}
    return [node for node in found if node not in redundant]


def _in_pytorch(module: GraphModule, node: Node, reason: str | None, values: Values) -> None:
    if node.op == "get_attr":
        values[node] = operator.attrgetter(str(node.target))(module)
        return
    if is_random(node.target):
        report.note_draw(node.target)
    elif reason:
        report.note_fallback(node.target, reason)
    args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
    values[node] = node.target(*args, **kwargs)


def _in_stage(stage: Stage, values: Values) -> None:
    results = stage(*map(values.__getitem__, stage.inputs))
    values.update(zip(stage.outputs, results, strict=True))


def program(
    module: GraphModule, title: str, *, visible: int = 0, lasting: Collection[int] = ()
) -> Callable[[list[Any]], Any]:
    """A function that does what `module` does.

    Args:
        visible: How many of its results go to the user, who may rely on what they are views of.
        lasting: The places of its weights.
    """
    views = set(set_results_apart(module.graph, visible))
    *nodes, output = (node for node in module.graph.nodes if node.target is not _IDLE)
    parameters = [node for node in nodes if node.op == "placeholder"]
    weights = {parameters[at] for at in lasting} | {n for n in nodes if n.op == "get_attr"}
    left = _left_to_pytorch(nodes, views)
    rounds, members = _rounds(nodes, left), defaultdict(list)
    for node in nodes:
        if node.op != "placeholder":
            members[rounds[node], node not in left].append(node)
    steps: list[Callable[[Values], None]] = []
    for (_, is_stage), group in sorted(members.items()):
        if not is_stage:
            steps += [partial(_in_pytorch, module, node, left[node]) for node in group]
            continue
        inside = set(group)
        is_read = {
            x: any(u not in inside and u.target is not _IDLE for u in x.users) for x in group
        }
        outputs = [node for node in group if is_read[node] and example(node) is not None]
        stage = Stage(group, _inputs_of(group), outputs, weights, title)
        steps.append(partial(_in_stage, stage))

    def run(arguments: list[Any]) -> Any:
        values = dict(zip(parameters, arguments, strict=True))
        arguments.clear()
        for step in steps:
            step(values)
        return map_arg(output.args[0], values.get)

    return private.boxed(run)
