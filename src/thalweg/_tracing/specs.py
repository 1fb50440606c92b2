"""Descriptions of values, and how structures of values cross the edge of a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor


class TypeSpec:
    def _serialize(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @classmethod
    def _deserialize(cls, serialization: Sequence[Any]) -> TypeSpec:
        return cls(*serialization)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._serialize() == other._serialize()

    def __hash__(self) -> int:
        return hash(self._serialize())


class TensorSpec(TypeSpec):
    """The shape and dtype of a tensor."""

    def __init__(self, shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> None:
        self._shape = TensorShape(shape)
        self.dtype: DType = as_dtype(dtype)
        self.name = name

    @property
    def shape(self) -> TensorShape:
        return self._shape

    @property
    def value_type(self) -> type:
        return Tensor

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: TensorSpec, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        return self.dtype == spec_or_tensor.dtype and self._shape.is_compatible_with(
            spec_or_tensor.shape
        )

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self.dtype, self.name

    def _as_spec(self) -> Spec:
        return Spec(self.dtype, as_dims(self._shape))

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self._shape}, dtype={self.dtype!r}, name={self.name!r})"


class CompositeTensor:
    """An object that enters and leaves graphs as the tensors that it is made of."""

    def _components(self) -> list[Tensor]:
        raise NotImplementedError

    def _with_components(self, components: Iterator[Tensor]) -> CompositeTensor:
        """An object like this one, made of the next of `components`."""
        raise NotImplementedError

    def _trace_key(self) -> Hashable:
        """Everything but the components that a trace may depend on."""
        raise NotImplementedError

    def _merged(self, other: Any) -> CompositeTensor:
        """What is known of a value that is either this or `other`."""
        return self


def as_value(leaf: Any, hint: DType | None = None) -> Any:
    """A leaf of a structure as a tensor, a composite or None."""
    return leaf if leaf is None or isinstance(leaf, CompositeTensor) else convert(leaf, hint=hint)


def components(structure: Any) -> list[Tensor]:
    tensors = []
    for leaf in nest.flatten(structure):
        if isinstance(leaf, CompositeTensor):
            tensors += leaf._components()
        elif isinstance(leaf, Tensor):
            tensors.append(leaf)
    return tensors


def with_components(structure: Any, tensors: Iterable[Any]) -> Any:
    """The inverse of `components`. Leaves that are neither tensors nor composites stay."""
    remaining = iter(tensors)

    def rebuilt(leaf: Any) -> Any:
        if isinstance(leaf, CompositeTensor):
            return leaf._with_components(remaining)
        return next(remaining) if isinstance(leaf, Tensor) else leaf

    return nest.fill(structure, map(rebuilt, nest.flatten(structure)))
