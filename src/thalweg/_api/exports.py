"""The table of public names. A name's path leaves out the leading `tf.`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar

import thalweg._runtime  # noqa: F401
from thalweg._core.context import state
from thalweg._core.errors import NotDense
from thalweg._core.registry import Op

_Exported = TypeVar("_Exported")
EXPORTS: dict[str, Any] = {}
NAMESPACES: set[str] = set()
OVERLOADS: dict[str, list[Callable[..., Any]]] = {}
_quick_forms: dict[Any, Callable[..., Any] | None] = {}


def namespace(path: str) -> None:
    while path:
        NAMESPACES.add(path)
        path = path.rpartition(".")[0]


def _overloadable(value: Any, paths: tuple[str, ...]) -> Any:
    """Dense arguments pay nothing: the overloads are tried only once a conversion has failed."""
    if not isinstance(value, FunctionType):
        return value
    quick = _quick_forms.get(value)

    @functools.wraps(value)
    def function(*args: Any, **kwargs: Any) -> Any:
        if quick and not kwargs and 0 < len(args) < 3 and (result := quick(*args)) is not None:
            return result
        try:
            if state.context.is_open:
                return state.context.build(value, args, kwargs)  # type: ignore[attr-defined]
            return value(*args, **kwargs)
        except NotDense:
            for candidate in (each for path in paths for each in OVERLOADS.get(path, ())):
                result = candidate(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            raise

    # Pickle finds a function by these.
    function.__module__, _, function.__qualname__ = f"thalweg.{paths[0]}".rpartition(".")
    return function


def same_as(op: Op) -> Callable[[_Exported], _Exported]:
    """Says that a function, given only its operands, is this op. Small tensors then skip it."""

    def register(function: _Exported) -> _Exported:
        _quick_forms[function] = op.quick
        return function

    return register


def overload(*paths: str) -> Callable[[_Exported], _Exported]:
    """Extends exported functions to ragged or sparse arguments.

    The overload gets the user's arguments, and returns NotImplemented if they are not its kind.
    One path stands for all the names that a function was exported under together.
    """

    def register(candidate: Any) -> Any:
        for path in paths:
            OVERLOADS.setdefault(path, []).append(candidate)
        return candidate

    return register


def export(*paths: str) -> Callable[[_Exported], _Exported]:
    def register(value: _Exported) -> _Exported:
        export_all(dict.fromkeys(paths, _overloadable(value, paths)))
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
