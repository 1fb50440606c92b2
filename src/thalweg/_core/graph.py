"""Graphs of TensorFlow's ops, as tracing records them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import Context, entered, placed_on, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType
from thalweg._core.errors import InvalidArgumentError, locate
from thalweg._core.inference import infer
from thalweg._core.registry import Op, apply, raw
from thalweg._core.source import user_source
from thalweg._core.tensor import Array, EagerTensor, Spec, SymbolicTensor, Tensor, spec_of

# Tensors compare by element, so tables of them are keyed by `id`.
Values = dict[int, Tensor]


class Node:
    """An op applied in a graph. Users know it as `tf.Operation`."""

    def __init__(
        self,
        graph: Graph,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: dict[str, Any],
        specs: Sequence[Spec],
    ) -> None:
        self.graph = graph
        self.name = graph.unique_name(op.name)
        self.inputs = tuple(inputs)
        self.outputs = [SymbolicTensor(spec, self, index) for index, spec in enumerate(specs)]
        self._op = op
        self._attrs = attrs
        self._source = state.source or user_source()
        self._device, self._task = state.device, state.task

    @property
    def device(self) -> str:
        return (self._task or "") + (f"/device:{self._device}" if self._device else "")

    @property
    def type(self) -> str:
        return self._op.name

    def get_attr(self, name: str) -> Any:
        if name not in self._attrs:
            raise ValueError(f"Operation '{self.name}' has no attr named '{name}'.")
        return self._attrs[name]

    def __repr__(self) -> str:
        return f"<tf.Operation '{self.name}' type={self.type}>"


class Closure:
    """An attribute that refers to its graph's tensors, and so follows them through a replay."""

    def rebound(self, values: Values) -> Closure:
        raise NotImplementedError


def subgraphs(attrs: dict[str, Any]) -> list[Graph]:
    return [value for value in attrs.values() if isinstance(value, Graph)]


def has_effects(op: Op, attrs: dict[str, Any]) -> bool:
    is_own = op.stateful in ("writes", "checks")
    return is_own or any(graph.has_effects for graph in subgraphs(attrs))


def writes_state(op: Op, attrs: dict[str, Any]) -> bool:
    inner = (node for graph in subgraphs(attrs) for node in graph.nodes)
    return op.stateful == "writes" or any(writes_state(node._op, node._attrs) for node in inner)


def replay_node(node: Node, values: Values) -> None:
    """Applies a node's op in the current context, and adds its results to `values`."""
    attrs = node._attrs
    for name, attr in attrs.items():
        if isinstance(attr, Closure):
            attrs = attrs | {name: attr.rebound(values)}
    saved = state.source, state.device, state.task
    state.source, state.device = node._source, node._device or state.device
    state.task = node._task or state.task
    try:
        outputs = state.context.substitute(node, values)
        if outputs is None:
            outputs = apply(node._op, [values[id(tensor)] for tensor in node.inputs], attrs)
    finally:
        state.source, state.device, state.task = saved
    for original, output in zip(node.outputs, outputs, strict=True):
        if isinstance(state.context, Graph) and original._dims is not None:
            output.set_shape(original.shape)
        values[id(original)] = output


class Graph(Context):
    """Nodes in program order. Tensors from outside are captured, and become further inputs."""

    # `_api/framework.py` supplies this.
    as_graph_def: Any

    def __init__(self, name: str = "graph", parent: Context | None = None) -> None:
        self.name = name
        self.parent: Context | None = parent or state.context
        self.nodes: list[Node] = []
        self.parameters: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.captured: list[Tensor] = []
        # The arguments of the call being traced, from which variables may be initialised.
        self.examples: Values = {}
        self.variables_created = 0
        # What higher layers derive from the finished graph: its executor and its gradients.
        self.derived: dict[Any, Any] = {}
        self._stand_ins: Values = {}
        self._names: Counter[str] = Counter()

    @classmethod
    def trace(
        cls, name: str, function: Callable[..., Sequence[Tensor]], specs: Sequence[Spec]
    ) -> Graph:
        graph = cls(name)
        with graph.as_default():
            graph.finish(function(*[graph.add_parameter(spec) for spec in specs]))
        return graph

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        # A node that asks for no device runs wherever its graph is called.
        with entered(self), placed_on(None):
            yield self

    @property
    def inputs(self) -> list[Tensor]:
        return self.parameters + [self._stand_ins[id(tensor)] for tensor in self.captured]

    def get_operations(self) -> list[Node]:
        return list(self.nodes)

    def unique_name(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name] - 1}"

    def placeholder(self, spec: Spec) -> Tensor:
        return Node(self, raw.Placeholder, (), {}, [spec]).outputs[0]

    def add_parameter(self, spec: Spec) -> Tensor:
        self.parameters.append(self.placeholder(spec))
        return self.parameters[-1]

    def constant(self, array: Array, dtype: DType) -> Tensor:
        attrs = {"value": array, "dtype": dtype}
        return self.append(raw.Const, (), attrs, [Spec(dtype, array.shape, array)]).outputs[0]

    def append(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], specs: Sequence[Spec]
    ) -> Node:
        self.nodes.append(Node(self, op, inputs, attrs, specs))
        return self.nodes[-1]

    def capture(self, tensor: Tensor) -> Tensor:
        """The tensor of this graph that stands for `tensor`."""
        if id(tensor) in self._stand_ins:
            return self._stand_ins[id(tensor)]
        if isinstance(tensor, SymbolicTensor):
            if tensor.graph is self:
                return tensor
            if not self._is_inside(tensor.graph):
                raise out_of_scope(tensor)
        elif isinstance(tensor, EagerTensor) and self._is_inlined(tensor):
            return self.constant(tensor._value, tensor.dtype)
        self.captured.append(tensor)
        value = tensor._value if isinstance(tensor, SymbolicTensor) else None
        self._stand_ins[id(tensor)] = self.placeholder(spec_of(tensor)._replace(value=value))
        return self._stand_ins[id(tensor)]

    def _is_inlined(self, tensor: EagerTensor) -> bool:
        return tensor.dtype in _WITHOUT_GRADIENT and tensor._asset is None

    def _is_inside(self, other: Graph) -> bool:
        parent = self.parent
        return parent is other or (isinstance(parent, Graph) and parent._is_inside(other))

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        tensors = [self.capture(convert(value, hint=_static_type(value))) for value in inputs]
        try:
            specs = infer(op, tensors, attrs)
        except InvalidArgumentError as error:
            locate(error, op.name, state.source or user_source())
            raise error._while_tracing(error.message) from None
        return list(self.append(op, tensors, attrs, specs).outputs)

    def finish(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = [self.capture(tensor) for tensor in outputs]

    @cached_property
    def has_effects(self) -> bool:
        return any(has_effects(node._op, node._attrs) for node in self.nodes)

    @cached_property
    def live_nodes(self) -> list[Node]:
        """The nodes that a call must run: those with effects, and what they or outputs need."""
        return self.nodes_behind(self.outputs, with_effects=True)

    def nodes_behind(self, tensors: Sequence[Tensor], *, with_effects: bool) -> list[Node]:
        needed = set(map(id, tensors))
        kept = []
        for node in reversed(self.nodes):
            is_used = not needed.isdisjoint(map(id, node.outputs))
            if is_used or (with_effects and has_effects(node._op, node._attrs)):
                needed.update(map(id, node.inputs))
                kept.append(node)
        return kept[::-1]

    def bind(self, inputs: Sequence[Tensor]) -> Values:
        """Maps the graph's inputs, and the outer tensors that some stand for, to `inputs`."""
        outer = zip(map(id, self.captured), inputs[len(self.parameters) :], strict=True)
        return dict(outer) | dict(zip(map(id, self.inputs), inputs, strict=True))

    def replay(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Applies the nodes in the current context."""
        values = self.bind(inputs)
        # A custom gradient may refer to any node, so only execution leaves out the dead ones.
        for node in self.nodes if isinstance(state.context, Graph) else self.live_nodes:
            replay_node(node, values)
        return [values[id(tensor)] for tensor in self.outputs]


_WITHOUT_GRADIENT = dtypes.INTEGERS | {dtypes.bool_, dtypes.string}


def _static_type(value: Any) -> DType | None:
    """An empty tuple would otherwise become a float tensor."""
    return dtypes.int32 if isinstance(value, tuple) and not value else None


def share_captures(*graphs: Graph) -> list[Tensor]:
    """Makes the graphs capture the same tensors in the same order, and returns those."""
    union = list({id(tensor): tensor for graph in graphs for tensor in graph.captured}.values())
    for graph in graphs:
        for tensor in union:
            Graph.capture(graph, tensor)
        graph.captured = list(union)
    return union


def out_of_scope(tensor: SymbolicTensor) -> TypeError:
    return TypeError(
        f"{tensor!r} is out of scope: it belongs to the traced graph '{tensor.graph.name}'. Return "
        f"it from there, or keep it in a tf.Variable. It was made at\n  {tensor.op._source}"
    )
