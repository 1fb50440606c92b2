"""Ops that write and read checkpoints."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, int32, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.tensor import Array, EagerTensor, Spec, Tensor, unwrap, wrap
from thalweg._formats import bundle
from thalweg._formats.files import local_path

_TEXT = {name: {string} for name in ("prefix", "tensor_names", "shape_and_slices")}


def _texts(tensor: Tensor) -> list[str]:
    return list(map(os.fsdecode, np.asarray(tensor).flat))


def _named(names: Tensor, parts: Tensor, items: Sequence[Any]) -> list[tuple[str, str, Any]]:
    columns = _texts(names), _texts(parts), items
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(str(len(column)) for column in columns)
        raise invalid(f"the numbers of names, slices and tensors must match, but are {counts}.")
    return list(zip(*columns, strict=True))


def _slicing(text: str) -> tuple[list[int], list[list[int] | None]]:
    """Reads a whole shape and a part of it, such as "6 4 0,3:-" for the first three rows."""
    try:
        *sizes, part = text.split()
        shape = list(map(int, sizes))
        extents = [None if x == "-" else list(map(int, x.split(","))) for x in part.split(":")]
        for size, extent in zip(shape, extents, strict=True):
            start, length = extent or (0, size)
            if not 0 <= start <= start + length <= size:
                raise ValueError
    except ValueError:
        raise invalid(f"{text!r} is not a shape and a slice of it, like '6 4 0,3:-'.") from None
    return shape, extents


@host("RestoreV2", own=_TEXT, count=lambda attrs: len(attrs["dtypes"]), stateful="reads")
def restore(
    prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, *, dtypes: tuple[DType, ...]
) -> list[Tensor]:
    reader = bundle.Reader(np.asarray(prefix).item())
    found: list[Tensor] = []
    for name, part, dtype in _named(tensor_names, shape_and_slices, dtypes):
        stored, shape = reader.describe(name)
        if stored is not dtype:
            raise invalid(f"{name!r} is {stored.name} in {reader.prefix}, and not {dtype.name}.")
        if part and _slicing(part)[0] != list(shape):
            raise invalid(f"{name!r} has the shape {list(shape)}, which does not fit {part!r}.")
        array = reader.read(name)
        if part:
            where = (slice(x[0], sum(x)) if x else slice(None) for x in _slicing(part)[1])
            array = array[tuple(where)].copy()
        found.append(EagerTensor(array, dtype))
    return found


restore.shape(lambda *inputs, dtypes: [Spec(dtype, None) for dtype in dtypes])


@host("SaveV2", many="tensors", own=_TEXT | {"tensors": None}, returns=(), stateful="writes")
def save(
    prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, tensors: list[Tensor]
) -> None:
    named = _named(tensor_names, shape_and_slices, tensors)
    bundle.write(unwrap(prefix), ((name, _stored(x, part)) for name, part, x in named))


def _stored(tensor: Tensor, part: str) -> Array | bundle.Part:
    array = np.asarray(tensor)
    if not part:
        return array
    shape, extents = _slicing(part)
    if array.shape != tuple(x[1] if x else n for n, x in zip(shape, extents, strict=True)):
        raise invalid(f"a tensor of shape {list(array.shape)} is not the slice {part!r}.")
    return bundle.Part(array, shape, extents)


@host("MergeV2Checkpoints", types={string}, returns=(), stateful="writes")
def merge(
    checkpoint_prefixes: Tensor,
    destination_prefix: Tensor,
    *,
    delete_old_dirs: bool = True,
    allow_missing_files: bool = False,
) -> None:
    prefixes = list(map(local_path, _texts(checkpoint_prefixes)))
    destination = local_path(unwrap(destination_prefix))
    if allow_missing_files:
        prefixes = list(filter(bundle.exists, prefixes))
    if not prefixes:
        raise invalid(f"there is no checkpoint to merge into {destination}.")
    bundle.merge(prefixes, destination)
    for prefix in prefixes:
        if os.path.realpath(f"{prefix}.index") != os.path.realpath(f"{destination}.index"):
            bundle.remove(prefix)
        if delete_old_dirs:
            # A folder that holds anything else stays.
            with suppress(OSError):
                os.rmdir(os.path.dirname(prefix))


@host("ShardedFilename", own={"basename": {string}}, types={int32}, returns=string)
def sharded_filename(basename: Tensor, shard: Tensor, num_shards: Tensor) -> Tensor:
    return wrap(b"%s-%05d-of-%05d" % (unwrap(basename), unwrap(shard), unwrap(num_shards)), string)


save.shape(lambda *inputs: [])
merge.shape(lambda *inputs, **attrs: [])
sharded_filename.shape(lambda *inputs: ())
