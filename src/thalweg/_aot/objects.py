"""Reads an ELF object, and wraps it as a static library, so that a build needs no toolchain."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple


class _Formats(NamedTuple):
    # Where the sections' headers are, their size, their count, and which section has their names.
    file: str
    # A section's name, offset and size.
    section: str
    # A symbol's name and section.
    symbol: str


_FORMATS = {
    1: _Formats("<32xI10x3H", "<I12x2I", "<I10xH"),
    2: _Formats("<40xQ10x3H", "<I20x2Q", "<I2xH16x"),
}
_CLASS = 4
_UNDEFINED = 0
_MEMBER_HEADER_BYTES = 60


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)
        self._formats = formats = _FORMATS[data[_CLASS]]
        start, step, count, names = struct.unpack_from(formats.file, data)
        places = range(start, start + count * step, step)
        headers = [struct.unpack_from(formats.section, data, at) for at in places]
        # LLVM keeps the names of sections and of symbols in one table.
        self._names = headers[names][1]
        self._sections = {self._name(name): slice(at, at + size) for name, at, size in headers}

    def _name(self, offset: int) -> str:
        start = self._names + offset
        return self.data[start : self.data.index(0, start)].decode()

    def section(self, name: str) -> memoryview:
        """Its bytes, which may be changed."""
        return memoryview(self.data)[self._sections[name]]

    @property
    def imports(self) -> list[str]:
        symbols = struct.iter_unpack(self._formats.symbol, self.section(".symtab"))
        return sorted(self._name(name) for name, home in symbols if name and home == _UNDEFINED)


def _write_member(file: BinaryIO, name: str, data: bytes | bytearray) -> None:
    """It has no date or owner, so equal builds give equal files."""
    file.write(f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode())
    file.write(data)
    file.write(b"\n" * (len(data) % 2))


def write_archive(file: BinaryIO, member: ObjectFile, exports: Sequence[str]) -> None:
    """An archive of one object, with the index that a linker searches."""
    magic, names = b"!<arch>\n", b"".join(name.encode() + b"\0" for name in exports)
    names += b"\0" * (len(names) % 2)
    start = len(magic) + _MEMBER_HEADER_BYTES + 4 * (1 + len(exports)) + len(names)
    offsets = struct.pack(f">{1 + len(exports)}I", len(exports), *[start] * len(exports))
    file.write(magic)
    _write_member(file, "/", offsets + names)
    _write_member(file, "model.o/", member.data)
