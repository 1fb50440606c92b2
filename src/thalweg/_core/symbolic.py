"""Integer polynomials over symbols: run-time sizes, and the indices of kernels.

A remainder is stored as `x - n * (x // n)`. Flattening an index that was split by a reshape
therefore cancels term by term, with no rule for it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

Bounds: TypeAlias = tuple[float, float]


class Atom:
    """A factor of a term. Atoms that print alike are equal."""

    text: str
    bounds: Bounds

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


class Symbol(Atom):
    """A size of at least `least`, or, given an `extent`, a loop index below it."""

    def __init__(self, name: str, *, least: int = 0, extent: Size | None = None) -> None:
        self.text = name
        self.extent = extent
        self.bounds = (least, math.inf if extent is None else max(bounds(extent)[1] - 1, 0))

    @property
    def value(self) -> Polynomial:
        return Polynomial({(self,): 1})


class Quotient(Atom):
    """Division rounded down, by a positive denominator."""

    def __init__(self, numerator: Size, denominator: Size) -> None:
        self.numerator = numerator
        self.denominator = denominator
        self.text = f"(({numerator})//({denominator}))"
        low, high = bounds(numerator)
        least = max(bounds(denominator)[0], 1)
        if not isinstance(denominator, int):
            low, high = min(low, 0), max(high, 0)
        self.bounds = (_floor_divide(low, least), _floor_divide(high, least))


Term: TypeAlias = tuple[Atom, ...]


class Polynomial:
    """A sum of terms with integer coefficients. Arithmetic returns an int when it can."""

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms = terms

    @cached_property
    def text(self) -> str:
        parts = []
        for term, coefficient in sorted(self.terms.items(), key=lambda item: _order(item[0])):
            factors = [atom.text for atom in term]
            if coefficient != 1 or not term:
                factors.insert(0, str(coefficient))
            parts.append("*".join(factors))
        return " + ".join(parts)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(_atom_symbols(atom) for term in self.terms for atom in term))

    def __add__(self, other: Any) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        total = dict(self.terms)
        for term, coefficient in terms(other).items():
            total[term] = total.get(term, 0) + coefficient
        return _collect(total)

    def __mul__(self, other: Any) -> Size:
        if not isinstance(other, int | Polynomial):
            return NotImplemented
        product: dict[Term, int] = {}
        for left, left_coefficient in self.terms.items():
            for right, right_coefficient in terms(other).items():
                term = tuple(sorted(left + right, key=repr)) if right else left
                product[term] = product.get(term, 0) + left_coefficient * right_coefficient
        return _collect(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Any) -> Size:
        return self + -other

    def __rsub__(self, other: Any) -> Size:
        return -self + other

    def __floordiv__(self, other: Any) -> Size:
        return _divide(self, other) if isinstance(other, int | Polynomial) else NotImplemented

    def __rfloordiv__(self, other: int) -> Size:
        return _divide(other, self)

    def __mod__(self, other: Any) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


Size: TypeAlias = int | Polynomial


def terms(size: Size) -> dict[Term, int]:
    return size.terms if isinstance(size, Polynomial) else {(): size}


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Polynomial) else frozenset()


def quotients(size: Size) -> list[Quotient]:
    return [atom for term in terms(size) for atom in term if isinstance(atom, Quotient)]


def bounds(size: Size) -> Bounds:
    """The least and greatest value that `size` can take, or wider."""
    low: float = 0
    high: float = 0
    for term, coefficient in terms(size).items():
        ends: list[float] = [coefficient]
        for atom in term:
            corners = [end * edge if end and edge else 0 for end in ends for edge in atom.bounds]
            ends = [min(corners), max(corners)]
        low += ends[0]
        high += ends[-1]
    return low, high


def always_within(index: Size, extent: Size) -> bool:
    """Whether `0 <= index < extent` can be proved."""
    if bounds(index)[0] < 0:
        return False
    if bounds(extent - index)[0] > 0:
        return True
    # An index that rises with every loop is greatest on the last trip of each.
    if quotients(index) or any(value < 0 for term, value in terms(index).items() if term):
        return False
    last = {axis: axis.extent - 1 for axis in symbols(index) if axis.extent is not None}
    return bounds(extent - substitute(index, last))[0] > 0


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size
    total: Size = 0
    for term, coefficient in size.terms.items():
        product: Size = coefficient
        for atom in term:
            if isinstance(atom, Quotient):
                numerator = substitute(atom.numerator, values)
                product *= numerator // substitute(atom.denominator, values)
            elif isinstance(atom, Symbol):
                product *= values.get(atom, atom.value)
        total += product
    return total


def evaluate(size: Size, values: Mapping[Symbol, Any]) -> Any:
    """The value of `size`, given an int or an array for each of its symbols."""
    total = 0
    for term, coefficient in terms(size).items():
        product: Any = coefficient
        for atom in term:
            if isinstance(atom, Quotient):
                factor = evaluate(atom.numerator, values) // evaluate(atom.denominator, values)
            elif isinstance(atom, Symbol):
                factor = values[atom]
            product = product * factor
        total = total + product
    return total


def stride(index: Size, axis: Symbol) -> Size | None:
    """How far `index` moves for each step along `axis`, or None if that varies."""
    if any(axis in _atom_symbols(quotient) for quotient in quotients(index)):
        return None
    step = substitute(index, {axis: axis.value + 1}) - index
    return None if axis in symbols(step) else step


def _order(term: Term) -> tuple[bool, list[str]]:
    return not term, [atom.text for atom in term]


def _atom_symbols(atom: Atom) -> frozenset[Symbol]:
    if isinstance(atom, Quotient):
        return symbols(atom.numerator) | symbols(atom.denominator)
    assert isinstance(atom, Symbol)
    return frozenset({atom})


def _floor_divide(value: float, divisor: float) -> float:
    return value if math.isinf(value) else value // divisor


def _collect(raw_terms: dict[Term, int]) -> Size:
    kept = {term: coefficient for term, coefficient in raw_terms.items() if coefficient}
    return Polynomial(kept) if any(kept) else kept.get((), 0)


def _split_multiples(numerator: Size, denominator: Size) -> tuple[Size, Size]:
    """Writes `numerator` as `whole * denominator + rest`, term by term."""
    if numerator == denominator:
        return 1, 0
    if len(terms(denominator)) > 1:
        return 0, numerator
    ((divisor_term, divisor),) = terms(denominator).items()
    whole: dict[Term, int] = {}
    rest: dict[Term, int] = {}
    for term, coefficient in terms(numerator).items():
        left_over = list(term)
        for atom in divisor_term:
            if atom in left_over:
                left_over.remove(atom)
        if coefficient % divisor == 0 and len(left_over) == len(term) - len(divisor_term):
            whole[tuple(left_over)] = coefficient // divisor
        else:
            rest[term] = coefficient
    return _collect(whole), _collect(rest)


def _divide(numerator: Size, denominator: Size) -> Size:
    if isinstance(denominator, int) and denominator < 0:
        return -numerator // -denominator
    whole, rest = _split_multiples(numerator, denominator)
    if rest == 0 or always_within(rest, denominator):
        return whole
    if isinstance(denominator, int):
        if isinstance(rest, int):
            return whole + rest // denominator
        # (f*a + b) // (f*n) is a // n when 0 <= b < f.
        factors = {math.gcd(value, denominator) for value in rest.terms.values()} - {1}
        for factor in sorted(factors, reverse=True):
            coarse, fine = _split_multiples(rest, factor)
            if always_within(fine, factor):
                return whole + coarse // (denominator // factor)
    inner = quotients(rest)
    if inner and terms(rest) == {(inner[0],): 1}:
        return whole + inner[0].numerator // (inner[0].denominator * denominator)
    quotient = Quotient(rest, denominator)
    low, high = quotient.bounds
    return whole + (int(low) if low == high else Polynomial({(quotient,): 1}))
