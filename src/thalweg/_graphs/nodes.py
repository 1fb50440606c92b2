"""The nodes and tensors of a `tf.Graph`. A session runs them by name."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from thalweg._core import dtypes
from thalweg._core.errors import OpError, invalid
from thalweg._core.graph import Graph, Node
from thalweg._core.registry import Op, host
from thalweg._core.shapes import as_dims
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor
from thalweg._formats.op_signatures import signature_of
from thalweg._graphs.definitions import Edge, Library, Step


@host("_Stored", many="inputs", own={"inputs": None})
def stored_op(inputs: list[Tensor]) -> Tensor:
    """Stands for the op of a NodeDef, which is applied only when a session runs it."""
    raise invalid("a node that was imported into a tf.Graph has a value only in a session.")


@stored_op.gradient
def _stored_gradient(call: Any, *gradients: Any) -> Any:
    raise LookupError(
        "tf.gradients cannot pass through imported nodes. Make a function of them, with "
        "tf.compat.v1.wrap_function and `prune`, and use tf.GradientTape."
    )


class GraphTensor(SymbolicTensor):
    """As in version 1, it can be a dict's key, and `==` asks whether two are the same."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __getattr__(self, name: str) -> Any:
        """An imported tensor's shape is worked out only if it is asked for."""
        if name != "_dims":
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        self.graph.infer_shape(self)  # type: ignore[attr-defined]
        return self._dims

    @property
    def edge(self) -> Edge:
        return self.op.name, self.value_index

    def consumers(self) -> list[Node]:
        return [node for node in self.graph.nodes if any(x is self for x in node.inputs)]

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return self.op._session(session).run(self, feed_dict)  # type: ignore[attr-defined]


class GraphNode(Node):
    """A node that the program itself made."""

    def __init__(
        self,
        graph: Graph,
        op: Op,
        inputs: Sequence[Any],
        attrs: dict[str, Any],
        specs: Sequence[Spec],
    ) -> None:
        super().__init__(graph, op, inputs, attrs, ())
        self.outputs = [GraphTensor(spec, self, index) for index, spec in enumerate(specs)]
        self.control_inputs: list[Node] = []

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    @property
    def node_def(self) -> Any:
        return next(node for node in self.graph.as_graph_def().node if node.name == self.name)

    def _session(self, given: Any) -> Any:
        if session := given or self.graph.default_session():  # type: ignore[attr-defined]
            return session
        raise ValueError("There is no default session. Pass `session`, or use `with Session():`.")

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        self._session(session).run(self, feed_dict)

    def as_step(self, position: int, library: Library) -> Step:
        edges = [(x.op.name, x.value_index) for x in self.inputs]  # type: ignore[attr-defined]
        controls = [node.name for node in self.control_inputs]
        return Step(self.name, self.type, edges, controls, position, self, library)


class StoredNode(GraphNode):
    """A node that is a NodeDef. Its own `inputs` count, and not those that the NodeDef names."""

    def __init__(self, graph: Graph, definition: Any, library: Library, outputs: int = 1) -> None:
        """An op that TensorFlow does not define is given `outputs` results."""
        self.definition, self.library = definition, library
        super().__init__(graph, stored_op, (), {}, ())
        signature = signature_of(definition.op)
        try:
            self.attrs = signature.attrs_of(definition) if signature else {}
            types = signature.output_dtypes(self.attrs) if signature else None
        except (OpError, TypeError):
            # It is refused only if it has to run.
            self.attrs, types = {}, None
        if types is None:
            types = self._unknown_types(outputs)
        self.outputs = [self._output(index, dtype) for index, dtype in enumerate(types)]

    def _unknown_types(self, count: int) -> list[dtypes.DType]:
        if self.type in self.library:
            numbers = [x.type for x in self.library.definitions[self.type].signature.output_arg]
        else:
            stated = (self.definition.attr.get(name) for name in ("T", "dtype", "out_type"))
            numbers = [next((value.type for value in stated if value), 0)] * count
        return [dtypes._BY_KEY.get(number, dtypes.float32) for number in numbers]

    def _output(self, index: int, dtype: dtypes.DType) -> GraphTensor:
        tensor = GraphTensor(Spec(dtype, None), self, index)
        if self.type == "VarHandleOp" and self.attrs:
            tensor._dims, tensor._content = (
                (),
                Spec(self.attrs["dtype"], as_dims(self.attrs["shape"])),
            )
        elif self.type.startswith(("Placeholder", "VariableV2")) and self.attrs:
            tensor._dims = as_dims(self.attrs["shape"])
        else:
            del tensor._dims
        return tensor

    @property
    def type(self) -> str:
        return self.definition.op

    @property
    def device(self) -> str:
        return self.definition.device

    @property
    def node_def(self) -> Any:
        copy = deepcopy(self.definition)
        copy.name = self.name
        copy.input[:] = [x.name.removesuffix(":0") for x in self.inputs]  # type: ignore[attr-defined]
        copy.input.extend(f"^{node.name}" for node in self.control_inputs)
        return copy

    def get_attr(self, name: str) -> Any:
        if name not in self.attrs:
            return super().get_attr(name)
        value = self.attrs[name]
        if name == "value":
            return self.definition.attr[name].tensor
        return list(value) if isinstance(value, tuple) else value

    def as_step(self, position: int, library: Library) -> Step:
        step = super().as_step(position, self.library)
        step.node = self.definition
        return step
