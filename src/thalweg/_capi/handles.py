"""The pointers that stand for Python's objects.

Each is a number that is never used again, so a stale or mistaken one is an error and no crash.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from thalweg._capi.foreign import Pointer, ffi
from thalweg._core.errors import invalid

_Class = TypeVar("_Class", bound=type)
CLASSES: dict[str, type] = {}
_NUMBER, _ANY = ffi.typeof("uintptr_t"), ffi.typeof("void*")
_addresses = itertools.count(1 << 12, 16)
_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# Those that C has yet to delete.
_given: dict[int, Any] = {}


def opaque(*names: str) -> Callable[[_Class], _Class]:
    def register(kind: _Class) -> _Class:
        CLASSES.update(dict.fromkeys(names, kind))
        return kind

    return register


def _address(value: Any) -> int:
    address = vars(value).get("_address")
    if address is None:
        address = vars(value).setdefault("_address", next(_addresses))
        _objects[address] = value
    return address


def lend(value: Any) -> Pointer:
    """It is good for as long as something in Python holds the object."""
    return ffi.cast(_ANY, _address(value))


def give(value: Any) -> Pointer:
    _given[_address(value)] = value
    return lend(value)


def find(pointer: Pointer, kind: str, name: str = "an argument") -> Any:
    value = _objects.get(int(ffi.cast(_NUMBER, pointer)))
    if not isinstance(value, CLASSES[kind]):
        raise invalid(f"`{name}` is not a {kind}, or has been deleted.")
    return value


def release(value: Any) -> None:
    """Takes back what `give` gave. It may be given as the object, its pointer or None."""
    if value is not None:
        is_pointer = isinstance(value, ffi.CData)
        address = int(ffi.cast(_NUMBER, value)) if is_pointer else _address(value)
        if _given.pop(address, None) is None:
            raise invalid("it has been deleted already, or was never the caller's.")
