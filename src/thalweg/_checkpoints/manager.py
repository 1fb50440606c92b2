"""`tf.train.CheckpointManager`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

from thalweg._checkpoints import state_file
from thalweg._checkpoints.checkpoint import Checkpoint, CheckpointOptions, run_callbacks
from thalweg._core.context import state
from thalweg._core.errors import NotBuiltError
from thalweg._formats import bundle
from thalweg._formats.files import local_path

_SECONDS_PER_HOUR = 3600


class CheckpointManager:
    """Keeps the latest few checkpoints of a folder. It carries on from what the folder lists."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None,
        keep_checkpoint_every_n_hours: float | None = None,
        checkpoint_name: str = "ckpt",
        step_counter: Any = None,
        checkpoint_interval: int | None = None,
        init_fn: Callable[[], Any] | None = None,
        last_checkpoint_step: int | None = None,
    ) -> None:
        if max_to_keep is not None and max_to_keep <= 0:
            raise ValueError(f"`max_to_keep` must be positive or None, but is {max_to_keep}.")
        if checkpoint_interval is not None and step_counter is None:
            raise ValueError("`checkpoint_interval` needs a `step_counter`.")
        self.checkpoint = checkpoint
        self.directory = directory
        self.checkpoint_interval = checkpoint_interval
        self._folder = local_path(directory)
        self._prefix = os.path.join(self._folder, checkpoint_name)
        self._max_to_keep = max_to_keep
        self._hours = keep_checkpoint_every_n_hours
        self._step_counter, self._last_step = step_counter, last_checkpoint_step
        self._init_fn = init_fn
        self._recover(state_file.get_checkpoint_state(self._folder))

    def _recover(self, found: Any) -> None:
        now = time.time()
        self.latest_checkpoint: str | None = found.model_checkpoint_path if found else None
        self._last_preserved = min(found.last_preserved_timestamp, now) if found else now - 1
        # When each checkpoint that may yet be deleted was saved, oldest first.
        self._times: dict[str, float] = {}
        if found:
            paths, times = found.all_model_checkpoint_paths, found.all_model_checkpoint_timestamps
            # One that has no time was not saved by a manager, and is left alone.
            self._times = {path: min(at, now) for path, at in zip(paths, times, strict=False)}

    @property
    def checkpoints(self) -> list[str]:
        """Oldest first, without those that `keep_checkpoint_every_n_hours` has set aside."""
        return list(self._times)

    def _is_due(self, step: int, check_interval: bool) -> bool:
        if self._last_step is None or self.checkpoint_interval is None:
            return True
        is_early = check_interval and step < self._last_step + self.checkpoint_interval
        return step != self._last_step and not is_early

    def _step(self) -> int:
        return 0 if self.checkpoint_interval is None else int(self._step_counter)

    def save(
        self,
        checkpoint_number: Any = None,
        check_interval: bool = True,
        options: CheckpointOptions | None = None,
    ) -> str | None:
        """Returns the new checkpoint's prefix, or None if `checkpoint_interval` has not passed."""
        if not state.context.is_eager:
            raise NotBuiltError("CheckpointManager.save in a graph", "Call it between steps.")
        step = self._step()
        if not self._is_due(step, check_interval):
            return None
        with self.checkpoint._counting() as count:
            number = count if checkpoint_number is None else int(checkpoint_number)
            prefix = f"{self._prefix}-{number}"
            self._add(prefix)
        self._last_step = step
        run_callbacks(options, prefix)
        return prefix

    def _add(self, prefix: str) -> None:
        """Nothing is deleted until the list names the new checkpoint."""
        times = {path: at for path, at in self._times.items() if path != prefix}
        last_preserved, doomed = self._last_preserved, []
        while self._max_to_keep and len(times) >= self._max_to_keep:
            oldest = next(iter(times))
            at = times.pop(oldest)
            if self._hours and at - self._hours * _SECONDS_PER_HOUR >= last_preserved:
                last_preserved = at
            else:
                doomed.append(oldest)
        unfinished = [] if bundle.exists(prefix) else [prefix]
        with state_file.deleting_unlisted(self._folder, doomed + unfinished):
            self.checkpoint._write(prefix)
            times[prefix] = time.time()
            listed = state_file.state_for(self._folder, [*times], [*times.values()], last_preserved)
            state_file.write_state(self._folder, listed)
            self._times, self._last_preserved = times, last_preserved
            self.latest_checkpoint = prefix

    def restore_or_initialize(self) -> str | None:
        """Restores the latest checkpoint and returns its prefix. With none, it calls `init_fn`."""
        if self.latest_checkpoint is not None:
            self.checkpoint.restore(self.latest_checkpoint)
            self._last_step = self._step()
        elif self._init_fn is not None:
            self._init_fn()
        return self.latest_checkpoint

    def sync(self) -> None:
        self.checkpoint.sync()
