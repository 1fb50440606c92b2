"""`tf.RaggedTensorSpec`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.errors import refuse
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor, TensorLike
from thalweg._ops.index_math import ensure, lengths_to_splits
from thalweg._structures.ragged.partition import RowPartition, splits_dtype
from thalweg._structures.ragged.rows import raised
from thalweg._structures.ragged.tensor import (
    RaggedTensor,
    Value,
    as_ragged_or_dense,
    assembled,
    flat,
    partitions,
    row_count,
)
from thalweg._tracing.specs import TensorSpec, TypeSpec, components, row_shape


class RaggedTensorSpec(TypeSpec):
    """The type of a ragged tensor.

    With `ragged_rank=0` it describes dense tensors that are batched into ragged ones.
    """

    flat_values_spec = None

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        ragged_rank: int | None = None,
        row_splits_dtype: Any = dtypes.int64,
        flat_values_spec: Any = None,
    ) -> None:
        refuse("tf.RaggedTensorSpec", flat_values_spec=flat_values_spec)
        self._shape = TensorShape(shape)
        self.dtype: DType = as_dtype(dtype)
        self.row_splits_dtype = splits_dtype(row_splits_dtype)
        rank = self._shape.rank
        if ragged_rank is None:
            if rank is None:
                raise ValueError("Give a `ragged_rank`, or a `shape` whose rank is known.")
            ragged_rank = rank - 1
        if not isinstance(ragged_rank, int):
            raise TypeError(f"`ragged_rank` must be an int, but is {ragged_rank!r}.")
        if rank is not None and ragged_rank >= rank:
            raise ValueError(f"`ragged_rank` must be less than the rank of {self._shape}.")
        self.ragged_rank = ragged_rank

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def value_type(self) -> type:
        return RaggedTensor if self.ragged_rank > 0 else Tensor

    @classmethod
    def from_value(cls, value: RaggedTensor) -> RaggedTensorSpec:
        return value._type_spec

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        if self.ragged_rank <= 0 and isinstance(spec_or_value, Tensor | TensorSpec):
            return TensorSpec(self._shape, self.dtype).is_compatible_with(spec_or_value)
        is_typed = isinstance(spec_or_value, TensorLike | TypeSpec)
        return is_typed and super().is_compatible_with(spec_or_value)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self.dtype, self.ragged_rank, self.row_splits_dtype

    def _component_specs(self) -> list[Spec]:
        if self.ragged_rank <= 0:
            return [Spec(self.dtype, as_dims(self._shape))]
        values = TensorShape([None]) + self._shape[self.ragged_rank + 1 :]
        outer = None if self._shape[0] is None else self._shape[0] + 1
        sizes = [outer, *[None] * (self.ragged_rank - 1)]
        splits = [Spec(self.row_splits_dtype, as_dims([size])) for size in sizes]
        return [Spec(self.dtype, as_dims(values)), *splits]

    def _from_components(self, components: Iterator[Tensor]) -> Value:
        parts = map(convert, components)
        values = next(parts)
        axes = range(1, self.ragged_rank + 1)
        return assembled(values, [RowPartition(next(parts), self._shape[at]) for at in axes])

    def _cast(self, value: Any) -> Value:
        """An axis to which this type gives a size may still be ragged in the value."""
        for axis, rows in enumerate(partitions(value), 1):
            size = self._shape[axis]
            if size not in (None, rows.static_uniform_row_length):
                message = f"Every row along axis {axis} must have the size that {self} gives it."
                ensure(raw.Equal(rows.row_lengths(), size), message)
        return self._from_components(iter(components(value)))

    def _like(self, shape: TensorShape, ragged_rank: int) -> RaggedTensorSpec:
        return RaggedTensorSpec(shape, self.dtype, ragged_rank, self.row_splits_dtype)

    def _batch(self, size: int | None) -> RaggedTensorSpec:
        return self._like(TensorShape([size]) + self._shape, self.ragged_rank + 1)

    def _unbatch(self) -> RaggedTensorSpec:
        return self._like(row_shape(self._shape), self.ragged_rank - 1)

    def _pieces(self, value: Any) -> list[Tensor]:
        value = as_ragged_or_dense(value, self.dtype)
        if self.ragged_rank < 0:
            return [raw.ExpandDims(value, 0)]
        value = raised(value, self.ragged_rank, self.row_splits_dtype)
        fits = value.dtype is self.dtype and self._shape.is_compatible_with(value.shape)
        if not fits or len(partitions(value)) != self.ragged_rank:
            raise ValueError(f"{value!r} does not match {self}.")
        value = self._cast(value)
        count = raw.ExpandDims(row_count(value, self.row_splits_dtype), 0)
        nested = [rows.with_dtype(self.row_splits_dtype) for rows in partitions(value)]
        return [flat(value), count, *(rows.row_lengths() for rows in nested)]

    def _from_pieces(self, joined: Sequence[Tensor]) -> Value:
        parts = [joined[0], *map(lengths_to_splits, joined[1:])]
        return self._batch(None)._from_components(iter(parts))
