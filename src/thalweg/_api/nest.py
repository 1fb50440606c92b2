"""`tf.nest`. With `expand_composites`, a composite or its spec is a list of its components."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._core import nest
from thalweg._tracing.specs import CompositeTensor, TensorSpec, TypeSpec, as_type_spec

export_all({"nest.is_nested": nest.is_nested})


def _is_composite(leaf: Any) -> bool:
    return isinstance(leaf, CompositeTensor | TypeSpec) and not isinstance(leaf, TensorSpec)


def _parts(leaf: Any) -> list[Any]:
    if not _is_composite(leaf):
        return [leaf]
    if isinstance(leaf, CompositeTensor):
        return leaf._components()
    return leaf.flatten()


def _rebuilt(leaf: Any, parts: Iterator[Any]) -> Any:
    if not _is_composite(leaf):
        return next(parts)
    return (
        leaf._from_components(parts) if isinstance(leaf, TypeSpec) else leaf._with_components(parts)
    )


@export("nest.flatten")
def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    leaves = nest.flatten(structure)
    return [part for leaf in leaves for part in _parts(leaf)] if expand_composites else leaves


@export("nest.pack_sequence_as")
def pack_sequence_as(
    structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False
) -> Any:
    if not nest.is_nested(flat_sequence):
        raise TypeError(f"`flat_sequence` must be a sequence, but is {flat_sequence!r}.")
    if not expand_composites:
        return nest.pack_sequence_as(structure, flat_sequence)
    parts = iter(nest.pack_sequence_as(flatten(structure, True), flat_sequence))
    return nest.map_structure(lambda leaf: _rebuilt(leaf, parts), structure)


@export("nest.assert_same_structure")
def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    nest.assert_same_structure(nest1, nest2, check_types)
    if not expand_composites:
        return
    for pair in zip(nest.flatten(nest1), nest.flatten(nest2), strict=True):
        specs = [as_type_spec(leaf) for leaf in pair if _is_composite(leaf)]
        if len(specs) == 1 or (specs and not specs[0].most_specific_common_supertype(specs[1:])):
            raise ValueError(f"The two structures differ: {pair[0]!r} is not like {pair[1]!r}.")


@export("nest.map_structure")
def map_structure(
    func: Callable[..., Any],
    *structure: Any,
    check_types: bool = True,
    expand_composites: bool = False,
) -> Any:
    if not callable(func):
        raise TypeError(f"`func` must be callable, but is {func!r}.")
    if not structure:
        raise ValueError("map_structure needs at least one structure.")
    if not expand_composites:
        return nest.map_structure(func, *structure, check_types=check_types)
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types, True)
    results = list(map(func, *(flatten(each, True) for each in structure)))
    return pack_sequence_as(structure[0], results, True)
