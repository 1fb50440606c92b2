"""A table that forgets what was used longest ago."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")
# All tables share it, so that none is caught half changed by a fork.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class BoundedCache(Generic[Value]):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        with _lock:
            value = self._entries.get(key)
            if value is not None:
                self._entries.move_to_end(key)
            return value

    def put(self, key: Hashable, value: Value) -> Value:
        with _lock:
            self._entries[key] = value
            is_full = len(self._entries) > self._limit
            # Freeing it may take long, so that waits until the lock is released.
            _forgotten = self._entries.popitem(last=False) if is_full else None
        return value

    def values(self) -> list[Value]:
        with _lock:
            return list(self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)


class SharingCache(BoundedCache[Value]):
    """Also knows a value for as long as something else holds it, so its limit can be low."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._in_use: weakref.WeakValueDictionary[Hashable, Value] = weakref.WeakValueDictionary()

    def get(self, key: Hashable) -> Value | None:
        value = self._in_use.get(key)
        return value if value is None else super().put(key, value)

    def put(self, key: Hashable, value: Value) -> Value:
        self._in_use[key] = value
        return super().put(key, value)
