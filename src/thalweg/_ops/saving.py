"""Ops that write and read checkpoints."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.tensor import EagerTensor, Spec, Tensor, unwrap
from thalweg._formats import bundle

_TEXT = {name: {string} for name in ("prefix", "tensor_names", "shape_and_slices")}


def _texts(tensor: Tensor) -> list[str]:
    return list(map(os.fsdecode, np.asarray(tensor).flat))


def _where(text: str) -> tuple[list[int], tuple[slice, ...]]:
    """Reads a whole shape and a part of it, such as "6 4 0,3:-" for the first three rows."""
    *sizes, extents = text.split()
    bounds = [
        None if each == "-" else list(map(int, each.split(","))) for each in extents.split(":")
    ]
    return list(map(int, sizes)), tuple(slice(b[0], sum(b)) if b else slice(None) for b in bounds)


@host("RestoreV2", own=_TEXT, count=lambda attrs: len(attrs["dtypes"]), stateful="reads")
def restore(
    prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, *, dtypes: tuple[DType, ...]
) -> list[Tensor]:
    reader = bundle.Reader(np.asarray(prefix).item())
    found: list[Tensor] = []
    for name, part, dtype in zip(
        _texts(tensor_names), _texts(shape_and_slices), dtypes, strict=True
    ):
        stored, shape = reader.describe(name)
        if stored is not dtype:
            raise invalid(f"{name!r} is {stored.name} in {reader.prefix}, and not {dtype.name}.")
        if part and _where(part)[0] != list(shape):
            raise invalid(f"{name!r} has the shape {list(shape)}, which does not fit {part!r}.")
        array = reader.read(name)
        found.append(EagerTensor(array[_where(part)[1]].copy() if part else array, dtype))
    return found


restore.shape(lambda *inputs, dtypes: [Spec(dtype, None) for dtype in dtypes])


@host("SaveV2", many="tensors", own=_TEXT | {"tensors": None}, returns=(), stateful="writes")
def save(
    prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, tensors: list[Tensor]
) -> None:
    """Slices of one variable are joined, and stored whole."""
    arrays: dict[str, Any] = {}
    for name, part, tensor in zip(
        _texts(tensor_names), _texts(shape_and_slices), tensors, strict=True
    ):
        if not part:
            arrays[name] = np.asarray(tensor)
            continue
        shape, where = _where(part)
        if name not in arrays:
            arrays[name] = np.full(shape, b"" if tensor.dtype is string else 0, tensor.dtype._numpy)
        arrays[name][where] = np.asarray(tensor)
    bundle.write(unwrap(prefix), arrays.items())


save.shape(lambda *inputs: [])
