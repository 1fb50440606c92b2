"""`x[key]` for a ragged tensor."""

from __future__ import annotations

from typing import Any

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.index_math import as_index, ensure, static_int
from thalweg._structures.ragged.partition import RowPartition, uniform
from thalweg._structures.ragged.rows import take_ranges, take_rows
from thalweg._structures.ragged.tensor import RaggedTensor, Value, row_count

_ALL = slice(None)


def _is_all(entry: Any) -> bool:
    return isinstance(entry, slice) and all(
        x is None for x in (entry.start, entry.stop, entry.step)
    )


def _scalar(entry: Any, like: Tensor) -> Tensor:
    index = None if isinstance(entry, bool | list | tuple | str) else as_index(entry, like.dtype)
    if index is None or index.ndim not in (None, 0):
        raise TypeError(f"Only integers, slices, None and ... are valid indices, got {entry!r}.")
    return index


def _bounds(key: slice, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Python's `slice.indices`, for tensors."""
    step = _scalar(1 if key.step is None else key.step, sizes)
    if static_int(step) == 0:
        raise ValueError("The step of a slice must not be zero.")
    is_backward = raw.Cast(step < 0, DstT=sizes.dtype)
    low, high = raw.ZerosLike(sizes) - is_backward, sizes - is_backward

    def bound(given: Any, forward: Tensor, backward: Tensor) -> Tensor:
        if given is None:
            return raw.SelectV2(step < 0, backward, forward)
        index = _scalar(given, sizes)
        return raw.Minimum(raw.Maximum(raw.SelectV2(index < 0, index + sizes, index), low), high)

    return bound(key.start, low, high), bound(key.stop, high, low), step


def _slice_length(start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    return raw.Maximum(-((start - stop) // step), 0)


def _checked_index(entry: Any, size: Tensor) -> Tensor:
    index = _scalar(entry, size)
    is_inside = (index >= -size) & (index < size)
    if static_int(is_inside) == 0:
        raise IndexError(f"Index {static_int(index)} is out of range for {static_int(size)} rows.")
    ensure(is_inside, "An index into a ragged tensor is out of range.")
    return raw.SelectV2(index < 0, index + size, index)


def _run_of_rows(value: Value, start: Tensor, stop: Tensor) -> Value:
    """`value[start:stop]` for bounds in order. It copies no more than it keeps."""
    if not isinstance(value, RaggedTensor):
        return value[start:stop]
    splits = value.row_splits[start : stop + 1]
    values = _run_of_rows(value.values, splits[0], splits[-1])
    return RaggedTensor(values, RowPartition(splits - splits[0], value._rows._uniform))


def _index_outer(value: Value, key: list[Any]) -> Value:
    if not key or not isinstance(value, RaggedTensor):
        return value[tuple(key)] if key else value
    entry, *rest = key
    if entry is None:
        inner = _index_outer(value, rest)
        if not isinstance(inner, RaggedTensor):
            return raw.ExpandDims(inner, 0)
        return RaggedTensor(inner, uniform(row_count(inner), 1, value._rows.dtype))
    if not isinstance(entry, slice):
        row = _checked_index(entry, value.nrows())
        splits = value.row_splits
        return _index_outer(_run_of_rows(value.values, splits[row], splits[row + 1]), rest)
    if not _is_all(entry):
        start, stop, step = _bounds(entry, value.nrows())
        if entry.step is None:
            value = _run_of_rows(value, start, raw.Maximum(start, stop))
        else:
            value = take_rows(
                value, start + raw.Range(0, _slice_length(start, stop, step), 1) * step
            )
    return _index_inner(value, rest)


def _index_inner(value: Value, key: list[Any]) -> Value:
    """`value[:, *key]`."""
    if not key or not isinstance(value, RaggedTensor):
        return value[(_ALL, *key)] if key else value
    entry, *rest = key
    if entry is None:
        inner = _index_inner(value, rest)
        if not isinstance(inner, RaggedTensor):
            return raw.ExpandDims(inner, 1)
        return RaggedTensor(inner, uniform(1, row_count(inner), value._rows.dtype))
    size, starts = value.uniform_row_length, value.row_starts()
    if not isinstance(entry, slice):
        if size is None:
            raise ValueError("Cannot index into an inner ragged dimension. Use a slice.")
        return _index_inner(take_rows(value.values, starts + _checked_index(entry, size)), rest)
    if not _is_all(entry):
        start, stop, step = _bounds(entry, value.row_lengths())
        size = None if size is None else _slice_length(*_bounds(entry, size))
        value = take_ranges(value.values, starts + start, starts + stop, step, size=size)
    return RaggedTensor(_index_inner(value.values, rest), value._rows)


def get_item(value: RaggedTensor, key: Any) -> Value:
    entries = list(key) if isinstance(key, tuple | list) else [key]
    rank = value.shape.rank
    used = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if rank is not None and used > rank:
        raise IndexError(f"Too many indices for a ragged tensor of shape {value.shape}.")
    ellipses = [at for at, entry in enumerate(entries) if entry is Ellipsis]
    if ellipses:
        if rank is None or len(ellipses) > 1:
            raise ValueError("An index may hold one ellipsis, and only if the rank is known.")
        entries[ellipses[0] : ellipses[0] + 1] = [_ALL] * (rank - used)
    return _index_outer(value, entries)
