"""SavedModels that are one graph and no objects, as version 1 wrote them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from thalweg._formats import messages
from thalweg._graphs.definitions import body_of, edge_of
from thalweg._graphs.functions import LoadedFunction
from thalweg._graphs.program import Program
from thalweg._graphs.structures import read_tensor_info
from thalweg._models.folder import Folder
from thalweg._models.objects import Signatures
from thalweg._state.resources import Asset
from thalweg._state.trackable import AutoTrackable
from thalweg._tracing.specs import TensorSpec

INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def _assets(meta_graph: Any, place: str) -> list[Any]:
    if meta_graph.asset_file_def or "saved_model_assets" not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    return [messages.parse(messages.AssetFileDef, each.value, place) for each in packed]


def _initializers(meta_graph: Any) -> list[str]:
    if INIT_SIGNATURE in meta_graph.signature_def:
        return [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    collections = meta_graph.collection_def
    chosen = next(
        (key for key in (*_INIT_COLLECTIONS, "table_initializer") if key in collections), ""
    )
    return list(collections[chosen].node_list.value) if chosen else []


def prepare(program: Program, folder: Folder, meta_graph: Any, scope: str = "") -> list[Asset]:
    """Points the graph at its assets, restores its variables, and fills its tables."""
    assets = []
    for stored in _assets(meta_graph, str(folder.graph_file)):
        assets.append(Asset(folder.asset(stored.filename)))
        program.fixed[edge_of(scope + stored.tensor_info.name)] = assets[-1].asset_path
    saver = meta_graph.saver_def
    has_variables = any("Var" in node.op for node in meta_graph.graph_def.node)
    if saver.restore_op_name and (has_variables or os.path.exists(f"{folder.variables}.index")):
        feeds = {edge_of(scope + saver.filename_tensor_name): Asset(folder.variables).asset_path}
        program.run_once(feeds, [], [edge_of(scope + saver.restore_op_name)[0]])
    program.run_once({}, [], [edge_of(scope + name)[0] for name in _initializers(meta_graph)])
    return assets


def _plain_inputs(key: str, info: Any) -> Iterator[tuple[str, TensorSpec, str]]:
    """A sparse or ragged input is passed as its parts."""
    spec, names = read_tensor_info(info)
    keywords = [f"{key}_component_{at}" for at in range(len(names))]
    if isinstance(spec, TensorSpec):
        keywords = [key]
    elif info.HasField("coo_sparse"):
        keywords = [f"{key}_{part}" for part in ("indices", "values", "dense_shape")]
    for keyword, part, name in zip(keywords, spec.flatten(), names, strict=True):
        yield keyword, TensorSpec(part.shape, part.dtype, keyword), name


def _signature(program: Program, title: str, definition: Any) -> LoadedFunction:
    inputs = sorted(x for key, info in definition.inputs.items() for x in _plain_inputs(key, info))
    infos = {key: definition.outputs[key] for key in sorted(definition.outputs)}
    # An output with no dtype names an op to run.
    ops = [edge_of(info.name)[0] for info in infos.values() if info.name and not info.dtype]
    outputs = {
        k: read_tensor_info(info) for k, info in infos.items() if info.dtype or not info.name
    }
    return program.function(
        title,
        [edge_of(name) for _, _, name in inputs],
        [edge_of(name) for _, names in outputs.values() for name in names],
        ops,
        ((), {keyword: _as_declared(program, spec, name) for keyword, spec, name in inputs}),
        {key: spec for key, (spec, _) in outputs.items()},
        [keyword for keyword, _, _ in inputs],
    )


def _as_declared(program: Program, spec: TensorSpec, name: str) -> TensorSpec:
    """A placeholder's own shape counts, since hand-made signatures often leave theirs out."""
    step = program.body[edge_of(name)[0]]
    if not step.op.startswith("Placeholder"):
        return spec
    return TensorSpec(step.attrs["shape"], spec.dtype, spec.name)


class Model(AutoTrackable):
    def __init__(self, folder: Folder, meta_graph: Any) -> None:
        program = Program(body_of(meta_graph.graph_def, str(folder.graph_file)))
        vars(self).update(_program=program, _meta_graph=meta_graph)
        self.asset_paths = prepare(program, folder, meta_graph)
        self.variables = list(program.resources.variables.values())
        trainable = set(_variable_names(meta_graph, "trainable_variables"))
        for variable in self.variables:
            variable._storage.trainable = variable.name in trainable
        public = (item for item in meta_graph.signature_def.items() if not item[0].startswith("__"))
        self.signatures = Signatures({k: _signature(program, k, v) for k, v in sorted(public)})

    @cached_property
    def graph(self) -> Any:
        from thalweg._graphs.meta_graphs import import_meta_graph
        from thalweg._graphs.open_graph import OpenGraph

        with OpenGraph().as_default() as graph:
            import_meta_graph(vars(self)["_meta_graph"])
        return graph

    def prune(self, feeds: Any, fetches: Any, name: Any = None) -> LoadedFunction:
        """A function from some of the graph's tensors to others."""
        from thalweg._graphs.wrapping import pruned

        return pruned(self.graph, vars(self)["_program"], feeds, fetches, name)


def _variable_names(meta_graph: Any, key: str) -> Iterator[str]:
    if key in meta_graph.collection_def:
        for data in meta_graph.collection_def[key].bytes_list.value:
            yield messages.parse(messages.VariableDef, data, f"The collection {key}").variable_name
