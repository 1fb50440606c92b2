"""MetaGraphDefs: a graph together with its collections and its saver."""

from __future__ import annotations

import os
from typing import Any

from thalweg._core.errors import refuse
from thalweg._core.graph import Node
from thalweg._core.tensor import Tensor
from thalweg._core.version import TENSORFLOW_VERSION
from thalweg._formats import messages
from thalweg._formats.files import accessing, replacing
from thalweg._graphs.graph_defs import add_nodes, to_import, written
from thalweg._graphs.open_graph import OpenGraph, default_graph
from thalweg._graphs.variables import GraphVariable

_VARIABLE_KEYS = frozenset(
    """variables local_variables trainable_variables model_variables moving_average_variables
    metric_variables global_step concatenated_variables""".split()
)


def write_message(message: Any, path: Any, *, as_text: bool) -> None:
    with accessing(path) as name:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with replacing(name) as file:
        file.write(messages.serialize(message, as_text=as_text))


def read_either(kind: Any, path: Any) -> Any:
    """A message in binary or as text. Text holds no control characters, and binary always does."""
    with accessing(path) as name, open(name, "rb") as file:
        start = file.read(4096)
    is_text = not any(byte < 32 and byte not in b"\t\n\r" for byte in start)
    return messages.read(kind, name, as_text=is_text)


def _read_collection(graph: OpenGraph, key: str, proto: Any, prefix: str, seen: Any) -> list[Any]:
    kind = proto.WhichOneof("kind")
    values = list(getattr(proto, kind).value) if kind else []
    if kind == "node_list":
        return [graph.as_graph_element(prefix + name) for name in values]
    if kind != "bytes_list" or key not in _VARIABLE_KEYS:
        return values
    stored = [
        messages.parse(messages.VariableDef, data, f"The collection {key}") for data in values
    ]
    for each in stored:
        if each.variable_name not in seen:
            seen[each.variable_name] = GraphVariable.from_proto(graph, each, prefix)
        seen[each.variable_name]._trainable |= key == "trainable_variables"
    return [seen[each.variable_name] for each in stored]


def import_meta_graph(
    meta_graph: Any, scope: str | None = None, input_map: Any = None, place: str = "The MetaGraph"
) -> str:
    """Adds the nodes and the collections to the default graph. Returns the names' prefix."""
    graph = default_graph()
    prefix = add_nodes(graph, *to_import(meta_graph.graph_def, input_map, place), scope or "")
    seen: dict[str, GraphVariable] = {}
    for key in sorted(meta_graph.collection_def):
        found = _read_collection(graph, key, meta_graph.collection_def[key], prefix, seen)
        graph.get_collection_ref(key).extend(found)
    return prefix


def _write_collection(proto: Any, items: list[Any], ports: Any) -> None:
    for item in items:
        if isinstance(item, GraphVariable):
            proto.bytes_list.value.append(messages.serialize(item.to_proto()))
        elif isinstance(item, Tensor | Node):
            proto.node_list.value.append(ports.get(id(item), item).name)
        elif isinstance(item, str | bytes):
            proto.bytes_list.value.append(item.encode() if isinstance(item, str) else item)
        elif isinstance(item, int | float):
            (proto.int64_list if isinstance(item, int) else proto.float_list).value.append(item)
        elif hasattr(item, "type_url"):
            proto.any_list.value.append(item)


def export_meta_graph(
    filename: Any = None,
    *,
    graph: Any = None,
    saver_def: Any = None,
    collection_list: Any = None,
    as_text: bool = False,
    clear_devices: bool = False,
    clear_extraneous_savers: bool = False,
    strip_default_attrs: bool = False,
    **unbuilt: Any,
) -> Any:
    """The three flags that make a file smaller are hints, except that devices can be cleared."""
    refuse("export_meta_graph", **unbuilt)
    graph = graph or default_graph()
    graph_def, ports = written(graph)
    meta_graph = messages.MetaGraphDef(graph_def=graph_def, saver_def=saver_def)
    meta_graph.meta_info_def.tensorflow_version = TENSORFLOW_VERSION
    for node in meta_graph.graph_def.node if clear_devices else ():
        node.device = ""
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        # These describe how version 1 built its control flow, in names that may have changed.
        if key not in ("cond_context", "while_context"):
            _write_collection(meta_graph.collection_def[key], graph.get_collection(key), ports)
    if filename is not None:
        write_message(meta_graph, filename, as_text=as_text)
    return meta_graph
