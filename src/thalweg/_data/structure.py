"""The structure of a dataset's elements, and how they turn into flat tensors and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from thalweg._core import nest
from thalweg._core.tensor import Spec, Tensor
from thalweg._tracing.specs import TypeSpec, as_value, type_spec_from_value


def as_element(value: Any) -> Any:
    """Converts the leaves. Tuples and mappings are structure, but a list is one tensor's data."""
    if nest.is_nested(value) and not isinstance(value, list):
        return nest.like(value, list(map(as_element, nest.children(value))))
    if isinstance(value, list) and value and hasattr(value[0], "_stacked"):
        return value[0]._stacked(value)
    return as_value(value)


def map_specs(change: Callable[[Any], Any], structure: Any) -> Any:
    return nest.map_structure(lambda leaf: None if leaf is None else change(leaf), structure)


def specs_of(element: Any) -> Any:
    return map_specs(type_spec_from_value, element)


def leaf_specs(element_spec: Any) -> tuple[Any, ...]:
    return tuple(spec for spec in nest.flatten(element_spec) if spec is not None)


def flat_specs(element_spec: Any) -> tuple[Spec, ...]:
    return tuple(part for spec in leaf_specs(element_spec) for part in spec._component_specs())


def leading_size(specs: Sequence[TypeSpec]) -> int | None:
    """The number of rows that all the leaves must have, if it is known."""
    shapes = [spec.shape for spec in specs if hasattr(spec, "shape")]
    sizes = {shape[0] for shape in shapes} - {None}
    if len(sizes) > 1:
        raise ValueError(f"The tensors' first dimensions are not compatible: {shapes}.")
    return sizes.pop() if sizes else None


def leaf_slices(specs: Sequence[TypeSpec]) -> list[slice]:
    """Where each leaf's tensors are in a flat element."""
    ends = itertools.accumulate((len(spec._component_specs()) for spec in specs), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


def structured(element_spec: Any, tensors: Iterable[Tensor]) -> Any:
    remaining = iter(tensors)

    def built(spec: Any) -> Any:
        if nest.is_nested(spec):
            return nest.like(spec, list(map(built, nest.children(spec))))
        return None if spec is None else spec._from_components(remaining)

    return built(element_spec)


def leaves_like(structure: Any, value: Any, what: str) -> list[Any]:
    """The parts of `value` that stand where `structure` has leaves. They may be nested further."""
    if not nest.is_nested(structure):
        return [value]
    is_alike = nest.is_nested(value) and nest.outline(value)[1] == nest.outline(structure)[1]
    if not is_alike:
        found = f"the keys {list(value)}" if isinstance(value, Mapping) else f"{value!r:.200}"
        raise TypeError(f"{what} must have the structure of {structure}, but has {found}.")
    pairs = zip(nest.children(structure), nest.children(value), strict=True)
    return [leaf for pair in pairs for leaf in leaves_like(*pair, what)]


def common_spec(first: Any, second: Any, what: str) -> Any:
    """The narrowest structure of specs that holds the elements of both."""

    def common(one: Any, other: Any) -> Any:
        if one is None and other is None:
            return None
        found = None if one is None else one.most_specific_common_supertype([other])
        if found is None:
            raise TypeError
        return found

    try:
        return nest.map_structure(common, first, second)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must have compatible types, not {first} and {second}.") from None
