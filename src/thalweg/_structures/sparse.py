"""`tf.SparseTensor` and its spec."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int64
from thalweg._core.errors import InvalidArgumentError
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import UNKNOWN, less
from thalweg._core.tensor import EagerTensor, Spec, SymbolicTensor, Tensor
from thalweg._ops.casting import cast
from thalweg._ops.creation import zero
from thalweg._ops.index_math import length, lengths_to_splits, splits_to_ids
from thalweg._ops.sparse.entries import entry_dims
from thalweg._structures.base import Structure
from thalweg._tracing.specs import TypeSpec, row_shape


class SparseTensor(Structure):
    """A tensor given by the coordinates and values of the entries that it stores.

    >>> x = tf.SparseTensor([[0, 1], [1, 0]], [7, 8], [2, 2])
    >>> tf.sparse.to_dense(x).numpy().tolist()
    [[0, 7], [8, 0]]
    """

    _way_to_dense = "tf.sparse.to_dense"

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self._indices = convert(indices, int64)
        self._values = convert(values)
        self._dense_shape = convert(dense_shape, int64)
        try:
            depth = entry_dims(*self._components())[1]
        except InvalidArgumentError as error:
            raise ValueError(f"SparseTensor: {error.message}") from None
        self._dense_shape.set_shape([depth])

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> SparseTensor:
        return cls(*as_sparse(sparse_tensor_value)._components())

    @property
    def indices(self) -> Tensor:
        return self._indices

    @property
    def values(self) -> Tensor:
        return self._values

    @property
    def dense_shape(self) -> Tensor:
        return self._dense_shape

    @property
    def shape(self) -> TensorShape:
        """What is known of the entries of `dense_shape`."""
        return shape_from(self._dense_shape)

    def set_shape(self, shape: Any) -> None:
        """Stores the sizes on `dense_shape`, from where ops infer the shapes of their results."""
        sizes = as_dims(self.shape.merge_with(shape))
        if sizes is not None and isinstance(self._dense_shape, SymbolicTensor):
            self._indices.set_shape([None, len(sizes)])
            self._dense_shape.set_shape([len(sizes)])
            self._dense_shape._value = np.array(sizes, object if UNKNOWN in sizes else np.int64)

    def with_values(self, new_values: Any) -> SparseTensor:
        return SparseTensor(self._indices, new_values, self._dense_shape)

    def _to_dense(self, default_value: Any = None, validate_indices: bool = True) -> Tensor:
        default = zero(self.dtype) if default_value is None else default_value
        parts = self._indices, self._dense_shape, self._values, default
        return raw.SparseToDense(*parts, validate_indices=validate_indices)

    def _gradient_part(self) -> Tensor:
        return self._values

    def _with_gradient(self, gradient: Tensor) -> SparseTensor:
        return self.with_values(gradient)

    def _components(self) -> list[Tensor]:
        return [self._indices, self._values, self._dense_shape]

    def _with_components(self, components: Iterator[Tensor]) -> SparseTensor:
        return self._type_spec._from_components(components)

    @property
    def _type_spec(self) -> SparseTensorSpec:
        return SparseTensorSpec(self.shape, self.dtype)

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(raw.SparseDenseCwiseMul(*self._components(), dense))

    def __truediv__(self, dense: Any) -> SparseTensor:
        values, divisor = self._values, convert(dense, self.dtype)
        if self.dtype.is_integer:
            dtype = dtypes.float32 if self.dtype.size < 4 else dtypes.float64
            values, divisor = cast(values, dtype), cast(divisor, dtype)
        quotients = raw.SparseDenseCwiseDiv(self._indices, values, self._dense_shape, divisor)
        return self.with_values(quotients)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return (
            f"SparseTensor(indices={self._indices!s}, values={self._values!s}, "
            f"dense_shape={self._dense_shape!s})"
        )


def shape_from(sizes: Tensor) -> TensorShape:
    """What is known of the entries of a vector of sizes, where a negative one is not known."""
    if sizes._value is None:
        count = sizes.shape[0]
        return TensorShape(None if count is None else [None] * count)
    return TensorShape([None if less(size, 0) else size for size in sizes._value.tolist()])


def as_sparse(value: Any) -> SparseTensor:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"Expected a SparseTensor, but got {value!r}. Use tf.sparse.from_dense.")
    return value


class SparseTensorSpec(TypeSpec):
    """The dense shape and the dtype of a sparse tensor."""

    value_type = SparseTensor

    def __init__(self, shape: Any = None, dtype: Any = dtypes.float32) -> None:
        self._shape = TensorShape(shape)
        self.dtype: DType = as_dtype(dtype)

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @classmethod
    def from_value(cls, value: Any) -> SparseTensorSpec:
        return as_sparse(value)._type_spec

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self.dtype

    def _component_specs(self) -> list[Spec]:
        depth = UNKNOWN if self._shape.rank is None else self._shape.rank
        return [Spec(int64, (UNKNOWN, depth)), Spec(self.dtype, (UNKNOWN,)), Spec(int64, (depth,))]

    def _from_components(self, components: Iterator[Tensor]) -> SparseTensor:
        value = SparseTensor(next(components), next(components), next(components))
        if isinstance(value.dense_shape, SymbolicTensor):
            value.set_shape(self._shape)
        return value

    def _batch(self, size: int | None) -> SparseTensorSpec:
        return SparseTensorSpec(TensorShape([size]) + self._shape, self.dtype)

    def _unbatch(self) -> SparseTensorSpec:
        return SparseTensorSpec(row_shape(self._shape), self.dtype)

    def _pieces(self, value: Any) -> list[Tensor]:
        count = raw.ExpandDims(length(value.values), 0)
        return [value.indices, value.values, count, raw.ExpandDims(value.dense_shape, 0)]

    def _from_pieces(self, joined: Sequence[Tensor]) -> SparseTensor:
        """Each dimension is as large as it is in any of the values."""
        indices, values, counts, shapes = joined
        rows = raw.ExpandDims(splits_to_ids(lengths_to_splits(counts), length(values)), 1)
        least = [size or 0 for size in self._shape] if self._shape else 0
        shape = raw.ConcatV2([[length(counts)], raw.Maximum(raw.Max(shapes, 0), least)], 0)
        stacked = SparseTensor(raw.ConcatV2([rows, indices], 1), values, shape)
        stacked.set_shape(self._batch(None).shape)
        return stacked

    def _unstack(self, value: Any) -> list[Any]:
        indices, values = (part._value for part in raw.SparseReorder(*value._components()))
        count, shape = value.shape[0], value.dense_shape[1:]
        splits = np.searchsorted(indices[:, 0], np.arange(count + 1))
        rows = map(slice, splits[:-1], splits[1:])
        return [
            SparseTensor(indices[row, 1:], EagerTensor(values[row], value.dtype), shape)
            for row in rows
        ]
