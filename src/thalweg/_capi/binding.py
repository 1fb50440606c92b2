"""Turns Python functions into the library's entry points. No exception gets past here.

An implementation's annotations say how it wants C's arguments: `str`, `bytes` for a pointer and
a length, and `list[...]` for a pointer and a count. Opaque pointers become objects. It takes no
status: what it raises is put there.
"""

from __future__ import annotations

import atexit
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from thalweg._capi import declarations, handles
from thalweg._capi.declarations import Function, Parameter
from thalweg._capi.foreign import code_of, ffi, items, native, read_bytes
from thalweg._core import memory, settings
from thalweg._core.errors import NotBuiltError, invalid
from thalweg._core.loading import import_package

_Implementation = TypeVar("_Implementation", bound=Callable[..., Any])
_Reader = Callable[[Iterator[Any]], Any]
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
# For the structs that are passed by value: how to read one, and how to make one.
STRUCTS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {}
_lent: set[str] = set()
_callbacks: list[Any] = []


class Registration(Protocol):
    def __call__(self, implementation: _Implementation, /) -> _Implementation: ...


def implements(*names: str, lends: bool = False) -> Registration:
    """With `lends`, the object that it returns is not the caller's to delete."""

    def register(implementation: _Implementation) -> _Implementation:
        IMPLEMENTATIONS.update(dict.fromkeys(names, implementation))
        _lent.update(names if lends else ())
        return implementation

    return register


def _converter(name: str, kind: str, annotation: str) -> Callable[[Any], Any]:
    may_be_null = annotation.endswith("| None")
    convert: Callable[[Any], Any]
    if kind in STRUCTS:
        return STRUCTS[kind][0]
    if not kind.endswith(("*", ")")):
        return bool if annotation == "bool" else lambda value: value
    if annotation.startswith("str"):
        convert = lambda pointer: os.fsdecode(ffi.string(pointer))  # noqa: E731
    elif kind[:-1] in handles.CLASSES:
        convert = lambda pointer: handles.find(pointer, kind[:-1], name)  # noqa: E731
    else:
        if annotation == str(inspect.Parameter.empty):
            return lambda pointer: pointer
        convert = lambda pointer: pointer  # noqa: E731

    def checked(pointer: Any) -> Any:
        if pointer:
            return convert(pointer)
        if not may_be_null:
            raise invalid(f"`{name}` is NULL.")
        return None

    return checked


def _reader(annotation: str, declared: Iterator[Parameter]) -> _Reader:
    name, kind = next(declared)
    if annotation == "bytes":
        next(declared)
        return lambda given: read_bytes(next(given), next(given))
    if annotation.startswith("list["):
        next(declared)
        each = _converter(name, kind[:-1], annotation[len("list[") : -1])
        return lambda given: list(map(each, items(next(given), next(given))))
    convert = _converter(name, kind, annotation)
    return lambda given: convert(next(given))


def kept_text(owner: Any, text: str) -> Any:
    """A C string that lasts as long as `owner`."""
    texts = vars(owner).setdefault("_texts", {})
    return texts.get(text) or texts.setdefault(text, ffi.new("char[]", os.fsencode(text)))


def _writer(function: Function) -> Callable[[Any, Sequence[Any]], Any]:
    kind = function.result.removeprefix("const ")
    if kind == "void":
        return lambda value, _: None
    if kind in STRUCTS:
        return lambda value, _: STRUCTS[kind][1](value)
    if kind == "char*":
        return lambda text, arguments: kept_text(arguments[0], text)
    if kind == "TF_StringView":
        return lambda text, arguments: (kept_text(arguments[0], text), len(os.fsencode(text)))
    if kind[:-1] in handles.CLASSES:
        pointer_to = handles.lend if function.name in _lent else handles.give
        return lambda value, _: ffi.NULL if value is None else pointer_to(value)
    return lambda value, _: value


def _nothing(kind: str) -> Any:
    """What a function returns when it fails."""
    if kind in ("void", "int", "int64_t"):
        return None if kind == "void" else -1
    return ffi.NULL if kind.endswith("*") else ffi.new(f"{kind}*")[0]


def _report(name: str, error: BaseException, status: Any, arguments: Sequence[Any]) -> None:
    if status:
        text = str(error) or type(error).__name__
        native().TF_SetStatus(status, code_of(error), f"{name}: {text}".encode(errors="replace"))
    elif arguments and getattr(arguments[0], "postponed", True) is None:
        arguments[0].postponed = invalid(f"{name} had failed: {error}")
    else:
        print(f"{name}: {error}", file=sys.stderr)


def _delete(pointer: Any | None) -> None:
    handles.release(pointer)


def _entry_point(function: Function) -> Callable[..., Any]:
    name, declared = function.name, function.parameters
    implementation = IMPLEMENTATIONS.get(name)
    if implementation is None and re.match("TFE?_(Delete|Release)", name):
        implementation, declared = _delete, [Parameter("", "void*"), *declared[1:]]
    wanted = inspect.signature(implementation).parameters if implementation else {}
    statuses = (at for at, each in enumerate(declared) if each.name == "status")
    place = None if "status" in wanted else next(statuses, None)
    remaining = (each for at, each in enumerate(declared) if at != place)
    readers = [_reader(str(each.annotation), remaining) for each in wanted.values()]
    write, nothing = _writer(function), _nothing(function.result)

    def entry_point(*raw: Any) -> Any:
        given = iter(raw if place is None else raw[:place] + raw[place + 1 :])
        arguments: list[Any] = []
        try:
            if implementation is None:
                raise NotBuiltError("This function", "docs/c-api.md lists what exists.")
            for read in readers:
                arguments.append(read(given))
            return write(implementation(*arguments), arguments)
        except BaseException as error:
            _report(name, error, None if place is None else raw[place], arguments)
            return nothing

    return entry_point


def _resolved(symbol: Any) -> Any:
    function = declarations.functions()[ffi.string(symbol).decode()]
    kind = f"{function.result}(*)({function.listing})"
    _callbacks.append(ffi.callback(kind, _entry_point(function)))
    return _callbacks[-1]


_resolve = ffi.callback("void*(const char*)", _resolved)


@implements("thalweg_stop_compiling")
def stop_compiling() -> None:
    """Waits for any thread that is inside LLVM, and keeps the others out."""
    settings.stop_compiling()
    memory.large_copier = None
    if (jit := sys.modules.get("thalweg._devices.cpu.jit")) and hasattr(jit, "_lock"):
        jit._lock.acquire()


def attach(library: Any) -> None:
    """Serves a library, which is given by its path or by its handle as a number."""
    opened = native.open(ffi.cast("void*", library) if isinstance(library, int) else str(library))
    import_package("thalweg._capi")
    opened.thalweg_attach(_resolve)
    atexit.register(opened.thalweg_detach, b"Python has shut down.")
