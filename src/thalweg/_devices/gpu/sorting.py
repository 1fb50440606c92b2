"""Stable sorting, and scatters that sort their indices so that only equal ones run in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thalweg._core import kernel
from thalweg._core.kernel import Kernel, Store
from thalweg._core.symbolic import Size, symbols
from thalweg._devices.gpu.arithmetic import register_type
from thalweg._devices.gpu.c_text import Function
from thalweg._devices.gpu.nests import typical
from thalweg._devices.gpu.points import Point, finish

# The first pass sorts runs of this length by counting. Each later one merges pairs of runs.
_FIRST_RUN = 64
_LONG_SCATTER = 96


def sort_turns(length: int) -> list[int]:
    """Twice each pass's number, and 1 more if it writes the spare buffer. The last does not."""
    merges = max((length - 1) // _FIRST_RUN, 0).bit_length()
    return [2 * number + (merges - number) % 2 for number in range(merges + 1)]


def sort_pass(
    f: Function, position: Size, buffers: Sequence[str], rows: Size, length: Size
) -> None:
    """Each thread finds where its own element belongs."""
    keys, order, spare = buffers
    with f.when(f.below(position, rows * length)):
        row, column = f.unflatten(position, [rows, length])
        start, at, count = f.index(row * length), f.index(column), f.index(length)
        source = f"""\
GLOBAL u64* keys = {keys} + {start};
GLOBAL i64* from = (turn & 1 ? {order} : {spare}) + {start};
GLOBAL i64* to = (turn & 1 ? {spare} : {order}) + {start};
if (turn < 2) {{
  const idx first = {at} - {at} % {_FIRST_RUN};
  const u64 key = keys[{at}];
  idx place = first;
  for (idx other = first; other < first + {_FIRST_RUN} && other < {count}; other++)
    place += keys[other] < key || (keys[other] == key && other < {at});
  to[place] = {at};
}} else {{
  const idx run = (idx){_FIRST_RUN // 2} << (turn / 2);
  const idx own = {at} & -run, theirs = own ^ run;
  const u64 key = keys[from[{at}]];
  idx low = theirs, high = theirs + run < {count} ? theirs + run : {count};
  while (low < high) {{
    const idx middle = low + (high - low) / 2;
    const u64 other = keys[from[middle]];
    if (other < key || (other == key && theirs < own)) low = middle + 1; else high = middle;
  }}
  to[(own & ~run) + ({at} - own) + (low - theirs)] = from[{at}];
}}"""
        for line in source.splitlines():
            f.do(line)


def is_long_scatter(code: Kernel) -> bool:
    """Whether points meet in memory exactly when their serial axes give the same offset."""
    if not code.serial or code.reduction or code.fails:
        return False
    first = code.stores[0].target
    if first.offset is None or typical(kernel.volume(code.serial)) < _LONG_SCATTER:
        return False
    targets = [store.target for store in code.stores]
    written = {target.buffer for target in targets}
    if any(load.buffer in written and load not in targets for load in code.loads):
        return False
    for target in targets:
        if target.offset is not first.offset or symbols(target.index) & code.serial:
            return False
    parts = kernel.walk(kernel.children(first))
    used = {symbol for x in parts for index in kernel.indices_of(x) for symbol in symbols(index)}
    return used & set(code.axes) <= code.serial


def scatter_in_order(code: Kernel, origin: Point, position: Size, keys: str, order: str) -> None:
    """The thread at the first of some equal offsets makes all their updates."""
    f = origin.function
    serial = [axis for axis in code.axes if axis in code.serial]
    free = [axis for axis in code.axes if axis not in code.serial]
    count, width = origin.volume(serial), origin.volume(free)
    with f.when(f.below(position, count * width)):
        first, column = f.unflatten(position, [count, width])
        at = f.index(first)
        key = f.let("u64", f"{keys}[{order}[{at}]]")
        with f.when(f"({at} == 0 || {keys}[{order}[{at} - 1]] != {key})", f"{key} != ~(u64)0"):
            low, high = f.variable("idx", f"{at} + 1"), f.variable("idx", f.index(count))
            with f.block(f"while ({low} < {high})"):
                middle = f.let("idx", f"{low} + ({high} - {low}) / 2")
                f.do(f"if ({keys}[{order}[{middle}]] == {key}) {low} = {middle} + 1;")
                f.do(f"else {high} = {middle};")
            (column_point,) = origin.at(free, column)

            def point_at(turn: Size) -> Point:
                return column_point.at(serial, f.axis(f"{order}[{f.index(turn)}]", count))[0]

            _update_in_registers(code, point_at, first, f.axis(low, count + 1))


def _update_in_registers(
    code: Kernel, point_at: Callable[[Size], Point], start: Size, stop: Size
) -> None:
    """Waiting for memory after each update would make a long run many times as slow."""
    first = point_at(start)
    f, targets = first.function, [store.target for store in code.stores]
    totals = [f.variable(register_type(target.dtype), first[target]) for target in targets]
    with f.loop(start, stop, unroll=8) as turn:
        point = point_at(turn)
        for target, total in zip(targets, totals, strict=True):
            point.values[target] = f.variable(register_type(target.dtype), total)
        for total, value in zip(totals, [point[x.value] for x in code.stores], strict=True):
            f.do(f"{total} = {value};")
    first.values |= dict(zip(targets, totals, strict=True))
    finish(Kernel((), tuple(Store(target, target) for target in targets)), [first])
