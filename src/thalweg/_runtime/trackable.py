"""Objects that hold variables, and name what they hold."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class Trackable:
    def _track_trackable(self, trackable: Any, name: str, overwrite: bool = False) -> Any:
        children = vars(self).setdefault("_self_children", {})
        if not overwrite and children.get(name, trackable) is not trackable:
            raise ValueError(f"Another object is already tracked as '{name}'. Pass overwrite=True.")
        children[name] = trackable
        return trackable

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A list or a dict is a child as it is, for as long as it holds a trackable."""
        children = vars(self).get("_self_children", {})
        return {name: child for name, child in children.items() if _holds_trackable(child)}


def _holds_trackable(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_trackable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Trackable)


class AutoTrackable(Trackable):
    """Tracks every trackable that is assigned to an attribute, also inside lists and dicts."""

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_self_setattr_tracking", True):
            if isinstance(value, Trackable | list | tuple | dict):
                self._track_trackable(value, name, overwrite=True)
            else:
                vars(self).get("_self_children", {}).pop(name, None)
        super().__setattr__(name, value)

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
