"""Moves work out of a loop with a known number of trips, to be done for all trips at once.

In a recurrent layer, the product with the input moves before the loop, and the products that sum
the weights' gradients move after it. One counter replaces all others, and most checks go.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._compiler.blocks import Block, Branch, Loop, Step, all_steps, fresh, has_checks
from thalweg._compiler.forms import blank
from thalweg._compiler.simplify import Simplifier
from thalweg._compiler.trips import Line, Lines, find_lines
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType
from thalweg._core.registry import Op, raw
from thalweg._core.sizes import example, product
from thalweg._core.symbolic import Size, bounds
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.casting import cast
from thalweg._ops.reduction import reduced_axes

# The label of the axis of trips. No equation can use it.
_TRIP = "\N{SCRIPT SMALL L}"
# A hoisted product's result is at most this many times as large as its sequence.
_MAX_GROWTH = 16


def _size(tensor: Tensor) -> int:
    return example(product(dims(tensor)))


def _added(start: Tensor, total: Callable[[], Tensor]) -> Tensor:
    return start + total()


class _Counted:
    """The loop being rewritten."""

    def __init__(self, trips: Size, producers: dict[int, Step]) -> None:
        self.trips = trips
        self.counter = fresh(convert(0))
        self.lines = Lines(producers, {id(self.counter): Line(0, 1)})
        self.body = Block()
        # For each carried value: its start, its parameter, its next value and its output.
        self.carried: list[list[Tensor]] = []

    def covers(self, index: Tensor, stack: Tensor) -> bool:
        """Whether the trips visit each row of `stack` once."""
        orders = (Line(0, 1), Line(self.trips - 1, -1))
        return dims(stack)[0] == self.trips and self.lines.of(index) in orders

    def value(self, line: Line, dtype: DType) -> Tensor:
        counter: Any = cast(self.counter, dtype)
        if line == Line(0, 1) or not line.slope:
            return counter if line.slope else convert(line.start, dtype)
        return line.start - counter if line.slope == -1 else counter * line.slope + line.start


class _Sequencer(Simplifier):
    def __init__(self, supports: Callable[[DType], bool]) -> None:
        super().__init__(supports)
        self._loops: dict[Block, _Counted] = {}
        self._numbers = itertools.count()
        self._is_tidying = False
        # Stacks of counters that earlier loops saved, with their values by row.
        self._saved_counters: dict[int, Line] = {}

    def _is_invariant(self, tensor: Tensor) -> bool:
        return self.homes.get(id(tensor)) is not self.blocks[-1]

    def _made_by(self, tensor: Tensor, op: Op) -> Step | None:
        step = self.producers.get(id(tensor))
        return step if step and step.op is op and not self._is_invariant(tensor) else None

    def _row_of(self, loop: _Counted, tensor: Tensor) -> tuple[Tensor, Tensor] | None:
        """The sequence from before the loop of which `tensor` is a row, and its index."""
        step = self._made_by(tensor, raw.GatherV2)
        if step is None or step.inputs[2] != 0 or not self._is_invariant(step.operands[0]):
            return None
        stack, index = step.operands
        return (stack, index) if loop.covers(index, stack) else None

    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        loop = self._loops.get(self.blocks[-1])
        result = None
        if loop is not None and op is raw._Contract:
            result = self._hoisted(loop, *inputs, **attrs)
        elif loop is not None and op is raw.GatherV2 and id(inputs[0]) in self._saved_counters:
            result = self._recounted(loop, *inputs[:2])
        elif loop is not None and op in (raw.Less, raw.LessEqual):
            result = self._decided(loop, op, *inputs)
        elif loop is not None and op in (raw.AddV2, raw.Sub) and not self._is_tidying:
            result = self._tidied(loop, op, *inputs)
        return super().emit(op, inputs, attrs) if result is None else result

    def _recounted(self, loop: _Counted, stack: Tensor, index: Tensor) -> Tensor | None:
        rows = loop.lines.of(index)
        if rows is None or not loop.covers(index, stack):
            return None
        return loop.value(self._saved_counters[id(stack)].after(rows), stack.dtype)

    def _tidied(self, loop: _Counted, op: Op, x: Tensor, y: Tensor) -> Tensor | None:
        """Equal counters are computed alike, and so only once."""
        line = loop.lines.combined(x, y, 1 if op is raw.AddV2 else -1)
        if line is None or abs(line.slope) != 1:
            return None
        self._is_tidying = True
        try:
            return loop.value(line, x.dtype)
        finally:
            self._is_tidying = False

    def _decided(self, loop: _Counted, op: Op, x: Tensor, y: Tensor) -> Tensor | None:
        gap = loop.lines.combined(y, x, -1)
        sides = [loop.lines.of(x), loop.lines.of(y)]
        if gap is None or any(side and abs(example(side.start)) >= 2**30 for side in sides):
            return None
        least = min(bounds(gap.at(trip))[0] for trip in (0, loop.trips - 1))
        return convert(True) if least >= int(op is raw.Less) else None

    def _hoisted(self, loop: _Counted, a: Tensor, b: Tensor, **labels: str) -> Tensor | None:
        row = self._row_of(loop, a)
        if row is None or not self._is_invariant(b) or _TRIP in labels["left"]:
            return None
        size = dict(zip(labels["left"] + labels["right"], dims(a) + dims(b), strict=True))
        if example(product(size[label] for label in labels["result"])) > _MAX_GROWTH * _size(a):
            return None
        longer = {name: _TRIP + labels[name] for name in ("left", "result")}
        products = super().emit(raw._Contract, [row[0], b], labels | longer)
        return self.emit(raw.GatherV2, [products, row[1], 0], {"batch_dims": 0})

    def rewrite_control(self, step: Branch | Loop) -> None:
        # The loop gets a new test, so the old one must have no checks to lose.
        if not isinstance(step, Loop) or step.trips in (None, 0, 1) or has_checks(step.blocks[0]):
            return super().rewrite_control(step)
        assert step.trips is not None
        loop, test = _Counted(step.trips, self.producers), Block()
        self._loops[loop.body] = loop
        self.loop_blocks.add(loop.body)
        self.homes.update((id(x), loop.body) for x in (loop.counter, *step.parameters))
        old_body = step.blocks[1]
        starts = list(map(self.successor, step.operands))
        producers = {
            id(s.outputs[0]): s for s in old_body.steps if isinstance(s, Step) and s.outputs
        }
        lines = find_lines(producers, starts, step.parameters, old_body.results).given
        with self.nested(loop.body):
            for parameter in step.parameters:
                if id(parameter) in lines:
                    self.new[id(parameter)] = loop.value(lines[id(parameter)], parameter.dtype)
            self.rewrite(old_body)
            columns = starts, step.parameters, loop.body.results, step.outputs
            loop.carried = list(map(list, zip(*columns, strict=True)))
            afterwards = self._restructure(loop)
            loop.carried.append([convert(0), loop.counter, loop.counter + 1, fresh(loop.counter)])
        self.homes[id(loop.counter)] = test
        with self.nested(test):
            test.results = [loop.counter < convert(loop.trips, dtypes.int32)]
        starts, parameters, loop.body.results, outputs = map(list, zip(*loop.carried, strict=True))
        self.append(Loop(starts, parameters, (test, loop.body), outputs, loop.trips))
        for output, finish in afterwards:
            self.new[id(output)] = finish()

    def _restructure(self, loop: _Counted) -> list[tuple[Tensor, Callable[[], Tensor]]]:
        """Gives the outputs that are now computed after the loop, and how."""
        blocks = [loop.body, *(inner for step in all_steps(loop.body) for inner in step.blocks)]
        uses = Counter(id(x) for step in all_steps(loop.body) for x in step.operands)
        uses.update(id(x) for block in blocks for x in block.results)
        stacks: dict[tuple[int, int], Tensor] = {}
        sums = []
        afterwards: list[tuple[Tensor, Callable[[], Tensor]]] = []
        for entry in list(loop.carried):
            start, parameter, end, output = entry
            step = self.producers.get(id(end))
            if step is None or uses[id(parameter)] != 1 or uses[id(end)] != 1:
                continue
            if step.op is raw._Scatter and step.operands[0] is parameter:
                _, index, row = step.operands
                if step.attrs == {"axis": 0, "combine": None} and loop.covers(index, parameter):
                    entry[0] = self._blank(dims(start), start.dtype)
                    if (line := loop.lines.of(row)) and (order := loop.lines.of(index)):
                        # Either order of the rows is its own inverse.
                        self._saved_counters[id(output)] = line.after(order)
                    found = self._row_of(loop, row)
                    if found is not None and found[1] is index:
                        afterwards.append((output, partial(raw.Identity, found[0])))
            elif step.op is raw.AddV2 and any(x is parameter for x in step.operands):
                term = next(x for x in step.operands if x is not parameter)
                if uses[id(term)] == 1 and dims(term) == dims(parameter):
                    sums.append((start, term, output))
        for op, sink in ((raw._Contract, self._sunk_product), (raw.Sum, self._sunk_sum)):
            for start, term, output in sums:
                step = self._made_by(term, op)
                total = step and sink(loop, step, stacks)
                if total:
                    afterwards.append((output, partial(_added, start, total)))
        return afterwards

    def _blank(self, shape: tuple[Size, ...], dtype: DType) -> Tensor:
        """Rows that the loop is sure to write need no first value."""
        return blank(shape=shape, dtype=dtype, number=next(self._numbers))

    def _stack(
        self, loop: _Counted, row: Tensor, index: Tensor, stacks: dict[tuple[int, int], Tensor]
    ) -> Tensor:
        """A tensor that, after the loop, holds each trip's `row` at `index`."""
        found = self._row_of(loop, row)
        if found is not None and found[1] is index:
            return found[0]
        if (id(row), id(index)) not in stacks:
            start = self._blank((loop.trips, *dims(row)), row.dtype)
            parameter = fresh(start)
            self.homes[id(parameter)] = loop.body
            stacks[id(row), id(index)] = fresh(start)
            end = raw._Scatter(parameter, index, row, axis=0, combine=None)
            loop.carried.append([start, parameter, end, stacks[id(row), id(index)]])
        return stacks[id(row), id(index)]

    def _sunk_product(
        self, loop: _Counted, step: Step, stacks: dict[tuple[int, int], Tensor]
    ) -> Callable[[], Tensor] | None:
        """Keeping the factors must take less memory traffic than adding up their products."""
        is_shallow = sum(map(_size, step.operands)) <= 2 * _size(step.outputs[0])
        if not is_shallow or _TRIP in step.attrs["left"] + step.attrs["right"]:
            return None
        rows = [found for x in step.operands if (found := self._row_of(loop, x))]
        index = rows[0][1] if rows else loop.counter
        factors = [self._stack(loop, x, index, stacks) for x in step.operands]
        longer = {name: _TRIP + step.attrs[name] for name in ("left", "right")}
        return lambda: raw._Contract(*factors, **step.attrs | longer)

    def _sunk_sum(
        self, loop: _Counted, step: Step, stacks: dict[tuple[int, int], Tensor]
    ) -> Callable[[], Tensor] | None:
        """Only a sum over what is being kept anyway."""
        (row,) = step.operands
        stack = next((x for (key, _), x in stacks.items() if key == id(row)), None)
        if stack is None:
            return None
        axes = [0, *(axis + 1 for axis in reduced_axes(step.inputs[1], len(dims(row))))]
        return lambda: raw.Reshape(raw.Sum(stack, axes), dims(step.outputs[0]))


def sequence(block: Block, supports: Callable[[DType], bool]) -> Block:
    return _Sequencer(supports).rewritten(block)
