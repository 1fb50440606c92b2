"""Questions about dimensions, for rules that are written once and run in three settings.

A dimension is an int (eager), `UNKNOWN` (tracing) or a polynomial (compiling). Nothing is true
of an unknown dimension, so a check passes until it can be decided. A polynomial answers as it
does for the call being compiled, and the answer becomes a guard on reusing the compiled code.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from thalweg._core.errors import NotStatic, invalid
from thalweg._core.symbolic import Polynomial, Size, Symbol, bounds, evaluate


class _Unknown:
    """A dimension that tracing does not know. Arithmetic on it stays unknown."""

    def _absorb(self, other: Any = None) -> _Unknown:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb

    def __repr__(self) -> str:
        return "None"


UNKNOWN = _Unknown()
Dim: TypeAlias = Any
Dims: TypeAlias = tuple[Dim, ...]


class Assumptions:
    """The sizes of the call being compiled, and what the compiler has relied on about them."""

    def __init__(self) -> None:
        self.examples: dict[Symbol, int] = {}
        self.guards: dict[tuple[str, Size], bool] = {}

    def new_size(self, example: int) -> Symbol:
        """Sizes 0 and 1 are never symbolic, which settles emptiness and broadcasting."""
        symbol = Symbol(f"s{len(self.examples)}", least=2)
        self.examples[symbol] = example
        return symbol

    def decide(self, question: str, size: Size) -> bool:
        answer = self.guards[question, size] = _answer(question, size, self.examples)
        return answer

    def hold_for(self, values: dict[Symbol, int]) -> bool:
        known = self.examples | values
        return all(_answer(*guard, known) == answer for guard, answer in self.guards.items())

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _assumptions.set(self)
        try:
            yield
        finally:
            _assumptions.reset(token)


_assumptions: ContextVar[Assumptions] = ContextVar("assumptions")


def _answer(question: str, size: Size, values: dict[Symbol, int]) -> bool:
    value = evaluate(size, values)
    return bool(value == 0 if question == "zero" else value > 0)


def same(left: Dim, right: Dim) -> bool:
    gap = left - right
    if not isinstance(gap, Polynomial):
        return bool(gap == 0)
    low, high = bounds(gap)
    return low <= 0 <= high and _assumptions.get().decide("zero", gap)


def differ(left: Dim, right: Dim) -> bool:
    return left is not UNKNOWN and right is not UNKNOWN and not same(left, right)


def less(left: Dim, right: Dim) -> bool:
    gap = right - left
    if not isinstance(gap, Polynomial):
        return gap is not UNKNOWN and bool(gap > 0)
    low, high = bounds(gap)
    return low > 0 or (high > 0 and _assumptions.get().decide("positive", gap))


def larger(left: Dim, right: Dim) -> Dim:
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    return right if less(left, right) or less(left - 1, right) else left


def smaller(left: Dim, right: Dim) -> Dim:
    return -larger(-left, -right)


def example(size: Size) -> int:
    """A typical value, for choices that affect only speed. It adds no guard."""
    return size if isinstance(size, int) else int(evaluate(size, _assumptions.get().examples))


def exact(size: Dim) -> int:
    """An int for a rule that cannot work with anything else, such as an axis."""
    if size is UNKNOWN:
        raise NotStatic
    if isinstance(size, Polynomial):
        same(size, example(size))
        return example(size)
    return int(size)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def ceil_divide(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def show(dims: Iterable[Dim] | None) -> str:
    return "<unknown>" if dims is None else f"[{','.join(map(str, dims))}]"


def axis_index(axis: Dim, rank: int) -> int:
    if isinstance(axis, tuple):
        if len(axis) != 1:
            raise invalid(f"expected one axis, but got {list(axis)}.")
        axis = axis[0]
    index = exact(axis)
    if not -rank <= index < rank:
        raise invalid(f"axis {index} is out of range: it must be in [{-rank}, {rank}).")
    return index % rank


def merge(left: Sequence[Dim], right: Sequence[Dim], what: str) -> Dims:
    """The shape that two shapes both describe."""
    if len(left) != len(right) or any(map(differ, left, right)):
        raise invalid(f"{what} must match, but are {show(left)} and {show(right)}.")
    return tuple(b if a is UNKNOWN else a for a, b in zip(left, right, strict=True))


def broadcast(*shapes: Sequence[Dim]) -> Dims:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            current = result[axis]
            if current == dim or same(dim, 1):
                continue
            if current is UNKNOWN or same(current, 1):
                result[axis] = dim
            elif differ(current, dim):
                raise invalid(f"Incompatible shapes: {' vs. '.join(map(show, shapes))}.")
    return tuple(result)
