"""What ragged and sparse tensors have in common."""

from __future__ import annotations

from typing import Any

from thalweg._core.dtypes import DType
from thalweg._core.errors import NotDense
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, TensorLike
from thalweg._tracing.specs import CompositeTensor, TypeSpec


class Structure(CompositeTensor, TensorLike):
    """A tensor that is not dense. Functions that accept one have an overload for it."""

    # NumPy leaves its operators to ours.
    __array_priority__ = 100
    _way_to_dense: str

    @property
    def dtype(self) -> DType:
        return self._gradient_part().dtype

    @property
    def shape(self) -> TensorShape:
        raise NotImplementedError

    def get_shape(self) -> TensorShape:
        return self.shape

    def _gradient_part(self) -> Tensor:
        """The tensor that holds the elements, and through which gradients flow."""
        raise NotImplementedError

    def _with_gradient(self, gradient: Tensor) -> Structure:
        raise NotImplementedError

    def _row_kind(self) -> TypeSpec:
        """The type of a row, whatever its shape."""
        row = self._type_spec._unbatch()
        return row._deserialize((None, *row._serialize()[1:]))

    def _merged(self, other: Any) -> CompositeTensor:
        return self._type_spec.most_specific_compatible_type(other._type_spec)._example()

    def _stand_in(self, other: Any) -> CompositeTensor:
        is_example = getattr(self._gradient_part(), "_node", True) is None
        is_settled = is_example and other._type_spec.is_subtype_of(self._type_spec)
        return self if is_settled else self._merged(other)

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        raise NotDense(
            f"Expected a dense tensor, but got a {type(self).__name__} of shape {self.shape}. "
            f"Convert it with {self._way_to_dense}."
        )
