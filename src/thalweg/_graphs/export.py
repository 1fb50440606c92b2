"""Writes a traced graph as TensorFlow's nodes. `export_rules` has the ops whose form differs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from thalweg._core import dtypes
from thalweg._core.errors import NotBuiltError
from thalweg._core.graph import Graph, Node, has_effects, subgraphs
from thalweg._core.loading import import_package
from thalweg._core.tensor import Spec, Tensor, spec_of
from thalweg._formats.op_signatures import set_attr, signature_of
from thalweg._graphs.operations import is_storable
from thalweg._graphs.writer import Functions, Parameter, Port, Writer
from thalweg._state import seeds


class Seeds(NamedTuple):
    """Stands for a random stream's position, which TensorFlow's ops keep to themselves."""

    seed: int
    seed2: int


def seeds_of(tensor: Tensor) -> Seeds | None:
    pair = seeds.seeds_of(tensor)
    return pair and Seeds(*pair)


class Site:
    """One node, as its rule sees it."""

    def __init__(self, owner: GraphExport, node: Node, after: Sequence[str]) -> None:
        self.owner, self.writer = owner, owner.writer
        self.node, self.attrs = node, node._attrs
        self.name = owner.name_for(node)
        self._after = after

    @property
    def inputs(self) -> list[Any]:
        return [self.owner.ports.get(id(tensor)) for tensor in self.node.inputs]

    def emit(self, op: str, *inputs: Any, **attrs: Any) -> list[Port]:
        """Writes the node that takes this one's name, and its place among the effects."""
        attrs.setdefault("results", [x.dtype for x in self.node.outputs])
        given = {name: value for name, value in attrs.items() if value is not None}
        return self.writer.add(op, *inputs, named=self.name, after=self._after, **given)


Rule = Callable[[Site], Sequence[Any]]
_Rule = TypeVar("_Rule", bound=Rule)
_RULES: dict[str, Rule] = {}
# Given a stream's position, each of these is the op that has a stream of its own.
STATEFUL_TWINS = {
    "StatelessRandomUniformV2": "RandomUniform",
    "StatelessRandomUniformIntV2": "RandomUniformInt",
    "StatelessRandomNormalV2": "RandomStandardNormal",
    "StatelessTruncatedNormalV2": "TruncatedNormal",
    "StatelessShuffle": "RandomShuffle",
}


def saved_by(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def is_saved_as_it_is(name: str) -> bool:
    """Whether an op has the same form here as in TensorFlow."""
    import_package("thalweg._graphs.export_rules")
    return is_storable(name) and (name not in _RULES or name in STATEFUL_TWINS)


def as_it_is(site: Site) -> list[Port]:
    node, signature = site.node, signature_of(site.node.type)
    if signature is None or not is_storable(node.type):
        advice = f"Keep it out of the functions that are saved. It is from\n  {node._source}"
        raise NotBuiltError(f"Saving the op {node.type}", advice)
    ports = site.emit(node.type, *node._op.group(site.inputs), **site.attrs)
    if len(ports) == len(node.outputs) > 0:
        set_attr(
            site.writer.nodes[-1], "_output_shapes", [x.shape for x in node.outputs], "list(shape)"
        )
    return ports


def _touches_state(node: Node) -> bool:
    inner = (each for graph in subgraphs(node._attrs) for each in graph.live_nodes)
    return bool(node._op.stateful) or any(map(_touches_state, inner))


class GraphExport:
    """
    Attributes:
        ports: What each tensor has become, by its `id`.
        streams: The seeds of each random stream's handle, position and counter.
        gradients: The label of each node whose custom gradient is saved. None if none is to be.
    """

    def __init__(
        self, writer: Writer, functions: Functions, gradients: dict[Node, str] | None = None
    ) -> None:
        import_package("thalweg._graphs.export_rules")
        self.writer, self.functions, self.gradients = writer, functions, gradients
        self.ports: dict[int, Any] = {}
        self.streams: dict[int, Seeds] = {}

    def name_for(self, node: Node) -> str:
        return self.writer.names.unique(node.name)

    def bind(self, tensors: Iterable[Tensor], ports: Iterable[Any]) -> None:
        for tensor, port in zip(tensors, ports, strict=True):
            self.ports[id(tensor)] = port
            if isinstance(port, Seeds):
                self.streams[id(tensor)] = port

    def _inputs_needed(self, node: Node) -> Sequence[Tensor]:
        if node.type in STATEFUL_TWINS and id(node.inputs[2]) in self.streams:
            return node.inputs[:1] + node.inputs[4:]
        return node.inputs

    def follow_streams(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.type in ("ReadVariableOp", "Pack") and id(node.inputs[0]) in self.streams:
                self.streams[id(node.outputs[0])] = self.streams[id(node.inputs[0])]

    def moves_stream(self, node: Node) -> bool:
        return node.type == "AssignAddVariableOp" and id(node.inputs[0]) in self.streams

    def _needed(self, graph: Graph, kept: Sequence[Tensor]) -> list[Node]:
        self.follow_streams(graph.nodes)
        wanted, nodes = set(map(id, [*graph.outputs, *kept])), []
        for node in reversed(graph.nodes):
            must_run = has_effects(node._op, node._attrs) and not self.moves_stream(node)
            if must_run or not wanted.isdisjoint(map(id, node.outputs)):
                wanted.update(map(id, self._inputs_needed(node)))
                nodes.append(node)
        return nodes[::-1]

    def graph(self, graph: Graph, inputs: Sequence[Any], kept: Sequence[Tensor] = ()) -> list[Port]:
        """Writes what the outputs and `kept` need. Edges keep effects in the program's order."""
        self.bind(graph.inputs, inputs)
        last_write: list[str] = []
        reads: list[str] = []
        for node in self._needed(graph, kept):
            is_write, is_stateful = has_effects(node._op, node._attrs), _touches_state(node)
            name = self.node(node, last_write + reads * is_write if is_stateful else [])
            self.writer.is_stateful |= is_stateful
            if is_write:
                last_write, reads = [name], []
            elif is_stateful:
                reads.append(name)
        self.writer.effects += last_write
        return [self.ports[id(tensor)] for tensor in graph.outputs]

    def node(self, node: Node, after: Sequence[str]) -> str:
        site = Site(self, node, after)
        ports = _RULES.get(node.type, as_it_is)(site)
        for tensor, port in zip(node.outputs, ports[: len(node.outputs)], strict=True):
            self.ports[id(tensor)] = self.writer.cast(port, tensor.dtype)
        return site.name

    def inner(self, writer: Writer) -> GraphExport:
        """For a branch or a loop's body, whose custom gradients TensorFlow could not load."""
        return GraphExport(writer, self.functions, None if self.gradients is None else {})


def parameter_for(tensor: Tensor, dtype: dtypes.DType, name: str = "") -> Parameter:
    """A table is a variant here, and a resource in TensorFlow."""
    spec: Spec = spec_of(tensor)._replace(dtype=dtype)
    return Parameter(name or getattr(tensor, "name", "captured").removesuffix(":0"), spec)


def with_seeds(inputs: Sequence[Any], ports: Iterable[Port]) -> list[Any]:
    """`inputs`, with `ports` in place of those that are not seeds."""
    remaining = iter(ports)
    return [x if isinstance(x, Seeds) else next(remaining) for x in inputs]
