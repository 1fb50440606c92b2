"""Objects that hold variables, and name what they hold."""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Lists and dicts are not wrapped, so nothing reports a new item. While a restore waits for one,
# these functions look for it before each use of a variable, a table or an iterator.
watches: dict[int, weakref.ref[Callable[[], None]]] = {}
_looking = threading.Lock()


def catch_up() -> None:
    if watches and _looking.acquire(blocking=False):
        try:
            for reference in list(watches.values()):
                if watch := reference():
                    watch()
        finally:
            _looking.release()


class Trackable:
    # A function is part of a SavedModel, but not of a checkpoint.
    _is_function = False
    # An iterator is the other way round.
    _is_exported = True

    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        children = vars(self).setdefault("_self_children", {})
        if not overwrite and children.get(name, trackable) is not trackable:
            raise ValueError(f"Another object is already tracked as '{name}'. Pass overwrite=True.")
        children[name] = trackable
        if waiting := vars(self).get("_self_waiting"):
            waiting.restore(name, trackable)
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A list or a dict is a child as it is, for as long as it holds a trackable."""
        children = vars(self).get("_self_children", {})
        return {name: child for name, child in children.items() if _is_child(child, save_type)}


def _is_child(value: Any, save_type: str) -> bool:
    """A SavedModel keeps an empty list too, since programs look for one, such as `variables`."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        is_kept_empty = save_type == "savedmodel" and not value
        return is_kept_empty or any(_is_child(item, save_type) for item in items)
    if not isinstance(value, Trackable):
        return False
    return value._is_exported if save_type == "savedmodel" else not value._is_function


def children_of(value: Any, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
    """What a trackable, or a list or dict of them, holds by name."""
    if isinstance(value, Trackable):
        return value._trackable_children(save_type, **kwargs)
    if not isinstance(value, list | tuple | dict):
        return {}
    return {name: item for name, item in items_of(value).items() if _is_child(item, save_type)}


def items_of(container: Any) -> dict[str, Any]:
    """A named tuple's items go by both their fields and their positions."""
    if isinstance(container, dict):
        return {str(key): item for key, item in container.items()}
    fields = dict(zip(getattr(container, "_fields", ()), container, strict=False))
    return fields | {str(position): item for position, item in enumerate(container)}


class AutoTrackable(Trackable):
    """Tracks every trackable that is assigned to an attribute, also inside lists and dicts."""

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_self_setattr_tracking", True):
            if isinstance(value, Trackable | list | tuple | dict):
                self._track_trackable(value, name, overwrite=True)
            else:
                vars(self).get("_self_children", {}).pop(name, None)
        super().__setattr__(name, value)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        if save_type != "savedmodel":
            return super()._trackable_children(save_type, **kwargs)
        functions = {}
        for name in dir(self):
            found = inspect.getattr_static(self, name, None)
            if isinstance(found, Trackable) and found._is_function:
                functions[name] = getattr(self, name)
                # Tracing may make variables, so it comes before they are listed.
                functions[name]._list_all_concrete_functions()
        children = super()._trackable_children(save_type, **kwargs).items()
        return {
            name: x for name, x in children if not getattr(x, "_is_function", False)
        } | functions

    def __delattr__(self, name: str) -> None:
        vars(self).get("_self_children", {}).pop(name, None)
        super().__delattr__(name)


def no_automatic_dependency_tracking(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def untracked(self: Any, *args: Any, **kwargs: Any) -> Any:
        was_tracking = getattr(self, "_self_setattr_tracking", True)
        self._self_setattr_tracking = False
        try:
            return method(self, *args, **kwargs)
        finally:
            self._self_setattr_tracking = was_tracking

    return untracked
