"""TF_Session, and loading a SavedModel into one."""

from __future__ import annotations

from typing import Any

from thalweg._capi import handles, tensors
from thalweg._capi.binding import implements
from thalweg._capi.devices import DeviceList, Options, short_names
from thalweg._capi.foreign import Pointer, ffi, fill_buffer, items, new_buffer, read_buffer
from thalweg._capi.graphs import Graph, output_of
from thalweg._capi.importing import Options as ImportOptions
from thalweg._capi.importing import add_graph_def
from thalweg._core.errors import FailedPreconditionError, NotFoundError, invalid, refuse
from thalweg._core.tensor import Tensor
from thalweg._formats import messages
from thalweg._graphs import session
from thalweg._graphs.nodes import GraphTensor, StoredNode
from thalweg._models.folder import Folder
from thalweg._models.version_1 import prepare
from thalweg._runtime.borrowing import LARGE_BYTES, borrow


@handles.opaque("TF_Session")
class Session(session.Session):
    def __init__(self, graph: Graph, options: Options | None) -> None:
        options = options or Options()
        super().__init__(options.target, graph.open, options.config)
        # As in TensorFlow, a graph that is deleted lasts as long as its sessions.
        self.config, self._owner = options.config, graph


implements("TF_NewSession")(Session)
implements("TF_CloseSession")(Session.close)
implements("TF_SessionListDevices")(lambda session: DeviceList(short_names(session.config)))
# A session sees new nodes by itself, and whatever is hot is compiled.
implements("TF_ExtendSession")(lambda session: None)
implements("TF_EnableXLACompilation")(lambda options, enable: None)
implements("TF_GetXlaAutoJitEnabled")(lambda: False)


@implements("TF_SetTarget")
def set_target(options: Options, target: str) -> None:
    options.target = target


@implements("TF_CreateConfig")
def create_config(uses_xla: bool, grows: bool, cpus: int) -> Pointer:
    config = messages.ConfigProto(device_count={"CPU": cpus}, gpu_options={"allow_growth": grows})
    return new_buffer(config)


@implements("TF_CreateRunOptions")
def create_run_options(traces: bool) -> Pointer:
    return new_buffer(messages.RunOptions(trace_level=3 * traces))


def _check_run_options(buffer: Pointer | None) -> None:
    if buffer:
        fields = read_buffer(messages.RunOptions, buffer).ListFields()
        refuse("RunOptions", **{field.name: value for field, value in fields})


def _fed(key: GraphTensor, value: Pointer) -> Tensor:
    if not value:
        raise invalid(f"the tensor for '{key.name}' is NULL.")
    is_large = value.memory.size >= LARGE_BYTES and key.dtype.is_numeric
    tensor = borrow(tensors.view_of(value)) if is_large else tensors.from_c(value)
    if tensor.dtype is not key.dtype and key.dtype.is_numpy_compatible:
        raise invalid(f"'{key.name}' is {key.dtype.name}, but was fed {tensor.dtype.name}.")
    session.check_fed_shape(key, tensor)
    return tensor


@implements("TF_SessionRun")
def run(
    own: Session,
    run_options: Any | None,
    inputs: Any | None,
    values: list[Any | None],
    outputs: Any | None,
    results: Any | None,
    count: int,
    targets: list[StoredNode],
    run_metadata: Any | None,
) -> None:
    for at in range(count):
        results[at] = ffi.NULL  # type: ignore[index]
    _check_run_options(run_options)
    if own.is_closed:
        raise FailedPreconditionError(None, None, "Session has been closed.")
    keys, wanted = (
        list(map(output_of, items(*x))) for x in ((inputs, len(values)), (outputs, count))
    )
    if any(node.graph is not own.graph for node in [x.op for x in keys + wanted] + [*targets]):
        raise invalid("an input, output or target belongs to another graph than the session's.")
    feeds = {key.edge: _fed(key, value) for key, value in zip(keys, values, strict=True)}
    if len(feeds) < len(keys):
        raise invalid("a tensor is fed more than once.")
    found = own.values(feeds, tuple(x.edge for x in wanted), tuple(x.name for x in targets))
    for at, tensor in enumerate(found):
        results[at] = tensors.to_c(tensor)  # type: ignore[index]


@implements("TF_LoadSessionFromSavedModel")
def load(
    options: Options | None,
    run_options: Any | None,
    path: str,
    tags: list[str],
    graph: Graph,
    meta_graph_buffer: Any | None,
) -> Session:
    _check_run_options(run_options)
    if graph.open.nodes:
        raise invalid("Graph is non-empty.")
    folder = Folder(path)
    try:
        meta_graph = folder.meta_graph(tags)
    except RuntimeError as error:
        raise NotFoundError(None, None, str(error)) from None
    if meta_graph_buffer:
        fill_buffer(meta_graph_buffer, meta_graph)
    # Those of the machine that it was trained on mean nothing here.
    for node in meta_graph.graph_def.node:
        node.device = ""
    add_graph_def(graph, meta_graph.graph_def, ImportOptions())
    made = Session(graph, options)
    prepare(made.program, folder, meta_graph)
    return made
