"""How a run of values is divided into rows."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import INDICES, DType, as_dtype, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.index_math import (
    as_index,
    count_to,
    ensure,
    ensure_equal,
    ids_to_lengths,
    largest,
    length,
    lengths_to_splits,
    splits_to_ids,
    static_int,
    take,
)


def splits_dtype(dtype: Any) -> DType:
    if as_dtype(dtype) not in INDICES:
        raise ValueError(f"The dtype of a row partition must be int32 or int64, not {dtype!r}.")
    return as_dtype(dtype)


def _integers(value: Any, name: str, rank: int, dtype: Any, hint: Any) -> Tensor:
    """NumPy's int32 stays so, and Python's integers become int64."""
    if getattr(value, "dtype", None) == "int32":
        hint = "int32"
    tensor = convert(value, dtype and as_dtype(dtype), as_dtype(hint or int64))
    if tensor.dtype not in INDICES:
        raise ValueError(f"`{name}` must have dtype int32 or int64, but has {tensor.dtype.name}.")
    if tensor.ndim not in (None, rank):
        raise ValueError(f"`{name}` must have rank {rank}, but has shape {tensor.shape}.")
    tensor.set_shape([None] * rank)
    return tensor


def _ensure_sorted(numbers: Tensor, name: str) -> None:
    ensure(numbers >= 0, f"`{name}` must not be negative.")
    ensure(numbers[1:] >= numbers[:-1], f"`{name}` must be sorted.")


class RowPartition:
    """Row `i` holds the values from `row_splits[i]` up to `row_splits[i + 1]`.

    Make one with a `from_` method. A uniform one also knows the length that all its rows have.
    """

    def __init__(self, row_splits: Tensor, uniform_row_length: Any = None) -> None:
        self._splits = row_splits
        known = static_int(uniform_row_length)
        self._uniform: int | Tensor | None = uniform_row_length if known is None else known

    @classmethod
    def from_row_splits(
        cls, row_splits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        splits = _integers(row_splits, "row_splits", 1, dtype, dtype_hint)
        if splits.shape[0] == 0:
            raise ValueError("`row_splits` must not be empty: it starts with 0.")
        if validate:
            ensure(raw.Equal(splits[0], 0), "`row_splits` must start with 0.")
            _ensure_sorted(splits, "row_splits")
        return cls(splits)

    @classmethod
    def from_row_lengths(
        cls, row_lengths: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        lengths = _integers(row_lengths, "row_lengths", 1, dtype, dtype_hint)
        if validate:
            ensure(lengths >= 0, "`row_lengths` must not be negative.")
        return cls(lengths_to_splits(lengths))

    @classmethod
    def from_row_limits(
        cls, row_limits: Any, validate: bool = True, dtype: Any = None, dtype_hint: Any = None
    ) -> RowPartition:
        limits = _integers(row_limits, "row_limits", 1, dtype, dtype_hint)
        if validate:
            _ensure_sorted(limits, "row_limits")
        return cls(raw.ConcatV2([[0], limits], 0))

    @classmethod
    def from_row_starts(
        cls,
        row_starts: Any,
        nvals: Any,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        starts = _integers(row_starts, "row_starts", 1, dtype, dtype_hint)
        splits = raw.ConcatV2([starts, [as_index(nvals, starts.dtype)]], 0)
        if validate:
            ensure(raw.Equal(splits[0], 0), "`row_starts` must start with 0.")
            ensure(splits[1:] >= starts, "`row_starts` must be sorted, and within the values.")
        return cls(splits)

    @classmethod
    def from_value_rowids(
        cls,
        value_rowids: Any,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        ids = _integers(value_rowids, "value_rowids", 1, dtype, dtype_hint)
        needed = largest(ids + 1)
        count = needed if nrows is None else _integers(nrows, "nrows", 0, None, ids.dtype)
        if (static_int(count) or 0) < (static_int(needed) or 0) and static_int(count) is not None:
            raise ValueError(f"`nrows` is {static_int(count)}, too few for `value_rowids`.")
        if validate:
            _ensure_sorted(ids, "value_rowids")
            ensure(cast(count, ids.dtype) >= needed, "`nrows` is too few for `value_rowids`.")
        return cls(lengths_to_splits(ids_to_lengths(ids, count)))

    @classmethod
    def from_uniform_row_length(
        cls,
        uniform_row_length: Any,
        nvals: Any = None,
        nrows: Any = None,
        validate: bool = True,
        dtype: Any = None,
        dtype_hint: Any = None,
    ) -> RowPartition:
        if nvals is None and nrows is None:
            raise ValueError("Either `nvals` or `nrows` must be given.")
        size = _integers(uniform_row_length, "uniform_row_length", 0, dtype, dtype_hint)
        if (static_int(size) or 0) < 0:
            raise ValueError(f"`uniform_row_length` must not be negative: {static_int(size)}.")
        total = None if nvals is None else as_index(nvals, size.dtype)
        count = as_index(total // raw.Maximum(size, 1) if nrows is None else nrows, size.dtype)
        if validate:
            ensure(size >= 0, "`uniform_row_length` must not be negative.")
        if validate and total is not None:
            message = "The number of values must be `uniform_row_length` times the number of rows."
            if static_int(raw.Equal(count * size, total)) == 0:
                raise ValueError(message)
            ensure(raw.Equal(count * size, total), message)
        return cls(count_to(count + 1, size.dtype) * size, size)

    @property
    def dtype(self) -> DType:
        return self._splits.dtype

    def row_splits(self) -> Tensor:
        return self._splits

    def row_starts(self) -> Tensor:
        return self._splits[:-1]

    def row_limits(self) -> Tensor:
        return self._splits[1:]

    def row_lengths(self) -> Tensor:
        return self.row_limits() - self.row_starts()

    def value_rowids(self) -> Tensor:
        return splits_to_ids(self._splits)

    def offsets_in_rows(self) -> Tensor:
        """The place of each value in its row."""
        return count_to(self.nvals(), self.dtype) - take(self._splits, self.value_rowids())

    def nrows(self) -> Tensor:
        return length(self._splits, 0, self.dtype) - 1

    def nvals(self) -> Tensor:
        return self._splits[-1]

    def uniform_row_length(self) -> Tensor | None:
        return None if self._uniform is None else as_index(self._uniform, self.dtype)

    def is_uniform(self) -> bool:
        return self._uniform is not None

    @property
    def static_nrows(self) -> int | None:
        size = self._splits.shape[0]
        return None if size is None else size - 1

    @property
    def static_nvals(self) -> int | None:
        known = self._splits._value
        return int(known[-1]) if known is not None and known.dtype != object else None

    @property
    def static_uniform_row_length(self) -> int | None:
        return self._uniform if isinstance(self._uniform, int) else None

    def with_dtype(self, dtype: Any) -> RowPartition:
        dtype = splits_dtype(dtype)
        return (
            self if dtype is self.dtype else RowPartition(cast(self._splits, dtype), self._uniform)
        )

    def _longest(self) -> Tensor:
        """The size of a dense axis that holds every row."""
        size = self.uniform_row_length()
        return largest(self.row_lengths()) if size is None else size

    def _ensure_same(self, other: RowPartition, message: str) -> None:
        if other._splits is not self._splits:
            ensure_equal(as_index(self._splits), as_index(other._splits), message)

    def __repr__(self) -> str:
        if self.static_uniform_row_length is None:
            return f"tf.RowPartition(row_splits={self._splits})"
        return f"tf.RowPartition(nrows={self.static_nrows}, uniform_row_length={self._uniform})"


def uniform(size: Any, nrows: Any, dtype: DType) -> RowPartition:
    """`nrows` rows of `size` values each."""
    step = as_index(size, dtype)
    return RowPartition(count_to(as_index(nrows, dtype) + 1, dtype) * step, step)


def of_lengths(lengths: Tensor, dtype: DType) -> RowPartition:
    return RowPartition(lengths_to_splits(cast(lengths, dtype)))
