"""Descriptions of values, and how structures of values cross the edge of a graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor, TensorLike, spec_of
from thalweg._ops import control
from thalweg._tracing.trace_type import TraceType


class TypeSpec(TraceType):
    """What is known of a value before it exists.

    A subclass supplies `_serialize`, its constructor's arguments. Comparisons follow from them.
    """

    def _serialize(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @classmethod
    def _deserialize(cls, serialization: Sequence[Any]) -> TypeSpec:
        return cls(*serialization)

    def _component_specs(self) -> list[Spec]:
        raise NotImplementedError

    def _from_components(self, components: Iterator[Tensor]) -> Any:
        """A value of this type, made of the next of `components`. It applies no op."""
        raise NotImplementedError

    def _cast(self, value: Any) -> Any:
        """A compatible composite as a value of this type."""
        return self._from_components(iter(value._components()))

    def _example(self) -> Any:
        """A value of this type that holds no data, and belongs to no graph."""
        return self._from_components(map(SymbolicTensor, self._component_specs()))

    def _batch(self, size: int | None) -> TypeSpec:
        """The type of `size` such values, stacked."""
        raise TypeError(f"Values of {self} cannot be batched.")

    def _unbatch(self) -> TypeSpec:
        """The type of one row of such a value."""
        raise TypeError(f"Values of {self} cannot be unbatched.")

    def _pieces(self, value: Any) -> list[Tensor]:
        """Tensors that, each concatenated with those of other values, describe their stack."""
        raise TypeError(f"Values of {self} cannot be batched.")

    def _from_pieces(self, joined: Sequence[Tensor]) -> Any:
        """The stack of the values whose pieces were concatenated."""
        raise NotImplementedError

    def _stack(self, values: Sequence[Any]) -> Any:
        """One or more values of this type, as one value of the type `_batch` gives."""
        columns = zip(*map(self._pieces, values), strict=True)
        return self._from_pieces([raw.ConcatV2(column, 0) for column in columns])

    def _unstack(self, value: Any) -> list[Any]:
        """The rows of an eager value of this type."""
        return [value[row] for row in range(value.shape[0])]

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value has both types."""
        return _are_compatible(self, as_type_spec(spec_or_value))

    def is_subtype_of(self, other: Any) -> bool:
        return isinstance(other, TypeSpec) and self.most_specific_common_supertype([other]) == other

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TypeSpec | None:
        common = self
        try:
            for other in others:
                if type(other) is not type(self):
                    return None
                common = self._deserialize(_common(common._serialize(), other._serialize()))
        except _Unrelated:
            return None
        return common

    def most_specific_compatible_type(self, other: TypeSpec) -> TypeSpec:
        common = self.most_specific_common_supertype([other])
        if common is None:
            raise ValueError(f"No type is compatible with both {self} and {other}.")
        return common

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """The context is the graph that is being traced."""
        parameters = list(map(placeholder_context.add_parameter, self._component_specs()))
        return self._from_components(iter(parameters))

    def flatten(self) -> list[Any]:
        return [TensorSpec(TensorShape(spec.dims), spec.dtype) for spec in self._component_specs()]

    def to_tensors(self, value: Any) -> list[Any]:
        return components(as_value(value))

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return self._from_components(tensors)

    def _identity(self) -> Hashable:
        return _frozen(self._serialize())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._serialize()))})"


class _Unrelated(Exception):
    """Two types have no common supertype."""


def _frozen(field: Any) -> Hashable:
    if not nest.is_nested(field):
        return field
    return nest.outline(field), *map(_frozen, nest.children(field))


def _pairs(first: Any, second: Any) -> list[tuple[Any, Any]] | None:
    """The children of two containers, if the containers are alike."""
    if not nest.is_nested(second) or nest.outline(first) != nest.outline(second):
        return None
    return list(zip(nest.children(first), nest.children(second), strict=True))


def _are_compatible(first: Any, second: Any) -> bool:
    if isinstance(first, TensorShape | TensorSpec):
        return type(first) is type(second) and first.is_compatible_with(second)
    if isinstance(first, TypeSpec):
        is_alike = type(first) is type(second)
        return is_alike and _are_compatible(first._serialize(), second._serialize())
    if nest.is_nested(first):
        pairs = _pairs(first, second)
        return pairs is not None and all(_are_compatible(*pair) for pair in pairs)
    return bool(first == second)


def _common(first: Any, second: Any) -> Any:
    if isinstance(first, TensorShape):
        return first.most_specific_compatible_shape(second)
    if isinstance(first, TypeSpec):
        if (common := first.most_specific_common_supertype([second])) is not None:
            return common
    elif nest.is_nested(first):
        if (pairs := _pairs(first, second)) is not None:
            return nest.like(first, [_common(*pair) for pair in pairs])
    elif first == second:
        return first
    raise _Unrelated


def row_shape(shape: TensorShape) -> TensorShape:
    if shape.rank == 0:
        raise ValueError("Unbatching a tensor is only supported for rank >= 1, not for a scalar.")
    return shape[1:]


class TensorSpec(TypeSpec):
    """The shape and dtype of a tensor. Its name takes no part in comparisons."""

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
        other = spec_or_tensor
        if isinstance(other, CompositeTensor | TypeSpec) and not isinstance(other, TensorSpec):
            return False
        return self.dtype == other.dtype and self._shape.is_compatible_with(other.shape)

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TypeSpec | None:
        shape, name = self._shape, self.name
        for other in others:
            if not isinstance(other, TensorSpec) or other.dtype is not self.dtype:
                return None
            shape = shape.most_specific_compatible_shape(other.shape)
            name = name if name == other.name else None
        return TensorSpec(shape, self.dtype, name)

    def _serialize(self) -> tuple[Any, ...]:
        return self._shape, self.dtype, self.name

    def _identity(self) -> Hashable:
        return self._shape, self.dtype

    def _as_spec(self) -> Spec:
        return Spec(self.dtype, as_dims(self._shape))

    def _component_specs(self) -> list[Spec]:
        return [self._as_spec()]

    def _from_components(self, components: Iterator[Tensor]) -> Tensor:
        return next(components)

    def _batch(self, size: int | None) -> TensorSpec:
        return TensorSpec(TensorShape([size]) + self._shape, self.dtype)

    def _unbatch(self) -> TensorSpec:
        return TensorSpec(row_shape(self._shape), self.dtype)

    def _stack(self, values: Sequence[Any]) -> Tensor:
        return raw.Pack(values)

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
        """Everything but the components that a trace may depend on, if `_type_spec` is not set."""
        raise NotImplementedError

    @property
    def _type_spec(self) -> TypeSpec:
        """The type of this value. One trace serves all values of a type."""
        specs = tuple(map(spec_of, self._components()))
        return _ExampleSpec(self._with_components(map(SymbolicTensor, specs)), specs)

    def _merged(self, other: Any) -> CompositeTensor:
        """What is known of a value that is either this or `other`."""
        return self

    def _stand_in(self, other: Any) -> CompositeTensor:
        """What a loop may assume of a variable that starts as this, and later is `other`.

        A stand-in that covers `other` already returns itself.
        """
        return self


class _ExampleSpec(TypeSpec):
    """The type of a composite that has no spec class, given by an example that holds no data."""

    def __init__(self, example: CompositeTensor, specs: tuple[Spec, ...]) -> None:
        self._template = example
        self._specs = specs

    def _serialize(self) -> tuple[Any, ...]:
        return type(self._template), self._template._trace_key(), self._specs

    def _identity(self) -> Hashable:
        return self._serialize()

    def _component_specs(self) -> list[Spec]:
        return list(self._specs)

    def _from_components(self, components: Iterator[Tensor]) -> Any:
        return self._template._with_components(components)

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TypeSpec | None:
        specs = self._specs
        for other in others:
            if type(other) is not type(self) or other._serialize()[:2] != self._serialize()[:2]:
                return None
            specs = tuple(map(control.either, specs, other._specs))
        return _ExampleSpec(self._template, specs)


def type_spec_from_value(value: Any) -> TypeSpec:
    """The type of a composite, a tensor, or anything that converts to a tensor."""
    if isinstance(value, CompositeTensor):
        return value._type_spec
    try:
        return TensorSpec.from_tensor(value if isinstance(value, TensorLike) else convert(value))
    except (TypeError, ValueError) as error:
        raise TypeError(f"Could not build a TypeSpec for {value!r}: {error}") from None


def as_type_spec(spec_or_value: Any) -> TypeSpec:
    is_spec = isinstance(spec_or_value, TypeSpec)
    return spec_or_value if is_spec else type_spec_from_value(spec_or_value)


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
