"""`tf.name_scope`, which prefixes the names of variables."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

_prefixes: ContextVar[tuple[str, ...]] = ContextVar("name_scopes", default=("",))


def scoped_name(name: str) -> str:
    return _prefixes.get()[-1] + name


class name_scope:
    """A name that ends in a slash replaces the current scope, and any other extends it."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise ValueError(f"`name` must be a string, but is {name!r}.")
        self.name = name

    def __enter__(self) -> str:
        is_absolute = self.name.endswith("/") or not self.name
        prefix = self.name if is_absolute else f"{scoped_name(self.name)}/"
        _prefixes.set((*_prefixes.get(), prefix))
        return prefix

    def __exit__(self, *exception: Any) -> None:
        _prefixes.set(_prefixes.get()[:-1])
