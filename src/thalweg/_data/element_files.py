"""Thalweg's own file of elements, behind `cache`, `save` and `snapshot`.

After a signature come records, each with a header. The last record is a summary in JSON, and the
file ends with that record's offset. Nothing in the file is ever run.
"""

from __future__ import annotations

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.errors import DataLossError, invalid
from thalweg._core.tensor import EagerTensor
from thalweg._data.stage import Element
from thalweg._formats.files import accessing, replacing

_SIGNATURE = b"Thalweg elements 1\n"
# A record's shard, its length and its checksum.
_HEADER = struct.Struct("<qQI")
_OFFSET = struct.Struct("<Q")


class Summary(NamedTuple):
    length: int
    shards: list[int]
    is_compressed: bool
    description: Any


def tensor_bytes(tensor: EagerTensor) -> bytes:
    """Strings are stored after their lengths."""
    if tensor.dtype is dtypes.string:
        texts = tensor._value.ravel().tolist()
        return np.array(list(map(len, texts)), "<i8").tobytes() + b"".join(texts)
    if not tensor.dtype.is_numpy_compatible:
        raise invalid(f"an element that holds a {tensor.dtype.name} cannot be written to a file.")
    return tensor._value.tobytes()


def _tensor(dtype_name: str, shape: list[int], data: bytes) -> EagerTensor:
    dtype = dtypes.as_dtype(dtype_name)
    if dtype is not dtypes.string:
        return EagerTensor(np.frombuffer(data, dtype._numpy).reshape(shape), dtype)
    lengths = np.frombuffer(data, "<i8", int(np.prod(shape)))
    spans = pairwise(accumulate(lengths.tolist(), initial=lengths.nbytes))
    texts = [data[start:stop] for start, stop in spans]
    return EagerTensor(np.array(texts, object).reshape(shape), dtype)


def _encoded(element: Element) -> bytes:
    parts = list(map(tensor_bytes, element))
    layout = [(x.dtype.name, x._dims, len(part)) for x, part in zip(element, parts, strict=True)]
    return b"".join([json.dumps(layout).encode(), b"\n", *parts])


def _decoded(record: bytes) -> Element:
    start = record.index(b"\n") + 1
    element = []
    for dtype_name, shape, size in json.loads(record[:start]):
        element.append(_tensor(dtype_name, shape, record[start : start + size]))
        start += size
    return element


@contextmanager
def writing(
    path: Any,
    description: Any,
    *,
    compresses: bool = False,
    shard_of: Callable[[Element], int] = lambda element: 0,
) -> Iterator[Callable[[Element], None]]:
    """Yields a function that adds an element. The file appears only if the block ends normally."""
    lengths: dict[int, int] = {}

    def write(shard: int, record: bytes) -> None:
        file.writelines([_HEADER.pack(shard, len(record), zlib.crc32(record)), record])

    def add(element: Element) -> None:
        shard, record = shard_of(element), _encoded(element)
        write(shard, zlib.compress(record, 1) if compresses else record)
        lengths[shard] = lengths.get(shard, 0) + 1

    with accessing(path) as name:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with replacing(path) as file:
        file.write(_SIGNATURE)
        yield add
        end = file.tell()
        summary = Summary(sum(lengths.values()), sorted(lengths), compresses, description)
        write(0, json.dumps(summary).encode())
        file.write(_OFFSET.pack(end))


def _damaged(file: BinaryIO) -> DataLossError:
    reason = f"{file.name} is damaged, or is not a file of elements. Delete it and write it anew."
    return DataLossError(None, None, reason)


def _records(file: BinaryIO, start: int, end: int, wanted: int | None = None) -> Iterator[bytes]:
    """Those of one shard, if one is wanted."""
    while start < end:
        file.seek(start)
        shard, size, checksum = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        start += _HEADER.size + size
        if start > end:
            raise _damaged(file)
        if wanted in (None, shard):
            if zlib.crc32(record := file.read(size)) != checksum:
                raise _damaged(file)
            yield record


def _summary(file: BinaryIO) -> tuple[Summary, int]:
    if file.read(len(_SIGNATURE)) != _SIGNATURE:
        raise _damaged(file)
    end = file.seek(-_OFFSET.size, os.SEEK_END)
    (start,) = _OFFSET.unpack(file.read())
    if not (record := next(_records(file, start, end), None)):
        raise _damaged(file)
    return Summary(*json.loads(record)), start


def read_summary(path: Any) -> Summary:
    with accessing(path) as name, open(name, "rb") as file:
        return _summary(file)[0]


def read_elements(path: Any, shard: int | None = None) -> Iterator[Element]:
    with accessing(path) as name, open(name, "rb") as file:
        summary, end = _summary(file)
        for record in _records(file, len(_SIGNATURE), end, shard):
            yield _decoded(zlib.decompress(record) if summary.is_compressed else record)
