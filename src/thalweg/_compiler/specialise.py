"""Replays a graph's nodes on real shapes, giving a block of primitives.

Shape arithmetic folds away, composites decompose, and each variable becomes a chain of values.
A node that cannot be expressed this way raises `NotStatic`, and the runtime keeps it on the host.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from thalweg._compiler import dense_lists
from thalweg._compiler.blocks import Block, Branch, Builder, Loop, fresh, identity_of
from thalweg._compiler.dense_lists import DenseList, leaves, widened, with_leaves
from thalweg._compiler.preferences import Preferences
from thalweg._compiler.trips import Line, Lines, counted, find_lines
from thalweg._compiler.vendor import hand_over
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import NotStatic
from thalweg._core.graph import Graph, Node, Values
from thalweg._core.inference import results
from thalweg._core.registry import Op, raw
from thalweg._core.sizes import Assumptions
from thalweg._core.symbolic import Symbol
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor, constant_value
from thalweg._ops import control, iteration, lists, state

# Unlike any real size, so that no rule takes a capacity for some other dimension.
_EXAMPLE_CAPACITY = 1_000_000_007


class VariableCell(SymbolicTensor):
    """A variable's handle, with the value that the variable has at this point of the replay."""

    def __init__(self, content: Spec, value: Tensor) -> None:
        super().__init__(Spec(dtypes.resource, (), None, content))
        self.initial = self.value = value


class _Elsewhere(Exception):
    """A device's pattern reaches back to a tensor from before the cluster."""


def _is_opaque(value: Any) -> bool:
    is_variant = isinstance(value, Tensor) and value.dtype is dtypes.variant
    return is_variant and not isinstance(value, DenseList)


def _flat(values: Sequence[Tensor]) -> list[Tensor]:
    return [leaf for value in values for leaf in leaves(value)]


def _replaced(values: Sequence[Tensor], mask: list[bool], new: list[Tensor]) -> list[Tensor]:
    """`values`, with the leaves that `mask` marks taken from `new`."""
    fresh_leaves = iter(new)
    pairs = zip(_flat(values), mask, strict=True)
    mixed = iter([next(fresh_leaves) if is_marked else leaf for leaf, is_marked in pairs])
    return [with_leaves(value, mixed) for value in values]


def _differences(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[bool]:
    pairs = zip(_flat(first), _flat(second), strict=True)
    return [identity_of(one) != identity_of(other) for one, other in pairs]


class _State:
    """What flows through a loop or a branch: its values, then those of its variables."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self.cells = list({id(x): x for x in inputs if isinstance(x, VariableCell)}.values())

    def gather(self, values: Sequence[Tensor]) -> list[Tensor]:
        if any(isinstance(value, VariableCell) for value in values):
            raise NotStatic
        return [*values, *(cell.value for cell in self.cells)]

    def scatter(self, flowing: Sequence[Tensor]) -> list[Tensor]:
        """Sets the variables, and returns the other values."""
        count = len(flowing) - len(self.cells)
        for cell, value in zip(self.cells, flowing[count:], strict=True):
            cell.value = value
        return list(flowing[:count])


class Specialiser(Builder):
    def __init__(
        self,
        device: Preferences,
        assumptions: Assumptions,
        is_here: Callable[[Node], bool],
        *,
        decompose: bool = True,
    ) -> None:
        """`is_here` says whether a node that is being replayed belongs on this device."""
        super().__init__(device.supports)
        self._device, self._is_here = device, is_here
        self.prefers_numpy = device.prefers_numpy
        self.assumptions = assumptions
        self.decompose = decompose
        # By the op that makes the list, so that a loop's body gets the same one on every trial.
        self.capacities: dict[int, Symbol] = {}
        self._rules: dict[Op, Callable[..., Any]] = dense_lists.RULES | {
            lists.empty: self._empty_list,
            state.read: lambda cell, dtype: cell.value,
            state.assign: self._assign,
            control.call: lambda inputs, f: f.replay(inputs),
            control.branch: self._branch,
            control.loop: self._loop,
            iteration.iterate: self._iterate,
        }

    def handles(self, op: Op) -> bool:
        if op.kind == "composite" and not self.decompose:
            return op is raw.Const
        is_decomposed = op.decomposition_rule is not None and not self.prefers_numpy
        return op.kind != "host" or op in self._rules or is_decomposed

    def substitute(self, node: Node, values: Values) -> Sequence[Tensor] | None:
        if not self._is_here(node):
            raise NotStatic

        def value_of(tensor: Tensor) -> Tensor:
            if id(tensor) not in values:
                raise _Elsewhere
            return values[id(tensor)]

        try:
            return self._device.rewrite(node, value_of)
        except _Elsewhere:
            return None

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op is not raw._Check and not self.handles(op):
            raise NotStatic
        if op in dense_lists.RULES and any(map(_is_opaque, inputs)):
            raise NotStatic
        if op in self._rules:
            return results(op, self._rules[op](*op.group(op.resolve(inputs)), **attrs))
        if (output := hand_over(self, self._device, op, inputs, attrs)) is not None:
            return [output]
        if op.decomposition_rule is not None:
            op.check_types(inputs)
            return results(op, op.decomposition_rule(*op.group(op.resolve(inputs)), **attrs))
        return super().execute(op, inputs, attrs)

    def _empty_list(self, *, element: Spec) -> Tensor:
        if id(element) not in self.capacities:
            example = _EXAMPLE_CAPACITY + len(self.capacities)
            self.capacities[id(element)] = self.assumptions.new_size(example)
        return DenseList(element, convert(0), self.capacities[id(element)])

    def _assign(self, cell: VariableCell, value: Tensor) -> None:
        state.check_assignment(cell, value)
        # A variable that changes its shape needs new storage, which only the host can give it.
        cell.value = widened(value, cell.value)
        self._require_support([value])

    def _require_support(self, tensors: Sequence[Tensor]) -> None:
        if not all(self.supports(tensor.dtype) for tensor in tensors):
            raise NotStatic

    def _branch(self, condition: Tensor, inputs: list[Tensor], **graphs: Graph) -> list[Tensor]:
        condition = raw.Reshape(condition, ())
        if constant_value(condition) is not None:
            return graphs["then_branch" if condition._value else "else_branch"].replay(inputs)
        flow = _State(inputs)
        before = flow.gather([])
        blocks, ends = (Block(), Block()), []
        for block, name in zip(blocks, ("then_branch", "else_branch"), strict=True):
            flow.scatter(before)
            with self.nested(block):
                ends.append(flow.gather(graphs[name].replay(inputs)))
        for side, block in enumerate(blocks):
            with self.nested(block):
                ends[side] = list(map(widened, ends[side], ends[1 - side]))
        varies = _differences(*ends)
        for block, end in zip(blocks, ends, strict=True):
            block.results = list(compress(_flat(end), varies))
        outputs = list(map(fresh, blocks[0].results))
        self._require_support(outputs)
        self.append(Branch([condition], blocks, outputs))
        return flow.scatter(_replaced(ends[0], varies, outputs))

    def _loop(self, inputs: list[Tensor], *, cond: Graph, body: Graph) -> list[Tensor]:
        moves = [new is not old for new, old in zip(body.outputs, body.inputs, strict=False)]
        return self._cycle(inputs, moves, lambda values: cond.replay(values)[0], body.replay)

    def _iterate(
        self, values: list[Tensor], *, test: iteration.Test, step: iteration.Step, length: int
    ) -> list[Tensor]:
        return self._cycle(values, [True] * length, lambda xs: test(*xs), lambda xs: step(*xs))

    def _cycle(
        self, inputs: list[Tensor], moves: list[bool], cond: iteration.Test, body: iteration.Step
    ) -> list[Tensor]:
        """Tries the body until it is clear which values change, and how lists are laid out."""
        count = len(moves)
        flow, fixed = _State(inputs), inputs[count:]
        start = flow.gather(inputs[:count])
        # Assuming that plain loop variables change spares a trial.
        changes = [
            at < count and value.dtype is not dtypes.variant and moves[at]
            for at, value in enumerate(start)
        ]
        varies = self._per_leaf(start, changes)
        while True:
            parameters = list(map(fresh, compress(_flat(start), varies)))
            during = _replaced(start, varies, parameters)
            arguments = flow.scatter(during) + fixed
            with self.nested() as test:
                test.results = [raw.Reshape(cond(arguments), ())]
            if any(_differences(flow.gather([]), during[count:])):
                raise NotStatic
            with self.nested() as step:
                end = list(map(widened, flow.gather(body(arguments)), during))
            # A list's first leaf is its size.
            firsts = ([leaves(value)[0] for value in values] for values in (start, during, end))
            lines = find_lines(self.producers, *firsts)
            trips = counted(lines, test.results[0])
            if trips is not None and any(map(self._is_filled, start, end)):
                pairs = zip(start, map(self._is_filled, start, end), strict=True)
                start = [x.changed(capacity=trips) if is_filled else x for x, is_filled in pairs]  # type: ignore[attr-defined]
                continue
            wider = list(map(widened, start, end))
            if any(new is not old for new, old in zip(wider, start, strict=True)):
                start, varies = wider, self._after_widening(start, wider, varies, during, end)
                continue
            moved = [old or new for old, new in zip(varies, _differences(during, end), strict=True)]
            if moved == varies:
                break
            varies = moved
        step.results = list(compress(_flat(end), varies))
        outputs = list(map(fresh, parameters))
        self._require_support(outputs)
        operands = list(compress(_flat(start), varies))
        self.append(Loop(operands, parameters, (test, step), outputs, trips))
        finals = list(outputs)
        for at, parameter in enumerate(parameters):
            if trips is not None and id(parameter) in lines.given:
                finals[at] = convert(lines.given[id(parameter)].at(trips), parameter.dtype)
        return flow.scatter(_replaced(start, varies, finals))

    def _is_filled(self, before: Tensor, after: Tensor) -> bool:
        """Whether a trip pushes one element onto a new list, which then needs room for no more."""
        if not (isinstance(before, DenseList) and before.grows and before.items is None):
            return False
        first_size = Lines(self.producers, {}).of
        return (first_size(before.size), first_size(leaves(after)[0])) == (Line(0, 0), Line(1, 0))

    @staticmethod
    def _per_leaf(values: Sequence[Tensor], marks: Sequence[bool]) -> list[bool]:
        return [mark for value, mark in zip(values, marks, strict=True) for _ in leaves(value)]

    @staticmethod
    def _after_widening(
        start: list[Tensor],
        wider: list[Tensor],
        varies: list[bool],
        during: list[Tensor],
        end: list[Tensor],
    ) -> list[bool]:
        """Widening adds leaves after a list's own. They vary, as do those that just changed."""
        marks, old_marks = [], iter(varies)
        for old, new, before, after in zip(start, wider, during, end, strict=True):
            for one, other in zip(leaves(before), leaves(after), strict=False):
                marks.append(next(old_marks) or identity_of(one) != identity_of(other))
            marks += [True] * (len(leaves(new)) - len(leaves(old)))
        return marks
