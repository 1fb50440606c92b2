"""The schedule for any kernel: a team of threads for each point, which share its reduction."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from thalweg._core import kernel
from thalweg._core.kernel import Kernel, Load, Reduce
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Size, Symbol, evaluate, stride, symbols
from thalweg._devices.gpu import arithmetic
from thalweg._devices.gpu.c_text import power_of_two
from thalweg._devices.gpu.points import WIDTH, Point, finish

# About how many threads keep a large GPU busy.
BUSY_THREADS = 1 << 17
# The value that a choice assumes for a size that is known only at run time.
_TYPICAL = 64
_SHUFFLE_REACH = 32
_RADIX = 16
# Runs of points make the code longer, which a small or a long kernel does not repay.
_FEWEST_FOR_RUNS = 2048
_MOST_EXPRESSIONS_FOR_RUNS = 160


def typical(size: Size) -> int:
    return max(int(evaluate(size, dict.fromkeys(symbols(size), _TYPICAL))), 0)


def along(axis: Symbol, expressions: Sequence[kernel.Expr]) -> int:
    """How many of the loads step through memory one element at a time along the axis."""
    return sum(isinstance(x, Load) and stride(x.index, axis) == 1 for x in expressions)


class Nest:
    """
    Args:
        origin: The kernel's buffers and sizes.
        crowd: How many threads to share the work among, if there is enough of it.
    """

    def __init__(self, code: Kernel, origin: Point, crowd: int) -> None:
        self.code, self.origin, self.f = code, origin, origin.function
        self.serial = [axis for axis in code.axes if axis in code.serial]
        self.free = [axis for axis in code.axes if axis not in code.serial]
        reduction, threads = code.reduction, self.f.threads
        body = kernel.walk([reduction.body]) if reduction else []
        self.reduced = sorted(reduction.axes if reduction else (), key=lambda x: along(x, body))
        # Neighbouring threads take whichever points lie next to each other in memory.
        down, across = (along(axes[-1], body) if axes else -1 for axes in (self.reduced, self.free))
        self.team_is_adjacent = down >= across
        self.term_width = self._width(self.reduced) if down > 0 and self.team_is_adjacent else 1
        self.width = 1 if reduction and self.team_is_adjacent else self._width(self.free)
        self.points = origin.volume(self.free) // self.width
        self.terms = origin.volume(self.reduced) // self.term_width

        points, terms = power_of_two(typical(self.points)), power_of_two(typical(self.terms))
        if self.team_is_adjacent:
            least = min(_SHUFFLE_REACH, terms // 2) if down > 0 else 1
            self.team = max(min(max(crowd // points, least), terms, threads), 1)
        else:
            self.team = max(min(crowd // points, terms // 2, threads // min(points, 16)), 1)
        self.teams = threads // self.team
        self.groups = ceil_divide(self.points, self.teams) if origin.volume(code.axes) != 0 else 0

    def _width(self, axes: Sequence[Symbol]) -> int:
        if not axes or self.serial or self.origin.volume(axes[-1:]) % WIDTH != 0:
            return 1
        is_small = typical(self.origin.volume([*self.free, *self.reduced])) < _FEWEST_FOR_RUNS // 2
        return 1 if is_small or len(self.code.expressions) > _MOST_EXPRESSIONS_FOR_RUNS else WIDTH

    def parts_wanted(self) -> int:
        """Into how many parts to cut a reduction that has too few results to fill the GPU."""
        threads = max(typical(self.points), 1) * self.team
        return max(min(BUSY_THREADS // 2 // threads, typical(self.terms) // self.team // 8), 1)

    def emit(self, group: Size, part: Size = 0, parts: int = 1) -> None:
        """A group's points. With `parts`, a reduction takes only every so many of its terms."""
        f, code, thread = self.f, self.code, self.f.thread
        if self.team_is_adjacent:
            slot, member = f.unflatten(thread, [self.teams, self.team])
        else:
            member, slot = f.unflatten(thread, [self.team, self.teams])
        position = group * self.teams + slot
        is_inside = f.below(position, self.points)
        totals: list[str] = []
        if code.reduction is not None:
            totals = self._new_totals(code.reduction)
            if self.terms != 0:
                with f.when(is_inside):
                    lanes = self.origin.at(self.free, position, self.width)
                    self._accumulate(lanes, totals, part * self.team + member, parts * self.team)
            totals = self._combine_team(totals, member)
        with f.when(is_inside, f.below(member, 1)):
            lanes = self.origin.at(self.free, position, self.width)
            turns = f.loop(0, self.origin.volume(self.serial)) if self.serial else nullcontext(0)
            with turns as turn:
                lanes = [point.at(self.serial, turn)[0] for point in lanes]
                for point, total in zip(lanes, totals, strict=False):
                    assert code.reduction is not None
                    point.values[code.reduction] = total
                finish(code, lanes)

    def _new_totals(self, reduction: Reduce) -> list[str]:
        dtype = reduction.dtype
        nothing = arithmetic.literal(kernel.identity(reduction.op, dtype), dtype)
        count = self.width * self.term_width
        return [self.f.variable(arithmetic.register_type(dtype), nothing) for _ in range(count)]

    def _include(self, total: str, term: str) -> None:
        reduction = self.code.reduction
        assert reduction is not None
        # The total changes, so what is computed from it must not outlive this block.
        with self.f.block():
            both = arithmetic.apply(self.f, reduction.op, [total, term], *[reduction.dtype] * 2)
            self.f.do(f"{total} = {both};")

    def _accumulate(self, lanes: list[Point], totals: list[str], first: Size, step: int) -> None:
        f, reduction = self.f, self.code.reduction
        assert reduction is not None
        factors = kernel.factors(reduction.body) if reduction.op == "AddV2" else ()
        is_short = len(self.code.expressions) * len(totals) <= _MOST_EXPRESSIONS_FOR_RUNS // 2
        with f.loop(first, self.terms, step, unroll=4 if is_short else 1) as term:
            points = [x for lane in lanes for x in lane.at(self.reduced, term, self.term_width)]
            for point, total in zip(points, totals, strict=True):
                if factors:
                    f.do(f"{total} = fma({point[factors[0]]}, {point[factors[1]]}, {total});")
                else:
                    self._include(total, point[reduction.body])

    def _combine_team(self, totals: list[str], member: Size) -> list[str]:
        """Leaves the whole result with a team's first member."""
        assert self.code.reduction is not None
        f, dtype = self.f, self.code.reduction.dtype
        if self.term_width > 1:
            for other in totals[1:]:
                self._include(totals[0], other)
            totals = totals[:1]
        kind = arithmetic.register_type(dtype) if dtype.size >= 4 else "i32"
        own = arithmetic.register_type(dtype)
        # Members this far apart are still to be combined.
        apart, spacing = 1, 1 if self.team_is_adjacent else self.teams
        reach = _SHUFFLE_REACH if f.hardware.dialect.has_shuffle else 0
        while apart < self.team and apart * spacing < reach:
            for total in totals:
                other = f.variable(own, f"({own})shuffle(({kind}){total}, {apart * spacing})")
                self._include(total, other)
            apart *= 2
        while apart < self.team:
            count, thread = min(self.team // apart, _RADIX), f.index(f.thread)
            exchange = f.shared("exchange", kind, f.threads * len(totals))
            for lane, total in enumerate(totals):
                f.do(f"{exchange}[{thread} + {lane * f.threads}] = {total};")
            f.barrier()
            with f.when(f"{f.index(member)} % {apart * count} == 0"), f.loop(1, count) as peer:
                for lane, total in enumerate(totals):
                    place = f.index(f.thread + peer * apart * spacing + lane * f.threads)
                    self._include(total, f.let(own, f"({own}){exchange}[{place}]"))
            f.barrier()
            apart *= count
        return totals
