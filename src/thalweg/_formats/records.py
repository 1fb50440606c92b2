"""TFRecord files: each record is its length, the length's checksum, its data and their checksum."""

from __future__ import annotations

import io
import os
import struct
import weakref
import zlib
from collections.abc import Generator
from typing import Any, BinaryIO

from thalweg._core.errors import DataLossError, FailedPreconditionError, damaged, invalid
from thalweg._formats.checksums import masked_checksum
from thalweg._formats.compression import FAULTS, open_bytes
from thalweg._formats.files import accessing, local_path
from thalweg._formats.messages import MAX_MESSAGE_BYTES

MAX_RECORD_BYTES = MAX_MESSAGE_BYTES
# No more than this is set aside on the word of a header.
_PIECE_BYTES = 1 << 24
_LENGTH, _CHECKSUM, _HEADER = struct.Struct("<Q"), struct.Struct("<I"), struct.Struct("<QI")
FRAME_BYTES = _HEADER.size + _CHECKSUM.size


def framed(record: bytes) -> bytes:
    if len(record) > MAX_RECORD_BYTES:
        raise invalid(f"a record of {len(record)} bytes is over the limit of 2 GB.")
    header = _HEADER.pack(len(record), masked_checksum(_LENGTH.pack(len(record))))
    return b"".join((header, record, _CHECKSUM.pack(masked_checksum(record))))


def _read_large(file: io.BufferedIOBase, length: int, bytes_left: float) -> bytes:
    """A compressed file's size vouches for nothing, so memory grows only as data arrives."""
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"the record claims {length} bytes, which is over the limit of 2 GB")
    if length > bytes_left:
        raise ValueError(f"the record claims {length} bytes, but the file ends sooner")
    record = io.BytesIO()
    while piece := file.read(min(length - record.tell(), _PIECE_BYTES)):
        record.write(piece)
    return record.getvalue()


def read_records(path: Any, compression: str = "", start: int = 0) -> Generator[bytes]:
    """The records from the offset `start` on. Offsets count uncompressed bytes."""
    name, offset = local_path(path), 0
    with open_bytes(name, compression) as file:
        is_regular = os.path.isfile(name)
        if is_regular and not os.path.getsize(name):
            return
        has_size = is_regular and not compression
        if has_size:
            offset = file.seek(start)
        try:
            while header := file.read(_HEADER.size):
                if len(header) < _HEADER.size:
                    raise ValueError("the file ends inside a record's header")
                length, checksum = _HEADER.unpack(header)
                if checksum != masked_checksum(header[: _LENGTH.size]):
                    raise ValueError("the record's length does not match its checksum")
                if length <= _PIECE_BYTES:
                    record = file.read(length)
                else:
                    left = os.path.getsize(name) - offset if has_size else float("inf")
                    record = _read_large(file, length, left)
                footer = file.read(_CHECKSUM.size)
                if len(record) < length or len(footer) < _CHECKSUM.size:
                    raise ValueError(f"the file ends inside a record of {length} bytes")
                if footer != _CHECKSUM.pack(masked_checksum(record)):
                    raise ValueError("the record does not match its checksum")
                if offset >= start:
                    yield record
                offset += length + FRAME_BYTES
        except (ValueError, *FAULTS) as error:
            advice = _advice(name, compression) if is_regular and not offset else ""
            raise _fault(name, compression, offset, f"{error}.{advice}") from None


def _fault(name: str, compression: str, offset: int, reason: str) -> DataLossError:
    within = f" of its {compression} stream" if compression else ""
    return damaged(f"{name}, at byte {offset}{within},", reason)


def _advice(name: str, compression: str) -> str:
    """Says so if the file starts as one with another compression would."""
    with open(name, "rb") as file:
        head = file.read(_HEADER.size)
    if head[_LENGTH.size :] == _CHECKSUM.pack(masked_checksum(head[: _LENGTH.size])):
        return " It seems not to be compressed." if compression else ""
    is_zlib = head[0] & 0x8F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0
    seen = "GZIP" if head.startswith(b"\x1f\x8b") else "ZLIB" if is_zlib else compression
    return "" if seen == compression else f' It looks compressed: try compression_type="{seen}".'


class RecordIterator:
    """After the end or an error, it tries the same place again. So it can follow a growing file."""

    def __init__(self, path: Any, compression: str = "") -> None:
        with accessing(path) as self._name:
            os.stat(self._name)
        self._compression, self._offset = compression, 0
        self._records: Generator[bytes] | None = None

    def __iter__(self) -> RecordIterator:
        return self

    def __next__(self) -> bytes:
        records = self._records or read_records(self._name, self._compression, self._offset)
        self._records = None
        record = next(records)
        self._records, self._offset = records, self._offset + len(record) + FRAME_BYTES
        return record

    def close(self) -> None:
        self._records = None

    reopen = close


def packer(compression: str, **settings: int) -> Any:
    """What compresses a file of this kind, if anything. `settings` are those of zlib."""
    bits = zlib.MAX_WBITS + 16 * (compression == "GZIP")
    return zlib.compressobj(**{"wbits": bits} | settings) if compression else None  # type: ignore[arg-type]


def _finish(file: BinaryIO, packing: Any) -> None:
    with accessing(file.name), file:
        if packing:
            file.write(packing.flush())


class RecordWriter:
    """Appends to a new file. One that is dropped, or still open at exit, is closed."""

    def __init__(self, path: Any, packing: Any = None, flush_mode: int = zlib.Z_NO_FLUSH) -> None:
        with accessing(path) as self.name:
            self._file = open(self.name, "wb")  # noqa: SIM115
        self._packing, self._flush_mode = packing, flush_mode
        self._closing = weakref.finalize(self, _finish, self._file, packing)

    def _check_open(self) -> None:
        if self._file.closed:
            raise FailedPreconditionError(None, None, f"The writer of {self.name} is closed.")

    def write(self, record: bytes) -> None:
        self._check_open()
        data = framed(record)
        if self._packing:
            data = self._packing.compress(data) + self._packing.flush(self._flush_mode)
        try:
            self._file.write(data)
        except OSError:
            # Entering this for every record would cost more than the write does.
            with accessing(self.name):
                raise

    def flush(self) -> None:
        self._check_open()
        with accessing(self.name):
            if self._packing:
                self._file.write(self._packing.flush(zlib.Z_SYNC_FLUSH))
            self._file.flush()

    def close(self) -> None:
        self._closing()
