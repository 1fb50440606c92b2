"""Products and convolutions: each group makes one tile, from slabs held in local memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import HALVES
from thalweg._core.kernel import Expr, Kernel
from thalweg._core.settings import precision
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Size, Symbol
from thalweg._devices.gpu import arithmetic
from thalweg._devices.gpu.nests import along, typical
from thalweg._devices.gpu.points import WIDTH, Point, finish
from thalweg._devices.gpu.products import Product

THREADS = 256
_COLUMNS = 64
# About how many groups keep a large GPU busy.
_BUSY_GROUPS = 256
_SIDE = 16
_WARP = 32


class _Slab(NamedTuple):
    """One factor's share of a tile, for some steps of the depth. It is padded against conflicts."""

    value: Expr
    axes: Sequence[Symbol]
    length: int
    start: int
    # Whether its elements lie in memory, and so here too, along the depth.
    is_deep: bool
    steps: int

    @property
    def size(self) -> int:
        return self.length * (self.steps + 4) if self.is_deep else self.steps * (self.length + 8)

    def place(self, across: Size, step: Size) -> Size:
        if self.is_deep:
            return self.start + across * (self.steps + 4) + step
        return self.start + step * (self.length + 8) + across


class TiledProduct:
    def __init__(self, product: Product, origin: Point) -> None:
        self.product, self.origin, self.f = product, origin, origin.function
        loads = product.loads
        self.dtype = product.left.dtype
        self.kind = arithmetic.register_type(self.dtype)
        # TensorFloat-32 holds any half exactly.
        may_round = precision.allows_tensor_float or all(x.dtype in HALVES for x in loads)
        has_cores = self.f.hardware.has_tensor_cores and self.dtype is dtypes.float32
        self.uses_cores = has_cores and may_round
        batch, rows, columns, _ = product.typical_sizes
        is_large = rows >= 128 and batch * rows * columns >= _BUSY_GROUPS * 128 * _COLUMNS
        self.rows = 32 if self.dtype.size == 8 else 128 if self.uses_cores and is_large else 64
        self.steps = 32 if self.uses_cores else 16
        self.depth = sorted(product.depth, key=lambda axis: along(axis, loads))
        left = self._slab(product.left, product.rows, self.rows, 0)
        self.slabs = left, self._slab(product.right, product.columns, _COLUMNS, left.size)
        self.tiles = [
            origin.volume(product.batch),
            ceil_divide(origin.volume(product.rows), self.rows),
            ceil_divide(origin.volume(product.columns), _COLUMNS),
        ]
        self.groups = self.tiles[0] * self.tiles[1] * self.tiles[2]
        self.turns = ceil_divide(origin.volume(self.depth), self.steps)

    def _slab(self, value: Expr, axes: Sequence[Symbol], length: int, start: int) -> _Slab:
        is_deep = along(self.depth[-1], kernel.walk([value])) > 0
        return _Slab(value, axes, length, start, is_deep, self.steps)

    def parts_wanted(self) -> int:
        return max(min(_BUSY_GROUPS // max(typical(self.groups), 1), typical(self.turns) // 8), 1)

    def emit(self, code: Kernel, group: Size, part: Size = 0, parts: int = 1) -> None:
        f = self.f
        batch, *corner = f.unflatten(group, self.tiles)
        corner = [corner[0] * self.rows, corner[1] * _COLUMNS]
        (point,) = self.origin.at(self.product.batch, batch)
        room = max(sum(slab.size for slab in self.slabs), self.rows * (_COLUMNS + 4))
        self.local = f.shared("tile", self.kind, room)
        self.totals = f.new_name()
        f.do(f"{self.kind} {self.totals}[{self.rows * _COLUMNS // THREADS}] = {{0}};")
        # Each turn fetches the next slabs into registers while it multiplies the last ones.
        with f.loop(0, ceil_divide(self.turns, parts) + 1) as turn:
            first = (turn * parts + part) * self.steps
            pairs = zip(self.slabs, corner, strict=True)
            fetched = [x for slab, start in pairs for x in self._fetch(point, slab, start, first)]
            with f.when(f"{f.index(turn)} > 0"):
                self._multiply_on_cores() if self.uses_cores else self._multiply()
            f.barrier()
            for place, value in fetched:
                rounded = f"to_tensor_float({value})" if self.uses_cores else value
                f.do(f"{self._at(place)} = {rounded};")
            f.barrier()
        for number, (row, column) in enumerate(self._owned()):
            f.do(f"{self._at(row * (_COLUMNS + 4) + column)} = {self.totals}[{number}];")
        f.barrier()
        self._finish(code, point, corner)

    def _at(self, place: Size) -> str:
        return f"{self.local}[{self.f.index(place)}]"

    def _width(self, axes: Sequence[Symbol]) -> int:
        return WIDTH if self.origin.volume(axes[-1:]) % WIDTH == 0 else 1

    def _fetch(self, point: Point, slab: _Slab, start: Size, first: Size) -> list[tuple[Size, str]]:
        """This thread's elements of a slab, with their places. Those past an edge are 0."""
        f, fetched = self.f, []
        near, far = (self.depth, slab.axes) if slab.is_deep else (slab.axes, self.depth)
        near_length, far_length = (slab.length, slab.steps)[:: -1 if slab.is_deep else 1]
        near_start, far_start = (start, first)[:: -1 if slab.is_deep else 1]
        width = self._width(near)
        lines = min(THREADS * width // near_length, far_length)
        # Where a slab has fewer runs than there are threads, several fetch the same one.
        runs = near_length // width
        _, line, run = f.unflatten(f.thread, [THREADS // (lines * runs), lines, runs])
        for offset in range(0, far_length, lines):
            values = [f.variable(self.kind, "0") for _ in range(width)]
            outer, inner = far_start + offset + line, near_start // width + run
            is_inside = (
                f.below(outer, point.volume(far)),
                f.below(inner, point.volume(near) // width),
            )
            with f.when(*is_inside):
                lanes = point.at(far, outer)[0].at(near, inner, width)
                for value, lane in zip(values, lanes, strict=True):
                    f.do(f"{value} = {lane[slab.value]};")
            for lane_number, value in enumerate(values):
                place = (run * width + lane_number, offset + line)[:: -1 if slab.is_deep else 1]
                fetched.append((slab.place(*place), value))
        return fetched

    def _owned(self) -> list[tuple[Size, Size]]:
        """The row and column of each of this thread's totals."""
        if not self.uses_cores:
            row, column = self.f.unflatten(self.f.thread, [_SIDE, _SIDE])
            return [
                (row + down, column + across)
                for down in range(0, self.rows, _SIDE)
                for across in range(0, _COLUMNS, _SIDE)
            ]
        top, left, member, pair = self._in_warp()
        return [
            (top + down + member + 8 * half, left + across + 2 * pair + second)
            for down in range(0, self.rows // 4, 16)
            for across in range(0, _WARP, 8)
            for half in range(2)
            for second in range(2)
        ]

    def _multiply(self) -> None:
        f, (left, right), owned = self.f, self.slabs, self._owned()
        with f.loop(0, self.steps, unroll=4) as step:
            for number, (row, column) in enumerate(owned):
                a = f.let(self.kind, self._at(left.place(row, step)))
                b = f.let(self.kind, self._at(right.place(column, step)))
                f.do(f"{self.totals}[{number}] = fma({a}, {b}, {self.totals}[{number}]);")

    def _in_warp(self) -> tuple[Size, Size, Size, Size]:
        """The corner of the warp's part of the tile, and the thread's place in an instruction."""
        down, across, member, pair = self.f.unflatten(self.f.thread, [4, 2, 8, 4])
        return down * (self.rows // 4), across * _WARP, member, pair

    def _multiply_on_cores(self) -> None:
        f, (left, right) = self.f, self.slabs
        top, side, member, pair = self._in_warp()

        def fragment(slab: _Slab, start: Size, step: Size, halves: int) -> str:
            places = [
                slab.place(start + member + 8 * half, step + pair + later)
                for later in (0, 4)
                for half in range(halves)
            ]
            name = f.new_name()
            f.do(f"const float {name}[] = {{{', '.join(map(self._at, places))}}};")
            return name

        with f.loop(0, self.steps, 8, unroll=4) as step:
            lefts = [fragment(left, top + down, step, 2) for down in range(0, self.rows // 4, 16)]
            rights = [fragment(right, side + across, step, 1) for across in range(0, _WARP, 8)]
            for number, (a, b) in enumerate((a, b) for a in lefts for b in rights):
                f.do(f"multiply_tiles({self.totals} + {4 * number}, {a}, {b});")

    def _finish(self, code: Kernel, point: Point, corner: Sequence[Size]) -> None:
        f, rows, columns = self.f, self.product.rows, self.product.columns
        assert code.reduction is not None
        width = self._width(columns)
        with f.loop(f.thread, self.rows * _COLUMNS // width, THREADS, unroll=1) as position:
            row, run = f.unflatten(position, [self.rows, _COLUMNS // width])
            outer, inner = corner[0] + row, corner[1] // width + run
            limits = point.volume(rows), point.volume(columns) // width
            with f.when(f.below(outer, limits[0]), f.below(inner, limits[1])):
                lanes = point.at(rows, outer)[0].at(columns, inner, width)
                for number, lane in enumerate(lanes):
                    place = row * (_COLUMNS + 4) + run * width + number
                    lane.values[code.reduction] = f.let(self.kind, self._at(place))
                finish(code, lanes)
