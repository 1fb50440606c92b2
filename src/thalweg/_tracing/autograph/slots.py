"""The places that a traced branch or loop assigns to, which tracing must read and restore."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn


class Undefined:
    """Stands for a variable that has no usable value, and explains why if it is used."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _fail(self, *arguments: Any) -> NoReturn:
        raise ValueError(self._reason)

    __tf_tensor__ = __bool__ = __call__ = __iter__ = __getitem__ = __getattr__ = _fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _fail


UNSET = Undefined("This variable has not been assigned.")


class Name:
    """A variable, reached through a lambda that reads it.

    `need` is "read" if later code reads it, "closure" if only an inner function might, and
    otherwise "unread".
    """

    def __init__(self, name: str, getter: Any, need: str) -> None:
        self.name = name
        self.need = need
        self._getter = getter

    def get(self) -> Any:
        try:
            return self._getter()
        except NameError:
            return UNSET

    def set(self, value: Any) -> None:
        if self._getter.__closure__ is None:
            self._getter.__globals__[self.name] = value
        elif value is UNSET:
            del self._getter.__closure__[0].cell_contents
        else:
            self._getter.__closure__[0].cell_contents = value


class Part:
    """An attribute or an item of some object."""

    need = "closure"

    def __init__(self, name: str, locate: Callable[[], tuple[Any, Any]], is_item: bool) -> None:
        self.name = name
        self._locate = locate
        self._is_item = is_item

    def get(self) -> Any:
        try:
            owner, key = self._locate()
            return owner[key] if self._is_item else getattr(owner, key)
        except (AttributeError, LookupError, NameError):
            return UNSET

    def set(self, value: Any) -> None:
        if value is self.get():
            return
        owner, key = self._locate()
        if value is UNSET:
            (operator.delitem if self._is_item else delattr)(owner, key)
        else:
            (operator.setitem if self._is_item else setattr)(owner, key, value)


Slot = Name | Part


def fill(slots: Sequence[Slot], values: Sequence[Any]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.set(value)
