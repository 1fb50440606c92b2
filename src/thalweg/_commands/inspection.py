"""`thalweg inspect`: what a SavedModel, a graph or a checkpoint holds. Nothing in it is run."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from thalweg._checkpoints.object_graph import GRAPH_KEY
from thalweg._checkpoints.state_file import latest_checkpoint
from thalweg._commands.drawing import drawing
from thalweg._core.shapes import TensorShape
from thalweg._formats import bundle, messages
from thalweg._formats.files import replacing
from thalweg._formats.op_signatures import signature_of
from thalweg._graphs.definitions import (
    Body,
    Edge,
    body_of,
    closure,
    edge_of,
    predecessors,
    trusting,
)
from thalweg._graphs.meta_graphs import read_either
from thalweg._graphs.structures import read_tensor_info
from thalweg._graphs.survey import Survey
from thalweg._models.folder import GRAPH_FILE, TEXT_GRAPH_FILE, Folder
from thalweg._models.signatures import DEFAULT_KEY


class _Part(NamedTuple):
    """What a signature runs, or a whole graph."""

    body: Body
    feeds: list[Edge]
    targets: list[str]

    def survey(self) -> Survey:
        found, given = Survey(), set(self.feeds)
        names = [name for name in self.targets if (name, 0) not in given]
        found.add(closure(self.body, names, lambda step: predecessors(step, given)))
        return found


def shown(name: str) -> str:
    """A name from a file, which must not be able to steer the terminal."""
    return name if name.isprintable() else ascii(name)


def model_at(path: str) -> str:
    """A SavedModel's graph file stands for its folder."""
    folder, name = os.path.split(path)
    return (folder or ".") if name in (GRAPH_FILE, TEXT_GRAPH_FILE) else path


def _table(title: str, rows: Iterable[Sequence[Any]], indent: str = "") -> Iterator[str]:
    cells = [[shown(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield f"{indent}{title}:" + ("" if cells else " none")
    for row in cells:
        yield f"{indent}  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _variables(prefix: str) -> Iterator[str]:
    reader = bundle.Reader(prefix)
    described = {name: reader.describe(name) for name in reader.names if name != GRAPH_KEY}
    total = sum(math.prod(shape) for _, shape in described.values())
    rows = [
        (name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"), dtype.name, TensorShape(shape))
        for name, (dtype, shape) in described.items()
    ]
    yield from _table(f"Variables ({len(rows)}, with {total:,} elements)", rows)


def _ops(part: _Part, indent: str = "") -> Iterator[str]:
    survey = part.survey()
    counts = ", ".join(f"{shown(op)} {count}" for op, count in sorted(survey.ops.items()))
    yield from textwrap.wrap(
        f"Ops: {counts or 'none'}", 100, initial_indent=indent, subsequent_indent=f"{indent}  "
    )
    yield f"{indent}Unsupported: {', '.join(map(shown, survey.missing)) or 'none'}"
    if survey.file_writers:
        yield f"{indent}Writes files with: {', '.join(sorted(survey.file_writers))}"


def _tensor_rows(infos: Any) -> Iterator[tuple[Any, ...]]:
    for key in sorted(infos):
        if infos[key].dtype or not infos[key].name:
            spec: Any
            spec, names = read_tensor_info(infos[key])
            yield key, spec.dtype.name, spec.shape, " ".join(names)
        else:
            yield key, "op", "", infos[key].name


def _signature_part(body: Body, definition: Any) -> _Part:
    def edges(infos: Any) -> list[Edge]:
        names = ([x.name] if x.name else read_tensor_info(x)[1] for x in infos.values())
        return [edge_of(name) for some in names for name in some]

    return _Part(body, edges(definition.inputs), [name for name, _ in edges(definition.outputs)])


def _whole(body: Body) -> _Part:
    if not body.nodes:
        raise body.library.damage("it holds no nodes.")
    used = {name for step in map(body.__getitem__, body.nodes) for name in predecessors(step, ())}
    return _Part(body, [], [name for name in body.nodes if name not in used])


def _graph(part: _Part) -> Iterator[str]:
    steps = map(part.body.__getitem__, part.body.nodes)
    inputs = (step for step in steps if step.op.startswith("Placeholder") and signature_of(step.op))
    yield from _table("Inputs", [(x.name, x.attrs["dtype"].name, x.attrs["shape"]) for x in inputs])
    yield from _table("Last nodes", [(name, part.body[name].op) for name in part.targets])
    yield from _ops(part)


class Inspection:
    """
    Attributes:
        parts: What can be drawn, by the name of its signature.
    """

    def __init__(self, path: str, tags: Sequence[str] | None) -> None:
        self.parts: dict[str, _Part] = {}
        with trusting(path):
            self.lines = list(self._describe(model_at(path), tags))

    def _describe(self, path: str, tags: Sequence[str] | None) -> Iterator[str]:
        if os.path.isdir(path) and Folder(path).graph_file is None:
            path = latest_checkpoint(path) or path
        prefix = path.removesuffix(".index").removesuffix(".meta")
        if os.path.isdir(path) and not os.path.exists(f"{path}.index"):
            yield from self._saved_model(Folder(path), tags)
            return
        if tags is not None:
            raise ValueError(f"--tags is for SavedModels, but {path} is not one.")
        if path.endswith(".meta"):
            yield from self._meta_graph(read_either(messages.MetaGraphDef, path), path)
        elif not os.path.exists(f"{prefix}.index"):
            self.parts[""] = _whole(body_of(read_either(messages.GraphDef, path), path))
            yield from _graph(self.parts[""])
        if os.path.exists(f"{prefix}.index"):
            yield from _variables(prefix)

    def _saved_model(self, folder: Folder, tags: Sequence[str] | None) -> Iterator[str]:
        for meta_graph in [folder.meta_graph(tags)] if tags else folder.meta_graphs():
            info = meta_graph.meta_info_def
            yield shown(
                f"Tags: {', '.join(info.tags)}. Written by version {info.tensorflow_version}."
            )
            yield from self._meta_graph(meta_graph, str(folder.graph_file))
        if os.path.exists(f"{folder.variables}.index"):
            yield from _variables(folder.variables)
        yield from _table(
            "Assets", [[x.name] for x in sorted(Path(folder.path, "assets").glob("*"))]
        )

    def _meta_graph(self, meta_graph: Any, place: str) -> Iterator[str]:
        body = body_of(meta_graph.graph_def, place)
        keys = sorted(key for key in meta_graph.signature_def if not key.startswith("__"))
        for key in keys:
            definition = meta_graph.signature_def[key]
            self.parts[key] = _signature_part(body, definition)
            yield f"Signature {shown(key)}"
            yield from _table("Inputs", _tensor_rows(definition.inputs), "  ")
            yield from _table("Outputs", _tensor_rows(definition.outputs), "  ")
            yield from _ops(self.parts[key], "  ")
        functions = Survey()
        for name in meta_graph.object_graph_def.concrete_functions:
            functions.add_call(body.library, name)
        if functions.missing:
            yield f"Unsupported in its functions: {', '.join(map(shown, functions.missing))}"
        if not keys and not meta_graph.HasField("object_graph_def"):
            self.parts[""] = _whole(body)
            yield from _graph(self.parts[""])

    def draw(self, signature: str | None, target: str) -> None:
        key = signature or (
            DEFAULT_KEY if DEFAULT_KEY in self.parts else next(iter(self.parts), "")
        )
        if key not in self.parts:
            raise ValueError(
                f"There is no graph {key!r} to draw. The signatures: {list(self.parts)}."
            )
        with replacing(target) as file:
            file.write(drawing(*self.parts[key]))
