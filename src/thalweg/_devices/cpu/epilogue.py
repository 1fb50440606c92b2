"""What a product does with a finished tile: the operations fused into it, and its stores."""

from __future__ import annotations

from thalweg._core import kernel
from thalweg._core.symbolic import stride
from thalweg._devices.cpu.llvm_text import Value
from thalweg._devices.cpu.points import Point
from thalweg._devices.cpu.product_plan import ProductPlan

# A short sum leaves little else to do, so a short epilogue is written out for each vector.
_SHORT_SUM = range(129)
_SHORT_EPILOGUE = 24


def finish_tile(
    plan: ProductPlan,
    point: Point,
    sums: Value,
    rows: tuple[Value, Value],
    columns: tuple[Value, Value],
) -> None:
    f, code, shape = point.function, plan.code, plan.panel

    def finish(vector: Point, row: Value) -> None:
        place = (row - rows[0]) * shape.width + (vector.indices[plan.column] - columns[0])
        total = f.load(f.offset(sums, shape.scalar, place), shape.scalar, shape.lanes)
        vector.values[plan.reduction] = total
        _prefetch_next_tile(plan, vector)
        vector.finish(code)

    is_short = plan.length in _SHORT_SUM and len(code.expressions) <= _SHORT_EPILOGUE
    if not (is_short and plan.width % shape.width == 0):
        with f.loop(*rows) as row:
            line = point.unflattened(plan.rows, row)
            for vector in line.vectors(plan.column, shape.lanes, *columns):
                finish(vector, row)
        return
    starts = (columns[0] + at for at in range(0, shape.width, shape.lanes))
    vectors = [point.vector(plan.column, start, shape.lanes) for start in starts]
    for vector in vectors:
        vector.compute_ahead(code, [*plan.rows, *plan.depth])
    with f.loop(*rows) as row:
        for vector in vectors:
            finish(vector.unflattened(plan.rows, row), row)


def _prefetch_next_tile(plan: ProductPlan, vector: Point) -> None:
    """Rows of a tile are too short, and too far apart, for the processor to see a stream."""
    inside = set(kernel.walk([plan.reduction]))
    accesses = [*plan.code.loads, *(store.target for store in plan.code.stores)]
    places = {(x.buffer, x.index): x for x in accesses if x not in inside and not x.offset}
    for access in places.values() if plan.rows else ():
        step = stride(access.index, plan.rows[-1])
        if step not in (None, 0) and stride(access.index, plan.column) == 1:
            vector.prefetch(access, step * plan.tile_height)
