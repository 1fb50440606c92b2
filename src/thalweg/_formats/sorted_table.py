"""LevelDB's sorted table, which is a checkpoint's index."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Iterable, Iterator, Mapping

import cramjam

from thalweg._core.errors import damaged
from thalweg._formats.checksums import masked_checksum

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_ENTRIES_PER_BLOCK = 1024
_RESTART_INTERVAL = 16
_PLAIN, _SNAPPY = 0, 1
# Keys share prefixes and blocks are compressed, so a small file could stand for any amount.
MAX_GROWTH = 256


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def read_varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    """The numbers, and where they end. Raises ValueError if the data ends first."""
    numbers = []
    for _ in range(count):
        number = shift = 0
        while True:
            if at >= len(data) or shift > 63:
                raise ValueError("a number is unfinished")
            number |= (data[at] & 0x7F) << shift
            at, shift = at + 1, shift + 7
            if data[at - 1] < 0x80:
                break
        numbers.append(number)
    return numbers, at


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._allowance = MAX_GROWTH * len(data)
        self.offset = max(len(data) - _FOOTER_BYTES, 0)

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError(f"it would grow to over {MAX_GROWTH} times its size")

    def _block(self, handle: bytes) -> bytes:
        (self.offset, size), _ = read_varints(handle, 0, 2)
        stored = self._data[self.offset : self.offset + size + 5]
        if len(stored) != size + 5:
            raise ValueError("a block lies outside the file")
        if masked_checksum(stored[:-4]) != int.from_bytes(stored[-4:], "little"):
            raise ValueError("a block's checksum does not match")
        if stored[size] not in (_PLAIN, _SNAPPY):
            raise ValueError("a block has an unknown compression")
        is_plain = stored[size] == _PLAIN
        self._spend(size if is_plain else read_varints(stored, 0, 1)[0][0])
        return stored[:size] if is_plain else bytes(cramjam.snappy.decompress_raw(stored[:size]))

    def entries(self, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
        block = self._block(handle)
        end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
        if end < 0:
            raise ValueError("a block is too short")
        at, key = 0, b""
        while at < end:
            (shared, own, size), at = read_varints(block, at, 3)
            if shared > len(key) or at + own + size > end:
                raise ValueError("an entry lies outside its block")
            self._spend(shared)
            key = key[:shared] + block[at : at + own]
            at += own + size
            yield key, block[at - size : at]


def read_table(data: bytes, name: str) -> dict[bytes, bytes]:
    reader = _Reader(data)
    try:
        if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
            raise ValueError("it does not end as a checkpoint's index does")
        footer = data[-_FOOTER_BYTES:]
        _, after_metadata = read_varints(footer, 0, 2)
        blocks = [handle for _, handle in reader.entries(footer[after_metadata:])]
        return dict(itertools.chain.from_iterable(map(reader.entries, blocks)))
    except (ValueError, cramjam.DecompressionError) as error:
        raise damaged(f"{name}, at byte {reader.offset},", f"{error}.") from None


def _append_block(table: bytearray, entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Returns the block's handle."""
    block, restarts, previous = bytearray(), [], b""
    for number, (key, value) in enumerate(entries):
        if number % _RESTART_INTERVAL == 0:
            restarts.append(len(block))
            previous = b""
        shared = sum(itertools.takewhile(bool, map(operator.eq, previous, key)))
        block += b"".join(map(varint, (shared, len(key) - shared, len(value))))
        block += key[shared:] + value
        previous = key
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}IB", *restarts, len(restarts), _PLAIN)
    handle = varint(len(table)) + varint(len(block) - 1)
    table += block + struct.pack("<I", masked_checksum(bytes(block)))
    return handle


def table_bytes(entries: Mapping[bytes, bytes]) -> bytes:
    table, ordered, index = bytearray(), sorted(entries.items()), []
    for start in range(0, len(ordered), _ENTRIES_PER_BLOCK):
        part = ordered[start : start + _ENTRIES_PER_BLOCK]
        index.append((part[-1][0], _append_block(table, part)))
    handles = _append_block(table, []) + _append_block(table, index)
    return bytes(table) + handles.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC
