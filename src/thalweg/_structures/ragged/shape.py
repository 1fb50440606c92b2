"""`tf.experimental.DynamicRaggedShape`, which `tf.shape` gives for a ragged tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, int64
from thalweg._core.errors import NotDense
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.index_math import as_index, ensure, positive_axis, static_int
from thalweg._structures.ragged.partition import RowPartition, splits_dtype, uniform
from thalweg._structures.ragged.rows import common_dtype
from thalweg._structures.ragged.tensor import as_ragged_or_dense, flat, partitions
from thalweg._structures.sparse import shape_from
from thalweg._tracing.specs import CompositeTensor


class DynamicRaggedShape(CompositeTensor):
    """The row partitions of a tensor, and the shape of its flat values."""

    def __init__(
        self,
        row_partitions: Sequence[RowPartition],
        inner_shape: Any,
        dtype: Any = None,
        validate: bool = False,
        static_inner_shape: Any = None,
    ) -> None:
        given = [*row_partitions, inner_shape][0]
        self.dtype: DType = splits_dtype(dtype or getattr(given, "dtype", int64))
        self.row_partitions = tuple(rows.with_dtype(self.dtype) for rows in row_partitions)
        self.inner_shape = as_index(inner_shape, self.dtype)
        self._static_inner = shape_from(self.inner_shape).merge_with(static_inner_shape)
        for at, rows in enumerate(self.row_partitions if validate else (), 1):
            is_last = at == len(self.row_partitions)
            below = self.inner_shape[0] if is_last else self.row_partitions[at].nrows()
            ensure(raw.Equal(rows.nvals(), below), "A partition does not cover the axis below it.")

    @classmethod
    def from_tensor(cls, t: Any, dtype: Any = None) -> DynamicRaggedShape:
        value = as_ragged_or_dense(t)
        dtype = splits_dtype(dtype or common_dtype([value]))
        return cls(partitions(value), raw.Shape(flat(value), out_type=dtype), dtype)

    @classmethod
    def from_row_partitions(cls, row_partitions: Any, dtype: Any = None) -> DynamicRaggedShape:
        if not row_partitions:
            raise ValueError("At least one row partition is needed.")
        return cls(row_partitions, [row_partitions[-1].nvals()], dtype or row_partitions[0].dtype)

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[Any], num_row_partitions: int | None = None, dtype: Any = int64
    ) -> DynamicRaggedShape:
        """An int is the size of a uniform axis. A tuple has the length of each row."""
        ragged = [at for at, entry in enumerate(lengths) if not isinstance(entry, int)]
        depth = max(ragged, default=0) if num_row_partitions is None else num_row_partitions
        if 0 in ragged or not max(ragged, default=0) <= depth < max(len(lengths), 1):
            raise ValueError(f"{lengths} is not a shape with {depth} row partitions.")
        dtype, nested, counts = splits_dtype(dtype), [], list(lengths[:1])
        for entry in lengths[1 : depth + 1]:
            if isinstance(entry, int):
                nested.append(uniform(entry, counts[0], dtype))
            elif len(entry) == counts[0]:
                nested.append(RowPartition.from_row_lengths(entry, dtype=dtype))
            else:
                raise ValueError(f"Expected the lengths of {counts[0]} rows, but got {entry}.")
            counts = [counts[0] * entry if isinstance(entry, int) else sum(entry)]
        return cls(nested, [*counts, *lengths[depth + 1 :]], dtype)

    @property
    def num_row_partitions(self) -> int:
        return len(self.row_partitions)

    @property
    def inner_rank(self) -> int | None:
        return self._static_inner.rank

    @property
    def rank(self) -> int | None:
        return None if self.inner_rank is None else self.inner_rank + self.num_row_partitions

    def is_uniform(self, axis: int) -> bool:
        at = positive_axis(axis, self.rank)
        return not 0 < at <= self.num_row_partitions or self.row_partitions[at - 1].is_uniform()

    def with_dtype(self, dtype: Any) -> DynamicRaggedShape:
        return DynamicRaggedShape(self.row_partitions, self.inner_shape, dtype)

    def static_lengths(self, ragged_lengths: bool = True) -> list[Any]:
        """What `from_lengths` takes, with None for what is not known."""
        inner = list(self._static_inner) if self._static_inner else [None, ...]
        if not self.row_partitions:
            return inner if self._static_inner else [...]
        lengths: list[Any] = [self.row_partitions[0].static_nrows]
        for rows in self.row_partitions:
            splits = constant_value(rows.row_splits()) if ragged_lengths else None
            if rows.is_uniform() or splits is None:
                lengths.append(rows.static_uniform_row_length)
            else:
                lengths.append(tuple(np.diff(splits).tolist()))
        return lengths + inner[1:]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._part(index)
        at = static_int(index)
        if at is not None and self.rank is not None and not -self.rank <= at < self.rank:
            raise IndexError(f"Axis {at} is out of range for the rank {self.rank}.")
        axis, depth = positive_axis(at, self.rank), self.num_row_partitions
        if axis > depth or not depth:
            return self.inner_shape[axis - depth]
        if not self.is_uniform(axis):
            raise ValueError(f"Axis {axis} is ragged, and so has no one size.")
        rows = self.row_partitions[max(axis - 1, 0)]
        return rows.uniform_row_length() if axis else rows.nrows()

    def _part(self, axes: slice) -> DynamicRaggedShape:
        if self.rank is None or axes.step not in (None, 1):
            raise IndexError("A slice of a ragged shape needs a known rank, and takes no step.")
        kept = range(self.rank)[axes]
        if kept.start or len(kept) <= 1:
            return DynamicRaggedShape([], [self[axis] for axis in kept], self.dtype)
        if len(kept) <= self.num_row_partitions:
            return self.from_row_partitions(self.row_partitions[: len(kept) - 1])
        inner = self.inner_shape[: len(kept) - self.num_row_partitions]
        return DynamicRaggedShape(self.row_partitions, inner)

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        if self.row_partitions:
            raise NotDense(f"Expected the shape of a dense tensor, but got {self}.")
        return self.inner_shape

    def _components(self) -> list[Tensor]:
        return [*(rows.row_splits() for rows in self.row_partitions), self.inner_shape]

    def _trace_key(self) -> tuple[int | None, ...]:
        return tuple(rows.static_uniform_row_length for rows in self.row_partitions)

    def _with_components(self, components: Iterator[Tensor]) -> DynamicRaggedShape:
        nested = [RowPartition(next(components), size) for size in self._trace_key()]
        return DynamicRaggedShape(nested, next(components), self.dtype)

    def __repr__(self) -> str:
        return (
            f"<DynamicRaggedShape lengths={self.static_lengths()} "
            f"num_row_partitions={self.num_row_partitions}>"
        )
