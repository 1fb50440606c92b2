"""Removes steps whose results nothing needs, and values that a loop carries for nothing."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

from thalweg._compiler.blocks import AnyStep, Block, Loop, Step, has_checks


def prune(block: Block) -> Block:
    live = set(map(id, block.results))
    _mark(block, live)
    return _swept(block, live, [True] * len(block.results))


def _is_needed(step: AnyStep, live: set[int]) -> bool:
    return not live.isdisjoint(map(id, step.outputs)) or has_checks(Block([step]))


def _carried(step: AnyStep, live: set[int]) -> list[bool]:
    inside = step.parameters if isinstance(step, Loop) else step.outputs
    return [id(a) in live or id(b) in live for a, b in zip(step.outputs, inside, strict=True)]


def _mark(block: Block, live: set[int]) -> None:
    for step in reversed(block.steps):
        if not _is_needed(step, live):
            continue
        if isinstance(step, Loop):
            test, body = step.blocks
            live.add(id(test.results[0]))
            _mark(test, live)
            kept = None
            while kept != _carried(step, live):
                kept = _carried(step, live)
                live.update(map(id, compress(body.results, kept)))
                _mark(body, live)
            live.update(map(id, compress(step.operands, _carried(step, live))))
            continue
        live.update(map(id, step.operands))
        for inner in step.blocks:
            live.update(map(id, compress(inner.results, _carried(step, live))))
            _mark(inner, live)


def _swept(block: Block, live: set[int], kept_results: list[bool]) -> Block:
    steps: list[AnyStep] = []
    for step in block.steps:
        if not _is_needed(step, live):
            continue
        if isinstance(step, Step):
            steps.append(step)
            continue
        kept = _carried(step, live)
        first, second = step.blocks
        blocks = (
            _swept(first, live, [True] if isinstance(step, Loop) else kept),
            _swept(second, live, kept),
        )
        step = replace(step, blocks=blocks, outputs=list(compress(step.outputs, kept)))
        if isinstance(step, Loop):
            step.operands = list(compress(step.operands, kept))
            step.parameters = list(compress(step.parameters, kept))
        steps.append(step)
    return Block(steps, list(compress(block.results, kept_results)))
