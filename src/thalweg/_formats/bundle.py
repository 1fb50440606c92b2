"""The tensor bundle: an index, and shards of data that hold named tensors."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import NotFoundError, UnimplementedError, damaged, invalid
from thalweg._core.memory import aligned_bytes
from thalweg._core.tensor import Array
from thalweg._formats import messages
from thalweg._formats.atomic import discard_leftovers, replacing_together
from thalweg._formats.checksums import extended, masked
from thalweg._formats.files import accessing, local_path
from thalweg._formats.sorted_table import read_table, read_varints, table_bytes, varint
from thalweg._formats.tensors import dtype_from, shape_from, shape_proto

_CHUNK_BYTES = 1 << 22
_LITTLE_ENDIAN = 0


class Part(NamedTuple):
    """A slice of a tensor of this shape. An extent is a start and a length, or None for all."""

    array: Array
    shape: Sequence[int]
    extents: Sequence[Sequence[int] | None]


def exists(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}.index")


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


def _chunks(array: Array) -> Iterator[Array]:
    """An array's bytes in row-major order. They are views, if the array is contiguous."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = _CHUNK_BYTES // array.itemsize
    return (flat[start : start + step].view(np.uint8) for start in range(0, array.size, step))


def _region(piece: Any) -> tuple[Any, ...]:
    ends = (x.start + x.length if x.HasField("length") else None for x in piece.extent)
    return *map(slice, (x.start for x in piece.extent), ends), ...


class Reader:
    """Reads the index at once, and each tensor when it is asked for."""

    def __init__(self, prefix: Any) -> None:
        self.prefix = local_path(prefix)
        self._index = f"{self.prefix}.index"
        if os.path.isfile(self.prefix) and not exists(self.prefix):
            reason = (
                f"{self.prefix} is a file, but a checkpoint is named by what precedes `.index` in "
                "its files' names. The single-file format of TensorFlow 0.11 cannot be read."
            )
            raise NotFoundError(None, None, reason)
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
        entry, dtype, shape = self._described(key)
        pieces = self._pieces(key)
        if dtype is dtypes.string:
            whole = np.full(shape, b"", object)
        else:
            whole = aligned_bytes(math.prod(shape) * dtype.size).view(dtype._numpy).reshape(shape)
        if entry.slices and dtype is not dtypes.string:
            # Slices that overlap would leave a gap, which must not show what the memory held.
            whole[...] = 0
        for each, region in pieces.items():
            is_direct = whole[region].flags.c_contiguous
            part = whole[region] if is_direct else np.empty_like(whole[region], order="C")
            self._load(each, part)
            if not is_direct:
                whole[region] = part
        return whole

    def verify(self, name: str) -> None:
        """Raises what `read` would, without holding the tensor in memory."""
        for key in self._pieces(os.fsencode(name)):
            self._load(key, None)

    def _pieces(self, key: bytes) -> dict[bytes, tuple[Any, ...]]:
        """The entries that hold a tensor, and their regions of it. All are known to be on disk."""
        entry, dtype, shape = self._described(key)
        if not entry.slices:
            with self._opened(key):
                return {key: (...,)}
        pieces = {_slice_key(key, piece): _region(piece) for piece in entry.slices}
        elements, ends = 0, dict[int, int]()
        if not all(each in self._table for each in pieces):
            raise damaged(self._place(key), "one of its slices is missing.")
        for each in sorted(pieces, key=lambda each: self._entry(each).offset):
            own, own_dtype, own_shape = self._described(each)
            sizes = tuple(
                len(range(n)[cut]) for n, cut in zip(shape, pieces[each][:-1], strict=False)
            )
            if (own_dtype, own_shape, len(pieces[each])) != (dtype, sizes, len(shape) + 1):
                raise damaged(self._place(key), "one of its slices does not fit in it.")
            if own.size and own.offset < ends.get(own.shard_id, 0):
                raise damaged(self._place(key), "two of its slices claim the same bytes.")
            with self._opened(each):
                ends[own.shard_id] = max(ends.get(own.shard_id, 0), own.offset + own.size)
            elements += math.prod(own_shape)
        if elements != math.prod(shape):
            raise damaged(self._place(key), "its slices do not add up to it.")
        return pieces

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

    def _load(self, key: bytes, into: Array | None) -> None:
        """Checks one entry's bytes, and puts them in a contiguous array if one is given."""
        entry, dtype, shape = self._described(key)
        with self._opened(key) as (file, place):
            if dtype is dtypes.string:
                strings, checksum = _read_strings(file.read(entry.size), math.prod(shape), place)
                if into is not None:
                    into[...] = strings.reshape(shape)
            else:
                checksum = 0
                for chunk in _scratch(entry.size) if into is None else _chunks(into):
                    file.readinto(chunk.data)  # type: ignore[attr-defined]
                    checksum = extended(checksum, chunk)
                    if dtype.is_bool:
                        np.minimum(chunk, 1, out=chunk)
        if masked(checksum) != entry.crc32c:
            raise damaged(place, "the checksum does not match.")


def _scratch(size: int) -> Iterator[Array]:
    """Chunks that add up to `size` bytes, all in the same memory."""
    memory = np.empty(min(size, _CHUNK_BYTES), np.uint8)
    return (memory[: size - start] for start in range(0, size, _CHUNK_BYTES))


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
        checksum, parts = 0, _chunks(array)
    part: Any
    for part in parts:
        file.write(part)
        checksum = extended(checksum, part)
    return masked(checksum)


def _new_entry(array: Array, shape: Sequence[int]) -> Any:
    return messages.BundleEntryProto(dtype=as_dtype(array.dtype)._enum, shape=shape_proto(shape))


def _add_entry(entries: dict[bytes, Any], key: bytes, entry: Any) -> None:
    """Entries that list slices of the same tensor are joined."""
    earlier = entries.setdefault(key, entry)
    is_joined = earlier.slices and entry.slices and earlier.shape == entry.shape
    if not key or (earlier is not entry and not is_joined):
        raise invalid(f"each tensor needs a name of its own, and {os.fsdecode(key)!r} is taken.")
    if earlier is not entry:
        earlier.slices.extend(entry.slices)


def _write_index(prefix: str, shards: int, entries: dict[bytes, Any]) -> None:
    header = messages.BundleHeaderProto(num_shards=shards, version={"producer": 1})
    table = {key: messages.serialize(entry) for key, entry in {b"": header, **entries}.items()}
    Path(f"{prefix}.index").write_bytes(table_bytes(table))


def write_files(prefix: str, tensors: Iterable[tuple[str, Array | Part]]) -> None:
    """Writes a bundle where nothing reads it yet. It takes one tensor at a time."""
    entries: dict[bytes, Any] = {}
    with open(_shard_name(prefix, 0, 1), "wb") as file:
        for name, value in tensors:
            key, array = os.fsencode(name), value.array if isinstance(value, Part) else value
            if isinstance(value, Part) and tuple(value.shape) != array.shape:
                whole = _new_entry(array, value.shape)
                extents = [{"start": x[0], "length": x[1]} if x else {} for x in value.extents]
                piece = whole.slices.add(extent=extents)
                _add_entry(entries, key, whole)
                key = _slice_key(key, piece)
            entry = _new_entry(array, array.shape)
            entry.offset = file.tell()
            entry.crc32c = _write_tensor(file, array)
            entry.size = file.tell() - entry.offset
            _add_entry(entries, key, entry)
    _write_index(prefix, 1, entries)


@contextmanager
def _replacing(prefix: Any) -> Iterator[str]:
    """Yields a prefix to write to. That bundle then takes the place of any old one, whole."""
    with accessing(prefix) as name:
        folder, base = os.path.split(name)
        os.makedirs(folder or ".", exist_ok=True)
        with replacing_together(folder or ".", f"{base}.index", files_of(name)) as staging:
            yield os.path.join(staging, base)


def write(prefix: Any, tensors: Iterable[tuple[str, Array | Part]]) -> None:
    with _replacing(prefix) as staged:
        write_files(staged, tensors)


def merge(prefixes: Sequence[str], destination: str) -> None:
    """Makes one bundle with the shards of all these."""
    entries: dict[bytes, Any] = {}
    shards: dict[str, int] = {}
    for reader in map(Reader, prefixes):
        for key in reader._table:
            entry = reader._entry(key)
            if not entry.slices:
                path = _shard_name(reader.prefix, entry.shard_id, reader._header.num_shards)
                entry.shard_id = shards.setdefault(path, len(shards))
            _add_entry(entries, key, entry)
    with _replacing(destination) as staged:
        for path, number in shards.items():
            with accessing(path):
                shutil.copyfile(path, _shard_name(staged, number, len(shards)))
        _write_index(staged, len(shards), entries)


def remove(prefix: str) -> None:
    """The index goes first, so that no reader finds a part of the bundle."""
    folder, base = os.path.split(prefix)
    if not os.path.isdir(folder or "."):
        return
    with accessing(prefix):
        discard_leftovers(folder or ".", f"{base}.index")
        for name in sorted(files_of(prefix), key=f"{base}.index".__ne__):
            os.remove(os.path.join(folder, name))
