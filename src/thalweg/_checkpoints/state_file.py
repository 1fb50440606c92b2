"""The text file `checkpoint`, which lists a folder's checkpoints and names the latest."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thalweg._core.errors import damaged
from thalweg._formats import bundle, messages
from thalweg._formats.atomic import write_file
from thalweg._formats.files import accessing, local_path


def _path(folder: Any, filename: str | None) -> str:
    return os.path.join(local_path(folder), filename or "checkpoint")


def _located(folder: str, listed: str) -> str:
    """An absolute path is stale once its folder has moved, perhaps from Windows or a bucket."""
    path = os.path.join(folder, listed)
    beside = os.path.join(folder, listed.replace("\\", "/").rpartition("/")[2])
    return beside if not bundle.exists(path) and bundle.exists(beside) else path


def get_checkpoint_state(checkpoint_dir: Any, latest_filename: str | None = None) -> Any:
    """The folder's CheckpointState, with paths that can be opened, or None if it has none."""
    folder, path = local_path(checkpoint_dir), _path(checkpoint_dir, latest_filename)
    if not os.path.isfile(path):
        return None
    state = messages.read(messages.CheckpointState, path, as_text=True)
    listed = state.all_model_checkpoint_paths
    if not state.model_checkpoint_path or any(
        "\0" in each for each in (state.model_checkpoint_path, *listed)
    ):
        raise damaged(path, "it does not name a latest checkpoint.")
    state.model_checkpoint_path = _located(folder, state.model_checkpoint_path)
    listed[:] = [_located(folder, each) for each in listed]
    return state


def latest_checkpoint(checkpoint_dir: Any, latest_filename: str | None = None) -> str | None:
    """The prefix of the checkpoint that was saved last in a folder, or None."""
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    is_there = state is not None and bundle.exists(state.model_checkpoint_path)
    return state.model_checkpoint_path if is_there else None


def state_for(
    folder: Any,
    prefixes: Sequence[Any],
    timestamps: Sequence[float] | None = None,
    last_preserved: float | None = None,
    *,
    is_relative: bool = True,
) -> Any:
    """The last prefix is the latest. Only an absolute one in an absolute folder may stay so."""
    if timestamps and len(timestamps) != len(prefixes):
        raise ValueError(f"There are {len(timestamps)} timestamps for {len(prefixes)} checkpoints.")
    folder, paths = local_path(folder), list(map(local_path, prefixes))
    if is_relative or not os.path.isabs(folder):
        paths = [
            os.path.relpath(x, folder or ".") if is_relative or not os.path.isabs(x) else x
            for x in paths
        ]
    return messages.CheckpointState(
        model_checkpoint_path=paths[-1],
        all_model_checkpoint_paths=paths,
        all_model_checkpoint_timestamps=timestamps,
        last_preserved_timestamp=last_preserved,
    )


def check_distinct(prefix: str, folder: Any, filename: str | None) -> None:
    if os.path.abspath(prefix) == os.path.abspath(_path(folder, filename)):
        raise RuntimeError(f"{prefix} is the file that lists the checkpoints. Use another prefix.")


def write_state(folder: Any, state: Any, filename: str | None = None) -> None:
    with accessing(_path(folder, filename)) as path:
        write_file(path, messages.serialize(state, as_text=True))


def remove_checkpoint(prefix: str, meta_suffix: str = "meta") -> None:
    bundle.remove(prefix)
    with accessing(f"{prefix}.{meta_suffix}") as path:
        Path(path).unlink(missing_ok=True)


def _names_in(folder: str, prefixes: Collection[str]) -> set[str]:
    """A copied folder's list may name the original's checkpoints, which must not be deleted."""
    here = Path(folder).resolve()
    paths = (Path(prefix).parent.resolve() / Path(prefix).name for prefix in prefixes if prefix)
    return {str(path.relative_to(here)) for path in paths if here in path.parents}


def _listed(folder: str, filename: str | None) -> set[str]:
    state = get_checkpoint_state(folder, filename) or messages.CheckpointState()
    return _names_in(folder, [state.model_checkpoint_path, *state.all_model_checkpoint_paths])


@contextmanager
def deleting_unlisted(
    folder: str, prefixes: Collection[str], filename: str | None = None, meta_suffix: str = "meta"
) -> Iterator[None]:
    """After the block, deletes those of these checkpoints that the folder's list does not name.

    Their names are noted first, so that the next save finishes the job if this one is killed.
    """
    with accessing(os.path.join(folder, f".{filename or 'checkpoint'}.unfinished")) as note:
        names = _names_in(folder, prefixes)
        if os.path.isfile(note):
            noted = os.fsdecode(Path(note).read_bytes()).split("\0")
            earlier = _names_in(folder, [os.path.join(folder, name) for name in noted])
            names |= earlier - _listed(folder, filename)
        write_file(note, os.fsencode("\0".join(sorted(names))))
    yield
    for name in sorted(names - _listed(folder, filename)):
        remove_checkpoint(os.path.join(folder, name), meta_suffix)
    with accessing(note):
        os.remove(note)
