"""The checkpoints of `tf.train`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._api.exports import export
from thalweg._checkpoints import checkpoint, manager, reading, state_file
from thalweg._core.errors import NotBuiltError
from thalweg._formats import bundle, messages
from thalweg._formats.files import local_path

for _value in (
    checkpoint.Checkpoint,
    checkpoint.CheckpointOptions,
    manager.CheckpointManager,
    reading.checkpoints_iterator,
    reading.list_variables,
    reading.load_checkpoint,
    reading.load_variable,
    state_file.get_checkpoint_state,
    state_file.latest_checkpoint,
):
    export(f"train.{_value.__name__}", f"compat.v1.train.{_value.__name__}")(_value)
export("train.CheckpointView")(reading.CheckpointView)
export("train.experimental.PythonState", "compat.v1.train.experimental.PythonState")(
    checkpoint.PythonState
)


@export("compat.v1.train.NewCheckpointReader")
def new_checkpoint_reader(filepattern: Any) -> reading.CheckpointReader:
    return reading.CheckpointReader(filepattern)


@export("compat.v1.train.checkpoint_exists")
def checkpoint_exists(checkpoint_prefix: Any) -> bool:
    return bundle.exists(local_path(checkpoint_prefix))


@export("compat.v1.train.remove_checkpoint")
def remove_checkpoint(
    checkpoint_prefix: Any, checkpoint_format_version: int = 2, meta_graph_suffix: str = "meta"
) -> None:
    if checkpoint_format_version != messages.SaverDef.V2:
        raise NotBuiltError(f"`checkpoint_format_version={checkpoint_format_version}`")
    state_file.remove_checkpoint(local_path(checkpoint_prefix), meta_graph_suffix)


@export("compat.v1.train.generate_checkpoint_state_proto")
def generate_checkpoint_state_proto(
    save_dir: Any,
    model_checkpoint_path: Any,
    all_model_checkpoint_paths: Sequence[Any] | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> Any:
    prefixes = list(map(local_path, all_model_checkpoint_paths or ()))
    if prefixes[-1:] != [local_path(model_checkpoint_path)]:
        prefixes.append(model_checkpoint_path)
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    return state_file.state_for(save_dir, prefixes, *times, is_relative=False)


@export("compat.v1.train.update_checkpoint_state")
def update_checkpoint_state(
    save_dir: Any,
    model_checkpoint_path: Any,
    all_model_checkpoint_paths: Sequence[Any] | None = None,
    latest_filename: str | None = None,
    all_model_checkpoint_timestamps: Sequence[float] | None = None,
    last_preserved_timestamp: float | None = None,
) -> None:
    state_file.check_distinct(local_path(model_checkpoint_path), save_dir, latest_filename)
    paths = model_checkpoint_path, all_model_checkpoint_paths
    times = all_model_checkpoint_timestamps, last_preserved_timestamp
    state = generate_checkpoint_state_proto(save_dir, *paths, *times)
    state_file.write_state(save_dir, state, latest_filename)
