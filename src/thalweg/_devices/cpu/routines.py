"""The inner loops that all products share. Each is compiled once, and called from many kernels.

A panel is a stretch of depth by one tile's width of columns, row after row.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from thalweg._devices.cpu.llvm_text import Function, Value, Variable

_ROWS_AHEAD = 6


class Panel(NamedTuple):
    scalar: str
    lanes: int
    vectors: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def __str__(self) -> str:
        return f"{self.vectors}x{self.lanes}_{self.scalar}"


@cache
def tile(shape: Panel, height: int) -> Function:
    """Adds `left[rows[i] + depths[k]] * panel[k * step + j]` to `sums[i][j]`, for each k < count.

    The sums start from 0 if `start` is 0. Each k also prefetches the byte at `ahead + k * stride`.
    """
    kinds = ["ptr", "ptr", "ptr", "ptr", "i64", "i64", "ptr", "i64", "ptr", "i64"]
    f = Function(f"tile_{height}x{shape}", "void", kinds)
    left, rows, depths, panel, step, count, sums, start, ahead, stride = f.arguments
    scalar, lanes = shape.scalar, shape.lanes
    starts = [f.offset(left, scalar, f.read(rows, row)) for row in range(height)]
    homes = [f.offset(sums, scalar, at) for at in range(0, height * shape.width, lanes)]
    totals = [Variable(f.constant(0, scalar, lanes)) for _ in homes]
    with f.when(start > 0):
        for total, home in zip(totals, homes, strict=True):
            total.set(f.load(home, scalar, lanes))
    with f.loop(0, count) as k:
        f.prefetch(f.offset(ahead, "i8", k * stride))
        line = f.offset(panel, scalar, k * step)
        rights = [
            f.load(f.offset(line, scalar, at), scalar, lanes) for at in range(0, shape.width, lanes)
        ]
        depth, remaining = f.read(depths, k), iter(totals)
        for row in starts:
            factor = f.splat(f.read(row, depth, scalar), lanes)
            for right, total in zip(rights, remaining, strict=False):
                total.set(f.multiply_add(factor, right, total.get()))
    for total, home in zip(totals, homes, strict=True):
        f.store(home, total.get())
    f.close()
    return f


@cache
def pack_rows(shape: Panel) -> Function:
    """Copies `source[k * step + j]` to `panel[k][j]`, for each k < count and j < columns."""
    f = Function(f"pack_rows_{shape}", "void", ["ptr", "i64", "i64", "ptr", "i64"])
    source, step, count, panel, columns = f.arguments

    def copy(is_masked: bool) -> None:
        with f.loop(0, count) as k:
            for at in range(0, shape.width, shape.lanes):
                places = f.vector(range(at, at + shape.lanes), "i32")
                mask = places < columns.convert("trunc", "i32") if is_masked else None
                address = f.offset(source, shape.scalar, k * step + at)
                values = f.load(address, shape.scalar, shape.lanes, mask)
                f.store(f.offset(panel, shape.scalar, k * shape.width + at), values)

    with f.when(columns < shape.width):
        copy(is_masked=True)
        f.finish()
    copy(is_masked=False)
    f.close()
    return f


@cache
def copy_rows(scalar: str, lanes: int) -> Function:
    """Copies `source[k * step + j]` to `target[k * line + j]`, for each k < count and j < length.

    It writes whole vectors.
    """
    f = Function(f"copy_rows_{lanes}_{scalar}", "void", ["ptr", "i64", "i64", "ptr", "i64", "i64"])
    source, step, count, target, length, line = f.arguments
    with f.loop(0, count) as k, f.loop(0, length, lanes) as j:
        f.prefetch(f.offset(source, scalar, (k + _ROWS_AHEAD) * step + j))
        mask = f.vector(range(lanes), "i32") < (length - j).convert("trunc", "i32")
        values = f.load(f.offset(source, scalar, k * step + j), scalar, lanes, mask)
        f.store(f.offset(target, scalar, k * line + j), values)
    f.close()
    return f


@cache
def pack_columns(shape: Panel) -> Function:
    """Copies `source[k * step + columns[j]]` to `panel[k][j]`, for each k < count.

    With a step of 1, squares are transposed in registers.
    """
    f = Function(f"pack_columns_{shape}", "void", ["ptr", "i64", "i64", "ptr", "ptr"])
    source, step, count, panel, columns = f.arguments
    scalar, lanes = shape.scalar, shape.lanes
    squared = f.select(step.equals(1), count & -lanes, 0)
    with f.loop(0, shape.width, lanes) as first:
        with f.loop(0, squared, lanes) as k:
            offsets = [f.read(columns, first + j) + k for j in range(lanes)]
            square = [f.load(f.offset(source, scalar, at), scalar, lanes) for at in offsets]
            corner = f.offset(panel, scalar, k * shape.width + first)
            for below, row in enumerate(_transposed(f, square)):
                f.store(f.offset(corner, scalar, below * shape.width), row)
        with f.loop(squared, count) as k:
            places = f.load(f.offset(columns, "i64", first), "i64", lanes) + k * step
            values = f.load(f.offset(source, scalar, places), scalar, lanes)
            f.store(f.offset(panel, scalar, k * shape.width + first), values)
    f.close()
    return f


def _transposed(f: Function, rows: list[Value]) -> list[Value]:
    """Swaps the off-diagonal blocks of ever smaller squares."""
    size = len(rows)
    block = size // 2
    while block:
        upper = [at + size - block if at & block else at for at in range(size)]
        lower = [at + size if at & block else at + block for at in range(size)]
        rows = [
            f.shuffle(rows[at - block], lower, row)
            if at & block
            else f.shuffle(row, upper, rows[at + block])
            for at, row in enumerate(rows)
        ]
        block //= 2
    return rows
