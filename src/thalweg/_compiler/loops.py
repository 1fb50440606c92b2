"""Gives a kernel its simplest loop nest and standard names, so that equal kernels print alike."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from thalweg._compiler.emulation.kernels import emulate
from thalweg._compiler.unroll import unroll_parts
from thalweg._core import dtypes, kernel
from thalweg._core.kernel import Expr, Kernel, Load, Reduce
from thalweg._core.program import Buffer, Launch
from thalweg._core.symbolic import Size, Symbol, quotients, stride, substitute, symbols

# In elements: what outgrows the cache, a step that leaves a cache line, and a square's side.
_LARGE = 1 << 16
_FAR = 64
_SIDES = (16, 14, 12, 8)


def _indices(code: Kernel) -> set[Size]:
    places = [*code.expressions, *(store.target for store in code.stores)]
    return {index for expr in places for index in kernel.indices_of(expr)}


def _with_axes(
    code: Kernel, successors: Mapping[Symbol, tuple[Symbol, ...]], values: Mapping[Symbol, Size]
) -> Kernel:
    def swapped(axes: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        return tuple(new for axis in axes for new in successors.get(axis, (axis,)))

    def change(expr: Expr) -> Expr:
        if isinstance(expr, Reduce):
            return replace(expr, axes=swapped(expr.axes))
        return kernel.reindexed(expr, values)

    serial = frozenset(swapped(tuple(code.serial)))
    return replace(code.rewritten(change), axes=swapped(code.axes), serial=serial)


def _split_one(code: Kernel) -> Kernel | None:
    """An axis that is divided by a factor of its extent becomes two, and the division goes."""
    found = {quotient for index in _indices(code) for quotient in quotients(index)}
    # A product that reads panels does its own dividing.
    found -= {q for load in code.loads if load.panel_width for q in quotients(load.index)}
    for axis in itertools.chain(*code.nests):
        divisors = [q.denominator for q in found if q.numerator == axis.value]
        for divisor in sorted(divisors, key=str):
            if kernel.extent(axis) % divisor == 0:
                halves, index = kernel.new_axes([kernel.extent(axis) // divisor, divisor])
                return _with_axes(code, {axis: halves}, {axis: index[0] * divisor + index[1]})
    return None


def _join_one(code: Kernel) -> Kernel | None:
    """Neighbouring axes that every index treats as one become one."""
    indices = _indices(code)
    for nest in code.nests:
        for outer, inner in itertools.pairwise(nest):
            if (outer in code.serial) != (inner in code.serial):
                continue
            (both,), _ = kernel.new_axes([kernel.volume([outer, inner])])
            values: dict[Symbol, Size] = {outer: 0, inner: both.value}
            back = {both: outer.value * kernel.extent(inner) + inner.value}
            if all(_is_kept(index, values, back) for index in indices):
                return _with_axes(code, {outer: (), inner: (both,)}, values)
    return None


def _is_kept(index: Size, there: dict[Symbol, Size], back: dict[Symbol, Size]) -> bool:
    joined = substitute(index, there)
    is_linear = all(stride(joined, axis) is not None for axis in back)
    return is_linear and substitute(joined, back) == index


def simplest_loops(code: Kernel) -> Kernel:
    for step in (_split_one, unroll_parts, _join_one):
        while (simpler := step(code)) is not None:
            code = simpler
    return code


def _in_squares(axis: Symbol) -> tuple[tuple[Symbol, ...], tuple[Symbol, ...], Size]:
    """The axes that count squares and that run within one, if any, and their joint index."""
    extent = kernel.extent(axis)
    side = next((side for side in _SIDES if extent % side == 0), extent)
    (outer, (square,)), (inner, (within,)) = (kernel.new_axes([n]) for n in (extent // side, side))
    return outer, inner, square * side + within


def _is_far(step: Size | None) -> bool:
    return isinstance(step, int) and abs(step) >= _FAR


def blocked(code: Kernel) -> Kernel:
    """A large transposition goes square by square, so that each cache line is fetched once."""
    volume = kernel.volume(code.axes)
    if code.reduction or code.serial or not isinstance(volume, int) or volume < _LARGE:
        return code
    *others, last = code.axes
    across = (x for x in code.loads if _is_far(stride(x.index, last)) and x.offset is None)
    along = next((a for load in across for a in others if stride(load.index, a) == 1), None)
    if along is None:
        return code
    (rows, row, down), (columns, column, right) = _in_squares(along), _in_squares(last)
    if kernel.volume(row) not in range(2 * _SIDES[0]):
        return code
    successors = {along: rows, last: (*columns, *row, *column)}
    return _with_axes(code, successors, {along: down, last: right})


def standard_form(code: Kernel) -> Launch:
    """Leaves only real dtypes, numbers buffers, sizes and axes, and shares equal expressions."""
    code = emulate(code)
    axes = list(itertools.chain(*code.nests))
    used = [*_indices(code), *map(kernel.extent, axes)]
    sizes = sorted({s for index in used for s in symbols(index) if s.extent is None}, key=str)
    parameters = tuple(Symbol(f"n{at}", least=int(s.bounds[0])) for at, s in enumerate(sizes))
    values: dict[Symbol, Size] = {
        old: new.value for old, new in zip(sizes, parameters, strict=True)
    }
    successors = {}
    for at, axis in enumerate(axes):
        successors[axis] = (Symbol(f"i{at}", extent=substitute(kernel.extent(axis), values)),)
        values[axis] = successors[axis][0].value
    buffers: dict[Buffer, int] = {}
    shared: dict[tuple[object, str], Expr] = {}
    names: dict[Expr, str] = {}

    def change(expr: Expr) -> Expr:
        if isinstance(expr, Load):
            expr = replace(expr, buffer=buffers.setdefault(expr.buffer, len(buffers)))
        expr = shared.setdefault((expr.dtype, kernel.describe(expr, names)), expr)
        names.setdefault(expr, str(len(names)))
        return expr

    code = _with_axes(code, successors, values).rewritten(change)
    stored = tuple(dtypes.stored_type(buffer.dtype) for buffer in buffers)
    code = replace(code, buffers=stored, sizes=parameters)
    return Launch(code, tuple(buffers), tuple(size.value for size in sizes))
