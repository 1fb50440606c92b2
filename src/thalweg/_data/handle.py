"""What datasets, iterators and optionals share: each is one variant tensor and an element spec."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, Self

from thalweg._core.dtypes import variant
from thalweg._core.tensor import Spec, Tensor
from thalweg._tracing.specs import CompositeTensor, TypeSpec


class Handle(CompositeTensor):
    def __init__(self, handle: Tensor, element_spec: Any) -> None:
        self._handle = handle
        self._element_spec = element_spec

    @property
    def element_spec(self) -> Any:
        """The structure of the elements, with a `TypeSpec` for each leaf."""
        return self._element_spec

    def _components(self) -> list[Tensor]:
        return [self._handle]

    def _with_components(self, components: Iterator[Tensor]) -> Self:
        other = copy.copy(self)
        other._handle = next(components)
        return other


class HandleSpec(TypeSpec):
    value_type: type[Handle]

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    @staticmethod
    def from_value(value: Handle) -> TypeSpec:
        return value._type_spec

    def _serialize(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    @cached_property
    def _key(self) -> Hashable:
        """A training loop hashes its iterator's spec at every step. A frozenset keeps its hash."""
        return frozenset([super()._identity()])

    def _identity(self) -> Hashable:
        return self._key

    def _component_specs(self) -> list[Spec]:
        return [Spec(variant, ())]

    def _from_components(self, components: Iterator[Tensor]) -> Any:
        return self.value_type(next(components), self.element_spec)
