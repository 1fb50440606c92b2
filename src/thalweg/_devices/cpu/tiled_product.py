"""The schedule for a sum of products: every matrix multiplication and convolution.

For each stretch of depth, a task packs a panel of the column operand unless it is stored that way,
and sweeps it with tiles that stay in registers. The row operand is read in place, through tables
of offsets, so a convolution needs no im2col. The epilogue runs on each tile as it is finished.

Each element is summed in order of depth, whatever the blocks and however many threads there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from thalweg._core import kernel
from thalweg._core.sizes import ceil_divide, exact
from thalweg._core.symbolic import Size, stride
from thalweg._devices.cpu import routines
from thalweg._devices.cpu.epilogue import finish_tile
from thalweg._devices.cpu.llvm_text import Value, Variable
from thalweg._devices.cpu.points import LINE_BYTES, KernelFunction
from thalweg._devices.cpu.product_plan import ProductPlan

_TABLE_LANES = 8
_SHORT_ROWS = range(16, 161)
# A panel that this few tiles sweep is read where it lies.
_FEW_TILES = 2


class TiledProduct:
    def __init__(self, plan: ProductPlan) -> None:
        self.plan = plan
        self.tasks = plan.tasks

    def emit(self, f: KernelFunction) -> None:
        scratch = _Scratch(self.plan, f)
        with f.tasks(self.tasks) as task:
            _Task(self.plan, scratch, f, task).emit()


class _Scratch:
    """Memory on the stack, which a task need not fill again if the one before left it right."""

    def __init__(self, plan: ProductPlan, f: KernelFunction) -> None:
        scalar, width = plan.panel.scalar, plan.panel.width
        most_rows = (plan.most_tiles + 1) * plan.tile_height
        self.line = ceil_divide(most_rows, plan.panel.lanes) * plan.panel.lanes
        self.sums = f.allocate(scalar, plan.group * most_rows * width)
        self.panel = f.allocate(scalar, plan.most_depth * width)
        self.left = f.allocate(scalar, plan.most_depth * self.line) if plan.packs_rows else None
        self.rows = f.allocate("i64", most_rows)
        self.depths = f.allocate("i64", plan.most_depth + _TABLE_LANES)
        self.columns = f.allocate("i64", width)
        self._held = {name: Variable(f.constant(-1)) for name in ("rows", "depths", "panel")}

    @contextmanager
    def unless_holding(self, name: str, key: Value) -> Iterator[None]:
        with key.function.when(~self._held[name].get().equals(key)):
            self._held[name].set(key)
            yield


class _Task:
    def __init__(
        self, plan: ProductPlan, scratch: _Scratch, f: KernelFunction, task: Value
    ) -> None:
        self.plan, self.scratch, self.f = plan, scratch, f
        self.size = f.origin.index
        blocks, groups = self.size(plan.blocks), self.size(plan.groups)
        self.entry = task // (blocks * groups)
        self.point = f.origin.unflattened(plan.batch, self.entry)
        if plan.shares_rows:
            self.block, self.group = task // groups % blocks, task % groups
        else:
            self.block, self.group = task % blocks, task // blocks % groups
        self.first_tile, self.last_tile = self._span(self.block, plan.tiles, plan.blocks)
        self.top = self._span(self.first_tile, plan.height, plan.tiles)[0]
        self.bottom = self._span(self.last_tile, plan.height, plan.tiles)[0]

    def _span(self, piece: Value, total: Size, pieces: Size) -> tuple[Value, Value]:
        """The ends of one of several nearly equal pieces."""
        whole, count = self.size(total), self.size(pieces)
        return piece * whole // count, (piece + 1) * whole // count

    def _column_offset(self, column: Value) -> Value:
        plan = self.plan
        return self.point.at({plan.column: column}).index(plan.right.index - plan.right_depth)

    def _right_at(self, column: Value) -> Value:
        plan, f = self.plan, self.f
        return f.offset(
            f.buffers[plan.right.buffer], plan.panel.scalar, self._column_offset(column)
        )

    def emit(self) -> None:
        plan, f = self.plan, self.f
        with self.scratch.unless_holding("rows", self.entry * self.size(plan.blocks) + self.block):
            self._list_rows()
        with f.loop(0, self.size(plan.stretches)) as stretch:
            start, stop = self._span(stretch, plan.length, plan.stretches)
            key = self.entry * self.size(plan.stretches) + stretch
            with self.scratch.unless_holding("depths", key):
                self._list_depths(start, stop)
            if plan.packs_rows:
                self._pack_left(start, stop)
            numbers = self._span(self.group, plan.panels, plan.groups)
            with f.loop(*numbers) as number:
                self.first = number * plan.panel.width
                self.last = f.intrinsic(
                    "smin", self.first + plan.panel.width, self.size(plan.width)
                )
                self.right = self._right_at(self.first)
                panel = self._panel(start, stop, key * self.size(plan.panels) + number)
                ahead = self._ahead(start, stop)
                with f.loop(self.first_tile, self.last_tile) as tile:
                    slot = (number - numbers[0]) * plan.most_tiles + (tile - self.first_tile)
                    self._tile(
                        tile, slot, (*panel, stop - start), start, ahead(tile - self.first_tile)
                    )

    def _list_rows(self) -> None:
        """A tile that overhangs the last row repeats that row, and its sums are never used."""
        plan, f = self.plan, self.f
        with f.loop(self.top, self.bottom + plan.tile_height) as row:
            inside = f.intrinsic("smin", row, self.bottom - 1)
            offset = inside - self.top if plan.packs_rows else self._row_offset(inside)
            f.write(self.scratch.rows, row - self.top, offset)

    def _row_offset(self, row: Value) -> Value:
        plan = self.plan
        return self.point.unflattened(plan.rows, row).index(plan.left.index - plan.left_depth)

    def _pack_left(self, start: Value, stop: Value) -> None:
        plan, f, scratch = self.plan, self.f, self.scratch
        assert scratch.left is not None
        origin = f.offset(
            f.buffers[plan.left.buffer], plan.panel.scalar, self._row_offset(self.top)
        )
        with self._runs(plan.left_depth, start, stop) as (place, count, offset, step):
            source = f.offset(origin, plan.panel.scalar, offset)
            target = f.offset(scratch.left, plan.panel.scalar, place * scratch.line)
            lengths = self.bottom - self.top, f.constant(scratch.line)
            f.call_routine(
                routines.copy_rows(plan.panel.scalar, plan.panel.lanes),
                source,
                step,
                count,
                target,
                *lengths,
            )

    @contextmanager
    def _runs(self, index: Size, start: Value, stop: Value) -> Iterator[tuple[Value, ...]]:
        """Cuts a stretch where `index` stops moving evenly.

        Yields each run's place in the stretch, its length, and the index's value and step.
        """
        f, innermost = self.f, self.plan.depth[-1]
        step = stride(index, innermost)
        period = self.size(1 if step is None else kernel.extent(innermost))
        position = Variable(start)
        with f.repeat() as stay_if:
            here = position.get()
            stay_if(here < stop)
            count = f.intrinsic("smin", period - here % period, stop - here)
            point = self.point.unflattened(self.plan.depth, here)
            yield here - start, count, point.index(index), point.index(step or 0)
            position.set(here + count)

    def _list_depths(self, start: Value, stop: Value) -> None:
        f = self.f
        if self.plan.packs_rows:
            with f.loop(0, stop - start) as at:
                f.write(self.scratch.depths, at, at * self.scratch.line)
            return
        with (
            self._runs(self.plan.left_depth, start, stop) as (place, count, offset, step),
            f.loop(0, count, _TABLE_LANES) as at,
        ):
            offsets = f.vector(range(_TABLE_LANES), "i64") * step + (offset + at * step)
            f.store(f.offset(self.scratch.depths, "i64", place + at), offsets)

    def _row_step(self) -> Size | None:
        """How far apart the column operand's rows are, if they are plain and evenly spaced."""
        plan = self.plan
        if plan.is_packed:
            return plan.panel.width
        is_even = plan.has_plain_rows and len(plan.depth) == 1
        return stride(plan.right.index, plan.depth[0]) if is_even else None

    def _panel(self, start: Value, stop: Value, key: Value) -> tuple[Value, Value]:
        """Where the panel is, and the step between its rows."""
        plan, f, width = self.plan, self.f, self.plan.panel.width
        step = self._row_step()
        is_whole = plan.is_packed or plan.width % width == 0
        if step is not None and is_whole and (step == width or plan.tiles in range(_FEW_TILES + 1)):
            offset = self.point.unflattened(plan.depth, start).index(plan.right_depth)
            return f.offset(self.right, plan.panel.scalar, offset), self.point.index(step)
        with self.scratch.unless_holding("panel", key):
            self._pack(start, stop)
        return self.scratch.panel, f.constant(width)

    def _pack(self, start: Value, stop: Value) -> None:
        plan, f, shape = self.plan, self.f, self.plan.panel
        if plan.has_plain_rows:
            routine, origin, columns = routines.pack_rows, self.right, self.last - self.first
        else:
            routine, origin = routines.pack_columns, f.buffers[plan.right.buffer]
            columns = self.scratch.columns
            with f.loop(0, shape.width) as at:
                column = f.intrinsic("smin", self.first + at, self.last - 1)
                f.write(columns, at, self._column_offset(column))
        with self._runs(plan.right_depth, start, stop) as (place, count, offset, step):
            source = f.offset(origin, shape.scalar, offset)
            target = f.offset(self.scratch.panel, shape.scalar, place * shape.width)
            f.call_routine(routine(shape), source, step, count, target, columns)

    def _ahead(self, start: Value, stop: Value) -> Callable[[Value], tuple[Value, Value]]:
        """Gives each tile's share of prefetching the next panel: an address, and a stride."""
        plan, f, scalar = self.plan, self.f, self.plan.panel.scalar
        row_bytes = plan.panel.width * plan.right.dtype.size
        step = self._row_step()
        following = self._right_at(self.first + plan.panel.width)
        if step is None:
            if stride(plan.right.index, plan.column) != plan.length:
                return lambda tile: (self.scratch.sums, f.constant(0))
            base = f.offset(following, "i8", start * row_bytes)
        elif plan.group > 1:
            base = f.offset(following, scalar, start * self.point.index(step))
        else:
            deeper = f.offset(self.right, scalar, stop * self.point.index(step))
            base = f.select(stop.equals(self.size(plan.length)), following, deeper)
        if step is None or step == plan.panel.width:
            share = f.constant(row_bytes) // (self.last_tile - self.first_tile)
            return lambda tile: (f.offset(base, "i8", tile * share * (stop - start)), share)
        apart = self.point.index(step * plan.right.dtype.size)
        return lambda tile: (
            f.offset(base, "i8", tile * LINE_BYTES),
            f.select(tile * LINE_BYTES < row_bytes, apart, 0),
        )

    def _tile(
        self,
        tile: Value,
        slot: Value,
        panel: tuple[Value, ...],
        start: Value,
        ahead: tuple[Value, Value],
    ) -> None:
        plan, f, scratch = self.plan, self.f, self.scratch
        top, bottom = self._span(tile, plan.height, plan.tiles)
        # With one stretch, no sums outlive their tile, so all tiles use the same few cache lines.
        slot = f.select(self.size(plan.stretches) > 1, slot, 0)
        sums = f.offset(scratch.sums, plan.panel.scalar, slot * plan.tile_height * plan.panel.width)
        rows = f.offset(scratch.rows, "i64", top - self.top)
        left = scratch.left or f.buffers[plan.left.buffer]
        self._prefetch_rows(bottom)
        arguments = left, rows, scratch.depths, *panel, sums, start, *ahead
        is_full = (bottom - top).equals(plan.tile_height)
        with f.when(is_full):
            f.call_routine(routines.tile(plan.panel, plan.tile_height), *arguments)
        if plan.tiles * plan.tile_height != plan.height:
            with f.when(~is_full):
                f.call_routine(routines.tile(plan.panel, plan.tile_height - 1), *arguments)
        with f.when((start + panel[-1]).equals(self.size(plan.length))):
            finish_tile(plan, self.point, sums, (top, bottom), (self.first, self.last))

    def _prefetch_rows(self, top: Value) -> None:
        """Short rows end before the processor has noticed that they are being read."""
        plan, f = self.plan, self.f
        if plan.length not in _SHORT_ROWS or stride(plan.left.index, plan.depth[0]) != 1:
            return
        with f.loop(top - self.top, top - self.top + plan.tile_height) as row:
            start = f.read(self.scratch.rows, row)
            address = f.offset(f.buffers[plan.left.buffer], plan.panel.scalar, start)
            for at in range(0, exact(plan.length) * plan.left.dtype.size, LINE_BYTES):
                f.prefetch(f.offset(address, "i8", at))
