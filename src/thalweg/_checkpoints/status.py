"""What `Checkpoint.restore` returns: ways to assert how much of the checkpoint was matched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from thalweg._checkpoints import values
from thalweg._checkpoints.object_graph import ObjectGraph
from thalweg._checkpoints.restoring import Restoration
from thalweg._formats import bundle
from thalweg._state.trackable import catch_up

_MOST_LISTED = 10


def _require_none(names: Iterable[str], problem: str) -> None:
    listed = list(names)
    if listed:
        more = f" and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
        raise AssertionError(f"{problem}: {', '.join(listed[:_MOST_LISTED])}{more}.")


class _Status:
    def expect_partial(self) -> Self:
        """Says that values may stay unused, so that no warning reports them."""
        return self

    def run_restore_ops(self, session: Any = None) -> None:
        """Objects are restored eagerly, so nothing is left to run."""

    initialize_or_restore = run_restore_ops


class NothingRestored(_Status):
    def assert_consumed(self) -> NoReturn:
        raise AssertionError("No checkpoint specified (save_path=None); nothing is being restored.")

    assert_existing_objects_matched = assert_nontrivial_match = assert_consumed


class CheckpointLoadStatus(_Status):
    def __init__(self, restoration: Restoration, objects: Callable[[], ObjectGraph]) -> None:
        self._restoration = restoration
        self._objects = objects

    def expect_partial(self) -> Self:
        self._restoration.silence()
        return self

    def assert_existing_objects_matched(self) -> Self:
        """Every object that has state by now was found in the checkpoint."""
        graph, restored = self._objects(), self._restoration.restored
        pairs = zip(graph.paths, graph.objects, strict=True)
        unmatched = (path for path, x in pairs if values.has_state(x) and id(x) not in restored)
        _require_none(unmatched, "These Python objects were not bound to checkpointed values")
        return self

    def assert_consumed(self) -> Self:
        """Besides, every value in the checkpoint has found its object."""
        catch_up()
        _require_none(self._restoration.unused.values(), "Unresolved objects in the checkpoint")
        return self.assert_existing_objects_matched()

    def assert_nontrivial_match(self) -> Self:
        catch_up()
        if len(self._restoration.matches) <= 1 and not self._restoration.restored:
            raise AssertionError(
                "Nothing except the root object matched a checkpointed value. Give the objects "
                "the names that tf.train.list_variables shows."
            )
        return self


class RestoredByName(_Status):
    """A version 1 checkpoint has no objects, so the variables that exist go by their names."""

    def __init__(self, reader: bundle.Reader, graph: ObjectGraph) -> None:
        variables = [x for x in map(values.holder_of, graph.objects) if values.is_variable(x)]
        # Keras keeps the layers' names in `path`, and not in the variable that it wraps.
        paths = {id(values.holder_of(x)): x.path for x in graph.objects if hasattr(x, "path")}
        self._missing: list[str] = []
        self._found: list[values.Assignment] = []
        for variable in variables:
            names = [variable._shared_name, paths.get(id(variable), "")]
            if name := next(filter(reader.__contains__, names), None):
                self._found.append(values.Assignment(variable, {values.VALUE: name}))
            else:
                self._missing.append(variable._shared_name)
        values.assign_all(reader, self._found)

    def assert_consumed(self) -> Self:
        _require_none(self._missing, "The checkpoint has no values with these variables' names")
        return self

    assert_existing_objects_matched = assert_nontrivial_match = assert_consumed
