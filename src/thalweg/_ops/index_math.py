"""Index arithmetic that ragged and sparse tensors share.

It works on tensors alone, so it is right eagerly, in a graph and inside a composite.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, int64
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


def as_index(value: Any, dtype: DType = int64) -> Tensor:
    tensor = convert(value, hint=dtype)
    if not tensor.dtype.is_integer:
        raise TypeError(f"Expected integers, but got {tensor!r}.")
    return cast(tensor, dtype)


def static_int(value: Any) -> int | None:
    """An integer or a scalar tensor as an int, if its value is known."""
    known = constant_value(value) if isinstance(value, Tensor) else value
    return None if known is None else int(known)


def positive_axis(axis: Any, rank: int | None, name: str = "axis") -> int:
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"`{name}` must be an int for a ragged tensor, but is {axis!r}.")
    if rank is None and axis < 0:
        raise ValueError(f"`{name}` may be negative only if the rank is known, but is {axis}.")
    if rank is not None and not -rank <= axis < rank:
        raise ValueError(f"`{name}` is {axis}, but must be in [{-rank}, {rank}).")
    return int(axis if rank is None else axis % rank)


def length(tensor: Tensor, axis: int = 0, dtype: DType = int64) -> Tensor:
    return as_index(dim_of(tensor, axis), dtype)


def count_to(limit: Any, dtype: DType = int64) -> Tensor:
    return raw.Range(0, as_index(limit, dtype), 1)


def take(tensor: Tensor, positions: Any, axis: int = 0) -> Tensor:
    return raw.GatherV2(tensor, as_index(positions), axis)


def true_positions(mask: Tensor) -> Tensor:
    return raw.Reshape(raw.Where(mask), [-1])


def largest(numbers: Tensor) -> Tensor:
    """The greatest of some integers and 0."""
    return raw.Maximum(raw.Max(raw.Reshape(numbers, [-1]), 0), 0)


def length_to_hold(places: Tensor) -> int:
    """One more than the greatest place. Eagerly, only that one number leaves its device."""
    if state.context.is_eager:
        places = raw.Max(raw.Reshape(cast(places, int64), [-1]), 0)
    known = constant_value(places)
    if known is None:
        raise NotStatic
    return int(known.astype(np.int64).max(initial=-1)) + 1


def aligned(leading: Tensor, like: Tensor) -> Tensor:
    """`leading` with trailing axes added, so that it broadcasts against `like`."""
    trailing = raw.Fill([raw.Rank(like) - raw.Rank(leading)], 1)
    return raw.Reshape(leading, raw.ConcatV2([raw.Shape(leading), trailing], 0))


def reshape_outer(tensor: Tensor, old_axes: int, sizes: Any) -> Tensor:
    """Gives the first `old_axes` axes the shape `sizes`."""
    outer = as_index(sizes if isinstance(sizes, Tensor) else list(map(as_index, sizes)))
    inner = raw.Shape(tensor, out_type=int64)[old_axes:]
    return raw.Reshape(tensor, raw.ConcatV2([outer, inner], 0))


def lengths_to_splits(lengths: Tensor) -> Tensor:
    return raw.ConcatV2([[0], raw.Cumsum(lengths, 0)], 0)


def ids_to_lengths(ids: Tensor, count: Any) -> Tensor:
    """How often each of `count` ids occurs."""
    return raw.UnsortedSegmentSum(raw.OnesLike(ids), ids, count)


def splits_to_ids(splits: Tensor, total: Any = None) -> Tensor:
    """The row of each value. A `total` that comes from a shape lets this compile."""
    total = splits[-1] if total is None else total
    # A mark where each row ends, summed up, counts the rows before each value.
    return raw.Cumsum(ids_to_lengths(splits[1:], total + 1), 0)[:-1]


def ensure(condition: Tensor, message: str) -> None:
    """Outside composites: an InvalidArgumentError, now or in the graph, unless all of it holds."""
    known = constant_value(condition)
    if known is not None and known.all():
        return
    if state.context.is_eager:
        raise invalid(message)
    raw.Assert(raw.All(raw.Reshape(condition, [-1]), 0), [message])


def ensure_equal(first: Tensor, second: Tensor, message: str) -> None:
    """In shape and in every element."""
    if first is not second:
        ensure(raw.Equal(*(raw.Size(x, out_type=int64) for x in (first, second))), message)
        if first.shape.is_compatible_with(second.shape):
            ensure(raw.Equal(first, second), message)
        else:
            ensure(convert(False), message)
