"""Rewrites a block by small rules, shares equal steps, and hoists steps out of loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from thalweg._compiler.blocks import (
    AnyStep,
    Block,
    Branch,
    Builder,
    Loop,
    Step,
    identity_of,
    reserve,
)
from thalweg._compiler.rules import RULES
from thalweg._core.context import attributed_to, entered
from thalweg._core.dtypes import DType
from thalweg._core.registry import Op, raw
from thalweg._core.tensor import Tensor


class Simplifier(Builder):
    """Other passes that rewrite steps extend this one, so that what they emit is simplified."""

    def __init__(self, supports: Callable[[DType], bool]) -> None:
        super().__init__(supports)
        self.new: dict[int, Tensor] = {}
        self.homes: dict[int, Block] = {}
        self.loop_blocks: set[Block] = set()
        self.seen: dict[Any, tuple[Block, Step]] = {}

    def rewritten(self, block: Block) -> Block:
        with entered(self):
            self.rewrite(block)
        return self.blocks[0]

    def rewrite(self, old: Block) -> None:
        """Rebuilds `old` in the current block."""
        for step in old.steps:
            if not isinstance(step, Step):
                self.rewrite_control(step)
            elif step.op is raw._Check:
                self.check(self.successor(step.inputs[0]))
            else:
                inputs = list(map(self.successor, step.inputs))
                with attributed_to(step.source):
                    self.new[id(step.outputs[0])] = self.emit(step.op, inputs, step.attrs)
        self.blocks[-1].results = list(map(self.successor, old.results))

    def successor(self, value: Any) -> Any:
        return self.new.get(id(value), value)

    def rewrite_control(self, step: Branch | Loop) -> None:
        blocks = (Block(), Block())
        for old, new in zip(step.blocks, blocks, strict=True):
            if isinstance(step, Loop):
                self.loop_blocks.add(new)
                self.homes.update((id(parameter), new) for parameter in step.parameters)
            with self.nested(new):
                self.rewrite(old)
        operands = list(map(self.successor, step.operands))
        self.append(replace(step, operands=operands, blocks=blocks))

    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        for rule in RULES.get(op, ()):
            simpler = rule(self.producers, op, *op.group(inputs), **attrs)
            if simpler is not None:
                return simpler
        earlier = self._earlier(op, inputs, attrs)
        return super().emit(op, inputs, attrs) if earlier is None else earlier.outputs[0]

    def _earlier(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Step | None:
        block, step = self.seen.get(_key(op, inputs, attrs), (None, None))
        return step if block in self.blocks else None

    def append(self, step: AnyStep) -> None:
        home = self.blocks[-1]
        if isinstance(step, Step):
            if self._earlier(step.op, step.inputs, step.attrs) is not None:
                return
            if step.op not in (raw._Check, reserve):
                home = self._outermost_home(step)
            self.seen[_key(step.op, step.inputs, step.attrs)] = home, step
        home.steps.append(step)
        self.homes.update((id(output), home) for output in step.outputs)

    def _outermost_home(self, step: Step) -> Block:
        """A step leaves each loop that none of its operands depend on. It never leaves a branch."""
        needed = {self.homes.get(id(operand)) for operand in step.operands}
        stays = (b for b in reversed(self.blocks) if b in needed or b not in self.loop_blocks)
        return next(stays)


def _key(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
    identities = (identity_of(x) if isinstance(x, Tensor) else x for x in inputs)
    return op, *identities, *sorted(attrs.items())


def simplify(block: Block, supports: Callable[[DType], bool]) -> Block:
    return Simplifier(supports).rewritten(block)
