"""The `RaggedTensor` class. `operators.py` supplies its operators and indexing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int64
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Array, EagerTensor, Tensor
from thalweg._ops.creation import zero
from thalweg._ops.index_math import as_index, ensure, length, positive_axis, splits_to_ids
from thalweg._structures.base import Structure
from thalweg._structures.ragged.partition import RowPartition, splits_dtype
from thalweg._structures.sparse import SparseTensor

if TYPE_CHECKING:
    from thalweg._structures.ragged.spec import RaggedTensorSpec

# A tensor that may be ragged. Most functions here recurse until they reach a dense one.
Value: TypeAlias = Any


class RaggedTensor(Structure):
    """Values, which may be ragged themselves, and a partition of them into rows.

    >>> x = tf.RaggedTensor.from_row_lengths([3, 1, 4], [2, 0, 1])
    >>> (x * 2).to_list()
    [[6, 2], [], [8]]
    """

    _way_to_dense = "its method to_tensor"
    __getitem__: Any

    def __init__(self, values: Value, row_partition: RowPartition, internal: bool = False) -> None:
        if not isinstance(row_partition, RowPartition):
            raise ValueError("Make a RaggedTensor with a method such as from_row_lengths.")
        if isinstance(values, Tensor) and values.ndim == 0:
            raise ValueError("The values of a RaggedTensor must have at least one dimension.")
        if isinstance(values, RaggedTensor):
            values = values.with_row_splits_dtype(row_partition.dtype)
        self._values = values
        self._rows = row_partition

    @classmethod
    def _made(
        cls, values: Any, validate: bool, partition: Callable[..., RowPartition], *args: Any
    ) -> RaggedTensor:
        if not isinstance(validate, bool):
            raise TypeError(f"`validate` must be a bool, but is {validate!r}.")
        values = _as_values(values)
        hint = values._rows.dtype if isinstance(values, RaggedTensor) else None
        rows = partition(*args, validate=validate, dtype_hint=hint)
        if validate:
            message = "The row partition does not cover the values exactly."
            ensure(raw.Equal(rows.nvals(), row_count(values, rows.dtype)), message)
        return cls(values, rows)

    @classmethod
    def from_row_splits(
        cls, values: Any, row_splits: Any, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        return cls._made(values, validate, RowPartition.from_row_splits, row_splits)

    @classmethod
    def from_row_lengths(
        cls, values: Any, row_lengths: Any, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        return cls._made(values, validate, RowPartition.from_row_lengths, row_lengths)

    @classmethod
    def from_row_limits(
        cls, values: Any, row_limits: Any, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        return cls._made(values, validate, RowPartition.from_row_limits, row_limits)

    @classmethod
    def from_row_starts(
        cls, values: Any, row_starts: Any, name: Any = None, validate: bool = True
    ) -> RaggedTensor:
        values = _as_values(values)
        return cls._made(
            values, validate, RowPartition.from_row_starts, row_starts, row_count(values)
        )

    @classmethod
    def from_value_rowids(
        cls,
        values: Any,
        value_rowids: Any,
        nrows: Any = None,
        name: Any = None,
        validate: bool = True,
    ) -> RaggedTensor:
        return cls._made(values, validate, RowPartition.from_value_rowids, value_rowids, nrows)

    @classmethod
    def from_uniform_row_length(
        cls,
        values: Any,
        uniform_row_length: Any,
        nrows: Any = None,
        validate: bool = True,
        name: Any = None,
    ) -> RaggedTensor:
        values = _as_values(values)
        arguments = uniform_row_length, row_count(values), nrows
        return cls._made(values, validate, RowPartition.from_uniform_row_length, *arguments)

    @classmethod
    def from_nested_row_splits(
        cls, flat_values: Any, nested_row_splits: Any, name: Any = None, validate: bool = True
    ) -> Value:
        return _nested(cls.from_row_splits, flat_values, validate, nested_row_splits)

    @classmethod
    def from_nested_row_lengths(
        cls, flat_values: Any, nested_row_lengths: Any, name: Any = None, validate: bool = True
    ) -> Value:
        return _nested(cls.from_row_lengths, flat_values, validate, nested_row_lengths)

    @classmethod
    def from_nested_value_rowids(
        cls,
        flat_values: Any,
        nested_value_rowids: Any,
        nested_nrows: Any = None,
        name: Any = None,
        validate: bool = True,
    ) -> Value:
        counts = () if nested_nrows is None else (nested_nrows,)
        return _nested(cls.from_value_rowids, flat_values, validate, nested_value_rowids, *counts)

    @classmethod
    def from_tensor(
        cls,
        tensor: Any,
        lengths: Any = None,
        padding: Any = None,
        ragged_rank: int = 1,
        name: Any = None,
        row_splits_dtype: Any = int64,
    ) -> RaggedTensor:
        """Each row is cut to its entry of `lengths`, or loses the `padding` at its end."""
        from thalweg._structures.ragged.rows import from_tensor

        dtype = splits_dtype(row_splits_dtype)
        return from_tensor(convert(tensor), lengths, padding, ragged_rank, dtype)

    @classmethod
    def from_sparse(
        cls, st_input: Any, name: Any = None, row_splits_dtype: Any = int64
    ) -> RaggedTensor:
        """From a matrix whose rows are filled from the left, without gaps."""
        if not isinstance(st_input, SparseTensor):
            raise TypeError(f"`st_input` must be a SparseTensor, but is {st_input!r}.")
        if st_input.shape.rank not in (None, 2):
            raise ValueError(f"`st_input` must have rank 2, but has shape {st_input.shape}.")
        rows = RowPartition.from_value_rowids(st_input.indices[:, 0], st_input.dense_shape[0])
        is_packed = raw.Equal(st_input.indices[:, 1], rows.offsets_in_rows())
        ensure(is_packed, "The SparseTensor is not ragged-right: one of its rows has a gap.")
        return cls(st_input.values, rows.with_dtype(row_splits_dtype))

    @property
    def shape(self) -> TensorShape:
        outer = [self._rows.static_nrows, self._rows.static_uniform_row_length]
        return TensorShape(outer) + self._values.shape[1:]

    @property
    def ragged_rank(self) -> int:
        return len(partitions(self))

    @property
    def values(self) -> Value:
        return self._values

    @property
    def flat_values(self) -> Tensor:
        return flat(self._values)

    @property
    def row_splits(self) -> Tensor:
        return self._rows.row_splits()

    @property
    def nested_row_splits(self) -> tuple[Tensor, ...]:
        return tuple(rows.row_splits() for rows in partitions(self))

    @property
    def uniform_row_length(self) -> Tensor | None:
        return self._rows.uniform_row_length()

    def value_rowids(self, name: Any = None) -> Tensor:
        return splits_to_ids(self.row_splits, row_count(self._values))

    def nested_value_rowids(self, name: Any = None) -> tuple[Tensor, ...]:
        return tuple(rows.value_rowids() for rows in partitions(self))

    def nested_row_lengths(self, name: Any = None) -> tuple[Tensor, ...]:
        return tuple(rows.row_lengths() for rows in partitions(self))

    def nrows(self, out_type: Any = None, name: Any = None) -> Tensor:
        return row_count(self, as_dtype(out_type or self._rows.dtype))

    def row_starts(self, name: Any = None) -> Tensor:
        return self._rows.row_starts()

    def row_limits(self, name: Any = None) -> Tensor:
        return self._rows.row_limits()

    def row_lengths(self, axis: int = 1, name: Any = None) -> Value:
        """The lengths along `axis`, in the shape of the axes before it."""
        axis = positive_axis(axis, self.shape.rank)
        if axis <= 1:
            return self._rows.row_lengths() if axis else self.nrows()
        if isinstance(self._values, RaggedTensor):
            return self.with_values(self._values.row_lengths(axis - 1))
        size = length(self._values, axis - 1, self._rows.dtype)
        return self.with_values(raw.Fill(raw.Shape(self._values)[: axis - 1], size))

    def bounding_shape(self, axis: Any = None, name: Any = None, out_type: Any = None) -> Tensor:
        """The smallest dense shape that holds this tensor, or its entries at `axis`."""
        outer = raw.Pack([self.nrows(), *(rows._longest() for rows in partitions(self))])
        inner = raw.Shape(self.flat_values, out_type=outer.dtype)[1:]
        shape = as_index(raw.ConcatV2([outer, inner], 0), as_dtype(out_type or outer.dtype))
        return shape if axis is None else raw.GatherV2(shape, axis, 0)

    def with_values(self, new_values: Any) -> RaggedTensor:
        values = _as_values(new_values)
        self._values.shape[:1].assert_is_compatible_with(values.shape[:1])
        return RaggedTensor(values, self._rows)

    def with_flat_values(self, new_values: Any) -> RaggedTensor:
        is_nested = isinstance(self._values, RaggedTensor)
        return self.with_values(
            self._values.with_flat_values(new_values) if is_nested else new_values
        )

    def with_row_splits_dtype(self, dtype: Any) -> RaggedTensor:
        rows = self._rows.with_dtype(dtype)
        return self if rows is self._rows else RaggedTensor(self._values, rows)

    def merge_dims(self, outer_axis: int, inner_axis: int) -> Value:
        from thalweg._structures.ragged.rows import merged

        outer, inner = (positive_axis(axis, self.shape.rank) for axis in (outer_axis, inner_axis))
        if outer > inner:
            raise ValueError(f"outer_axis={outer_axis} must not be after inner_axis={inner_axis}.")
        return merged(self, outer, inner)

    def to_tensor(self, default_value: Any = None, name: Any = None, shape: Any = None) -> Tensor:
        """Pads the rows. A `shape` crops or pads further, except where its entry is None."""
        nested = self.nested_row_splits
        default = zero(self.dtype) if default_value is None else convert(default_value, self.dtype)
        kinds = ("ROW_SPLITS",) * len(nested)
        return raw.RaggedTensorToTensor(
            self._dense_sizes(shape), self.flat_values, default, nested, row_partition_types=kinds
        )

    def _dense_sizes(self, shape: Any) -> Tensor:
        """-1 stands for any size. A uniform axis keeps its size even if there are no rows."""
        if isinstance(shape, Tensor):
            return shape
        if shape is None or (isinstance(shape, TensorShape) and not shape):
            if self.shape.rank is None:
                return as_index(-1)
            shape = [None] * len(self.shape)
        sizes = list(shape)
        for axis, rows in enumerate(partitions(self)[: len(sizes) - 1], 1):
            sizes[axis] = rows._uniform if sizes[axis] is None else sizes[axis]
        return as_index([as_index(-1 if size is None else size) for size in sizes])

    def to_sparse(self, name: Any = None) -> SparseTensor:
        return SparseTensor(*raw.RaggedTensorToSparse(self.nested_row_splits, self.flat_values))

    def _is_eager(self) -> bool:
        return all(isinstance(part, EagerTensor) for part in self._components())

    def _cut(self, values: Any) -> list[Any]:
        return [
            values[start:stop] for start, stop in pairwise(np.asarray(self.row_splits).tolist())
        ]

    def _require_eager(self, method: str) -> None:
        if not self._is_eager():
            raise ValueError(f"RaggedTensor.{method} needs eager values, but these are traced.")

    def numpy(self) -> Array:
        """A dense array if the rows are equally long, and otherwise an array of arrays."""
        self._require_eager("numpy")
        values = self._values.numpy()
        rows = self._cut(values)
        if len(set(map(len, rows))) <= 1:
            return values.reshape(len(rows), len(rows[0]) if rows else 0, *values.shape[1:])
        return np.fromiter(rows, object, len(rows))

    def to_list(self) -> list[Any]:
        self._require_eager("to_list")
        values = self._values
        is_nested = isinstance(values, RaggedTensor)
        return self._cut(values.to_list() if is_nested else values.numpy().tolist())

    def __iter__(self) -> Iterator[Value]:
        if self.shape[0] is None:
            raise TypeError("Cannot iterate over a RaggedTensor with an unknown number of rows.")
        return (self[row] for row in range(self.shape[0]))

    def __bool__(self) -> bool:
        raise TypeError("A RaggedTensor has no truth value. Use tf.reduce_any or tf.reduce_all.")

    def __repr__(self) -> str:
        if self._is_eager():
            return f"<tf.RaggedTensor {_text(self.numpy())}>"
        return f"tf.RaggedTensor(values={self._values!s}, row_splits={self.row_splits!s})"

    def _gradient_part(self) -> Tensor:
        return self.flat_values

    def _with_gradient(self, gradient: Tensor) -> RaggedTensor:
        return self.with_flat_values(gradient)

    def _components(self) -> list[Tensor]:
        return [self.flat_values, *self.nested_row_splits]

    def _with_components(self, components: Iterator[Tensor]) -> RaggedTensor:
        return self._type_spec._from_components(components)

    @property
    def _type_spec(self) -> RaggedTensorSpec:
        from thalweg._structures.ragged.spec import RaggedTensorSpec

        return RaggedTensorSpec(self.shape, self.dtype, self.ragged_rank, self._rows.dtype)


def _text(item: Any) -> str:
    if not isinstance(item, np.ndarray):
        return str(item)
    if not item.size:
        return str(item.tolist())
    return np.array2string(item, separator=", ", formatter={"all": _text})


def as_ragged_or_dense(value: Any, hint: DType | None = None) -> Value:
    return value if isinstance(value, RaggedTensor) else convert(value, hint=hint)


def _as_values(values: Any) -> Value:
    values = as_ragged_or_dense(values)
    values.shape.with_rank_at_least(1)
    return values


def _nested(make: Callable[..., Any], values: Any, validate: bool, *levels: Any) -> Value:
    if any(isinstance(level, Tensor) for level in levels):
        raise TypeError("Nested row partitions must be a list of tensors, not one tensor.")
    values = as_ragged_or_dense(values)
    for arguments in reversed(list(zip(*levels, strict=True))):
        values = make(values, *arguments, validate=validate)
    return values


def row_count(value: Value, dtype: DType = int64) -> Tensor:
    if isinstance(value, RaggedTensor):
        return length(value.row_splits, 0, dtype) - 1
    return length(value, 0, dtype)


def flat(value: Value) -> Tensor:
    return value.flat_values if isinstance(value, RaggedTensor) else value


def partitions(value: Value) -> list[RowPartition]:
    """From the outermost inwards."""
    return [value._rows, *partitions(value.values)] if isinstance(value, RaggedTensor) else []


def assembled(values: Value, nested: Sequence[RowPartition]) -> Value:
    """The inverse of `flat` and `partitions`."""
    for rows in reversed(nested):
        values = RaggedTensor(values, rows)
    return values
