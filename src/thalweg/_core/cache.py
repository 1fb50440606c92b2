"""A table that forgets what was used longest ago."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            value = self._entries.get(key)
            if value is not None:
                self._entries.move_to_end(key)
            return value

    def put(self, key: Hashable, value: Value) -> Value:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._limit:
                self._entries.popitem(last=False)
        return value

    def values(self) -> list[Value]:
        with self._lock:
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
