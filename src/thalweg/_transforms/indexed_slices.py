"""`tf.IndexedSlices`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from thalweg._autodiff.slices import Slices
from thalweg._core import dtypes
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.registry import known
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Array, Operators, Spec, Tensor, TensorLike
from thalweg._tracing.specs import CompositeTensor, TypeSpec


class IndexedSlices(Slices, CompositeTensor, Operators, TensorLike):
    """Some rows of a tensor that is otherwise zero. Rows with equal indices add up.

    It is the gradient of `tf.gather`, which lets an optimizer update only the rows that were used.
    Any op takes it as the dense tensor that it stands for.

    >>> rows = tf.IndexedSlices([[1, 2], [3, 4]], [2, 2], dense_shape=[3, 2])
    >>> tf.convert_to_tensor(rows).numpy().tolist()
    [[0, 0], [0, 0], [4, 6]]
    """

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def device(self) -> str:
        return self.values.device  # type: ignore[attr-defined]

    @property
    def shape(self) -> TensorShape:
        if self.dense_shape is None or not self.dense_shape.shape.is_fully_defined():
            return TensorShape(None)
        return TensorShape(known(self.dense_shape, partial=True))

    def __tf_tensor__(self, dtype: DType | None = None, name: str | None = None) -> Tensor:
        return self._dense()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._dense(), dtype)

    def __neg__(self) -> IndexedSlices:
        return self._with_values(-self.values)

    def _with_components(self, components: Iterator[Tensor]) -> IndexedSlices:
        return IndexedSlices(*(next(components) for _ in self._components()))

    @property
    def _type_spec(self) -> IndexedSlicesSpec:
        rows = self.indices.shape.merge_with(self.values.shape[:1])
        shape = TensorShape([self.shape[0]]) + self.values.shape[1:]
        shape_type = None if self.dense_shape is None else self.dense_shape.dtype
        return IndexedSlicesSpec(shape, self.dtype, self.indices.dtype, shape_type, rows)

    def __repr__(self) -> str:
        shape = "" if self.dense_shape is None else f", dense_shape={self.dense_shape}"
        return f"IndexedSlices(indices={self.indices}, values={self.values}{shape})"


class IndexedSlicesSpec(TypeSpec):
    """The type of `IndexedSlices`. Without a `dense_shape_dtype` they have no dense shape."""

    value_type = IndexedSlices

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = dtypes.float32,
        indices_dtype: Any = dtypes.int64,
        dense_shape_dtype: Any = None,
        indices_shape: Any = None,
    ) -> None:
        self._shape = TensorShape(shape)
        self._dtype = as_dtype(dtype)
        self._indices_dtype = as_dtype(indices_dtype)
        self._shape_dtype = None if dense_shape_dtype is None else as_dtype(dense_shape_dtype)
        self._rows = TensorShape(indices_shape).with_rank(1)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self._dtype, self._indices_dtype, self._shape_dtype, self._rows

    def _component_specs(self) -> list[Spec]:
        specs = [
            Spec(self._dtype, as_dims(self._rows + self._shape[1:])),
            Spec(self._indices_dtype, as_dims(self._rows)),
        ]
        if self._shape_dtype is not None:
            specs.append(Spec(self._shape_dtype, as_dims([self._shape.rank])))
        return specs

    def _from_components(self, components: Iterator[Tensor]) -> IndexedSlices:
        return IndexedSlices(*(next(components) for _ in self._component_specs()))
