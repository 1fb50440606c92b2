"""The schedule for any kernel: tasks over the outer axes, and vectors along one inner axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from thalweg._core import kernel
from thalweg._core.kernel import Kernel, Reduce
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Size, Symbol, stride, symbols
from thalweg._devices.cpu import arithmetic
from thalweg._devices.cpu.llvm_text import Value, Variable
from thalweg._devices.cpu.points import KernelFunction, Point
from thalweg._devices.cpu.polynomials import FUNCTIONS
from thalweg._devices.cpu.target import Target

# About how many elements one task covers.
_GRAIN = 2048
_STENCIL_GRAIN = 8192
# A reduction or a polynomial uses this many registers side by side, to hide each step's latency.
_CHAINS = 4
# The extent that a choice assumes for a symbolic axis.
_TYPICAL = 64


def _typical(size: Size) -> int:
    return size if isinstance(size, int) else _TYPICAL


def _lanes(axis: Symbol, most: int) -> int:
    """A power of two, and no more than a short axis needs."""
    extent = kernel.extent(axis)
    return min(most, 1 << max(extent - 1, 1).bit_length()) if isinstance(extent, int) else most


def _cost(reduction: Reduce, axis: Symbol, lanes: int) -> float:
    """The cost of an element when vectors run along `axis`: a gather is as slow as scalar code."""
    loads = [expr for expr in kernel.walk([reduction.body]) if isinstance(expr, kernel.Load)]
    gathers = sum(stride(load.index, axis) not in (0, 1) for load in loads)
    return gathers + 1 / max(min(_typical(kernel.extent(axis)), lanes), 1)


def _side_by_side(code: Kernel) -> int:
    """A polynomial is one long chain of operations, too long for the processor to look past."""
    functions = sum(isinstance(x, kernel.Apply) and x.op in FUNCTIONS for x in code.expressions)
    return max(_CHAINS >> functions // 2, 1) if functions else 1


def _is_stencil(code: Kernel, target: Target) -> bool:
    """Whether registers can hold several vectors, such as a depthwise filter's, along a row."""
    if code.reduction is not None or code.serial or len(code.axes) < 2:
        return False
    row, column = code.axes[-2:]
    along = [x for x in code.loads if stride(x.index, column) == 1 and not (x.offset or x.guard)]
    return 6 <= sum(row not in symbols(load.index) for load in along) <= target.registers - 4


class LoopNest:
    def __init__(self, code: Kernel, target: Target) -> None:
        self.code = code
        native = target.vector_bytes // 4
        reduction = code.reduction
        candidates = [axis for axis in code.axes[-1:] if axis not in code.serial]
        if reduction is not None:
            candidates += reversed(reduction.axes)
            candidates.sort(key=lambda axis: _cost(reduction, axis, native))
        self.vector_axis = candidates[0] if candidates else None
        most = native * (_CHAINS if reduction is not None else _side_by_side(code))
        self.lanes = 0 if self.vector_axis is None else _lanes(self.vector_axis, most)

        # One axis is cut into chunks. Those outside it number the tasks, and the rest are loops.
        free = [axis for axis in code.axes if axis not in code.serial]
        self.serial = [axis for axis in code.axes if axis in code.serial]
        work = _typical(kernel.volume([*self.serial, *(reduction.axes if reduction else ())]))
        self.is_stencil = _is_stencil(code, target)
        grain = _STENCIL_GRAIN if self.is_stencil else _GRAIN
        self.inner: list[Symbol] = []
        while (
            free and isinstance(extent := kernel.extent(free[-1]), int) and work * extent <= grain
        ):
            work *= extent
            self.inner.insert(0, free.pop())
        self.outer, self.cut = free[:-1], free[-1] if free else None
        self.chunk = max(grain // max(work, 1), 1)
        if self.cut is not None and self.cut == self.vector_axis:
            # Under a serial loop, short pieces of each row would waste the cache.
            self.chunk = ceil_divide(_GRAIN if self.serial else self.chunk, self.lanes) * self.lanes
        self.chunks: Size = (
            1 if self.cut is None else ceil_divide(kernel.extent(self.cut), self.chunk)
        )
        self.tasks: Size = kernel.volume(self.outer) * self.chunks

    def emit(self, f: KernelFunction) -> None:
        if self.tasks == 0:
            return
        with f.tasks(self.tasks) as task:
            point = f.origin
            ranges: dict[Symbol, tuple[Any, Any]] = {}
            if self.cut is not None:
                chunks = point.index(self.chunks)
                point = point.unflattened(self.outer, task // chunks)
                start = (task % chunks if self.outer else task) * self.chunk
                stop = f.intrinsic("smin", start + self.chunk, point.extent(self.cut))
                ranges[self.cut] = start, stop
            ranges |= {axis: (0, point.extent(axis)) for axis in (*self.inner, *self.serial)}
            self._nest(point, sorted(ranges.items(), key=lambda item: item[0] == self.vector_axis))

    def _nest(self, point: Point, ranges: Sequence[tuple[Symbol, tuple[Any, Any]]]) -> None:
        if not ranges:
            if self.code.reduction is not None:
                point.values[self.code.reduction] = self._reduce(point, self.code.reduction)
            point.finish(self.code)
            return
        (axis, (start, stop)), *rest = ranges
        if self.is_stencil and len(ranges) == 2:
            column, ends = rest[0]
            for vector in point.vectors(column, self.lanes, *ends):
                self._row(vector, axis, start, stop)
            return
        if axis == self.vector_axis:
            for vector in point.vectors(axis, self.lanes, start, stop):
                self._nest(vector, rest)
        else:
            with point.function.loop(start, stop) as index:
                self._nest(point.at({axis: index}), rest)

    def _row(self, vector: Point, row: Symbol, start: Any, stop: Any) -> None:
        """Away from the borders, where every test of an index holds, no load needs a mask."""
        f, code = vector.function, self.code
        tests = [x for x in code.expressions if isinstance(x, kernel.Within)]
        tests = [test for test in tests if self.vector_axis not in symbols(test.index)]
        vector.compute_ahead(code, [row])
        with f.loop(start, stop) as index:
            point, always = vector.at({row: index}), f.constant(True, "i1")
            is_inside = reduce(Value.__and__, (point[test] for test in tests), always)
            with f.when(is_inside):
                inside = vector.at({row: index})
                inside.assume(tests)
                inside.finish(code)
            if tests:
                with f.when(~is_inside):
                    point.finish(code)

    def _reduce(self, point: Point, reduction: Reduce) -> Value:
        f, dtype = point.function, reduction.dtype
        scalar = arithmetic.register_type(dtype)
        total = Variable(f.constant(kernel.identity(reduction.op, dtype), scalar, self.lanes))

        def combine(first: Value, second: Value) -> Value:
            return arithmetic.apply(reduction.op, [first, second], dtype, dtype)

        def with_term(at: Point) -> Value:
            if reduction.op == "AddV2" and (factors := kernel.factors(reduction.body)):
                return f.multiply_add(at[factors[0]], at[factors[1]], total.get())
            return combine(total.get(), at[reduction.body])

        with point.loops([axis for axis in reduction.axes if axis != self.vector_axis]) as inside:
            if self.vector_axis not in reduction.axes:
                total.set(with_term(inside))
            else:
                assert self.vector_axis is not None
                for each in inside.vectors(
                    self.vector_axis, self.lanes, 0, point.extent(self.vector_axis)
                ):
                    updated = with_term(each)
                    total.set(f.select(each.mask, updated, total.get()) if each.mask else updated)
        result = total.get()
        if self.vector_axis not in reduction.axes:
            return result
        while result.lanes > 1:
            half = result.lanes // 2
            result = combine(
                f.shuffle(result, range(half)), f.shuffle(result, range(half, 2 * half))
            )
        return f.lane(result, 0)
