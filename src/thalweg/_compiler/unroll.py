"""Writes out the few parts of a concatenation, so that no point tests which part it is in."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from thalweg._core import dtypes, kernel
from thalweg._core.kernel import Apply, Constant, Expr, Kernel, Load, Within
from thalweg._core.symbolic import Size, Symbol, bounds

_MAX_PARTS = 8
# Shorter parts of the last axis would not fill a vector.
_MIN_LENGTH = 16


def _folded(values: dict[Symbol, Size], expr: Expr) -> Expr:
    """`expr` at other indices, without the choices that those settle."""
    match expr := kernel.reindexed(expr, values):
        case Within(index=index, extent=int(extent)):
            low, high = bounds(index)
            if high < 0 or low >= extent or (low >= 0 and high < extent):
                return Constant(dtypes.bool_, 0 <= low < extent)
        case Apply(op="SelectV2", operands=(Constant(value=is_first), first, second)):
            return first if is_first else second
        case Apply(op="LogicalAnd", operands=(Constant() as settled, other)):
            return other if settled.value else settled
        case Apply(op="LogicalAnd", operands=(other, Constant() as settled)):
            return other if settled.value else settled
        case Load(guard=Constant(value=True)):
            return replace(expr, guard=None)
    return expr


def _part_length(code: Kernel, axis: Symbol) -> int:
    """The longest equal parts of `axis` within which no test of it changes its answer."""
    extent = kernel.extent(axis)
    edges = []
    for test in code.expressions:
        if isinstance(test, Within) and isinstance(start := axis.value - test.index, int):
            edges += [start, start + test.extent]
    if not edges or not all(isinstance(edge, int) for edge in (extent, *edges)):
        return 0
    return math.gcd(extent, *(edge for edge in edges if 0 < edge < extent))  # type: ignore[arg-type, operator]


def unroll_parts(code: Kernel) -> Kernel | None:
    if code.reduction is not None or code.serial or code.fails is not None:
        return None
    for axis in code.axes:
        length = _part_length(code, axis)
        count = kernel.extent(axis) // length if length else 0
        is_long = length >= _MIN_LENGTH or (length > 1 and axis is not code.axes[-1])
        if not (is_long and isinstance(count, int) and 1 < count <= _MAX_PARTS):
            continue
        inner, (within,) = kernel.new_axes([length])
        parts = [{axis: at * length + within} for at in range(count)]
        stores = [x for values in parts for x in code.rewritten(partial(_folded, values)).stores]
        axes = tuple(new for old in code.axes for new in (inner if old is axis else (old,)))
        unrolled = replace(code, axes=axes, stores=tuple(stores))
        # What follows the concatenation is repeated for each part, which must not go too far.
        if len(unrolled.expressions) <= 2 * len(code.expressions):
            return unrolled
    return None
