"""What a cluster assumes about its arguments, and the symbolic tensors that stand for them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from thalweg._compiler.dense_lists import DenseList
from thalweg._compiler.specialise import VariableCell
from thalweg._core import dtypes
from thalweg._core.convert import from_sizes
from thalweg._core.graph import Values
from thalweg._core.resident import held
from thalweg._core.sizes import Assumptions
from thalweg._core.symbolic import Polynomial, Size, Symbol
from thalweg._core.tensor import Array, Spec, SymbolicTensor, Tensor, dims, spec_of, unwrap
from thalweg._ops.state import content
from thalweg._runtime.arguments import layout, pack_list


class Role(enum.Enum):
    ARRAY = enum.auto()
    # A few integers on which a shape depends. They are treated like dimensions.
    SIZES = enum.auto()
    VARIABLE = enum.auto()
    LIST = enum.auto()
    # Only passed along: an iterator, say, or a list that no loop or branch takes.
    OPAQUE = enum.auto()


class Arguments(NamedTuple):
    """One call's arguments. Code is reused for any with the same structure and fitting sizes."""

    structure: tuple[Hashable, ...]
    sizes: tuple[int, ...]
    arrays: list[Array]


def read_arguments(sources: Sequence[tuple[int, Role]], values: Values) -> Arguments:
    structure: list[Hashable] = []
    sizes: list[int] = []
    arrays: list[Array] = []
    storages: dict[int, int] = {}
    for place, (source, role) in enumerate(sources):
        tensor: Any = values[source]
        if role is Role.VARIABLE:
            storage = tensor._value[()]
            # One variable passed twice is one resource.
            first = storages.setdefault(id(storage), place)
            structure.append(layout(storage.held, sizes, arrays) if first == place else ~first)
        elif role is Role.ARRAY:
            structure.append(layout(held(tensor), sizes, arrays))
        elif role is Role.SIZES:
            structure.append(tensor._dims)
            sizes.extend(tensor._value.reshape(-1).tolist())
        else:
            structure.append(
                layout(pack_list(tensor), sizes, arrays) if role is Role.LIST else None
            )
    return Arguments(tuple(structure), tuple(sizes), arrays)


class Signature:
    """Grows as the specialiser meets tensors from outside the cluster.

    Args:
        varies: Given a source, the number of one of its sizes and its value now, says whether
            that size should be symbolic.
    """

    def __init__(self, values: Values, varies: Callable[[Tensor, Role, int, int], bool]) -> None:
        self.assumptions = Assumptions()
        self.sources: list[tuple[int, Role]] = []
        self.pattern: list[Size] = []
        # One for each of `Arguments.arrays`.
        self.parameters: list[Tensor] = []
        self.cells: dict[int, tuple[int, VariableCell]] = {}
        # The parameter for each source that is one array.
        self.stand_ins: dict[int, Tensor] = {}
        self._values = values
        self._varies = varies
        self._symbols: dict[int, Symbol] = {}

    def add(self, source: Tensor, role: Role) -> Tensor:
        actual = self._values[id(source)]
        self.sources.append((id(source), role))
        if role is Role.VARIABLE and id(unwrap(actual)) in self.cells:
            return self.cells[id(unwrap(actual))][1]
        own = read_arguments(self.sources[-1:], self._values)
        pattern = [self._size(source, role, *entry) for entry in enumerate(own.sizes)]
        self.pattern += pattern
        (structure,) = own.structure
        if role is Role.SIZES:
            return from_sizes(np.array(pattern, object).reshape(dims(actual)), actual.dtype)
        if structure is None:
            return SymbolicTensor(spec_of(actual))
        spec = content(actual) if role is Role.VARIABLE else spec_of(actual)
        stand_in: Tensor = self._stand_in(structure, spec, iter(pattern))
        if role is not Role.LIST:
            self.stand_ins[id(source)] = stand_in
        if role is Role.VARIABLE:
            stand_in = VariableCell(spec, stand_in)
            self.cells[id(unwrap(actual))] = id(source), stand_in
        return stand_in

    def _size(self, source: Tensor, role: Role, number: int, size: int) -> Size:
        """Sizes that are equal now share a symbol, as a batch's inputs and labels should."""
        if not self._varies(source, role, number, size) or size < 2:
            return size
        if size not in self._symbols:
            self._symbols[size] = self.assumptions.new_size(size)
        return self._symbols[size].value

    def _stand_in(self, structure: Any, spec: Spec, sizes: Iterator[Size]) -> Any:
        if isinstance(structure, tuple):
            assert spec.content is not None
            capacity = next(sizes)
            size = self._stand_in(structure[0], Spec(dtypes.int32, None), sizes)
            return DenseList(
                spec.content, size, capacity, self._stand_in(structure[1], spec.content, sizes)
            )
        if structure is None:
            return None
        self.parameters.append(SymbolicTensor(Spec(spec.dtype, tuple(islice(sizes, structure)))))
        return self.parameters[-1]

    def freeze(self) -> Matcher:
        structure = read_arguments(self.sources, self._values).structure
        return Matcher(self.sources, structure, self.pattern, self.assumptions)


class Matcher(NamedTuple):
    sources: list[tuple[int, Role]]
    structure: tuple[Hashable, ...]
    pattern: list[Size]
    assumptions: Assumptions

    def bind(self, sizes: Sequence[int]) -> dict[Symbol, int] | None:
        """A value for each symbol, or None if the code does not fit these sizes."""
        bound: dict[Symbol, int] = {}
        for expected, size in zip(self.pattern, sizes, strict=True):
            if isinstance(expected, Polynomial):
                (symbol,) = expected.symbols
                expected = bound.setdefault(symbol, max(size, 2))
            if expected != size:
                return None
        return bound if self.assumptions.hold_for(bound) else None
