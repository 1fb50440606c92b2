"""The files of a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from shutil import copyfile
from typing import Any

from thalweg._core.errors import PermissionDeniedError, damaged
from thalweg._core.tensor import Array
from thalweg._formats import bundle, messages
from thalweg._formats.atomic import replacing_together
from thalweg._formats.files import accessing, local_path

GRAPH_FILE, TEXT_GRAPH_FILE = "saved_model.pb", "saved_model.pbtxt"
# These describe the model that they were written with.
_OUTDATED = (GRAPH_FILE, TEXT_GRAPH_FILE, "fingerprint.pb", "keras_metadata.pb")


class Folder:
    def __init__(self, path: Any) -> None:
        self.path = Path(local_path(path)).absolute()
        self.variables = str(self.path / "variables" / "variables")

    @property
    def graph_file(self) -> Path | None:
        paths = (self.path / name for name in (GRAPH_FILE, TEXT_GRAPH_FILE))
        return next(filter(Path.is_file, paths), None)

    def meta_graphs(self) -> list[Any]:
        if self.graph_file is None:
            raise OSError(
                f"SavedModel file does not exist at: {self.path}/{{{TEXT_GRAPH_FILE}|{GRAPH_FILE}}}"
            )
        is_text = self.graph_file.name == TEXT_GRAPH_FILE
        graphs = messages.read(messages.SavedModel, self.graph_file, as_text=is_text).meta_graphs
        if not graphs:
            raise damaged(str(self.graph_file), "it holds no graph.")
        return list(graphs)

    def meta_graph(self, tags: Any) -> Any:
        graphs = self.meta_graphs()
        available = [set(graph.meta_info_def.tags) for graph in graphs]
        if tags is None and len(graphs) > 1:
            raise ValueError(f"{self.path} has several graphs. Pass one of the `tags` {available}.")
        wanted = available[0] if tags is None else {tags} if isinstance(tags, str) else set(tags)
        if wanted not in available:
            raise RuntimeError(
                f"{self.path} has no graph with the tags {wanted}, only {available}."
            )
        return graphs[available.index(wanted)]

    def asset(self, filename: str) -> str:
        """Neither a name nor a link may lead out of the model's folder."""
        path = self.path / "assets" / filename
        if "\0" in filename or not path.resolve().is_relative_to(self.path.resolve()):
            reason = f"The asset {filename!r} of {self.path} lies outside the model's folder."
            raise PermissionDeniedError(None, None, reason)
        return str(path)

    def write(
        self, meta_graph: Any, tensors: Iterable[tuple[str, Array]], assets: Mapping[str, str]
    ) -> None:
        """Replaces any model that is there, whole. `assets` gives each name's source."""
        model = messages.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
        with accessing(self.path):
            for part in ("variables", "assets"):
                (self.path / part).mkdir(parents=True, exist_ok=True)
            old = [name for name in _OUTDATED if os.path.lexists(self.path / name)]
            old += [f"variables/{name}" for name in bundle.files_of(self.variables)]
            old += [
                f"assets/{name}" for name in assets if os.path.lexists(self.path / "assets" / name)
            ]
            with replacing_together(str(self.path), GRAPH_FILE, old) as staging:
                staged = Folder(staging)
                for part in ("variables", "assets"):
                    (staged.path / part).mkdir()
                bundle.write_files(staged.variables, tensors)
                for name, source in assets.items():
                    with accessing(source):
                        copyfile(source, staged.path / "assets" / name)
                (staged.path / GRAPH_FILE).write_bytes(messages.serialize(model))
