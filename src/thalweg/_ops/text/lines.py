"""Streams the lines of a text file. They stay bytes, as TensorFlow's strings are."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterator
from typing import Any

from thalweg._core.errors import invalid
from thalweg._formats.compression import open_bytes

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_GZIP_MARK = b"\x1f\x8b\x08"


def lines_with_ends(path: Any, compression: str = "", encoding: str = "utf-8") -> Iterator[bytes]:
    """The file, cut after each line feed, without a byte order mark.

    UTF-8 passes through unchecked, as any bytes do in TensorFlow. Other encodings become UTF-8.
    """
    with open_bytes(path, compression) as file:
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        lines = iter(file) if is_utf8 else _recoded(file, encoding, path)
        first = next(lines, b"").removeprefix(codecs.BOM_UTF8)
        if first.startswith(_WIDE_MARKS):
            raise invalid(f"{place(path, 1)}: the file is UTF-16 or UTF-32. Save it as UTF-8.")
        if first.startswith(_GZIP_MARK):
            advice = 'Unpack it, or pass compression_type="GZIP" to a reader that takes it.'
            raise invalid(f"{place(path, 1)}: the file is compressed. {advice}")
        if first:
            yield first
        yield from lines


def _recoded(file: Any, encoding: str, path: Any) -> Iterator[bytes]:
    done = 0
    try:
        # Escapes put off the error from a block of the file to the line that has the fault.
        for line in io.TextIOWrapper(file, encoding, "surrogateescape", newline="\n"):
            yield line.encode()
            done += 1
    except UnicodeError:
        raise invalid(f"{place(path, done + 1)}: the text is not {encoding}.") from None


def read_lines(path: Any, compression: str = "") -> Iterator[bytes]:
    """Every line, blank ones too, without its end.

    As in TensorFlow, carriage returns are dropped. They end lines only in a file with no line feed.
    """
    for at, line in enumerate(lines_with_ends(path, compression)):
        if at == 0 and not line.endswith(b"\n"):
            yield from line.splitlines()
        else:
            yield line.translate(None, b"\r\n")


def place(path: Any, line_number: int) -> str:
    return f"{os.fsdecode(path)}, line {line_number}"
