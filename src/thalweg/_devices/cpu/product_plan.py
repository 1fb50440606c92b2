"""Recognises a sum of products, and picks its tiles and tasks from its shape and the target.

The kernel's axes are sorted into rows, columns, depth and batch by which operand they move. A
task is a block of rows by a group of panels, often of one. A panel is as wide as a tile.
"""

from __future__ import annotations

from collections.abc import Sequence

from thalweg._core import kernel
from thalweg._core.dtypes import HALVES, DType
from thalweg._core.kernel import Kernel, Load
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Polynomial, Size, Symbol, stride, symbols, terms
from thalweg._devices.cpu import arithmetic
from thalweg._devices.cpu.routines import Panel
from thalweg._devices.cpu.target import Target

# A panel and a block's sums stay in the second-level cache, beside the rows that stream past.
_MAX_DEPTH = 512
_GROUP = 4
_BLOCK_ROWS = 264
_SMALL_BLOCK_ROWS = 96
_CACHED_BYTES = 256 << 10
_ENOUGH_TASKS = 16
# Each row of a tile needs a general register for its address.
_MAX_TILE_ROWS = 8
# With fewer rows, dot products beat transposing a panel.
_MIN_TRANSPOSED_ROWS = 3
# What a column costs in a tile of 1 to 4 vectors, where narrow tiles wait for their loads.
_COLUMN_COSTS = {4: 1.0, 3: 1.01, 2: 1.08, 1: 1.4}
# The extent that a choice assumes for a symbolic size.
_TYPICAL = 256


def _typical(size: Size) -> int:
    return size if isinstance(size, int) else _TYPICAL


def part(index: Size, axes: Sequence[Symbol]) -> Size:
    """The terms of `index` that depend on `axes`."""
    pieces = [Polynomial({term: value}) for term, value in terms(index).items() if term]
    return sum(piece for piece in pieces if not piece.symbols.isdisjoint(axes))


def panel_shape(dtype: DType, columns: Size, target: Target) -> Panel:
    lanes = target.vector_bytes // max(dtype.size, 4)

    def cost(vectors: int) -> float:
        return ceil_divide(_typical(columns), vectors * lanes) * vectors * _COLUMN_COSTS[vectors]

    choices = [vectors for vectors in _COLUMN_COSTS if _tile_height(vectors, target) >= 4]
    return Panel(arithmetic.register_type(dtype), lanes, min(choices, key=cost))


def _tile_height(vectors: int, target: Target) -> int:
    """Beside the sums, registers hold one row of the panel and the factor that it meets."""
    spare = 1 if target.has_fma else 2
    return min((target.registers - vectors - spare) // vectors, _MAX_TILE_ROWS)


def plan_product(code: Kernel, target: Target) -> ProductPlan | None:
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
    mixes = [symbols(part(load.index, reduction.axes)) & {*rows, column} for load in loads]
    if any(mixes) or kernel.volume([*code.axes, *reduction.axes]) == 0:
        return None
    plan = ProductPlan(code, target, left, right, rows)
    is_gathered = not plan.is_packed and not plan.has_plain_rows
    return None if is_gathered and plan.height in range(_MIN_TRANSPOSED_ROWS) else plan


class ProductPlan:
    def __init__(
        self, code: Kernel, target: Target, left: Load, right: Load, rows: list[Symbol]
    ) -> None:
        assert code.reduction is not None
        self.code, self.reduction, self.left, self.right = code, code.reduction, left, right
        self.rows, self.column, self.depth = rows, code.axes[-1], code.reduction.axes
        self.batch = [axis for axis in code.axes[:-1] if axis not in rows]
        self.height, self.width = kernel.volume(rows), kernel.extent(self.column)
        self.length = kernel.volume(self.depth)
        self.panel = panel_shape(left.dtype, self.width, target)
        self.panels = ceil_divide(self.width, self.panel.width)

        self.left_depth = part(left.index, self.depth)
        self.right_depth = part(right.index, self.depth)
        self.has_plain_rows = stride(right.index, self.column) == 1
        in_order = kernel.flatten([a.value for a in self.depth], [*map(kernel.extent, self.depth)])
        is_in_order = self.right_depth == in_order * self.panel.width
        self.is_packed = right.panel_width == self.panel.width and is_in_order

        # Tiles are as even as can be, so that none is more than a row short of `tile_height`.
        self.tile_height = _tile_height(self.panel.vectors, target)
        self.tiles = ceil_divide(self.height, self.tile_height)
        if isinstance(self.height, int):
            self.tile_height = ceil_divide(self.height, self.tiles)

        # Neighbouring tasks share their panel, or else their rows: whichever is dearer to reload.
        row_bytes = _typical(self.height) * _typical(self.length) * left.dtype.size
        is_tall = _typical(self.height) > _typical(self.width) and row_bytes > _CACHED_BYTES
        # With a small matrix, a thread keeps to the rows that its other kernels make and read.
        matrix_bytes = _typical(self.width) * _typical(self.length) * left.dtype.size
        is_tall |= self.is_packed and matrix_bytes <= _CACHED_BYTES and _typical(self.height) > 64
        self.shares_rows = is_tall if isinstance(self.height, int) else len(rows) > 1
        # Rows that lie side by side, a page or so from their next elements, are copied together.
        self.packs_rows = self._has_scattered_depth() and self.panels != 1
        self.group = _GROUP if self.packs_rows else 1
        if isinstance(self.panels, int):
            self.group = ceil_divide(self.panels, ceil_divide(self.panels, self.group))
        self.groups = ceil_divide(self.panels, self.group)
        # Such a copy, of about 1 KB for each step of depth, takes a quarter of the cache.
        copied_depth = target.cache_bytes // 4096
        self.most_depth = copied_depth if self.packs_rows else _MAX_DEPTH
        self.stretches = ceil_divide(self.length, self.most_depth)
        self.most_tiles = (_SMALL_BLOCK_ROWS if self.is_packed else _BLOCK_ROWS) // self.tile_height
        self.blocks = self._blocks()
        self.tasks: Size = kernel.volume(self.batch) * self.blocks * self.groups

    def _has_scattered_depth(self) -> bool:
        if len(self.rows) != 1 or stride(self.left.index, self.rows[0]) != 1:
            return False
        is_long = _typical(self.length) >= _MAX_DEPTH // 2 and _typical(self.height) >= 64
        return is_long and _typical(stride(self.left.index, self.depth[-1]) or 0) >= 128

    def _blocks(self) -> Size:
        """As few as still leave enough tasks to share out evenly."""
        others = _typical(kernel.volume(self.batch) * self.groups)
        if not isinstance(self.tiles, int):
            few = _SMALL_BLOCK_ROWS // self.tile_height
            return ceil_divide(self.tiles, self.most_tiles if others >= 4 else few)
        repacks = not self.is_packed and (self.shares_rows or self.stretches != 1 or self.group > 1)
        most = max(self.tiles // (16 if repacks else 2), 1)
        blocks = max(
            ceil_divide(self.tiles, self.most_tiles), min(ceil_divide(_ENOUGH_TASKS, others), most)
        )
        is_uneven = blocks * others % 2 and blocks * others < _ENOUGH_TASKS
        return blocks + 1 if is_uneven and blocks < self.tiles // 2 else blocks
