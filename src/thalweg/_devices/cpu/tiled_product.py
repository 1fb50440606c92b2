"""The schedule for a sum of products: every matrix multiplication and convolution.

The kernel's axes are sorted into rows, columns, depth and batch by which operand they move. A
task owns a block of the result. For each stretch of depth it packs a panel of the column operand,
and sweeps it with tiles that stay in registers. The row operand is read in place, through tables
of offsets, so a convolution needs no im2col. The epilogue runs on the block while it is in cache.

Each element is summed in order of depth, whatever the blocks and however many threads there are.
"""

from __future__ import annotations

from collections.abc import Sequence

from thalweg._core import kernel
from thalweg._core.dtypes import HALVES
from thalweg._core.kernel import Kernel, Load
from thalweg._core.sizes import ceil_divide, exact
from thalweg._core.symbolic import Polynomial, Size, Symbol, stride, symbols, terms
from thalweg._devices.cpu import arithmetic
from thalweg._devices.cpu.llvm_text import Value, Variable
from thalweg._devices.cpu.points import KernelFunction, Point
from thalweg._devices.cpu.target import Target

# A packed panel takes about half of a first-level cache, and a block part of the second.
_PANEL_BYTES = 18 * 1024
_MIN_DEPTH = 128
_BLOCK_ROWS = 144
_BLOCK_COLUMNS = 256
_MIN_TASKS = 8
# With fewer rows, packing a panel costs more than it saves.
_MIN_ROWS = 3
# Each row of a tile needs a general register for its address.
_MAX_TILE_ROWS = 10


def _part(index: Size, axes: Sequence[Symbol]) -> Size:
    """The terms of `index` that depend on `axes`."""
    pieces = [Polynomial({term: value}) for term, value in terms(index).items() if term]
    return sum(piece for piece in pieces if not piece.symbols.isdisjoint(axes))


def _even_share(total: Size, most: int, multiple: int = 1) -> Size:
    """The size of each piece when `total` is cut into nearly equal ones of at most `most`."""
    share = ceil_divide(total, ceil_divide(total, most))
    return ceil_divide(share, multiple) * multiple


def plan_product(code: Kernel, target: Target) -> TiledProduct | None:
    reduction = code.reduction
    if reduction is None or reduction.op != "AddV2" or not code.axes or not reduction.axes:
        return None
    body, column = reduction.body, code.axes[-1]
    if not isinstance(body, kernel.Apply) or body.op != "Mul" or body.dtype in HALVES:
        return None
    loads = [x for x in body.operands if isinstance(x, Load) and not x.guard and not x.offset]
    loads.sort(key=lambda load: column in symbols(load.index))
    if [column in symbols(load.index) for load in loads] != [False, True]:
        return None
    left, right = loads
    rows = [a for a in code.axes if a in symbols(left.index) and a not in symbols(right.index)]
    mixes = [symbols(_part(load.index, reduction.axes)) & {*rows, column} for load in loads]
    if any(mixes) or kernel.volume(rows) in range(_MIN_ROWS) or kernel.volume(reduction.axes) == 0:
        return None
    return TiledProduct(code, target, left, right, rows)


class TiledProduct:
    def __init__(
        self, code: Kernel, target: Target, left: Load, right: Load, rows: list[Symbol]
    ) -> None:
        assert code.reduction is not None
        self.code, self.reduction, self.left, self.right = code, code.reduction, left, right
        self.rows, self.column, self.depth = rows, code.axes[-1], code.reduction.axes
        self.batch = [axis for axis in code.axes[:-1] if axis not in rows]
        self.scalar = arithmetic.register_type(left.dtype)
        self.height, self.width = kernel.volume(rows), kernel.extent(self.column)

        self.lanes = target.vector_bytes // max(left.dtype.size, 4)
        vectors = target.registers // 8
        while vectors > 1 and self.width in range(vectors // 2 * self.lanes + 1):
            vectors //= 2
        self.tile_width = vectors * self.lanes
        # Beside the sums, registers hold one row of the panel and the factors that it meets.
        most_rows = min((target.registers - vectors - 2) // vectors, _MAX_TILE_ROWS)
        is_static = isinstance(self.height, int)
        self.tile_height: int = exact(
            _even_share(self.height, most_rows) if is_static else most_rows
        )

        self.max_rows: int = _BLOCK_ROWS // self.tile_height * self.tile_height
        self.block_height = _even_share(self.height, self.max_rows, self.tile_height)
        self.row_blocks = ceil_divide(self.height, self.block_height)
        self.max_depth = max(_PANEL_BYTES // (self.tile_width * left.dtype.size), _MIN_DEPTH)
        self.block_width = self._block_width()
        self.column_blocks = ceil_divide(self.width, self.block_width)
        self.tasks: Size = kernel.volume(self.batch) * self.row_blocks * self.column_blocks

    def _block_width(self) -> int:
        """As wide as still leaves enough tasks to share out."""
        others = kernel.volume(self.batch) * self.row_blocks
        if not isinstance(others, int):
            others = _MIN_TASKS if len(self.rows) > 1 or self.batch else 1
        width = _BLOCK_COLUMNS
        total = self.width if isinstance(self.width, int) else _BLOCK_COLUMNS
        while width > self.tile_width and (
            others * ceil_divide(total, width) < _MIN_TASKS or total <= width // 2
        ):
            width //= 2
        return width

    def emit(self, f: KernelFunction) -> None:
        with f.loop(f.first_task, f.last_task) as task:
            _Block(self, f, task).emit()


class _Block:
    """The code for one task."""

    def __init__(self, plan: TiledProduct, f: KernelFunction, task: Value) -> None:
        self.plan, self.f = plan, f
        column_blocks, row_blocks = map(f.origin.index, (plan.column_blocks, plan.row_blocks))
        self.point = f.origin.unflattened(plan.batch, task // column_blocks // row_blocks)
        block_height = f.origin.index(plan.block_height)
        self.top = task // column_blocks % row_blocks * block_height
        self.height = f.intrinsic("smin", block_height, f.origin.index(plan.height) - self.top)
        self.first = task % column_blocks * plan.block_width
        self.last = f.intrinsic("smin", self.first + plan.block_width, f.origin.index(plan.width))
        self.sums = f.allocate(plan.scalar, plan.max_rows * plan.block_width)
        self.panel = f.allocate(plan.scalar, plan.max_depth * plan.tile_width)
        self.row_offsets = f.allocate("i64", plan.max_rows)
        self.left_offsets = f.allocate("i64", plan.max_depth)
        self.right_offsets = f.allocate("i64", plan.max_depth)
        self.left_depth = _part(plan.left.index, plan.depth)
        self.right_depth = _part(plan.right.index, plan.depth)

    def emit(self) -> None:
        plan, f = self.plan, self.f
        # A tile that overhangs the last row repeats that row, and its sums are never used.
        with f.loop(0, f.origin.index(plan.block_height)) as row:
            point = self._row(f.intrinsic("smin", row, self.height - 1))
            f.write(self.row_offsets, row, point.index(plan.left.index - self.left_depth))
        total = f.origin.index(kernel.volume(plan.depth))
        stretch = f.origin.index(_even_share(kernel.volume(plan.depth), plan.max_depth))
        with f.loop(0, total, stretch) as start:
            count = f.intrinsic("smin", stretch, total - start)
            with f.loop(0, count) as step:
                point = self.point.unflattened(plan.depth, start + step)
                f.write(self.left_offsets, step, point.index(self.left_depth))
                f.write(self.right_offsets, step, point.index(self.right_depth))
            with f.loop(self.first, self.last, plan.tile_width) as column:
                self._pack(column, count)
                with f.loop(0, self.height, plan.tile_height) as row:
                    self._tile(row, column, count, is_first=start.equals(0))
        self._epilogue()

    def _row(self, row: Value) -> Point:
        return self.point.unflattened(self.plan.rows, self.top + row)

    def _sums_at(self, row: Value, column: Value) -> Value:
        place = row * self.plan.block_width + (column - self.first)
        return self.f.offset(self.sums, self.plan.scalar, place)

    def _pack(self, column: Value, count: Value) -> None:
        plan, f = self.plan, self.f
        index, lanes = plan.right.index - self.right_depth, plan.tile_width
        columns = f.vector(range(lanes), "i64") + column
        if stride(index, plan.column) == 1:
            mask = None if plan.width % lanes == 0 else columns < self.last
        else:
            mask, column = None, f.intrinsic("smin", columns, self.last - 1)
        offsets = self.point.at({plan.column: column}).index(index)
        with f.loop(0, count) as step:
            row = f.offset(
                f.buffers[plan.right.buffer], plan.scalar, f.read(self.right_offsets, step)
            )
            values = f.load(f.offset(row, plan.scalar, offsets), plan.scalar, lanes, mask)
            f.store(f.offset(self.panel, plan.scalar, step * lanes), values)

    def _tile(self, row: Value, column: Value, count: Value, is_first: Value) -> None:
        plan, f = self.plan, self.f
        scalar, lanes, source = plan.scalar, plan.tile_width, f.buffers[plan.left.buffer]
        rows = [row + below for below in range(plan.tile_height)]
        starts = [f.offset(source, scalar, f.read(self.row_offsets, each)) for each in rows]
        homes = [self._sums_at(each, column) for each in rows]
        sums = [Variable(f.constant(0, scalar, lanes)) for _ in rows]
        with f.when(~is_first):
            for total, home in zip(sums, homes, strict=True):
                total.set(f.load(home, scalar, lanes))
        with f.loop(0, count) as step:
            right = f.load(f.offset(self.panel, scalar, step * lanes), scalar, lanes)
            offset = f.read(self.left_offsets, step)
            for total, start in zip(sums, starts, strict=True):
                left = f.read(start, offset, scalar)
                if left.is_float:
                    total.set(f.intrinsic("fmuladd", left, right, total.get()))
                else:
                    total.set(left * right + total.get())
        for total, home in zip(sums, homes, strict=True):
            f.store(home, total.get())

    def _epilogue(self) -> None:
        plan, f = self.plan, self.f
        with f.loop(0, self.height) as row:
            for point in self._row(row).vectors(plan.column, plan.lanes, self.first, self.last):
                home = self._sums_at(row, point.indices[plan.column])
                point.values[plan.reduction] = f.load(home, plan.scalar, plan.lanes)
                point.finish(plan.code)
