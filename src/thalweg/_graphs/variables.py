"""A variable of a `tf.Graph`. It is only nodes: each session has a value of its own for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor
from thalweg._formats import messages
from thalweg._graphs.open_graph import OpenGraph
from thalweg._state.variables import Variable, VariableAggregation, VariableSynchronization

GLOBAL, LOCAL, TRAINABLE = "variables", "local_variables", "trainable_variables"


class GraphVariable(Variable):
    """`handle` is a resource, or for a variable imported from version 1 a reference."""

    handle: Any
    initializer: Any
    initial_value: Any = None
    constraint = None
    synchronization, aggregation = VariableSynchronization.AUTO, VariableAggregation.NONE

    def __init__(self, handle: Any, *, trainable: bool) -> None:
        self.handle, self.graph, self.op = handle, handle.graph, handle.op
        self.is_resource = handle._content is not None
        self.dtype = (handle._content or handle).dtype
        self._shape = TensorShape(handle._content.dims) if self.is_resource else handle.shape
        self._shared_name = self._unique_id = handle.op.name
        self._trainable = trainable
        self._snapshot: Any = None

    @classmethod
    def create(
        cls,
        graph: OpenGraph,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: Any = None,
        import_scope: Any = None,
        constraint: Any = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
        *,
        collections: Any = None,
        **hints: Any,
    ) -> GraphVariable:
        """It has the parameters of `Variable`, and version 1's `collections`."""
        refuse("tf.Variable", variable_def=variable_def, import_scope=import_scope)
        synchronization = VariableSynchronization(synchronization)
        if trainable is None:
            trainable = synchronization is not VariableSynchronization.ON_READ
        with graph.control_dependencies(None):
            given = initial_value() if callable(initial_value) else initial_value
            first = convert(given, dtype and as_dtype(dtype))
            shape = TensorShape(first.shape if shape is None and validate_shape else shape)
            node = graph.store(
                "VarHandleOp", (), name or "Variable", dtype=first.dtype, shape=shape
            )
            node.definition.attr["shared_name"].s = node.name.encode()
            variable = cls(node.outputs[0], trainable=trainable)
            variable.synchronization = synchronization
            variable.aggregation = VariableAggregation(aggregation)
            variable.initial_value, variable.constraint = first, constraint
            variable.initializer = variable.assignment(first)
            variable._as_graph_element()
        for key in {*(collections or [GLOBAL]), *[TRAINABLE] * variable.trainable}:
            graph.add_to_collection(key, variable)
        return variable

    @classmethod
    def from_proto(cls, graph: OpenGraph, proto: Any, prefix: str) -> GraphVariable:
        variable = cls(
            graph.get_tensor_by_name(prefix + proto.variable_name), trainable=proto.trainable
        )
        variable.initializer = proto.initializer_name and graph.as_graph_element(
            prefix + proto.initializer_name.removesuffix(":0")
        )
        if proto.snapshot_name:
            variable._snapshot = graph.get_tensor_by_name(prefix + proto.snapshot_name)
        return variable

    def to_proto(self, export_scope: Any = None) -> Any:
        refuse("Variable.to_proto", export_scope=export_scope)
        return messages.VariableDef(
            variable_name=self.handle.name,
            initializer_name=self.initializer and self.initializer.name,
            snapshot_name=self._as_graph_element().name,
            is_resource=self.is_resource,
            trainable=self.trainable,
        )

    def assignment(self, value: Tensor) -> Any:
        """A node that no function's result waits for: it runs only if it is fetched."""
        op, key = ("AssignVariableOp", "dtype") if self.is_resource else ("Assign", "T")
        with self.graph.name_scope(f"{self._shared_name}/"):
            return self.graph.store(op, [self.handle, value], "Assign", **{key: self.dtype})

    @property
    def trainable(self) -> bool:
        return self._trainable

    @property
    def device(self) -> str:
        return self.op.device

    def value(self) -> Tensor:
        return super().value() if self.is_resource else raw.Identity(self.handle)

    read_value = value

    def initialized_value(self) -> Tensor:
        return self.initial_value

    def _as_graph_element(self) -> Any:
        if self._snapshot is None:
            scope = self.graph.name_scope(f"{self._shared_name}/")
            with entered(self.graph), self.graph.control_dependencies(None), scope:
                self._snapshot = self.value()
        return self._snapshot

    def _changed_by(self, change: Callable[[], Any]) -> Any:
        """What a session fetches to make the change: the new value."""
        start = len(self.graph.nodes)
        change()
        if not state.context.is_open:
            return self
        with self.graph.control_dependencies(self.graph.nodes[start:]):
            return self.value()

    def _update(self, op: Any, value: Any, read_value: bool) -> Any:
        tensor = convert(value, self.dtype)
        if self.is_resource:
            new = self._changed_by(partial(op, self.handle, tensor))
        else:
            name = op.name.removesuffix("VariableOp")
            new = self.graph.store(name, [self.handle, tensor], T=self.dtype).outputs[0]
        if read_value:
            return new
        return new.op if state.context.is_open else None

    def _scatter(self, op_name: str, indices: Any, updates: Any) -> Any:
        return self._changed_by(partial(super()._scatter, op_name, indices, updates))

    def eval(self, session: Any = None) -> Any:
        return self._as_graph_element().eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        self.initializer.run({self.initializer.inputs[1]: value}, session)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"<tf.Variable '{self.name}' shape={self._shape} dtype={self.dtype.name}>"
