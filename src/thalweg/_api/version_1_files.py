"""Version 1's ways to save and load: `Saver`, metagraphs, and SavedModels in a session."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._core.errors import refuse
from thalweg._formats import messages
from thalweg._graphs import meta_graphs
from thalweg._graphs.graph_defs import written
from thalweg._graphs.open_graph import default_graph
from thalweg._graphs.saver import Saver
from thalweg._graphs.structures import tensor_info
from thalweg._graphs.variables import GLOBAL
from thalweg._models import version_1
from thalweg._models.folder import Folder
from thalweg._models.signatures import DEFAULT_KEY
from thalweg._tracing.specs import CompositeTensor, components, type_spec_from_value

export("compat.v1.train.Saver")(Saver)
export("compat.v1.train.SaverDef")(messages.SaverDef)


@export("compat.v1.train.import_meta_graph")
def import_meta_graph(
    meta_graph_or_file: Any,
    clear_devices: bool = False,
    import_scope: str | None = None,
    input_map: Any = None,
) -> Saver | None:
    """Adds a metagraph to the default graph. Its devices are never used, so none needs clearing."""
    meta_graph, place = meta_graph_or_file, "The MetaGraph"
    if not isinstance(meta_graph, messages.MetaGraphDef):
        meta_graph, place = (
            meta_graphs.read_either(messages.MetaGraphDef, meta_graph),
            str(meta_graph),
        )
    prefix = meta_graphs.import_meta_graph(meta_graph, import_scope, input_map, place)
    if not meta_graph.HasField("saver_def"):
        return Saver() if default_graph().get_collection(GLOBAL) else None
    own = messages.SaverDef()
    own.CopyFrom(meta_graph.saver_def)
    for field in ("filename_tensor_name", "save_tensor_name", "restore_op_name"):
        setattr(own, field, prefix + getattr(own, field))
    return Saver(saver_def=own)


@export("compat.v1.saved_model.load", "compat.v1.saved_model.loader.load")
def load(
    sess: Any, tags: Any, export_dir: Any, import_scope: str | None = None, **saver_kwargs: Any
) -> Any:
    """Adds a SavedModel's graph to the session's, and restores it. Returns its MetaGraphDef."""
    input_map, _ = saver_kwargs.pop("input_map", None), saver_kwargs.pop("clear_devices", None)
    refuse("tf.compat.v1.saved_model.load", **saver_kwargs)
    folder = Folder(export_dir)
    meta_graph = folder.meta_graph(tags)
    with sess.graph.as_default():
        place = str(folder.graph_file)
        prefix = meta_graphs.import_meta_graph(meta_graph, import_scope, input_map, place)
    version_1.prepare(sess.program, folder, meta_graph, prefix)
    return meta_graph


@export("compat.v1.saved_model.simple_save")
def simple_save(
    session: Any, export_dir: Any, inputs: Any, outputs: Any, legacy_init_op: Any = None
) -> None:
    """Saves a session's graph and variables, with one signature."""
    with session.graph.as_default() as graph:
        variables = graph.get_collection(GLOBAL)
        meta_graph = Saver(variables, allow_empty=True).export_meta_graph(clear_devices=True)
    meta_graph.meta_info_def.tags.append("serve")
    signature, (_, ports) = meta_graph.signature_def[DEFAULT_KEY], written(graph)
    signature.method_name = "tensorflow/serving/predict"
    for infos, named in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, given in named.items():
            value = given if isinstance(given, CompositeTensor) else graph.as_graph_element(given)
            names = (ports[id(tensor)].name for tensor in components(value))
            infos[key].CopyFrom(tensor_info(type_spec_from_value(value), names))
    if legacy_init_op is not None:
        meta_graph.collection_def["legacy_init_op"].node_list.value[:] = [legacy_init_op.name]
    values = session.program.run_once({}, [x._as_graph_element().edge for x in variables], [])
    tensors = zip((x._shared_name for x in variables), map(np.asarray, values), strict=True)
    Folder(export_dir).write(meta_graph, tensors, {})
