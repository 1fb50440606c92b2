"""TF_Graph: adding nodes, and looking at them."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence
from typing import Any

from thalweg._capi import handles, op_defs, tensors
from thalweg._capi.attributes import add_defaults
from thalweg._capi.binding import STRUCTS, implements
from thalweg._capi.foreign import Pointer, ffi, fill, fill_buffer, items
from thalweg._core.errors import NotFoundError, OpError, OutOfRangeError, invalid
from thalweg._core.tensor import Spec
from thalweg._formats import messages
from thalweg._graphs.definitions import Step, closure, predecessors
from thalweg._graphs.nodes import GraphTensor, StoredNode
from thalweg._graphs.open_graph import OpenGraph
from thalweg._graphs.program import Program
from thalweg._graphs.shape_inference import check_shapes
from thalweg._graphs.writer import new_graph_def

_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
handles.opaque("TF_Operation")(StoredNode)


@handles.opaque("TF_Graph")
class Graph:
    """C's view of a `tf.Graph`, all of whose nodes are stored ones."""

    def __init__(self) -> None:
        self.open = OpenGraph()
        self.body, self.library = self.open.body, self.open.body.library
        self.library.keeps_devices = True
        self.lock = threading.RLock()

    def spec_of(self, tensor: GraphTensor) -> Spec:
        dims, known = tensor._dims, self.open.inferred.get(tensor.edge)
        return (
            known._replace(dims=dims) if known else Spec(tensor.dtype, dims, None, tensor._content)
        )

    def own(self, elements: Sequence[Any]) -> Any:
        return list(map(self.open.as_graph_element, elements))

    def add(
        self, definition: Any, groups: Sequence[Sequence[Any]], controls: Sequence[Any] = ()
    ) -> StoredNode:
        """`groups` has the inputs of each argument."""
        signature = op_defs.signature_in(self.library, definition.op)
        inputs = self.own([tensor for group in groups for tensor in group])
        op_defs.imply(definition, signature, [[x.dtype for x in group] for group in groups])
        add_defaults(definition)
        op_defs.checked_attrs(definition, signature, [tensor.dtype for tensor in inputs])
        node = StoredNode(self.open, definition, self.library)
        node.inputs, node.control_inputs = tuple(inputs), self.own(controls)
        with self.lock:
            if not _NODE_NAME.fullmatch(definition.name):
                raise invalid(f"'{definition.name}' cannot be a node's name.")
            if definition.name in self.body.nodes:
                raise invalid(f"Duplicate node name in graph: '{definition.name}'")
            step = Step(definition.name, definition.op, [], [], 0, definition, self.library)
            check_shapes(step, list(map(self.spec_of, inputs)))
            self.open.register(node, definition.name)
        return node


def output_of(struct: Any) -> GraphTensor:
    node = handles.find(struct.oper, "TF_Operation", "a TF_Output's `oper`")
    if not 0 <= struct.index < len(node.outputs):
        reason = (
            f"Node '{node.name}' has {len(node.outputs)} outputs, and no output {struct.index}."
        )
        raise OutOfRangeError(None, None, reason)
    return node.outputs[struct.index]


def _input_of(struct: Any) -> GraphTensor:
    node = handles.find(struct.oper, "TF_Operation", "a TF_Input's `oper`")
    return node.inputs[struct.index if struct.index >= 0 else len(node.inputs)]


def as_struct(tensor: Any) -> tuple[Pointer, int]:
    return handles.lend(tensor.op), tensor.value_index


STRUCTS["TF_Output"] = (output_of, as_struct)
STRUCTS["TF_Input"] = (_input_of, as_struct)
implements("TF_NewGraph")(lambda: Graph())


@handles.opaque("TF_OperationDescription")
class Description:
    # The first error of a call that has no status.
    postponed: OpError | None = None

    def __init__(self, graph: Graph, op: str, name: str) -> None:
        self.graph, self.definition = graph, messages.NodeDef(name=name, op=op)
        self.groups: list[list[GraphTensor]] = []
        self.controls: list[StoredNode] = []


implements("TF_NewOperation", "TF_NewOperationLocked")(Description)


@implements("TF_SetDevice")
def set_device(description: Description, device: str) -> None:
    description.definition.device = device


@implements("TF_AddInput")
def add_input(description: Description, tensor: GraphTensor) -> None:
    description.groups.append([tensor])


@implements("TF_AddInputList")
def add_inputs(description: Description, inputs: list[GraphTensor]) -> None:
    description.groups.append(inputs)


@implements("TF_AddControlInput")
def add_control(description: Description, node: StoredNode) -> None:
    description.controls.append(node)


@implements("TF_ColocateWith")
def colocate(description: Description, node: StoredNode) -> None:
    description.definition.attr["_class"].list.s.append(f"loc:@{node.name}".encode())
    description.definition.device = description.definition.device or node.device


@implements("TF_FinishOperation", "TF_FinishOperationLocked", lends=True)
def finish(description: Description) -> StoredNode:
    handles.release(description)
    if description.postponed:
        raise description.postponed
    try:
        return description.graph.add(
            description.definition, description.groups, description.controls
        )
    except NotFoundError as error:
        raise invalid(error.message) from None


def _consumers(tensor: GraphTensor) -> list[tuple[Pointer, int]]:
    uses = ((node, at) for node in tensor.consumers() for at in range(len(node.inputs)))
    return [(handles.lend(node), at) for node, at in uses if node.inputs[at] is tensor]


def _followers(node: StoredNode) -> list[Any]:
    return [other for other in node.graph.nodes if node in other.control_inputs]  # type: ignore[attr-defined]


_QUESTIONS: dict[str, Any] = {
    "Name": lambda node: node.name,
    "OpType": lambda node: node.type,
    "Device": lambda node: node.device,
    "NumOutputs": lambda node: len(node.outputs),
    "NumInputs": lambda node: len(node.inputs),
    "NumControlInputs": lambda node: len(node.control_inputs),
    "NumControlOutputs": lambda node: len(_followers(node)),
    "OutputType": lambda tensor: tensor.dtype._enum,
    "InputType": lambda tensor: tensor.dtype._enum,
    "Input": lambda tensor: tensor,
    "OutputNumConsumers": lambda tensor: len(_consumers(tensor)),
    "AllInputs": lambda node, into, room: fill(into, map(as_struct, node.inputs), room),
    "OutputConsumers": lambda tensor, into, room: fill(into, _consumers(tensor), room),
    "GetControlInputs": lambda x, into, room: fill(into, map(handles.lend, x.control_inputs), room),
    "GetControlOutputs": lambda x, into, room: fill(into, map(handles.lend, _followers(x)), room),
    "ToNodeDef": lambda node, buffer: fill_buffer(buffer, node.node_def),
}
for _name, _answer in _QUESTIONS.items():
    implements(f"TF_Operation{_name}")(_answer)


@implements("TF_OperationInputListLength")
def input_list_length(node: StoredNode, name: str) -> int:
    signature = op_defs.signature_in(node.library, node.type)
    return op_defs.list_length(signature.inputs, name, node.attrs)


@implements("TF_OperationOutputListLength")
def output_list_length(node: StoredNode, name: str) -> int:
    signature = op_defs.signature_in(node.library, node.type)
    return op_defs.list_length(signature.outputs, name, node.attrs)


@implements("TF_GraphOperationByName", lends=True)
def node_named(graph: Graph, name: str) -> StoredNode | None:
    return graph.body.nodes.get(name, (0, None))[1]


@implements("TF_GraphNextOperation", lends=True)
def next_node(graph: Graph, position: Pointer) -> Any:
    if position[0] >= len(graph.open.nodes):
        return None
    position[0] += 1
    return graph.open.nodes[position[0] - 1]


@implements("TF_GraphSetTensorShape")
def set_shape(graph: Graph, tensor: GraphTensor, dims: Any | None, rank: int) -> None:
    tensor.set_shape(None if rank < 0 else [None if n < 0 else n for n in items(dims, rank)])
    if tensor.edge in graph.open.inferred:
        graph.open.inferred[tensor.edge] = graph.spec_of(tensor)


@implements("TF_GraphGetTensorNumDims")
def rank_of(graph: Graph, tensor: GraphTensor) -> int:
    return -1 if tensor.ndim is None else tensor.ndim


@implements("TF_GraphGetTensorShape")
def get_shape(graph: Graph, tensor: GraphTensor, dims: Any | None, rank: int) -> None:
    if rank != rank_of(graph, tensor):
        raise invalid(f"Expected rank is {rank} but actual rank is {rank_of(graph, tensor)}")
    if rank > 0:
        fill(dims, (-1 if size is None else size for size in tensor.shape), rank)


@implements("TF_GraphToGraphDef")
def to_graph_def(graph: Graph, buffer: Pointer) -> None:
    proto = new_graph_def()
    proto.node.extend(node.node_def for node in list(graph.open.nodes))  # type: ignore[attr-defined]
    proto.library.function.extend(graph.library.definitions.values())
    fill_buffer(buffer, proto)


@implements("TF_GraphVersions")
def versions(graph: Graph, buffer: Pointer) -> None:
    fill_buffer(buffer, new_graph_def().versions)


@implements("TF_GraphGetOpDef", "TF_LookUpOpDef")
def get_op_def(owner: Any, name: str, buffer: Pointer) -> None:
    fill_buffer(buffer, op_defs.op_def(owner.library, name))


@implements("TF_TryEvaluateConstant")
def try_evaluate(graph: Graph, tensor: GraphTensor, result: Pointer) -> bool:
    result[0] = ffi.NULL
    if (known := graph.spec_of(tensor).value) is not None and known.dtype != object:
        result[0] = tensors.array_to_c(known, tensor.dtype)
        return True
    for step in closure(graph.body, [tensor.op.name], lambda step: predecessors(step, ())):
        if (
            step.op.startswith("Placeholder")
            or op_defs.signature_in(step.library, step.op).is_stateful
        ):
            return False
    result[0] = tensors.to_c(*Program(graph.body).run_once({}, [tensor.edge], []))
    return True
