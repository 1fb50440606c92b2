"""Makes kernels address a program's arguments and results in the form that the device chose."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from thalweg._compiler.flatten import Copy, Instruction
from thalweg._compiler.tasks import OpaqueTask
from thalweg._core import kernel
from thalweg._core.kernel import Expr, Kernel, Load
from thalweg._core.program import Buffer
from thalweg._core.tiles import Tiles


class _Position:
    """An index that comes from data, with the arithmetic of one that does not."""

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    def _with(self, op: str, other: Any) -> _Position:
        operand = other.expr if isinstance(other, _Position) else kernel.index_value(other)
        return _Position(kernel.compute(op, self.expr, operand))

    def __add__(self, other: Any) -> _Position:
        return self if other == 0 else self._with("AddV2", other)

    def __mul__(self, other: Any) -> _Position:
        return self if other == 1 else self._with("Mul", other)

    def __floordiv__(self, other: Any) -> _Position:
        return self if other == 1 else self._with("FloorDiv", other)

    def __mod__(self, other: Any) -> _Position:
        return self._with("FloorMod", other)


def in_tiles(code: Kernel, tiles: Mapping[Buffer, tuple[Tiles, Buffer]]) -> Kernel:
    """`tiles` has, for each tiled buffer, its form and the buffer whose shape that applies to."""

    def change(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or expr.buffer not in tiles:
            return expr
        form, home = tiles[expr.buffer]
        if expr.offset is None:
            index = kernel.unflatten(expr.index, home.dims)
            return replace(expr, index=form.position(index, home.dims))
        rest = _Position(expr.offset) + expr.index
        places: list[_Position] = []
        for size in reversed(home.dims):
            places.insert(0, rest % size)
            rest //= size
        return replace(expr, index=0, offset=form.position(places, home.dims).expr)

    return code.rewritten(change)


def with_plain_operands(
    code: Sequence[Instruction], tiled: Collection[Buffer]
) -> list[Instruction]:
    """An opaque kernel reads a row-major copy of a tiled buffer."""
    result: list[Instruction] = []
    for instruction in code:
        if isinstance(instruction, OpaqueTask):
            copies = {buffer: replace(buffer) for buffer in instruction.reads if buffer in tiled}
            result += [Copy(source, target, 0) for source, target in copies.items()]
            instruction = replace(instruction, reads=[copies.get(b, b) for b in instruction.reads])
        result.append(instruction)
    return result
