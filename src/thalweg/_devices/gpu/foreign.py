"""Calls into vendors' libraries, whose functions all return a status."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from thalweg._core.errors import InternalError

# A signature has one of these letters for each parameter.
TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "l": ctypes.c_int64,
    "z": ctypes.c_size_t,
}
# For each name that this package uses, the library's symbol and its signature.
Functions = Mapping[str, tuple[str, str]]


class Failure(InternalError):
    def __init__(self, symbol: str, status: int, meaning: str) -> None:
        super().__init__(None, None, f"{symbol} failed with status {status}. {meaning}".strip())
        self.status = status


class Library:
    """Each of `functions` is an attribute, which raises `Failure` unless the status is 0."""

    def __init__(
        self, path: str, functions: Functions, explain: Callable[[Any, int], bytes | None]
    ) -> None:
        self._library, self._functions, self._explain = ctypes.CDLL(path), functions, explain

    def __getattr__(self, name: str) -> Any:
        symbol, signature = self._functions[name]
        function = self._library[symbol]
        function.argtypes = [TYPES[letter] for letter in signature]

        def call(*arguments: Any) -> None:
            if status := function(*arguments):
                meaning = self._explain(self._library, status) or b""
                raise Failure(symbol, status, meaning.decode(errors="replace"))

        setattr(self, name, call)
        return call

    def get(self, name: str, *arguments: Any, kind: Any = ctypes.c_void_p) -> Any:
        """Calls a function that gives its result through its first parameter."""
        result = kind()
        getattr(self, name)(ctypes.byref(result), *arguments)
        return result.value


def text_from(symbol: str) -> Callable[[Any, int], bytes | None]:
    """For a library whose function of this name returns a status's meaning."""

    def explain(library: Any, status: int) -> bytes | None:
        function = getattr(library, symbol)
        function.restype = ctypes.c_char_p
        return function(status)

    return explain
