"""Builds a pipeline again, so that it reads only one worker's share of its files."""

from __future__ import annotations

from typing import Any

from thalweg._core.errors import invalid
from thalweg._core.graph import subgraphs
from thalweg._core.registry import raw
from thalweg._core.tensor import unwrap, wrap
from thalweg._data.stage import Stage

_READERS = ("CSV", "FixedLengthRecord", "TextLine", "TFRecord")
# Each worker might shuffle in its own way, so the shares are taken before any of these.
_PER_FILE = ("Filter", "Map", "ParallelMap", "Prefetch", "Repeat", "Shuffle")
# What these give from a share of the files is not a share of what they give from all.
_POSITIONAL = ("AssertCardinality", "Cache", "Shard", "Skip", "Snapshot", "Take")
_ADVICE = "Set `options.experimental_distribute.auto_shard_policy` to DATA."


def _origin(stage: Stage) -> tuple[Any, ...]:
    return stage.origin or ("", (), {})


def _input_of(stage: Stage) -> Stage | None:
    """The op's input, if just one of them is a dataset."""
    name, arguments, _ = _origin(stage)
    datasets = [x for x in getattr(raw, name).parameters if "dataset" in x] if name else []
    return unwrap(arguments[0]) if datasets == ["input_dataset"] else None


def _opens_files(attrs: dict[str, Any]) -> bool:
    nodes = (node for graph in subgraphs(attrs) for node in graph.live_nodes)
    return any(node.type.startswith(_READERS) or _opens_files(node._attrs) for node in nodes)


def _path_to_files(stage: Stage) -> list[Stage]:
    """The stages from the last back to the one that lists the files, or none at all."""
    path, is_past_reader = [stage], False
    while (source := _input_of(path[-1])) is not None:
        name, _, attrs = _origin(path[-1])
        if is_past_reader and not name.startswith(_PER_FILE):
            break
        is_past_reader |= _opens_files(attrs)
        path.append(source)
    return path if is_past_reader else []


def suits(stage: Stage, count: int) -> bool:
    """Whether shares of the files give the same records in all, and leave no worker idle."""
    path = _path_to_files(stage)
    is_positional = any(_origin(each)[0].startswith(_POSITIONAL) for each in path[:-1])
    return bool(path) and not is_positional and not path[-1].count < count


def sharded(stage: Stage, count: int, index: int) -> Stage:
    path = _path_to_files(stage)
    if not path:
        raise invalid(f"the dataset has no list of files to be divided among workers. {_ADVICE}")
    *later, files = path
    if files.count < count:
        raise invalid(f"there are {files.count} files for {count} workers. {_ADVICE}")
    share = raw.ShardDataset.function(wrap(files), count, index)
    for each in reversed(later):
        name, arguments, attrs = _origin(each)
        share = getattr(raw, name).function(share, *arguments[1:], **attrs)
    return unwrap(share)
