"""Divides a graph among tasks.

Each node gets a task and a stage. The nodes with both in common form a segment, which is one call,
and the segments of a stage run at the same time. A tensor that goes from one other task to another
stays where it was made, and its receiver fetches it from there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from thalweg._cluster.graphs import excerpt, operands
from thalweg._cluster.remote import HANDLES
from thalweg._core.dtypes import resource, variant
from thalweg._core.graph import Graph, Node, has_effects, subgraphs
from thalweg._core.registry import Op
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops import control, state

# The process that was asked to run the graph.
HOME = "home"
# For a loop or branch that involves several tasks. Home runs it, and each body is divided in turn.
SEVERAL = "several"
CONTROL = frozenset({control.call, control.branch, control.loop})
# These go to a variable's value, since it would be a waste to bring all of that to them.
_CONVERSIONS = frozenset({"Cast", "Identity"})
_FOLLOWERS = _CONVERSIONS | {"GatherNd", "GatherV2", "Rank", "Shape", "Size", "StridedSlice"}


class Place(NamedTuple):
    """Where an input is. Inputs that are one resource have the same `identity`."""

    task: str
    identity: Hashable = None


class Segment(NamedTuple):
    task: str
    graph: Graph
    sources: list[Tensor]
    results: Sequence[Tensor]
    # For each result, whether home has no use for its elements.
    keeps: list[bool]


class Plan(NamedTuple):
    stages: list[list[Segment | Node]]
    # The task of each tensor, by its id.
    tasks: dict[int, str]


def requests(graph: Graph) -> frozenset[str]:
    """The tasks that the graph's nodes ask for. Only home can call back into Python."""
    if requests not in graph.derived:
        found = {HOME if "token" in node._attrs else node._task for node in graph.live_nodes}
        inner = (requests(each) for node in graph.live_nodes for each in subgraphs(node._attrs))
        graph.derived[requests] = frozenset(found - {None}).union(*inner)
    return graph.derived[requests]


def task_for(
    op: Op,
    inputs: Sequence[tuple[Any, str]],
    attrs: dict[str, Any],
    asked: str,
    followed: str | None,
) -> str:
    """State outranks what was asked for.

    Args:
        inputs: The dtype and the task of each.
        followed: The task where the first input lies, if it is worth leaving there.
    """
    if "token" in attrs:
        return HOME
    if op in CONTROL:
        involved = {asked, *(task for dtype, task in inputs if dtype in HANDLES)}
        return asked if involved.union(*map(requests, subgraphs(attrs))) == {asked} else SEVERAL
    # An op that holds a function only passes its variables on.
    binding = (variant,) if subgraphs(attrs) else (variant, resource)
    bound = [task for dtype, task in inputs if dtype in binding]
    if bound:
        return HOME if bound[0] == SEVERAL else bound[0]
    return followed if followed and op.name in _FOLLOWERS else asked


def _needed(graph: Graph) -> list[Node]:
    """A constant is made wherever it is used, so nothing runs on account of one."""
    wanted = {id(x) for x in graph.outputs if constant_value(x) is None}
    nodes = []
    for node in reversed(graph.live_nodes):
        if _writes(node) or not wanted.isdisjoint(map(id, node.outputs)):
            wanted.update(id(x) for x in operands(node) if constant_value(x) is None)
            nodes.append(node)
    return nodes[::-1]


class _Partition:
    def __init__(self, graph: Graph, places: Sequence[Place], default: str) -> None:
        self.graph, self.nodes, self.default = graph, _needed(graph), default
        pairs = list(zip(map(id, graph.inputs), places, strict=True))
        self.tasks = {key: place.task for key, place in pairs}
        self.resources = {key: place.identity for key, place in pairs}
        self.owners: dict[Node, str] = {}
        self.producers = {id(x): node for node in self.nodes for x in node.outputs}
        self._assign()

    def _increment(self, node: Node) -> tuple[Node, Tensor] | None:
        """In `v.assign(v + x)`, the sum and the handle. Keras's metrics are updated like this, and
        workers would lose each other's updates if the sum were not made beside the variable."""
        total = self.producers.get(id(node.inputs[1])) if node._op is state.assign else None
        if total is None or total.type not in ("AddV2", "Sub"):
            return None
        reads = (self.producers.get(id(term)) for term in total.inputs)
        is_own = any(x and x._op is state.read and x.inputs[0] is node.inputs[0] for x in reads)
        return (total, node.inputs[0]) if is_own else None

    def _assign(self) -> None:
        of_variables: set[int] = set()
        increments = dict(filter(None, map(self._increment, self.nodes)))
        for node in self.nodes:
            inputs = [(x.dtype, self.tasks.get(id(x), HOME)) for x in operands(node)]
            if node in increments:
                inputs.append((resource, self.tasks[id(increments[node])]))
            is_followed = bool(inputs) and id(node.inputs[0]) in of_variables
            asked, followed = node._task or self.default, inputs[0][1] if is_followed else None
            task = self.owners[node] = task_for(node._op, inputs, node._attrs, asked, followed)
            self.tasks.update({id(x): HOME if task == SEVERAL else task for x in node.outputs})
            is_value = node._op is state.read or (is_followed and node.type in _CONVERSIONS)
            if is_value and task != HOME:
                of_variables.add(id(node.outputs[0]))

    def _predecessors(self) -> dict[Node, list[Node]]:
        """Besides data: a variable's uses keep their order, so do writes and checks, and nothing
        stateful passes any other effect."""
        found: dict[Node, list[Node]] = {}
        fence: list[Node] = []
        checks: list[Node] = []
        uses: dict[Hashable, list[Node]] = defaultdict(list)
        for node in self.nodes:
            before = [self.producers[id(x)] for x in operands(node) if id(x) in self.producers]
            used = [self.resources.get(id(x)) for x in operands(node) if x.dtype is resource]
            writes, is_whole = _writes(node), self.owners[node] != SEVERAL
            if node._op.stateful == "checks":
                before += [*fence, *(x for nodes in uses.values() for x in nodes[:1] if _writes(x))]
                checks.append(node)
            elif used and None not in used and is_whole and node._op not in CONTROL:
                before += fence + checks if writes else fence
                for earlier in map(uses.__getitem__, used):
                    before += earlier if writes else [x for x in earlier[:1] if _writes(x)]
                    if writes:
                        earlier.clear()
                    earlier.append(node)
            elif writes or used or node._op.stateful:
                before += [*fence, *checks, *(each for nodes in uses.values() for each in nodes)]
                fence, checks = [node], []
                uses.clear()
            found[node] = before
        return found

    def _gap(self, first: Node, second: Node) -> int:
        return self.owners[first] != self.owners[second] or self.owners[first] == SEVERAL

    def stages(self) -> dict[Node, int]:
        """As early as possible. Then a node joins its own task's later segment if only that needs
        it, which keeps a variable's reading together with its update."""
        stages: dict[Node, int] = {}
        successors: dict[Node, list[Node]] = defaultdict(list)
        for node, before in self._predecessors().items():
            stages[node] = max((stages[x] + self._gap(x, node) for x in before), default=0)
            for each in before:
                successors[each].append(node)
        for node in reversed(self.nodes):
            if successors[node] and not any(self._gap(node, x) for x in successors[node]):
                stages[node] = min(stages[x] for x in successors[node])
        return stages

    def _device(self, node: Node) -> str | None:
        """A device that was meant for one task says nothing about another."""
        return node._device if self.owners[node] == (node._task or self.default) else None

    def plan(self) -> Plan:
        stages = self.stages()
        groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
        users: dict[int, set[tuple[int, str]]] = defaultdict(set)
        for node in self.nodes:
            groups[stages[node], self.owners[node]].append(node)
            for tensor in operands(node):
                users[id(tensor)].add((stages[node], self.owners[node]))
        for tensor in self.graph.outputs:
            users[id(tensor)].add((-1, HOME))
        steps: list[list[Any]] = [[] for _ in range(max(stages.values(), default=-1) + 1)]
        for (stage, task), nodes in groups.items():
            if task == SEVERAL:
                steps[stage] += nodes
                continue
            results = [x for node in nodes for x in node.outputs if users[id(x)] - {(stage, task)}]
            keeps = [all(user[1] not in (HOME, SEVERAL) for user in users[id(x)]) for x in results]
            placed = [(node, self._device(node)) for node in nodes]
            graph, sources = excerpt(self.graph.name, placed, results)
            steps[stage].append(Segment(task, graph, sources, results, keeps))
        return Plan(steps, self.tasks)


def _writes(node: Node) -> bool:
    return has_effects(node._op, node._attrs)


def partitioned(graph: Graph, places: Sequence[Place], default: str) -> Plan:
    """`default` is the task for nodes that ask for none."""
    return _Partition(graph, places, default).plan()
