"""`tf.compat.v1.train.Saver`, which stores a session's variables under their names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from thalweg._checkpoints import state_file
from thalweg._core import dtypes
from thalweg._core.context import eagerly
from thalweg._core.convert import convert
from thalweg._core.errors import NotBuiltError, refuse
from thalweg._core.registry import raw
from thalweg._core.tensor import wrap
from thalweg._formats import messages
from thalweg._formats.files import local_path
from thalweg._graphs.definitions import closure, edge_of, predecessors
from thalweg._graphs.meta_graphs import export_meta_graph
from thalweg._graphs.open_graph import default_graph
from thalweg._graphs.variables import GLOBAL


def _add_nodes(variables: Mapping[str, Any], name: str) -> Any:
    """The nodes that save and restore, so that TensorFlow can use the graph too."""
    graph, keys = default_graph(), sorted(variables)
    types = [variables[key].dtype for key in keys]
    with graph.as_default(), graph.control_dependencies(None), graph.name_scope(name):
        default = [convert("model")]
        filename = graph.store(
            "PlaceholderWithDefault", default, "Const", dtype=dtypes.string, shape=()
        )
        where: list[Any] = [filename.outputs[0], convert(keys), convert([""] * len(keys))]
        values = [variables[key].value() for key in keys]
        with graph.control_dependencies([graph.store("SaveV2", where + values, dtypes=types)]):
            saved = raw.Identity(where[0])
        restored = graph.store("RestoreV2", where, dtypes=types).outputs
        assigned = [variables[key].assignment(x) for key, x in zip(keys, restored, strict=True)]
        return messages.SaverDef(
            filename_tensor_name=where[0].name,
            save_tensor_name=saved.name,
            restore_op_name=graph.group(assigned, "restore_all").name,
            version=messages.SaverDef.V2,
        )


class Saver:
    """`sharded` and `restore_sequentially` are hints."""

    def __init__(
        self,
        var_list: Any = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Any = None,
        *,
        allow_empty: bool = False,
        save_relative_paths: bool = False,
        **unbuilt: Any,
    ) -> None:
        hours = None if keep_checkpoint_every_n_hours == 10000 else keep_checkpoint_every_n_hours
        refuse(
            "tf.compat.v1.train.Saver",
            reshape=reshape,
            keep_checkpoint_every_n_hours=hours,
            **unbuilt,
        )
        self.last_checkpoints: list[str] = []
        self._is_relative = save_relative_paths
        self.saver_def = saver_def
        if saver_def is not None:
            return
        variables = default_graph().get_collection(GLOBAL) if var_list is None else var_list
        if not isinstance(variables, Mapping):
            variables = {variable._shared_name: variable for variable in variables}
        if not variables and not allow_empty:
            raise ValueError("No variables to save.")
        if not all(hasattr(variable, "assignment") for variable in variables.values()):
            raise NotBuiltError("A Saver of eager variables", "Use tf.train.Checkpoint.")
        if variables:
            self.saver_def = _add_nodes(variables, name or "save")
            self.saver_def.max_to_keep = max_to_keep or 0

    def as_saver_def(self) -> Any:
        return self.saver_def

    def _write(self, session: Any, prefix: str) -> None:
        """It takes the tensors from the graph's SaveV2 nodes, but lets no node choose the file."""
        program = session.program
        last = edge_of(self.saver_def.save_tensor_name)[0]
        behind = closure(program.body, [last], lambda step: predecessors(step, ()))
        steps = [step for step in behind if step.op == "SaveV2"]
        if not steps:
            raise NotBuiltError("Saving by a function of the graph's", "Make a new Saver().")
        found = [program.run_once({}, step.inputs[1:], []) for step in steps]
        with eagerly():
            names, parts = (raw.ConcatV2([each[at] for each in found], 0) for at in (0, 1))
            raw.SaveV2(os.fsencode(prefix), names, parts, [x for each in found for x in each[2:]])

    def save(
        self,
        sess: Any,
        save_path: Any,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
    ) -> str | None:
        if self.saver_def is None:
            return None
        prefix = local_path(save_path)
        if global_step is not None:
            is_in_graph = hasattr(global_step, "graph")
            prefix += f"-{int(sess.run(global_step) if is_in_graph else global_step)}"
        self._write(sess, prefix)
        if write_meta_graph:
            with sess.graph.as_default():
                self.export_meta_graph(f"{prefix}.{meta_graph_suffix}")
        if write_state:
            self._record(prefix, latest_filename, meta_graph_suffix)
        return prefix

    def _record(self, prefix: str, latest_filename: str | None, suffix: str) -> None:
        folder = os.path.dirname(prefix)
        state_file.check_distinct(prefix, folder, latest_filename)
        known = [*(each for each in self.last_checkpoints if each != prefix), prefix]
        kept = known[-self.as_saver_def().max_to_keep :]
        with state_file.deleting_unlisted(folder, known[: -len(kept)], latest_filename, suffix):
            listed = state_file.state_for(folder, kept, is_relative=self._is_relative)
            state_file.write_state(folder, listed, latest_filename)
            self.last_checkpoints = kept

    def restore(self, sess: Any, save_path: Any) -> None:
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        if self.saver_def is None:
            return
        prefix = local_path(save_path)
        if not os.path.exists(f"{prefix}.index"):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {prefix}")
        feeds = {
            edge_of(self.saver_def.filename_tensor_name): wrap(os.fsencode(prefix), dtypes.string)
        }
        sess.program.run_once(feeds, [], [edge_of(self.saver_def.restore_op_name)[0]])

    def export_meta_graph(self, filename: Any = None, **options: Any) -> Any:
        return export_meta_graph(filename, saver_def=self.saver_def, **options)
