"""Values with a part for each of this process's replicas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from thalweg._core import nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.tensor import Operators, Spec, Tensor, TensorLike
from thalweg._distribute.scopes import Role
from thalweg._tracing.specs import (
    CompositeTensor,
    TypeSpec,
    as_value,
    components,
    type_spec_from_value,
)


class DistributedValues:
    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(values)

    def __repr__(self) -> str:
        parts = ",\n".join(f"  {at}: {value!r}" for at, value in enumerate(self.values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"

    def __str__(self) -> str:
        parts = ",\n".join(f"  {at}: {value}" for at, value in enumerate(self.values))
        return f"{type(self).__name__}:{{\n{parts}\n}}"


class PerReplica(DistributedValues, CompositeTensor):
    """A value that differs between replicas."""

    def _components(self) -> list[Tensor]:
        return components(list(map(as_value, self.values)))

    def _with_components(self, components: Iterator[Tensor]) -> PerReplica:
        def rebuilt(value: Any) -> Any:
            if isinstance(value, CompositeTensor):
                return value._with_components(components)
            return None if value is None else next(components)

        return type(self)(list(map(rebuilt, self.values)))

    @property
    def _type_spec(self) -> PerReplicaSpec:
        return PerReplicaSpec(*map(type_spec_from_value, self.values))

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        if not state.scope or state.scope.role is not Role.REPLICA:
            raise ValueError(
                "A PerReplica is not one tensor. Pass it to `strategy.run`, or combine its parts "
                "with `strategy.reduce` or `strategy.gather`."
            )
        return convert(self.values[state.scope.number], dtype)


class Mirrored(PerReplica, Operators, TensorLike):
    """A value that is the same on every replica, and so can be used as one tensor."""

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Tensor:
        return convert(self.values[0], dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "values")[0], name)


class PerReplicaSpec(TypeSpec):
    value_type = PerReplica

    def __init__(self, *value_specs: TypeSpec) -> None:
        self._value_specs = value_specs

    def _serialize(self) -> tuple[Any, ...]:
        return self._value_specs

    def _component_specs(self) -> list[Spec]:
        return [part for spec in self._value_specs for part in spec._component_specs()]

    def _from_components(self, components: Iterator[Tensor]) -> PerReplica:
        return PerReplica([spec._from_components(components) for spec in self._value_specs])


def part_of(structure: Any, number: int) -> Any:
    """What one replica sees. Whatever holds no `PerReplica` stays the same object."""
    if isinstance(structure, PerReplica):
        return structure.values[number]
    if not nest.is_nested(structure):
        return structure
    children = nest.children(structure)
    parts = [part_of(child, number) for child in children]
    is_same = all(part is child for part, child in zip(parts, children, strict=True))
    return structure if is_same else nest.like(structure, parts)


def regrouped(parts: Sequence[Any], *, always: bool = False) -> Any:
    """The inverse of `part_of`. Unless `always`, what all the replicas share is not wrapped."""
    first = parts[0]
    if not always and all(part is first for part in parts):
        return first
    if not nest.is_nested(first):
        return PerReplica(parts)
    for part in parts:
        if not nest.is_nested(part) or nest.outline(part) != nest.outline(first):
            raise ValueError(f"The replicas' values differ in structure: {first!r} and {part!r}.")
    columns = zip(*map(nest.children, parts), strict=True)
    return nest.like(first, [regrouped(column, always=always) for column in columns])
