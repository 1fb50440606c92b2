"""`tf.Graph`: a graph that stays open. A session runs only the nodes behind what it fetches."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from thalweg._core import nest
from thalweg._core.context import eagerly, state
from thalweg._core.graph import Graph, Node, has_effects
from thalweg._core.registry import Op, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import EagerTensor, Spec, SymbolicTensor, Tensor
from thalweg._formats import messages
from thalweg._formats.op_signatures import set_attr, signature_of
from thalweg._graphs.definitions import Body, Library, Step, edge_of
from thalweg._graphs.nodes import GraphNode, GraphTensor, StoredNode
from thalweg._graphs.shape_inference import infer_behind
from thalweg._state import names


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Any] = []


defaults = _Defaults()


class _Nodes(Body):
    def __init__(self) -> None:
        super().__init__((), Library(messages.FunctionDefLibrary(), "The graph"))

    def _step(self, name: str) -> Step:
        position, node = self._find(name)
        return node.as_step(position, self.library)


class _AnyGraph(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        """To a program, a traced function's graph is a `tf.Graph` too."""
        return isinstance(instance, Graph)


class OpenGraph(Graph, metaclass=_AnyGraph):
    is_open = True
    building_function = False

    def __init__(self) -> None:
        super().__init__()
        self.body = _Nodes()
        self.finalized = False
        self.inferred: dict[tuple[str, int], Any] = {}
        self._collections: dict[str, list[Any]] = defaultdict(list)
        self._controls: list[Node] = []

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Any]:
        scope = names.scoped_name("") if state.context is self else ""
        with super().as_default(), names.name_scope(scope):
            yield self

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        base = unique = names.scoped_name(name)
        while unique in self.body.nodes:
            self._names[base] += 1
            unique = f"{base}_{self._names[base]}"
        return unique

    def register(self, node: GraphNode, name: str | None = None) -> GraphNode:
        """`name` is taken exactly as it is."""
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")
        node.name = name or node.name
        node.control_inputs += self._controls
        self.body.nodes[node.name] = len(self.nodes), node
        self.nodes.append(node)
        return node

    def append(
        self, op: Op, inputs: Sequence[Tensor], attrs: dict[str, Any], specs: Sequence[Spec]
    ) -> Node:
        return self.register(GraphNode(self, op, inputs, attrs, specs))

    def store(self, op: str, inputs: Sequence[Any] = (), name: Any = None, **attrs: Any) -> Any:
        """Adds one of TensorFlow's ops that exist only in stored graphs."""
        definition, signature = messages.NodeDef(op=op), signature_of(op)
        assert signature is not None
        for key, value in attrs.items():
            set_attr(definition, key, value, signature.kinds[key])
        node = StoredNode(self, definition, self.body.library)
        node.inputs = tuple(map(self.capture, inputs))
        return self.register(node, self.unique_name(name or op))

    def placeholder(self, spec: Spec, name: Any = None) -> Tensor:
        (tensor,) = self.store(
            "Placeholder", (), name, dtype=spec.dtype, shape=TensorShape(spec.dims)
        ).outputs
        tensor._content = spec.content
        return tensor

    def _is_inlined(self, tensor: EagerTensor) -> bool:
        return tensor.dtype.is_numpy_compatible

    def build(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Calls a `tf.*` function. Its result takes its name, and waits for its effects."""
        start = len(self.nodes)
        result = function(*args, **kwargs)
        made = self.nodes[start:]
        effects = [node for node in made if has_effects(node._op, node._attrs)]
        name = kwargs.get("name")
        if result is None:
            return self.group(effects, name) if effects else None
        if not all(type(leaf) is GraphTensor for leaf in nest.flatten(result)):
            return result
        name = name if type(result) is GraphTensor else None
        if effects or (name and result.op not in made):
            result = nest.map_structure(partial(self._after, effects), result)
        # A stored node was given its name, and may have put that in its attributes.
        if name and result.op.name != names.scoped_name(name) and type(result.op) is GraphNode:
            self._rename(result.op, name)
        return result

    def _after(self, effects: Sequence[Node], tensor: Tensor) -> Any:
        with self.control_dependencies(effects):
            return raw.Identity(tensor)

    def _rename(self, node: Node, name: str) -> None:
        entry = self.body.nodes.pop(node.name)
        node.name = self.unique_name(name)
        self.body.nodes[node.name] = entry

    def _as_nodes(self, elements: Iterable[Any]) -> list[Node]:
        found = (self.as_graph_element(each) for each in elements if each is not None)
        return [each.op if isinstance(each, Tensor) else each for each in found]  # type: ignore[attr-defined]

    @contextlib.contextmanager
    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Iterator[None]:
        outer = self._controls
        self._controls = [] if control_inputs is None else outer + self._as_nodes(control_inputs)
        try:
            yield
        finally:
            self._controls = outer

    def group(self, elements: Any, name: Any = None) -> Any:
        with self.control_dependencies(nest.flatten(elements)):
            return self.store("NoOp", (), name)

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Any:
        found = obj._as_graph_element() if hasattr(obj, "_as_graph_element") else obj
        if isinstance(obj, str | bytes):
            found = self._named(obj.decode() if isinstance(obj, bytes) else obj)
        if not isinstance(found, SymbolicTensor | Node):
            raise TypeError(f"Can not convert a {type(obj).__name__} into a Tensor or Operation.")
        if found.graph is not self:
            raise ValueError(f"{found!r} is not an element of this graph.")
        if not (allow_operation if isinstance(found, Node) else allow_tensor):
            raise ValueError(
                f"{obj!r} is the wrong kind of element. A tensor's name is that of its op, a colon "
                "and a number, as in 'dense/BiasAdd:0'."
            )
        return found

    def _named(self, name: str) -> Any:
        own, index = edge_of(name)
        node = self.body.nodes.get(own, (0, None))[1]
        if node is None or (own != name and index >= len(node.outputs)):
            raise KeyError(f"The name {name!r} refers to something that is not in the graph.")
        return node if own == name else node.outputs[index]

    def get_tensor_by_name(self, name: str) -> Tensor:
        return self.as_graph_element(name, allow_operation=False)

    def get_operation_by_name(self, name: str) -> Node:
        return self.as_graph_element(name, allow_tensor=False)

    def infer_shape(self, tensor: GraphTensor) -> None:
        tensor._dims = infer_behind(self.body, tensor.edge, self.inferred)

    def new_variable(self, *args: Any, **kwargs: Any) -> Any:
        from thalweg._graphs.variables import GraphVariable

        return GraphVariable.create(self, *args, **kwargs)

    def default_session(self) -> Any:
        return defaults.sessions[-1] if defaults.sessions else None

    def finalize(self) -> None:
        self.finalized = True

    def name_scope(self, name: str | None) -> names.name_scope:
        return names.name_scope(name or "")

    def add_to_collection(self, name: str, value: Any) -> None:
        self._collections[name].append(value)

    def get_collection_ref(self, name: str) -> list[Any]:
        return self._collections[name]

    def get_collection(self, name: str, scope: str | None = None) -> list[Any]:
        items = self._collections.get(name, ())
        return [x for x in items if scope is None or re.match(scope, getattr(x, "name", ""))]

    def get_all_collection_keys(self) -> list[str]:
        return [key for key, items in self._collections.items() if items]

    def clear_collection(self, name: str) -> None:
        self._collections.pop(name, None)


_global: list[OpenGraph] = []


def default_graph() -> Any:
    """The graph that is being built, or else the one that the whole process shares."""
    if isinstance(state.context, Graph):
        return state.context
    if not _global:
        _global.append(OpenGraph())
    return _global[0]


def reset_default_graph() -> None:
    is_current = bool(_global) and state.context is _global[0]
    if isinstance(state.context, Graph) and not is_current:
        raise AssertionError("tf.reset_default_graph() cannot clear a graph that is being built.")
    with eagerly():
        _global[:] = [OpenGraph()]
    if is_current:
        state.context = _global[0]
