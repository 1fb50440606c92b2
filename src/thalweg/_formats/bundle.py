"""The tensor bundle: an index, and shards of data that hold named tensors."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotFoundError, UnimplementedError, damaged
from thalweg._core.memory import aligned_bytes
from thalweg._core.tensor import Array
from thalweg._formats import messages
from thalweg._formats.atomic import replacing_together
from thalweg._formats.checksums import extended, masked
from thalweg._formats.files import accessing, local_path
from thalweg._formats.sorted_table import read_table, read_varints, table_bytes, varint
from thalweg._formats.tensors import dtype_from, shape_from, shape_proto

_CHUNK_BYTES = 1 << 22
_LITTLE_ENDIAN = 0


def _shard_name(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{count:05}"


def files_of(prefix: str) -> list[str]:
    """The names, within their folder, of the files that belong to a bundle."""
    folder, base = os.path.split(prefix)
    pattern = re.compile(rf"{re.escape(base)}\.(index|data-\d+-of-\d+)")
    return sorted(filter(pattern.fullmatch, os.listdir(folder or ".")))


def _ordered(number: int) -> bytes:
    """A signed number whose bytes sort as it does."""
    size = (number if number >= 0 else ~number).bit_length() // 7 + 1
    return (number % 256**size ^ (2**size - 1) << 7 * size).to_bytes(size, "big")


def _slice_key(name: bytes, piece: Any) -> bytes:
    escaped = re.sub(b"[\0\xff]", lambda match: match[0] + bytes([match[0][0] ^ 0xFF]), name)
    rank = bytes([1, len(piece.extent)]) if piece.extent else b"\0"
    bounds = [(each.start, each.length if each.HasField("length") else -1) for each in piece.extent]
    return b"\0" + escaped + b"\0\1" + rank + b"".join(_ordered(n) for pair in bounds for n in pair)


def _lengths_checksum(lengths: Sequence[int]) -> int:
    words = (length.to_bytes(4 if length < 1 << 32 else 8, "little") for length in lengths)
    return extended(0, b"".join(words))


def _chunks(data: Array) -> Iterator[Array]:
    return (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))


class Reader:
    """Reads the index at once, and each tensor when it is asked for."""

    def __init__(self, prefix: Any) -> None:
        self.prefix = local_path(prefix)
        self._index = f"{self.prefix}.index"
        with accessing(self._index):
            self._table = read_table(Path(self._index).read_bytes(), self._index)
        if b"" not in self._table:
            raise damaged(self._index, "it has no header.")
        self._header = messages.parse(messages.BundleHeaderProto, self._table.pop(b""), self._index)
        if self._header.endianness != _LITTLE_ENDIAN:
            raise UnimplementedError(None, None, f"{self._index} is from a big-endian machine.")
        self.names = [os.fsdecode(key) for key in self._table if not key.startswith(b"\0")]

    def __contains__(self, name: str) -> bool:
        return os.fsencode(name) in self._table

    def _entry(self, key: bytes) -> Any:
        if key not in self._table:
            reason = f"Key {os.fsdecode(key)} not found in checkpoint {self.prefix}."
            raise NotFoundError(None, None, reason)
        return messages.parse(messages.BundleEntryProto, self._table[key], self._place(key))

    def _place(self, key: bytes) -> str:
        return f"{self._index}, at the entry {os.fsdecode(key)!r},"

    def _described(self, key: bytes) -> tuple[Any, DType, tuple[int, ...]]:
        entry = self._entry(key)
        shape = shape_from(entry.shape, self._place(key))
        if not shape.is_fully_defined() or math.prod(filter(None, shape)) >= 1 << 56:
            raise damaged(self._place(key), f"a tensor cannot have the shape {shape}.")
        return entry, dtype_from(entry.dtype), tuple(shape)

    def describe(self, name: str) -> tuple[DType, tuple[int, ...]]:
        return self._described(os.fsencode(name))[1:]

    def read(self, name: str) -> Array:
        key = os.fsencode(name)
        return self._assembled(key) if self._entry(key).slices else self._whole(key)

    def _assembled(self, key: bytes) -> Array:
        entry, dtype, shape = self._described(key)
        keys = [_slice_key(key, piece) for piece in entry.slices]
        if len(set(keys)) != len(keys) or not all(each in self._table for each in keys):
            raise damaged(self._place(key), "one of its slices is missing.")
        for each in keys:
            with self._opened(each):
                pass
        if sum(math.prod(self._described(each)[2]) for each in keys) != math.prod(shape):
            raise damaged(self._place(key), "its slices do not add up to it.")
        whole = np.full(shape, b"" if dtype is dtypes.string else 0, dtype._numpy)
        for piece, each in zip(entry.slices, keys, strict=True):
            ends = (x.start + x.length if x.HasField("length") else None for x in piece.extent)
            where = tuple(map(slice, (x.start for x in piece.extent), ends))
            part = self._whole(each)
            if len(where) != whole.ndim or (whole[where].shape, whole.dtype) != (
                part.shape,
                part.dtype,
            ):
                raise damaged(self._place(key), "one of its slices does not fit in it.")
            whole[where] = part
        return whole

    @contextmanager
    def _opened(self, key: bytes) -> Iterator[tuple[BinaryIO, str]]:
        """The shard, at the tensor's start. Its claimed size is checked before any is allocated."""
        entry, dtype, shape = self._described(key)
        if not dtype.is_numpy_compatible:
            reason = f"{self._place(key)} holds a {dtype.name} of TensorFlow's own."
            raise UnimplementedError(None, None, reason)
        count = math.prod(shape)
        fits = count <= entry.size if dtype is dtypes.string else count * dtype.size == entry.size
        if not fits or entry.offset < 0 or not 0 <= entry.shard_id < self._header.num_shards:
            raise damaged(self._place(key), f"its place and size do not suit the shape {shape}.")
        path = _shard_name(self.prefix, entry.shard_id, self._header.num_shards)
        place = f"{path}, at byte {entry.offset} where {os.fsdecode(key)!r} lies,"
        with accessing(path), open(path, "rb") as file:
            if entry.offset + entry.size > os.fstat(file.fileno()).st_size:
                raise damaged(place, f"it ends before the tensor's {entry.size} bytes do.")
            file.seek(entry.offset)
            yield file, place

    def _whole(self, key: bytes) -> Array:
        entry, dtype, shape = self._described(key)
        with self._opened(key) as (file, place):
            if dtype is dtypes.string:
                array, checksum = _read_strings(file.read(entry.size), math.prod(shape), place)
            else:
                data, checksum = aligned_bytes(entry.size), 0
                for chunk in _chunks(data):
                    file.readinto(chunk.data)  # type: ignore[attr-defined]
                    checksum = extended(checksum, chunk)
                array = data != 0 if dtype.is_bool else data.view(dtype._numpy)
        if masked(checksum) != entry.crc32c:
            raise damaged(place, "the checksum does not match.")
        return array.reshape(shape)


def _read_strings(data: bytes, count: int, place: str) -> tuple[Array, int]:
    """They are stored as their lengths, a checksum of those, and then their bytes."""
    try:
        lengths, start = read_varints(data, 0, count)
    except ValueError as error:
        raise damaged(place, f"{error}.") from None
    if start + 4 + sum(lengths) != len(data):
        raise damaged(place, "the strings' lengths do not add up.")
    strings, at = np.empty(count, object), start + 4
    for number, length in enumerate(lengths):
        strings[number], at = data[at : at + length], at + length
    return strings, extended(_lengths_checksum(lengths), data[start:])


def _write_tensor(file: BinaryIO, array: Array) -> int:
    parts: Iterable[Any]
    if array.dtype == object:
        lengths = list(map(len, array.flat))
        checksum = _lengths_checksum(lengths)
        file.write(b"".join(map(varint, lengths)))
        parts = [masked(checksum).to_bytes(4, "little"), *array.flat]
    else:
        checksum, parts = 0, _chunks(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    part: Any
    for part in parts:
        file.write(part)
        checksum = extended(checksum, part)
    return masked(checksum)


def write_files(prefix: str, tensors: Iterable[tuple[str, Array]]) -> None:
    """Writes a bundle where nothing reads it yet. It takes one tensor at a time."""
    header = messages.BundleHeaderProto(num_shards=1, version={"producer": 1})
    table = {b"": messages.serialize(header)}
    with open(_shard_name(prefix, 0, 1), "wb") as file:
        for name, array in tensors:
            if os.fsencode(name) in table:
                raise ValueError(f"A checkpoint cannot have the name {name!r} for this tensor.")
            entry = messages.BundleEntryProto(
                dtype=as_dtype(array.dtype)._enum,
                shape=shape_proto(array.shape),
                offset=file.tell(),
            )
            entry.crc32c = _write_tensor(file, array)
            entry.size = file.tell() - entry.offset
            table[os.fsencode(name)] = messages.serialize(entry)
    Path(f"{prefix}.index").write_bytes(table_bytes(table))


def write(prefix: Any, tensors: Iterable[tuple[str, Array]]) -> None:
    """Puts a whole new bundle in the place of any old one, or else changes nothing."""
    with accessing(prefix) as name:
        folder, base = os.path.split(name)
        os.makedirs(folder or ".", exist_ok=True)
        with replacing_together(folder or ".", f"{base}.index", files_of(name)) as staging:
            write_files(os.path.join(staging, base), tensors)
