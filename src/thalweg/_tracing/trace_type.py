"""The protocol by which any object tells `tf.function` which calls may share a trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable


class TraceType:
    """The type of an argument. A trace serves the calls whose types are subtypes of its own.

    A subclass also defines `__eq__` and `__hash__`. If its values hold tensors, it overrides
    `flatten` and `to_tensors`, and builds its placeholder from those of the flattened types.
    """

    def is_subtype_of(self, other: Any) -> bool:
        raise NotImplementedError

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TraceType | None:
        """The narrowest type that holds the values of this one and of `others`, if there is one."""
        raise NotImplementedError

    def placeholder_value(self, placeholder_context: Any) -> Any:
        """What the function gets for the argument while it is traced."""
        raise NotImplementedError

    def flatten(self) -> list[Any]:
        """The types of the tensors in a value."""
        return []

    def to_tensors(self, value: Any) -> list[Any]:
        return []

    def from_tensors(self, tensors: Iterator[Any]) -> Any:
        return self.placeholder_value(None)


@runtime_checkable
class SupportsTracingProtocol(Protocol):
    def __tf_tracing_type__(self, context: Any) -> TraceType: ...
