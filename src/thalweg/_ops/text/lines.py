"""Streams the lines of a text file. They stay bytes, as TensorFlow's strings are."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._core.errors import DataLossError, invalid
from thalweg._formats.files import accessing
from thalweg._ops.arguments import require_choice

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_GZIP_MARK = b"\x1f\x8b\x08"


class _Inflating(io.RawIOBase):
    """Reads a zlib stream, for which the standard library has no file class."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(io.DEFAULT_BUFFER_SIZE)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("the file ends before its data does")
        return 0


@contextmanager
def open_bytes(path: Any, compression: str = "") -> Iterator[io.BufferedIOBase]:
    """Yields the file's contents, decompressed. Any failure to read them names the file."""
    require_choice("compression_type", compression, ("", "GZIP", "ZLIB"))
    with accessing(path) as name, open(name, "rb") as file:
        try:
            if compression == "GZIP":
                yield gzip.GzipFile(fileobj=file)
            elif compression == "ZLIB":
                yield io.BufferedReader(_Inflating(file))
            else:
                yield file
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise DataLossError(
                None, None, f"{name} is not valid {compression}: {error}."
            ) from None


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
