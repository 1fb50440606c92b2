"""Continued fractions `first + a1 / (b1 + a2 / ...)` in float64, by Lentz's method.

`term(n)` gives `an` and `bn`. Each element stops at its own term, so that its result does not
depend on the others. One that never settles gives NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from thalweg._core.dtypes import float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.iteration import Step, everywhere, until
from thalweg._ops.logic import where

Term = Callable[[Tensor], tuple[Tensor, Tensor | float]]

_MAX_TERMS = 100_000
_TOLERANCE = 1e-15
_TINY = 1e-300


def _limit(advance: Step, is_needed: Tensor, *start: Tensor) -> Tensor:
    """The limit of the first value. `advance(n, *values)` gives a truth, `moves`, and new ones."""

    def step(trip: Tensor, is_open: Tensor, moved: Tensor, *values: Tensor) -> list[Tensor]:
        moves, result, *others = advance(cast(trip + 1, float64), *values)
        # Odd and even terms may differ greatly in size, so two in a row must be negligible.
        return [is_open & (moves | moved), moves, where(is_open, result, values[0]), *others]

    values = [raw.BroadcastTo(x, dims(is_needed)) for x in (is_needed, is_needed, *start)]
    is_open, _, result, *_ = until(
        lambda is_open, *_: everywhere(~is_open), step, *values, limit=_MAX_TERMS
    )
    return where(is_open, math.nan, result)


def _ratios(term: Term, n: Tensor, above: Tensor, below: Tensor) -> list[Tensor]:
    """The two factors by which term `n` changes the fraction, from those of the term before."""
    numerator, denominator = term(n)
    sums = numerator / above + denominator, numerator * below + denominator
    above, under = (where(raw.Equal(x, 0), _TINY, x) for x in sums)
    return [above, 1 / under]


def fraction(first: Tensor, term: Term, is_needed: Tensor) -> Tensor:
    def advance(n: Tensor, value: Tensor, above: Tensor, below: Tensor) -> list[Tensor]:
        above, below = _ratios(term, n, above, below)
        change = above * below
        return [abs(change - 1) > _TOLERANCE, value * change, above, below]

    return _limit(advance, is_needed, first, first, raw.ZerosLike(first))


def fraction_rate(
    first: Tensor, term: Term, first_slope: Tensor, slopes: Term, is_needed: Tensor
) -> Tensor:
    """The derivative of the fraction's logarithm, from the derivatives of its terms."""

    def advance(
        n: Tensor, rate: Tensor, above: Tensor, below: Tensor, rise: Tensor, fall: Tensor
    ) -> list[Tensor]:
        numerator, (numerator_slope, denominator_slope) = term(n)[0], slopes(n)
        new_above, new_below = _ratios(term, n, above, below)
        rise = ((numerator_slope - numerator * rise) / above + denominator_slope) / new_above
        fall = ((numerator_slope - numerator * fall) * below + denominator_slope) * new_below
        moves = abs(rise - fall) > _TOLERANCE * (1 + 10 * abs(rate))
        return [moves, rate + (rise - fall), new_above, new_below, rise, fall]

    rate, zero = first_slope / first, raw.ZerosLike(first)
    return _limit(advance, is_needed, rate, first, zero, rate, zero)
