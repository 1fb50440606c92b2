"""The table of public names. A name's path leaves out the leading `tf.`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import thalweg._runtime  # noqa: F401

_Exported = TypeVar("_Exported")
EXPORTS: dict[str, Any] = {}
NAMESPACES: set[str] = set()


def namespace(path: str) -> None:
    while path:
        NAMESPACES.add(path)
        path = path.rpartition(".")[0]


def export(*paths: str) -> Callable[[_Exported], _Exported]:
    def register(value: _Exported) -> _Exported:
        export_all(dict.fromkeys(paths, value))
        return value

    return register


def export_all(values: Mapping[str, Any]) -> None:
    for path, value in values.items():
        assert path not in EXPORTS, f"tf.{path} is exported twice"
        EXPORTS[path] = value
        namespace(path.rpartition(".")[0])


def export_function(function: Any, *paths: str) -> None:
    """Exports a function made by a factory, under the name of its first path."""
    function.__name__ = function.__qualname__ = paths[0].rpartition(".")[2]
    export(*paths)(function)
