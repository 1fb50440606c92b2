"""Matches a checkpoint's objects with the program's, by following equal names from the roots."""

from __future__ import annotations

import itertools
import logging
import time
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from thalweg._checkpoints import values
from thalweg._checkpoints.object_graph import (
    attributes_of,
    leading_to_state,
    stored_graph,
    stored_keys,
)
from thalweg._checkpoints.waiting import Waiting, can_hold_state
from thalweg._core.errors import damaged
from thalweg._formats import bundle
from thalweg._state.trackable import Trackable, children_of, items_of

# An object keeps its number when it is pickled, so these grow from one process to the next.
_serial_numbers = itertools.count(time.time_ns())


def reachable_from(value: Any) -> dict[str, Any]:
    """Unlike the children that are saved, these include lists that are still empty."""
    if not isinstance(value, Trackable):
        return {name: item for name, item in items_of(value).items() if can_hold_state(item)}
    return {**vars(value).get("_self_children", {}), **children_of(value)}


def _report(prefix: str, unused: Mapping[int, str]) -> None:
    if unused:
        logging.getLogger("tensorflow").warning(
            "%d values of %s were never restored, such as %s. If that is intended, call "
            "`expect_partial()` on what `restore` returns.",
            *(len(unused), prefix, next(iter(unused.values()))),
        )


class Restoration:
    """One restore. It lasts for as long as an object waits for a part of it.

    Attributes:
        unused: A key of each stored object whose tensors nothing has taken yet.
        restored: The objects whose tensors were found, by identity.
        matches: The numbers of the stored objects that have met an object of the program.
    """

    def __init__(self, reader: bundle.Reader, *, skips_slots: bool) -> None:
        self._reader = reader
        self._nodes = list(stored_graph(reader).nodes)
        self._useful = leading_to_state(self._nodes)
        self._serial = next(_serial_numbers)
        slots = {x.slot_variable_node_id for node in self._nodes for x in node.slot_variables}
        self.unused = {
            number: attributes_of(node)[0].checkpoint_key
            for number, node in enumerate(self._nodes)
            if attributes_of(node) and not (skips_slots and number in slots)
        }
        self.restored: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.matches: set[int] = set()
        self.silence: Callable[[], Any] = lambda: None

    def start(self, root: Any, owner: Trackable, extras: Mapping[str, Any]) -> None:
        """`extras` count as children of the root, and so do later attributes of their `owner`."""
        self._resume(0, weakref.ref(owner), root, extras)
        self.silence = weakref.finalize(self, _report, self._reader.prefix, self.unused).detach

    def _resume(
        self, first: int, holder: Callable[[], Any], start: Any, extras: Mapping[str, Any] = {}
    ) -> None:
        """Restores `start` and all that it leads to. A list belongs to the object that holds it."""
        queue, seen = deque([(first, start, holder())]), {(first, id(start)): start}
        found: dict[int, tuple[int, Any]] = {}
        postponed: list[Callable[[], None]] = []
        while queue:
            number, value, outer = queue.popleft()
            owner = value if isinstance(value, Trackable) else outer
            self.matches.add(number)
            if values.holder_of(value) is None:
                postponed.append(partial(self._await_variable, number, value))
            elif values.has_state(value) and attributes_of(self._nodes[number]):
                found.setdefault(id(value), (number, value))
            children, missing = {**extras, **reachable_from(value)}, {}
            for child in self._nodes[number].children:
                name, pair = child.local_name, (child.node_id, id(children.get(child.local_name)))
                if name in children and pair not in seen:
                    seen[pair] = children[name]
                    queue.append((child.node_id, children[name], owner))
                elif name not in children and child.node_id in self._useful:
                    missing[name] = child.node_id
            if missing:
                postponed.append(partial(self._await_children, value, owner, missing))
            if missing and extras:
                postponed.append(partial(self._await_children, outer, outer, missing))
            extras = {}
        self._assign(list(found.values()))
        for postpone in postponed:
            postpone()

    def _assign(self, found: list[tuple[int, Any]]) -> None:
        """An object that this restore or a later one has reached keeps what it has by now."""
        due = [(n, x) for n, x in found if vars(x).get("_self_restored_by", 0) < self._serial]
        assignments = [values.Assignment(values.holder_of(x), self._keys(n)) for n, x in due]
        values.assign_all(self._reader, assignments)
        for _, value in due:
            vars(value)["_self_restored_by"] = self._serial
        for number, value in found:
            self.restored[id(value)] = value
            self.unused.pop(number, None)

    def _keys(self, number: int) -> dict[str, str]:
        keys = stored_keys(self._reader, self._nodes[number])
        if not keys:
            key = attributes_of(self._nodes[number])[0].checkpoint_key
            raise damaged(f"{self._reader.prefix}.index", f"it lacks the tensor {key!r}.")
        return keys

    def _await_children(self, value: Any, owner: Trackable, missing: Mapping[str, int]) -> None:
        holder = weakref.ref(owner)
        resumes: dict[str, Any] = {x: partial(self._resume, n, holder) for x, n in missing.items()}
        if value is owner:
            for name, resume in resumes.items():
                Waiting.of(owner).for_attribute(name, resume)
        elif isinstance(value, list | dict):
            Waiting.of(owner).for_items(value, resumes, lambda: not self.unused)

    def _await_variable(self, number: int, variable: Any) -> None:
        def step() -> bool:
            if is_made := values.holder_of(variable) is not None:
                self._resume(number, weakref.ref(variable), variable)
            return is_made

        Waiting.of(variable).watch(step)
