"""Dealing rows out into several tensors, and collecting them again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from thalweg._core.dtypes import INDICES, int32, int64
from thalweg._core.errors import invalid, wrong_type
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, merge, product
from thalweg._core.tensor import EagerTensor, Spec, Tensor, constant_value, dims, rank
from thalweg._ops.checks import require_in_range
from thalweg._ops.creation import zeros
from thalweg._ops.elementwise import filled_in, reshape_like
from thalweg._ops.gather_scatter import scatter
from thalweg._ops.index_math import length_to_hold


def _row_shape(data: Tensor, indices: Tensor) -> Dims:
    merge(dims(data)[: rank(indices)], dims(indices), "the leading dimensions of data and indices")
    return dims(data)[rank(indices) :]


@host("DynamicPartition", own={"partitions": INDICES}, count=lambda attrs: attrs["num_partitions"])
def partition(data: EagerTensor, partitions: EagerTensor, *, num_partitions: int) -> list[Tensor]:
    ids = partitions._value.reshape(-1)
    rows = data._value.reshape((len(ids), *_row_shape(data, partitions)))
    require_in_range("partitions", partitions, num_partitions)
    ends = np.bincount(ids, minlength=num_partitions).cumsum()
    parts = np.split(rows[np.argsort(ids, kind="stable")], ends[:-1])
    return [EagerTensor(part, data.dtype) for part in parts]


@partition.shape
def _partition_shapes(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Dims]:
    return [(UNKNOWN, *_row_shape(data, partitions))] * num_partitions


@partition.gradient
def _partition_gradient(call: Call, *gradients: Tensor | None) -> list[Tensor]:
    data, partitions = call.inputs
    numbers = reshape_like(raw.Range(0, raw.Size(partitions), 1), partitions)
    origins = partition(numbers, partitions, **call.attrs)
    parts = filled_in(gradients, call.outputs)
    return [reshape_like(stitch([*origins, *parts]), data)]


def _pairs(inputs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    half = len(inputs) // 2
    return list(zip(inputs[:half], inputs[half:], strict=True))


@host("DynamicStitch", many="inputs", own={"inputs": None})
def stitch(inputs: list[Tensor]) -> Tensor:
    """`inputs` is all the indices, then all the data. The last row sent to a place stays."""
    spec = _stitched(inputs)
    assert spec.dims is not None
    length = max(length_to_hold(indices) for indices, _ in _pairs(inputs))
    places, rows = [], []
    for indices, data in _pairs(inputs):
        require_in_range("indices", indices, length)
        places.append(raw.Reshape(raw.Cast(indices, DstT=inputs[0].dtype), [-1]))
        rows.append(raw.Reshape(data, (product(dims(indices)), *spec.dims[1:])))
    empty = zeros((length, *spec.dims[1:]), spec.dtype)
    return scatter(empty, raw.ConcatV2(places, 0), raw.ConcatV2(rows, 0), axis=0, combine=None)


stitch.decomposition(stitch.function)


@stitch.shape
def _stitched(inputs: list[Tensor]) -> Spec:
    if not inputs or len(inputs) % 2:
        raise invalid("each tensor of indices needs one of data.")
    pairs, dtype = _pairs(inputs), inputs[-1].dtype
    if any(indices.dtype not in INDICES or data.dtype is not dtype for indices, data in pairs):
        raise wrong_type("the indices must be integers, and all the data of one dtype")
    rows = [
        _row_shape(data, indices)
        for indices, data in pairs
        if None not in (data.ndim, indices.ndim)
    ]
    if not rows:
        return Spec(dtype, None)
    lengths: list[Dim] = []
    for indices, _ in pairs:
        places = constant_value(indices)
        lengths.append(UNKNOWN if places is None else int(places.max(initial=-1)) + 1)
    length = UNKNOWN if UNKNOWN in lengths else max(lengths)
    return Spec(dtype, (length, *reduce(partial(merge, what="the shapes of the rows"), rows)))


@stitch.gradient
def _stitch_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    """As in TensorFlow, a row that was overwritten gets the gradient of its place too."""
    pairs = _pairs(call.inputs)
    return [None] * len(pairs) + [raw.GatherV2(g, indices, 0) for indices, _ in pairs]


def shard_numbers(starts: Sequence[Any], ids: Tensor) -> Tensor:
    """Which shard each row belongs to, given each one's first row."""
    later = (raw.Cast(ids >= start, DstT=int32) for start in starts[1:])
    return sum(later, raw.ZerosLike(raw.Cast(ids, DstT=int32)))


def rows_of_shards(shards: Sequence[Any], starts: Sequence[Any], ids: Tensor) -> Tensor:
    """Rows, by a vector of ids, of the table whose rows the shards hold in order."""
    wide = raw.Cast(ids, DstT=int64)
    positions = raw.Range(0, raw.Size(wide), 1)
    places = partition(positions, shard_numbers(starts, wide), num_partitions=len(shards))
    parts = [
        raw.GatherV2(shard, raw.GatherV2(wide, own, 0) - start, 0)
        for shard, own, start in zip(shards, places, starts, strict=True)
    ]
    return stitch([*places, *parts])
