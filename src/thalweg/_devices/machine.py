"""The machine's physical devices, how the program has set them up, and the logical ones."""

from __future__ import annotations

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from thalweg._devices import catalog
from thalweg._devices.interface import Device

if TYPE_CHECKING:
    from thalweg._devices.hosted import Hosted

PREFIX = "/job:localhost/replica:0/task:0/device:"


@dataclass(eq=False)
class Physical:
    type: str
    index: int
    # The CPU has no plugin.
    device: Device | None = None
    subtype: str = ""
    is_visible: bool = True
    grows: bool | None = None
    # The limit in bytes of each logical device, if the program has divided this one.
    limits: Sequence[int | None] | None = None
    # Its logical devices share this, so that the plugin meets one thread at a time.
    lock: threading.RLock = field(default_factory=threading.RLock)
    # By index, limit and growth. They hold tensors, so they outlast a `reset`.
    backends: dict[tuple[int, int | None, bool], Hosted] = field(default_factory=dict)


class Logical(NamedTuple):
    type: str
    index: int  # type: ignore[assignment]
    backend: Hosted | None
    whole: Physical

    @property
    def name(self) -> str:
        return f"{self.type}:{self.index}"


_physical: list[Physical] = []
_logical: dict[str, Logical] = {}
_lock = threading.RLock()


def physical() -> list[Physical]:
    """The CPU, and then the others from the most preferred."""
    with _lock:
        if not _physical:
            found = [each for entry in catalog.entries() for each in _devices_of(entry)]
            _physical.extend([Physical("CPU", 0), *found])
    return _physical


def _devices_of(entry: catalog.Entry | None) -> list[Physical]:
    if entry is None or (plugin := entry.plugin) is None:
        return []
    return [Physical(plugin.type, *pair, plugin.subtype) for pair in enumerate(entry.devices)]


def add_library(path: str) -> None:
    with _lock:
        known = physical()
        known[1:1] = _devices_of(catalog.add_library(path))
        _logical.clear()


def is_in_use() -> bool:
    return bool(_logical)


def logical() -> dict[str, Logical]:
    """By short name. From the first call on, the devices' set-up is fixed."""
    if not _logical:
        with _lock:
            _logical.update(_logical or {each.name: each for each in _divide()})
    return _logical


def reset() -> None:
    """Forgets the set-up, so that the program can make another."""
    with _lock:
        _logical.clear()
        for each in _physical:
            each.is_visible, each.grows, each.limits = True, None, None


def _divide() -> list[Logical]:
    numbers: dict[str, itertools.count[int]] = defaultdict(itertools.count)
    return [
        _part(each, next(numbers[each.type]), limit)
        for each in physical()
        if each.is_visible
        for limit in each.limits or [None]
    ]


def _part(whole: Physical, index: int, limit: int | None) -> Logical:
    if whole.device is None:
        return Logical(whole.type, index, None, whole)
    from thalweg._devices.hosted import Hosted

    name, grows = f"{PREFIX}{whole.type}:{index}", whole.grows is not False
    key = (index, limit, grows)
    if key not in whole.backends:
        whole.backends[key] = Hosted(name, whole.device, whole.lock, limit, grows=grows)
    return Logical(whole.type, index, whole.backends[key], whole)


def preferred() -> Hosted | None:
    """The device for ops that ask for none, unless that is the CPU."""
    backends = (each.backend for each in logical().values())
    return next((each for each in backends if each and each.device.is_accelerator), None)
