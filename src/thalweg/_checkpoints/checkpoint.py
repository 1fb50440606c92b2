"""`tf.train.Checkpoint`."""

from __future__ import annotations

import abc
import inspect
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from thalweg._checkpoints import state_file
from thalweg._checkpoints.object_graph import GRAPH_KEY, ObjectGraph
from thalweg._checkpoints.restoring import Restoration, reachable_from
from thalweg._checkpoints.status import CheckpointLoadStatus, NothingRestored, RestoredByName
from thalweg._checkpoints.waiting import can_hold_state
from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int64, string
from thalweg._core.errors import NotBuiltError, NotFoundError, refuse
from thalweg._core.tensor import Spec, Tensor, TensorLike, unwrap
from thalweg._data.dataset import DatasetV2
from thalweg._formats import bundle
from thalweg._formats.files import local_path
from thalweg._ops.callbacks import eager_py_func
from thalweg._state.trackable import AutoTrackable, Trackable, catch_up, children_of
from thalweg._state.variables import Variable


@dataclass
class CheckpointOptions:
    """The device and the two `async` options are hints: a save is over when its call returns."""

    experimental_io_device: str | None = None
    experimental_enable_async_checkpoint: bool = False
    experimental_write_callbacks: Sequence[Callable[..., Any]] | None = None
    enable_async: bool = False
    experimental_skip_slot_variables: bool = False
    experimental_sharding_callback: Any = None

    def __post_init__(self) -> None:
        sharding = self.experimental_sharding_callback
        refuse("tf.train.CheckpointOptions", experimental_sharding_callback=sharding)
        for callback in self.experimental_write_callbacks or ():
            if len(inspect.signature(callback).parameters) > 1:
                raise AssertionError("A write callback takes the checkpoint's path, or nothing.")


def run_callbacks(options: CheckpointOptions | None, prefix: str) -> None:
    for callback in (options and options.experimental_write_callbacks) or ():
        callback(*[prefix] if inspect.signature(callback).parameters else [])


class PythonState(Trackable, abc.ABC):
    """A subclass puts any Python state into checkpoints, as a string."""

    _stored_dtypes: ClassVar[dict[str, DType]] = {"py_state": string}

    @abc.abstractmethod
    def serialize(self) -> str | bytes: ...

    @abc.abstractmethod
    def deserialize(self, string_value: bytes) -> None: ...

    def _serialize_to_tensors(self) -> dict[str, Any]:
        return {"py_state": convert(self.serialize(), string)}

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        self.deserialize(unwrap(restored_tensors["py_state"]))


def _tensorflow_follows(child: Any) -> bool:
    """It overlooks subclasses of list and dict, and so a Keras layer's lists of layers."""
    return isinstance(child, Trackable | tuple) or type(child) in (list, dict, OrderedDict)


def _prefix(path: Any) -> str:
    return local_path(unwrap(convert(path)) if isinstance(path, TensorLike) else path)


def _require_objects() -> None:
    if state.context.is_open:
        raise NotBuiltError("tf.train.Checkpoint in a tf.Graph", "Use tf.compat.v1.train.Saver.")


def _when_run(action: Callable[[str], str], path: Any) -> Any:
    """Acts now, or each time that the function being traced runs."""
    _require_objects()
    if state.context.is_eager:
        return action(_prefix(path))

    def run(inputs: list[Tensor]) -> list[Tensor]:
        return [convert(os.fsencode(action(_prefix(inputs[0]))))]

    given = convert(path if isinstance(path, TensorLike) else os.fsencode(path))
    return eager_py_func([given], token=run, Tout=(Spec(string, ()),))[0]


class Checkpoint(AutoTrackable):
    """Saves and restores the state of objects, under the names by which they hold each other.

    >>> import tempfile
    >>> step = tf.Variable(7)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = tf.train.Checkpoint(step=step).save(f"{folder}/run")
    ...     _ = step.assign(0)
    ...     _ = tf.train.Checkpoint(step=step).restore(path).assert_consumed()
    >>> int(step)
    7
    """

    def __init__(self, root: Any = None, **kwargs: Any) -> None:
        named = kwargs if root is None else kwargs | {"root": root}
        for name, value in named.items():
            if not can_hold_state(value) and not isinstance(value, DatasetV2):
                raise ValueError(
                    f"`Checkpoint` was expecting {name} to be a trackable object, such as a "
                    f"tf.Variable, a tf.Module or a list of them, but got {value!r:.200}."
                )
        taken = {} if root is None else reachable_from(root)
        for name, value in sorted(named.items()):
            if taken.get(name, value) is not value:
                raise ValueError(f"The root already holds another object as {name!r}.")
            setattr(self, name, value)
        vars(self).update(_self_root=root, _save_counter=taken.get("save_counter"))

    @property
    def _root(self) -> Any:
        root = vars(self).get("_self_root")
        return self if root is None else root

    @property
    def save_counter(self) -> Variable:
        """Counts the calls of `save`, and is saved with the rest."""
        if vars(self).get("_save_counter") is None:
            with eagerly():
                counter = Variable(0, dtype=int64, trainable=False, name="save_counter")
            vars(self)["_save_counter"] = counter
            self._track_trackable(counter, "save_counter")
        return vars(self)["_save_counter"]

    def _objects(self) -> ObjectGraph:
        def named(value: Any) -> dict[str, Any]:
            return children_of(value) | (children_of(self) if value is self._root else {})

        def named_in_tensorflow(value: Any) -> dict[str, Any]:
            return {name: x for name, x in named(value).items() if _tensorflow_follows(x)}

        catch_up()
        graph, theirs = (ObjectGraph(self._root, each) for each in (named, named_in_tensorflow))
        # What TensorFlow saves too keeps the key that it has there.
        for value, path in zip(theirs.objects, theirs.paths, strict=True):
            graph.paths[graph.add(value)] = path
        return graph

    def _write(self, prefix: str) -> None:
        bundle.write(prefix, self._objects().tensors())

    @contextmanager
    def _counting(self) -> Iterator[int]:
        """Yields the number of a save. One that fails does not count."""
        number = int(self.save_counter.assign_add(1))
        try:
            yield number
        except BaseException:
            self.save_counter.assign(number - 1)
            raise

    def write(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Writes exactly this prefix, and neither counts nor lists it."""

        def write(prefix: str) -> str:
            self._write(prefix)
            run_callbacks(options, prefix)
            return prefix

        return _when_run(write, file_prefix)

    def save(self, file_prefix: Any, options: CheckpointOptions | None = None) -> Any:
        """Adds the save's number to the prefix, and makes it its folder's latest checkpoint."""

        def save(start: str) -> str:
            with self._counting() as number:
                prefix, folder = f"{start}-{number}", os.path.dirname(start)
                self._write(prefix)
                state_file.write_state(folder, state_file.state_for(folder, [prefix]))
            run_callbacks(options, prefix)
            return prefix

        return _when_run(save, file_prefix)

    def sync(self) -> None:
        """No save is ever under way once its call has returned."""

    def read(self, save_path: Any, options: CheckpointOptions | None = None) -> Any:
        """The inverse of `write`. Objects that are attached later are restored then."""
        _require_objects()
        if not state.context.is_eager:
            raise NotBuiltError("Restoring inside a tf.function", "Restore before calling it.")
        if save_path is None:
            return NothingRestored()
        reader = bundle.Reader(_prefix(save_path))
        if GRAPH_KEY not in reader:
            return RestoredByName(reader, self._objects())
        skips_slots = bool(options and options.experimental_skip_slot_variables)
        restoration = Restoration(reader, skips_slots=skips_slots)
        restoration.start(self._root, self, {} if self._root is self else reachable_from(self))
        return CheckpointLoadStatus(restoration, self._objects)

    def restore(self, save_path: Any, options: CheckpointOptions | None = None) -> Any:
        """The inverse of `save`. It also takes the variables of a SavedModel's folder."""
        if save_path is not None and state.context.is_eager:
            save_path = _prefix(save_path)
            if os.path.isdir(save_path) and not bundle.exists(save_path):
                return self.read(_variables_in(save_path), options).expect_partial()
        status = self.read(save_path, options)
        if isinstance(status, CheckpointLoadStatus):
            # Making the counter restores it.
            _ = self.save_counter
        return status


def _variables_in(folder: str) -> str:
    prefix = os.path.join(folder, "variables", "variables")
    if not bundle.exists(prefix):
        reason = f"{folder} is a folder, but no SavedModel. Pass tf.train.latest_checkpoint of it."
        raise NotFoundError(None, None, reason)
    return prefix
