"""Reads files that may be compressed."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._core.errors import DataLossError, invalid
from thalweg._formats.files import accessing

KINDS = "", "GZIP", "ZLIB"
FAULTS = gzip.BadGzipFile, zlib.error, EOFError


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
    if compression not in KINDS:
        raise invalid(f"`compression_type` must be one of {KINDS}, but is {compression!r}.")
    with accessing(path) as name, open(name, "rb") as file:
        try:
            if compression == "GZIP":
                yield gzip.GzipFile(fileobj=file)
            elif compression == "ZLIB":
                yield io.BufferedReader(_Inflating(file))
            else:
                yield file
        except FAULTS as error:
            raise DataLossError(
                None, None, f"{name} is not valid {compression}: {error}."
            ) from None
