"""TF_InitGraph: a plugin rewrites each function, as a GraphDef, before it first runs."""

from __future__ import annotations

import warnings
from copy import deepcopy
from functools import cached_property
from typing import Any

from thalweg._capi import graphs, handles, importing
from thalweg._capi.binding import implements
from thalweg._capi.foreign import (
    Pointer,
    ffi,
    fill_buffer,
    fill_texts,
    items,
    native,
    new_buffer,
    read_buffer,
)
from thalweg._capi.plugins.structs import Struct, call
from thalweg._core.errors import NotBuiltError, OpError
from thalweg._core.graph import Graph
from thalweg._core.tensor import Tensor, spec_of
from thalweg._formats import messages
from thalweg._formats.tensors import shape_proto, tensor_proto
from thalweg._graphs.definitions import Library, body_of, edge_of
from thalweg._graphs.evaluation import Run
from thalweg._graphs.export import GraphExport, seeds_of
from thalweg._graphs.resources import Resources
from thalweg._graphs.writer import Functions, Writer, new_graph_def

_optimizers: dict[str, Struct] = {}


def register(initialise: Pointer) -> None:
    optimizer, configs = Struct("TP_Optimizer"), Struct("TP_OptimizerConfigs")
    wish = Struct("TP_OptimizerRegistrationParams", optimizer=optimizer, optimizer_configs=configs)
    call(initialise, "TF_InitGraph", wish)
    wish.require("device_type")
    optimizer.require("optimize_func")
    _optimizers[wish.text("device_type")] = optimizer


@handles.opaque("TF_GrapplerItem")
class Item:
    def __init__(self, graph: Graph, device: str) -> None:
        self.proto = new_graph_def()
        writer = Writer(self.proto.node)
        ports = [writer.one("Placeholder", dtype=x.dtype, shape=x.shape) for x in graph.inputs]
        results = GraphExport(writer, Functions(self.proto.library)).graph(graph, ports)
        self.feeds = [port.node for port in ports]
        self.fetches = [writer.one("Identity", port).node for port in results]
        self.effects = writer.effects
        for node in self.proto.node:
            node.device = device

    @cached_property
    def graph(self) -> graphs.Graph:
        made = graphs.Graph()
        importing.add_graph_def(made, deepcopy(self.proto), importing.Options())
        return made


def _rewritten(optimizer: Struct, item: Item) -> Any:
    create, destroy = optimizer.get("create_func"), optimizer.get("destroy_func")
    made = new_buffer(item.proto), native().TF_NewBuffer()
    before, after = (ffi.gc(buffer, native().TF_DeleteBuffer) for buffer in made)
    own = create() if create else ffi.NULL
    try:
        optimizer.call("optimize_func", own, before, handles.lend(item), after)
    finally:
        if destroy:
            destroy(own)
    return read_buffer(messages.GraphDef, after)


def _traced(graph: Graph, item: Item, proto: Any) -> Graph:
    def body(*inputs: Tensor) -> list[Tensor]:
        given = dict(zip(map(edge_of, item.feeds), inputs, strict=True))
        stored, edges = body_of(proto, "The rewritten graph"), list(map(edge_of, item.fetches))
        return Run(Resources()).fetch(stored, given, edges, item.effects)

    return Graph.trace(graph.name, body, list(map(spec_of, graph.inputs)))


def optimised(graph: Graph, device_type: str, device: str) -> Graph:
    """The new graph's parameters are all of the old one's inputs."""
    # In a GraphDef, a random op would lose its place in its stream.
    if device_type not in _optimizers or any(map(seeds_of, graph.captured)):
        return graph
    try:
        item = Item(graph, device)
    except NotBuiltError:
        return graph
    try:
        proto = _rewritten(_optimizers[device_type], item)
        return _traced(graph, item, proto) if proto.node and proto != item.proto else graph
    except OpError as error:
        warnings.warn(f"'{graph.name}' runs as it was traced. {error}", stacklevel=2)
        return graph


def _listing(title: str, names_of: Any) -> None:
    @implements(f"TF_Get{title}ListSize")
    def size(item: Item, count: Pointer, storage_size: Pointer) -> None:
        count[0], storage_size[0] = len(names_of(item)), sum(map(len, names_of(item)))

    @implements(f"TF_Get{title}List")
    def names(
        item: Item,
        starts: Any | None,
        sizes: Any | None,
        count: int,
        storage: Any | None,
        room: int,
    ) -> None:
        texts = [name.encode() for name in names_of(item)[: max(count, 0)]]
        fill_texts(texts, starts, sizes, storage, room)


_listing("FetchNodes", lambda item: item.fetches + item.effects)
_listing("NodesToPreserve", lambda item: item.feeds + item.fetches + item.effects)


@handles.opaque("TF_GraphProperties")
class Properties:
    def __init__(self, item: Item) -> None:
        self.item, self.with_values = item, {"inputs": False, "outputs": False}

    def of(self, name: str, side: str) -> list[Any]:
        graph, found = self.item.graph, []
        for tensor in getattr(graph.body.nodes[name][1], side) if name in graph.body.nodes else ():
            found.append(
                messages.TensorProperties(dtype=tensor.dtype._enum, shape=shape_proto(tensor.shape))
            )
            if self.with_values[side] and tensor.op.type == "Const":
                found[-1].value.CopyFrom(tensor_proto(tensor.op.attrs["value"], tensor.dtype))
        return found


implements("TF_NewGraphProperties")(Properties)


@implements("TF_InferStatically")
def infer(properties: Properties, trusts: bool, is_bold: bool, inputs: bool, outputs: bool) -> None:
    properties.with_values = {"inputs": inputs, "outputs": outputs}


def _properties(title: str, side: str) -> None:
    @implements(f"TF_Get{title}PropertiesListSize")
    def size(properties: Properties, name: str, count: Pointer) -> None:
        count[0] = len(properties.of(name, side))

    @implements(f"TF_Get{title}PropertiesList")
    def contents(properties: Properties, name: str, buffers: Any | None, count: int) -> None:
        for buffer, found in zip(items(buffers, count), properties.of(name, side), strict=False):
            fill_buffer(buffer, found)


_properties("Input", "inputs")
_properties("Output", "outputs")


@handles.opaque("TF_FunctionLibraryDefinition")
class FunctionLibrary:
    def __init__(self, buffer: Pointer) -> None:
        self.library = Library(read_buffer(messages.GraphDef, buffer).library, "The graph")


implements("TF_NewFunctionLibraryDefinition")(FunctionLibrary)
