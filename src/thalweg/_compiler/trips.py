"""Finds the integers that move evenly as a loop goes round, and so how many trips it makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from thalweg._compiler.blocks import Step, is_constant, reserve
from thalweg._core import dtypes
from thalweg._core.registry import known, raw
from thalweg._core.sizes import ceil_divide, example, larger, smaller
from thalweg._core.symbolic import Size
from thalweg._core.tensor import Tensor, dims

_COUNTERS = (dtypes.int32, dtypes.int64)
_MAX_DEPTH = 16


class Line(NamedTuple):
    """The value `start + slope * trip`."""

    start: Size
    slope: int

    def at(self, trip: Size) -> Size:
        return self.start + self.slope * trip

    def after(self, inner: Line) -> Line:
        return Line(self.at(inner.start), self.slope * inner.slope)


class Lines:
    def __init__(self, producers: Mapping[int, Step], given: Mapping[int, Line]) -> None:
        self._producers = producers
        self.given = dict(given)

    def of(self, tensor: Tensor, depth: int = 0) -> Line | None:
        if tensor.dtype not in _COUNTERS or dims(tensor) != () or depth > _MAX_DEPTH:
            return None
        if is_constant(tensor):
            return Line(known(tensor), 0)
        step = self._producers.get(id(tensor))
        if id(tensor) in self.given or step is None:
            return self.given.get(id(tensor))
        if step.op in (reserve, raw.Reshape) or (
            step.op is raw.Cast and tensor.dtype is dtypes.int64
        ):
            return self.of(step.operands[0], depth + 1)
        if step.op not in (raw.AddV2, raw.Sub):
            return None
        x, y = step.operands
        return self.combined(x, y, 1 if step.op is raw.AddV2 else -1, depth + 1)

    def combined(self, x: Tensor, y: Tensor, sign: int, depth: int = 0) -> Line | None:
        """The line of `x + sign * y`."""
        first = self.of(x, depth)
        second = first and self.of(y, depth)
        if first is None or second is None:
            return None
        return Line(first.start + sign * second.start, first.slope + sign * second.slope)

    def trips(self, condition: Tensor) -> Size | None:
        """How many trips go by before `condition` is first false."""
        step = self._producers.get(id(condition))
        if step is not None and step.op is raw.Reshape:
            return self.trips(step.operands[0])
        if step is not None and step.op is raw.LogicalAnd:
            first, second = map(self.trips, step.operands)
            return None if first is None or second is None else smaller(first, second)
        if step is None or step.op not in (raw.Less, raw.LessEqual):
            return None
        gap = self.combined(step.operands[1], step.operands[0], -1)
        if gap is None or gap.slope >= 0:
            return None
        return larger(ceil_divide(gap.start + int(step.op is raw.LessEqual), -gap.slope), 0)


def find_lines(
    producers: Mapping[int, Step],
    starts: Sequence[Tensor],
    parameters: Sequence[Tensor],
    ends: Sequence[Tensor],
) -> Lines:
    """The parameters that start from a constant, and to which each trip adds one."""
    found = {}
    for start, parameter, end in zip(starts, parameters, ends, strict=True):
        first = None if start is parameter else Lines({}, {}).of(start)
        change = first and Lines(producers, {id(parameter): Line(0, 1)}).of(end)
        if first and change and change.slope == 1 and isinstance(change.start, int):
            found[id(parameter)] = Line(first.start, change.start)
    return Lines(producers, found)


def counted(lines: Lines, condition: Tensor) -> Size | None:
    """The number of trips, unless it is unknown or a counter might overflow."""
    trips = lines.trips(condition)
    if trips is None:
        return None
    ends = [trips, *(line.at(at) for line in lines.given.values() for at in (0, trips))]
    return trips if all(abs(example(end)) < 2**30 for end in ends) else None
