"""Nested structures of lists, tuples and mappings, with TensorFlow's ordering of keys."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Mapping, MappingView, Sequence
from typing import Any

_ATOMIC_SEQUENCES = (str, bytes, bytearray, range, memoryview)


@functools.lru_cache(maxsize=512)
def _is_container(kind: type) -> bool:
    is_collection = issubclass(kind, Mapping | MappingView | Sequence)
    is_record = _is_attrs(kind) or hasattr(kind, "__tf_flatten__")
    return is_record or (is_collection and not issubclass(kind, _ATOMIC_SEQUENCES))


def _is_attrs(node: Any) -> bool:
    return hasattr(node, "__attrs_attrs__")


def is_nested(seq: Any) -> bool:
    return _is_container(type(seq))  # type: ignore[arg-type]


def children(node: Any) -> list[Any]:
    if isinstance(node, list | tuple):
        return list(node)
    if isinstance(node, Mapping):
        return [node[key] for key in _sorted_keys(node)]
    if _is_attrs(node):
        return [getattr(node, field.name) for field in node.__attrs_attrs__]
    return list(node.__tf_flatten__()[1] if hasattr(node, "__tf_flatten__") else node)


def _sorted_keys(node: Mapping[Any, Any]) -> list[Any]:
    try:
        return sorted(node)
    except TypeError:
        raise TypeError(f"The keys of a nested dict must be sortable: {list(node)}.") from None


def outline(node: Any) -> tuple[Any, ...]:
    """What two containers must share for their children to correspond."""
    keys = tuple(_sorted_keys(node)) if isinstance(node, Mapping) else len(children(node))
    return _family(node), keys


def like(node: Any, items: list[Any]) -> Any:
    """A container of the same kind as `node`, from items in the order of `children`."""
    if isinstance(node, Mapping):
        by_key = dict(zip(sorted(node), items, strict=True))
        pairs = {key: by_key[key] for key in node}
        if isinstance(node, collections.defaultdict):
            return collections.defaultdict(node.default_factory, pairs)
        return type(node)(pairs)  # type: ignore[call-arg]
    if hasattr(node, "_fields") or _is_attrs(node):
        return type(node)(*items)
    if hasattr(node, "__tf_flatten__"):
        return node.__tf_unflatten__(node.__tf_flatten__()[0], tuple(items))
    return items if isinstance(node, MappingView) else type(node)(items)


def flatten(structure: Any) -> list[Any]:
    if not is_nested(structure):
        return [structure]
    return [leaf for child in children(structure) for leaf in flatten(child)]


def fill(structure: Any, leaves: Iterator[Any]) -> Any:
    """`structure` with its leaves replaced by the next ones from `leaves`."""
    if not is_nested(structure):
        return next(leaves)
    return like(structure, [fill(child, leaves) for child in children(structure)])


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    expected = len(flatten(structure))
    if expected != len(flat_sequence):
        raise ValueError(
            f"Could not pack the sequence: the structure has {expected} leaves, but the "
            f"sequence has {len(flat_sequence)}. Structure: {structure!r}"
        )
    return fill(structure, iter(flat_sequence))


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    def differ(reason: str) -> str:
        return f"The two structures differ: {reason}.\nFirst: {nest1!r}\nSecond: {nest2!r}"

    if is_nested(nest1) != is_nested(nest2):
        raise ValueError(differ("one is nested and the other is not"))
    if not is_nested(nest1):
        return
    if check_types and _family(nest1) != _family(nest2):
        raise TypeError(differ(f"{type(nest1).__name__} is not {type(nest2).__name__}"))
    firsts, seconds = children(nest1), children(nest2)
    if len(firsts) != len(seconds):
        raise ValueError(differ(f"their lengths are {len(firsts)} and {len(seconds)}"))
    if isinstance(nest1, Mapping) and isinstance(nest2, Mapping) and set(nest1) != set(nest2):
        raise ValueError(differ("their keys are not the same"))
    for first, second in zip(firsts, seconds, strict=True):
        assert_same_structure(first, second, check_types)


def _family(node: Any) -> Any:
    if isinstance(node, Mapping):
        return Mapping
    if hasattr(node, "_fields"):
        return type(node).__name__, node._fields
    return list if isinstance(node, list) else type(node)


def map_structure(func: Callable[..., Any], *structure: Any, check_types: bool = True) -> Any:
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    leaves = [func(*group) for group in zip(*map(flatten, structure), strict=True)]
    return fill(structure[0], iter(leaves))
