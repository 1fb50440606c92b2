"""Looks into checkpoints without restoring them."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from thalweg._checkpoints.object_graph import GRAPH_KEY, ObjectGraph, stored_graph
from thalweg._checkpoints.state_file import latest_checkpoint
from thalweg._core.dtypes import DType
from thalweg._formats import bundle, messages
from thalweg._formats.files import local_path
from thalweg._state.trackable import children_of

_POLL_SECONDS = 1.0


class CheckpointReader:
    def __init__(self, filepattern: Any) -> None:
        self._reader = bundle.Reader(filepattern)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return os.fsdecode(tensor_str) in self._reader

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array, or a NumPy scalar or bytes if it has no axes."""
        return self._reader.read(os.fsdecode(tensor_str))[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(self._reader.describe(name)[1]) for name in self._reader.names}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: self._reader.describe(name)[0] for name in self._reader.names}

    def debug_string(self) -> bytes:
        dtypes = messages.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
        lines = []
        for name in self._reader.names:
            dtype, shape = self._reader.describe(name)
            lines.append(f"{name} ({dtypes[dtype._enum].name}) [{','.join(map(str, shape))}]\n")
        return os.fsencode("".join(lines))


def load_checkpoint(ckpt_dir_or_file: Any) -> CheckpointReader:
    """A reader of the checkpoint with this prefix, or of this folder's latest."""
    path = local_path(ckpt_dir_or_file)
    prefix = latest_checkpoint(path) if os.path.isdir(path) and not bundle.exists(path) else path
    if prefix is None:
        raise ValueError(f"Couldn't find a 'checkpoint' file or checkpoints in the folder {path}.")
    return CheckpointReader(prefix)


def list_variables(ckpt_dir_or_file: Any) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Any, name: str) -> Any:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def _next_checkpoint(folder: Any, last: str | None, timeout: float | None) -> str | None:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (latest := latest_checkpoint(folder)) in (None, last):
        left = deadline - time.monotonic()
        if left <= 0:
            return None
        time.sleep(min(_POLL_SECONDS, left))
    return latest


def checkpoints_iterator(
    checkpoint_dir: Any,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Each new latest checkpoint. A `timeout` ends it, unless `timeout_fn` returns false."""
    last = None
    while True:
        latest = _next_checkpoint(checkpoint_dir, last, timeout)
        if latest is not None:
            last, earliest = latest, time.monotonic() + min_interval_secs
            yield latest
            time.sleep(max(earliest - time.monotonic(), 0))
        elif timeout_fn is None or timeout_fn():
            return


class CheckpointView:
    """The objects in a checkpoint, each known by its number. The root is 0."""

    def __init__(self, save_path: Any) -> None:
        reader = bundle.Reader(save_path)
        if GRAPH_KEY not in reader:
            raise ValueError(f"{reader.prefix} holds no objects. Use tf.train.list_variables.")
        self._nodes = stored_graph(reader).nodes

    def children(self, node_id: int) -> dict[str, int]:
        return {child.local_name: child.node_id for child in self._nodes[node_id].children}

    def descendants(self) -> list[int]:
        found, seen = [0], {0}
        for number in found:
            new = [x for x in dict.fromkeys(self.children(number).values()) if x not in seen]
            found.extend(new)
            seen.update(new)
        return found

    def match(self, obj: Any) -> dict[int, Any]:
        """The objects that restoring into `obj` would reach, by their stored numbers."""
        matched, queue = {0: obj}, deque([0])
        while queue:
            parent = queue.popleft()
            children = children_of(matched[parent])
            for name, number in self.children(parent).items():
                if name in children and number not in matched:
                    matched[number] = children[name]
                    queue.append(number)
        return matched

    def diff(self, obj: Any) -> tuple[dict[int, Any], list[int], list[Any]]:
        """What matches, what only the checkpoint has, and what only `obj` has."""
        matched = self.match(obj)
        known = set(map(id, matched.values()))
        only_stored = [number for number in self.descendants() if number not in matched]
        return matched, only_stored, [x for x in ObjectGraph(obj).objects if id(x) not in known]
