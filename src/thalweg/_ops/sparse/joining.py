"""Joining and splitting sparse tensors, given as their indices, values and shapes.

Like `index_math`, this works on tensors alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import ensure


def joined(
    indices: Sequence[Tensor],
    values: Sequence[Tensor],
    shapes: Sequence[Tensor],
    is_axis: Tensor,
    *,
    expands: bool = False,
) -> list[Tensor]:
    """The entries are not yet in order. With `expands`, the other axes may differ."""
    is_joined = cast(is_axis, int64)
    others = [shape * (1 - is_joined) for shape in shapes]
    for sizes in () if expands else others[1:]:
        ensure(raw.Equal(sizes, others[0]), "The shapes must match, except along the joined axis.")
    offsets = [0, *accumulate(shape * is_joined for shape in shapes)]
    moved = [part + offset for part, offset in zip(indices, offsets, strict=False)]
    return [
        raw.ConcatV2(moved, 0),
        raw.ConcatV2(values, 0),
        reduce(raw.Maximum, others) + offsets[-1],
    ]


def pieces(
    indices: Tensor, values: Tensor, shape: Tensor, is_axis: Tensor, count: int
) -> list[list[Tensor]]:
    """If the size does not divide evenly, the first pieces are one longer."""
    size = raw.Sum(raw.SelectV2(is_axis, shape, 0), 0)
    ensure((size >= count) & (count > 0), "`num_split` must be from 1 to the axis's size.")
    short, longer = size // count, size % count
    return [
        raw.SparseSlice(
            indices,
            values,
            shape,
            raw.SelectV2(is_axis, part * short + raw.Minimum(longer, part), 0),
            raw.SelectV2(is_axis, short + cast(longer > part, int64), shape),
        )
        for part in range(count)
    ]
