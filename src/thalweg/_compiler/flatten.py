"""Lays nested regions out as one list of instructions, with every hand-over an explicit copy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from thalweg._compiler.tasks import ControlTask, OpaqueTask, Region, SweepTask, Task
from thalweg._core.program import Buffer
from thalweg._core.symbolic import Size


@dataclass(eq=False)
class Copy:
    source: Buffer
    target: Buffer
    loop_depth: int


@dataclass(eq=False)
class Label:
    """A place to jump to."""


@dataclass(eq=False)
class Goto:
    label: Label
    unless: Buffer | None = None
    goes_back: bool = False
    trips: Size | None = None


Instruction: TypeAlias = Task | OpaqueTask | SweepTask | Copy | Label | Goto


def flatten(region: Region, targets: Sequence[Buffer], depth: int = 0) -> list[Instruction]:
    """The instructions that run `region` and leave its results in `targets`."""
    code: list[Instruction] = []
    for task in region.tasks:
        if isinstance(task, ControlTask):
            code += _loop(task, depth) if task.is_loop else _branch(task, depth)
            continue
        if isinstance(task, Task):
            code += [Copy(source, target, depth) for target, source in task.starts_from.items()]
        code.append(task)
    # A result that is another's target goes through a spare buffer, as in a swap.
    moves = [pair for pair in zip(region.results, targets, strict=False) if pair[0] is not pair[1]]
    overwritten = {target for _, target in moves}
    spares = {source: replace(source) for source, _ in moves if source in overwritten}
    code += [Copy(source, spare, depth) for source, spare in spares.items()]
    return code + [Copy(spares.get(source, source), target, depth) for source, target in moves]


def _loop(task: ControlTask, depth: int) -> list[Instruction]:
    test, body = task.regions
    start, end = Label(), Label()
    return [
        *(Copy(*pair, depth) for pair in zip(task.operands, task.writes, strict=True)),
        start,
        *flatten(test, (), depth + 1),
        Goto(end, unless=test.results[0], trips=task.trips),
        *flatten(body, task.writes, depth + 1),
        Goto(start, goes_back=True),
        end,
    ]


def _branch(task: ControlTask, depth: int) -> list[Instruction]:
    otherwise, end = Label(), Label()
    return [
        Goto(otherwise, unless=task.operands[0]),
        *flatten(task.regions[0], task.writes, depth),
        Goto(end),
        otherwise,
        *flatten(task.regions[1], task.writes, depth),
        end,
    ]
