"""`tf.TensorShape`: a shape whose rank or dimensions may be unknown."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from thalweg._core.sizes import UNKNOWN, Dims


class Dimension:
    """One entry of `TensorShape.dims`."""

    def __init__(self, value: Any) -> None:
        self.value = _dimension(value)

    def __index__(self) -> int:
        return operator.index(self.value)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return TensorShape([self]) == [other]

    def __hash__(self) -> int:
        return hash(self.value)

    def is_compatible_with(self, other: Any) -> bool:
        return TensorShape([self]).is_compatible_with([other])

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def merge_with(self, other: Any) -> Dimension:
        return Dimension(TensorShape([self]).merge_with([other])[0])

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)


def _on_values(function: Any, wrap: Any, *, reflected: bool = False) -> Any:
    """An operator of dimensions. With an unknown one, the result is unknown."""

    def method(self: Dimension, other: Any) -> Any:
        values = (self.value, _dimension(other))[:: -1 if reflected else 1]
        return wrap(None if None in values else function(*values))

    return method


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    _function = getattr(operator, _name)
    setattr(Dimension, f"__{_name}__", _on_values(_function, Dimension))
    setattr(Dimension, f"__r{_name}__", _on_values(_function, Dimension, reflected=True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(Dimension, f"__{_name}__", _on_values(getattr(operator, _name), lambda truth: truth))


def _dimension(value: Any) -> int | None:
    if isinstance(value, Dimension):
        return value.value
    if value is None or value is UNKNOWN:
        return None
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"A dimension must be an integer or None, but got {value!r}.") from None
    if size < 0:
        raise ValueError(f"Dimension {size} must be >= 0.")
    return size


class TensorShape:
    """A tuple of dimensions, each an int or None; `TensorShape(None)` has an unknown rank."""

    __slots__ = ("_dims",)
    _dims: tuple[int | None, ...] | None

    def __init__(self, dims: Any) -> None:
        if dims is None or isinstance(dims, TensorShape):
            self._dims = None if dims is None else dims._dims
            return
        try:
            entries = iter(dims)
        except TypeError:
            entries = iter([dims])
        self._dims = tuple(map(_dimension, entries))

    def _known(self, action: str) -> tuple[int | None, ...]:
        if self._dims is None:
            raise ValueError(f"Cannot {action} a TensorShape of unknown rank.")
        return self._dims

    @property
    def rank(self) -> int | None:
        return None if self._dims is None else len(self._dims)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self._dims is None else [Dimension(dim) for dim in self._dims]

    def as_list(self) -> list[int | None]:
        return list(self._known("call as_list() on"))

    def is_fully_defined(self) -> bool:
        return self._dims is not None and None not in self._dims

    def num_elements(self) -> int | None:
        return math.prod(self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        theirs = TensorShape(other)._dims
        if self._dims is None or theirs is None:
            return True
        pairs = zip(self._dims, theirs, strict=False)
        return len(self._dims) == len(theirs) and all(None in (a, b) or a == b for a, b in pairs)

    def is_subtype_of(self, other: TensorShape) -> bool:
        return self.most_specific_compatible_shape(other) == other

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        other = TensorShape(other)
        if self.rank is None or self.rank != other.rank:
            return TensorShape(None)
        return TensorShape([a if a == b else None for a, b in zip(self, other, strict=True)])

    def most_specific_common_supertype(self, others: Sequence[Any]) -> TensorShape | None:
        if not all(isinstance(other, TensorShape) for other in others):
            return None
        return functools.reduce(TensorShape.most_specific_compatible_shape, others, self)

    def merge_with(self, other: Any) -> TensorShape:
        other = TensorShape(other)
        self.assert_is_compatible_with(other)
        if self.rank is None or other.rank is None:
            return other if self.rank is None else self
        return TensorShape([b if a is None else a for a, b in zip(self, other, strict=True)])

    def concatenate(self, other: Any) -> TensorShape:
        theirs = TensorShape(other)._dims
        return TensorShape(None if self._dims is None or theirs is None else self._dims + theirs)

    def with_rank(self, rank: int) -> TensorShape:
        self.assert_has_rank(rank)
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank < rank:
            raise ValueError(f"Shape {self} must have rank at least {rank}.")
        return self

    def with_rank_at_most(self, rank: int) -> TensorShape:
        if self.rank is not None and self.rank > rank:
            raise ValueError(f"Shape {self} must have rank at most {rank}.")
        return self

    def assert_has_rank(self, rank: int) -> None:
        if self.rank not in (None, rank):
            raise ValueError(f"Shape {self} must have rank {rank}.")

    def assert_is_compatible_with(self, other: Any) -> None:
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {TensorShape(other)} are incompatible.")

    def assert_same_rank(self, other: Any) -> None:
        if len({self.rank, TensorShape(other).rank} - {None}) > 1:
            raise ValueError(f"Shapes {self} and {TensorShape(other)} must have the same rank.")

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} is not fully defined.")

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return None if self._dims is None else self._dims[key]
        if self._dims is not None:
            return TensorShape(self._dims[key])
        # As in TensorFlow, an unknown rank is taken to be high enough for the slice.
        has_length = key.stop is not None and min(key.start or 0, key.stop) >= 0
        return TensorShape(((None,) * key.stop)[key] if has_length else None)

    def __len__(self) -> int:
        return len(self._known("take the length of"))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._known("iterate over"))

    def __bool__(self) -> bool:
        return self._dims is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self._dims == TensorShape(other)._dims
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._dims)

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorShape, (self._dims,)

    def __repr__(self) -> str:
        return f"TensorShape({None if self._dims is None else list(self._dims)})"

    def __str__(self) -> str:
        return "<unknown>" if self._dims is None else str(self._dims)


def as_dims(shape: Any) -> Dims | None:
    """The engine's form of anything that `TensorShape` accepts."""
    dims = TensorShape(shape)._dims
    return None if dims is None else tuple(UNKNOWN if dim is None else dim for dim in dims)
