"""Loops inside an op's rule, which run in Python eagerly and become one loop when compiled.

The values that a loop carries keep their shapes. Its functions may use any other tensor too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.dtypes import int32
from thalweg._core.registry import host, raw
from thalweg._core.sizes import Dim, same
from thalweg._core.tensor import Tensor, rank

Test = Callable[..., Tensor]
Step = Callable[..., Sequence[Tensor]]


@host("_Iterate", many="values", own={"values": None}, count=lambda attrs: attrs["length"])
def iterate(values: list[Tensor], *, test: Test, step: Step, length: int) -> list[Tensor]:
    while test(*values):
        values = list(step(*values))
    return values


def everywhere(condition: Tensor) -> Tensor:
    return raw.All(condition, range(rank(condition)))


def _counting(test: Test, step: Step, start: Sequence[Tensor]) -> list[Tensor]:
    """Both functions take the number of the trip, and then the carried values."""

    def counted_step(trip: Tensor, *values: Tensor) -> list[Tensor]:
        return [trip + 1, *step(trip, *values)]

    values = [convert(0, int32), *start]
    # Eagerly the loop is only Python, and its values may stay wherever they are.
    run = iterate.function if state.context.is_eager else iterate
    return list(run(values, test=test, step=counted_step, length=len(values))[1:])


def repeat(count: Dim, step: Step, *start: Tensor) -> list[Tensor]:
    """Replaces the values with `step(trip, *values)`, for each trip from 0 to `count - 1`."""
    if same(count, 0):
        return list(start)
    return _counting(lambda trip, *_: trip < convert(count, int32), step, start)


def until(is_done: Test, step: Step, *start: Tensor, limit: int = int32.max) -> list[Tensor]:
    """As `repeat`, until the scalar `is_done(*values)` holds or `limit` trips are made."""
    return _counting(lambda trip, *values: (trip < limit) & ~is_done(*values), step, start)
