"""Restores that wait for an attribute, an item or a variable that does not exist yet."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from thalweg._state.trackable import Trackable, watches

# Is given the object that has appeared.
Resume = Callable[[Any], None]


def can_hold_state(value: Any) -> bool:
    return isinstance(value, Trackable | list | tuple | dict)


class Waiting:
    """What one object waits for. The object holds it, so that they are freed together."""

    def __init__(self) -> None:
        self._attributes: dict[str, list[Resume]] = {}
        self._watches: dict[int, Callable[[], None]] = {}

    @classmethod
    def of(cls, owner: Trackable) -> Waiting:
        return vars(owner).setdefault("_self_waiting", cls())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the object waits for nothing."""
        return Waiting, ()

    def for_attribute(self, name: str, resume: Resume) -> None:
        self._attributes.setdefault(name, []).append(resume)

    def restore(self, name: str, child: Any) -> None:
        for resume in self._attributes.pop(name, ()):
            resume(child)

    def watch(self, step: Callable[[], bool]) -> None:
        """Calls `step` before each use of a variable, until it returns true or fails."""

        def look() -> None:
            is_over = True
            try:
                is_over = step()
            finally:
                if is_over:
                    del self._watches[key], watches[key]

        key = id(look)
        self._watches[key] = look
        watches[key] = weakref.ref(look, lambda _, known=watches: known.pop(key, None))  # type: ignore[misc]

    def for_items(
        self, container: Any, resumes: dict[str, Resume], is_needless: Callable[[], bool]
    ) -> None:
        missing: dict[Any, Resume] = dict(resumes)
        if isinstance(container, list):
            positions = sorted(filter(_is_position, resumes), key=int)
            missing = {int(name): resumes[name] for name in positions}

        def present() -> list[Any]:
            if isinstance(container, dict):
                return list(missing.keys() & container.keys())
            return list(itertools.takewhile(len(container).__gt__, missing))

        def step() -> bool:
            for key in present():
                if can_hold_state(container[key]):
                    missing.pop(key)(container[key])
            return not missing or is_needless()

        self.watch(step)


def _is_position(name: str) -> bool:
    return name.isdecimal() and len(name) < 19
