"""The structs that a plugin fills in. Each starts with its size, which is its version."""

from __future__ import annotations

from typing import Any

from thalweg._capi.foreign import Pointer, checking, ffi
from thalweg._core.errors import FailedPreconditionError

_VERSION = {"major_version": 0, "minor_version": 0, "patch_version": 1}
# A plugin that was built against later headers writes whole structs of their size.
_SPARE_BYTES = 1024


def _end_of(field: Any) -> int:
    return field.offset + ffi.sizeof(field.type)


class Struct:
    """Fields that lie past the size which the plugin states are absent, and read as None."""

    def __init__(self, kind: str, **values: Any) -> None:
        self._kind, self._fields = kind, dict(ffi.typeof(kind).fields)
        self._memory = ffi.new("char[]", ffi.sizeof(kind) + _SPARE_BYTES)
        self.pointer = ffi.cast(f"{kind}*", self._memory)
        self.pointer.struct_size = max(map(_end_of, self._fields.values()))
        self._parts = values
        for name, value in ((_VERSION if "major_version" in self._fields else {}) | values).items():
            setattr(self.pointer, name, value.pointer if isinstance(value, Struct) else value)

    def get(self, name: str) -> Any:
        is_present = _end_of(self._fields[name]) <= self.pointer.struct_size
        return (getattr(self.pointer, name) or None) if is_present else None

    def text(self, name: str) -> str:
        return ffi.string(self.get(name)).decode(errors="replace") if self.get(name) else ""

    def require(self, *names: str) -> None:
        for name in ("struct_size", *names):
            if self.get(name) is None:
                reason = f"'{name}' field in {self._kind} must be set."
                raise FailedPreconditionError(None, None, reason)

    def call(self, name: str, *arguments: Any) -> None:
        """Calls one of its functions, whose last parameter is a status."""
        self.require(name)
        call(self.get(name), name, *arguments)


def call(function: Pointer, name: str, *arguments: Any) -> None:
    with checking(f"The plugin's {name}") as status:
        function(*(x.pointer if isinstance(x, Struct) else x for x in arguments), status)
