"""Broadcasting among ragged and dense tensors.

Only a uniform axis of size 1 stretches. Ragged axes must agree in the length of every row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.index_math import count_to, ensure, splits_to_ids, take
from thalweg._structures.ragged.partition import RowPartition, of_lengths, uniform
from thalweg._structures.ragged.rows import common_dtype, raised
from thalweg._structures.ragged.tensor import (
    RaggedTensor,
    Value,
    as_ragged_or_dense,
    assembled,
    flat,
    partitions,
    row_count,
)

_MISMATCH = "Unable to broadcast: the tensors' row lengths differ."


def _with_rank(value: Value, rank: int) -> Value:
    for _ in range(rank - len(value.shape)):
        value = value[None]
    return value


def _size(first: Tensor, second: Tensor) -> Tensor:
    is_one = raw.Equal(first, 1)
    ensure(is_one | raw.Equal(second, 1) | raw.Equal(first, second), _MISMATCH)
    return raw.SelectV2(is_one, second, first)


def _level(
    givens: Sequence[RowPartition], sources: Sequence[Tensor], count: Tensor
) -> tuple[RowPartition, list[Tensor]]:
    """One axis of the result, which has `count` rows.

    `sources` say which row of each operand stands for each of those. The same is returned for
    the values in the rows.
    """
    sizes: list[Any] = [rows.uniform_row_length() for rows in givens]
    lengths = [take(rows.row_lengths(), at) for rows, at in zip(givens, sources, strict=True)]
    ragged = [each for each, size in zip(lengths, sizes, strict=True) if size is None]
    if ragged:
        result = of_lengths(ragged[0], count.dtype)
    else:
        result = uniform(reduce(_size, sizes), count, count.dtype)
    row_ids = splits_to_ids(result.row_splits())
    offsets = count_to(result.nvals(), count.dtype) - take(result.row_splits(), row_ids)
    below = []
    for rows, source, size, own in zip(givens, sources, sizes, lengths, strict=True):
        stretches = False if size is None else raw.Equal(size, 1)
        ensure(raw.Equal(own, result.row_lengths()) | stretches, _MISMATCH)
        starts = take(take(rows.row_splits(), source), row_ids)
        below.append(starts + raw.SelectV2(stretches, 0, offsets))
    return result, below


def _aligned(operands: Sequence[Value], depth: int) -> tuple[list[Tensor], list[RowPartition]]:
    """Walks down the axes of operands that have one rank and `depth` partitions."""
    dtype = common_dtype(operands)
    operands = [raised(x, depth, dtype).with_row_splits_dtype(dtype) for x in operands]
    counts = [row_count(x, dtype) for x in operands]
    count = reduce(_size, counts)
    sources = [raw.Minimum(count_to(count, dtype), own - 1) for own in counts]
    nested = []
    for givens in zip(*map(partitions, operands), strict=True):
        rows, sources = _level(givens, sources, count)
        nested.append(rows)
        count = rows.nvals()
    return [take(flat(x), at) for x, at in zip(operands, sources, strict=True)], nested


def _have_same_rows(operands: Sequence[Value]) -> bool:
    """Whether nothing can stretch, so that the partitions only need to be compared."""
    first = partitions(operands[0])
    for other in map(partitions, operands[1:]):
        if len(other) != len(first):
            return False
        if all(a.row_splits() is b.row_splits() for a, b in zip(first, other, strict=True)):
            continue
        is_ragged = not any(rows.is_uniform() for rows in (*first, *other))
        if not is_ragged or {first[0].static_nrows, other[0].static_nrows} & {None, 1}:
            return False
    return True


def broadcast_flat(operands: Sequence[Value]) -> tuple[list[Value], list[RowPartition]]:
    """Flat values that broadcast as dense tensors do, and the partitions of the result.

    An operand that lies within the inner dense axes, such as a Python number, stays as it is.
    """
    hint = next(x.dtype for x in reversed(operands) if isinstance(x, RaggedTensor))
    operands = [
        x if isinstance(x, int | float | complex | str | bytes) else as_ragged_or_dense(x, hint)
        for x in operands
    ]
    ranks: list[Any] = [
        x.shape.rank if isinstance(x, RaggedTensor | Tensor) else 0 for x in operands
    ]
    ragged = [x for x in operands if isinstance(x, RaggedTensor)]
    if None in ranks:
        if len(ragged) > 1 or any(rank != 0 for rank in ranks if rank is not None):
            raise ValueError("Broadcasting with a ragged tensor needs the rank of every operand.")
        return list(map(flat, operands)), partitions(ragged[0])
    rank = max(ranks)
    inner_rank = min(len(x.flat_values.shape) for x in ragged) - 1
    places = [at for at, own in enumerate(ranks) if own > inner_rank]
    large = [_with_rank(operands[at], rank) for at in places]
    if _have_same_rows(large):
        nested = partitions(large[0])
        for other in large[1:]:
            for ours, theirs in zip(nested, partitions(other), strict=True):
                ours._ensure_same(theirs, _MISMATCH)
        flats = list(map(flat, large))
    else:
        flats, nested = _aligned(large, rank - inner_rank - 1)
    replaced = dict(zip(places, flats, strict=True))
    return [replaced.get(at, x) for at, x in enumerate(operands)], nested


def elementwise(function: Callable[..., Tensor], *operands: Any) -> RaggedTensor:
    """A dense element-wise function, on operands of which at least one is ragged."""
    flats, nested = broadcast_flat(operands)
    return assembled(function(*flats), nested)
