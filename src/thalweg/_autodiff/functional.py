"""Gradients of calls, branches and loops.

Under a tape, such an op is replaced by one that also returns what its gradient will need. Each
further tape repeats this on the replacement, so that the saved values have gradients too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from thalweg._autodiff.linearize import Linearization
from thalweg._autodiff.tape import Gradient, Tape, is_differentiable, or_zeros, zero_gradient
from thalweg._core import dtypes
from thalweg._core.context import entered, state
from thalweg._core.convert import convert
from thalweg._core.graph import Graph, writes_state
from thalweg._core.registry import Call, Op, apply, raw
from thalweg._core.tensor import Tensor, spec_of
from thalweg._ops import control, lists
from thalweg._ops.state import value_of

Tensors = Sequence[Tensor]
# From all the replacement's outputs and the gradients of the original's, those of its inputs.
Backward = Callable[[Tensors, Sequence[Gradient]], Sequence[Gradient]]


class _Split(NamedTuple):
    inputs: Tensors
    attrs: dict[str, Any]
    backward: Backward


def _seeds(mask: Sequence[bool], gradients: Sequence[Gradient], outputs: Tensors) -> list[Tensor]:
    return or_zeros(list(compress(gradients, mask)), list(compress(outputs, mask)))


def _empty_stack(like: Tensor) -> Tensor:
    return lists.empty(element=spec_of(like))


def _split_call(inputs: Tensors, needs: list[bool], *, f: Graph) -> _Split:
    key = ("linearization", *needs)
    if key not in f.derived:
        f.derived[key] = Linearization(f, needs, keep_slices=True)
    parts: Linearization = f.derived[key]

    def backward(outputs: Tensors, gradients: Sequence[Gradient]) -> list[Gradient]:
        seeds = _seeds(parts.seeded, gradients, outputs)
        saved = outputs[len(f.outputs) : len(parts.forward.outputs)]
        return parts.pull_back(lambda graph, xs: control.call(xs, f=graph), seeds, inputs, saved)

    return _Split(inputs, {"f": parts.forward}, backward)


def _split_branch(inputs: Tensors, needs: list[bool], **graphs: Graph) -> _Split:
    """Each saved value comes out in a list, which the other branch leaves empty."""
    condition, *arguments = inputs
    both = [Linearization(graphs[name], needs[1:]) for name in ("then_branch", "else_branch")]
    count = len(graphs["then_branch"].outputs)
    connected = [any(pair) for pair in zip(both[0].connected, both[1].connected, strict=True)]

    def forward_branch(taken: Linearization) -> Tensors:
        outputs = taken.forward.replay(arguments)
        stacks = []
        for parts in both:
            for at, like in enumerate(parts.saved, count):
                stack = _empty_stack(like)
                stacks.append(lists.push(stack, outputs[at]) if parts is taken else stack)
        return outputs[:count] + stacks

    def backward(outputs: Tensors, gradients: Sequence[Gradient]) -> list[Gradient]:
        seeds = _seeds(both[0].seeded, gradients, outputs)

        def backward_branch(taken: Linearization) -> Tensors:
            start = count if taken is both[0] else count + len(both[0].saved)
            saved = [lists.pop(stack)[1] for stack in outputs[start : start + len(taken.saved)]]
            found = taken.pull_back(Graph.replay, seeds, arguments, saved)
            return _seeds(connected, found, arguments)

        found = iter(apply(control.branch, *either_of(backward_branch)))
        return [None, *(next(found) if is_connected else None for is_connected in connected)]

    def either_of(body: Callable[[Linearization], Tensors]) -> tuple[Tensors, dict[str, Graph]]:
        traced = [Graph.trace(parts.forward.name, partial(body, parts), []) for parts in both]
        return control.branch_arguments(condition, *traced)

    return _Split(*either_of(forward_branch), backward)


def _split_loop(inputs: Tensors, needs: list[bool], *, cond: Graph, body: Graph) -> _Split:
    """The loop also counts its trips, and pushes each saved value onto a stack."""
    count = len(body.outputs)
    specs = [spec_of(tensor) for tensor in body.inputs[:count]]
    fixed = list(inputs[count:])
    carries = [is_differentiable(tensor) for tensor in body.inputs[:count]]
    parts = Linearization(
        body, carries + needs[count:], passed_from=count, hoist_reads=not cond.has_effects
    )
    reads = {key: value_of(inputs[at]) for key, at in parts.reads.items()}
    extras = [convert(0), *map(_empty_stack, parts.saved)]

    def forward_body(*carried: Tensor) -> Tensors:
        outputs = parts.forward.replay([*carried[:count], *fixed])
        stacks = map(lists.push, carried[count + 1 :], outputs[count:])
        return [*outputs[:count], carried[count] + 1, *stacks]

    def backward(outputs: Tensors, gradients: Sequence[Gradient]) -> list[Gradient]:
        seeds = _seeds(carries, gradients, outputs)
        totals = [zero_gradient(x) for x in compress(fixed, parts.connected[count:])]
        trips_at = len(seeds) + len(totals)

        def backward_body(*carried: Tensor) -> Tensors:
            popped = [lists.pop(stack) for stack in carried[trips_at + 1 :]]
            saved = [value for _, value in popped]
            found = parts.pull_back(Graph.replay, carried[: len(seeds)], inputs, saved, reads)
            earlier = [g for g in found if g is not None]
            sums = [raw.AddN([carried[at], earlier[at]]) for at in range(len(seeds), trips_at)]
            stacks = [stack for stack, _ in popped]
            return [*earlier[: len(seeds)], *sums, carried[trips_at] - 1, *stacks]

        rest = [*totals, *outputs[count : count + len(extras)]]
        back_specs = [*compress(specs, carries), *map(spec_of, rest)]
        arguments = control.loop_arguments(
            seeds + rest,
            Graph.trace("has_trips", lambda *carried: [carried[trips_at] > 0], back_specs),
            Graph.trace(parts.backward.name, backward_body, back_specs),
        )
        final = iter(apply(control.loop, *arguments))
        return [next(final) if is_connected else None for is_connected in parts.connected]

    specs += map(spec_of, extras)
    arguments = control.loop_arguments(
        [*inputs[:count], *extras],
        Graph.trace(cond.name, lambda *carried: cond.replay([*carried[:count], *fixed]), specs),
        Graph.trace(parts.forward.name, forward_body, specs),
    )
    return _Split(*arguments, backward)


def _apply_under_tapes(
    split: Callable[..., _Split], op: Op, inputs: Tensors, attrs: dict[str, Any]
) -> Tensors:
    assert op.count is not None
    tapes: list[Tape] = [tape for tape in state.tapes if sum(map(tape.tracks, inputs))]
    levels: list[tuple[Tensors, int, Backward]] = []
    count = op.count(attrs)
    for _ in tapes:
        needs = [any(tape.tracks(tensor) for tape in tapes) for tensor in inputs]
        try:
            replacement = split(inputs, needs, **attrs)
        except LookupError as error:
            # A missing gradient is an error only if it is asked for.
            replacement = _Split(inputs, attrs, partial(_raise, error))
        levels.append((inputs, op.count(attrs), replacement.backward))
        inputs, attrs = replacement.inputs, replacement.attrs
    is_persistent = any(tape.is_persistent for tape in tapes)
    handles = [x for x in inputs if is_persistent and x.dtype is dtypes.resource]
    with entered(state.context):
        snapshots = [(handle, value_of(handle)) for handle in handles]
        outputs = apply(op, inputs, attrs)
    levels.append((inputs, len(outputs), partial(_rerun, op, inputs, attrs, snapshots)))

    def gradient(call: Call, gradients: Sequence[Gradient]) -> list[Gradient]:
        """Uses the first level that has every output for which there is a gradient."""
        skipped = 0
        for level_inputs, known, backward in levels:
            if all(g is None for g in gradients[known:]):
                return [*[None] * skipped, *backward(outputs, gradients[:known])]
            skipped += len(level_inputs)
        raise AssertionError("the last level has every output")

    every_input = [tensor for level_inputs, _, _ in levels for tensor in level_inputs]
    for depth, tape in enumerate(tapes):
        # Tangents are computed now, so only for the outputs that the tapes further in will use.
        used = levels[-2 - depth][1] if tape.is_forward and not is_persistent else len(outputs)
        tape.record(Call(raw.IdentityN, every_input, {"gradient": gradient}, outputs[:used]))
    return outputs[:count]


def _raise(error: Exception, *arguments: Any) -> Any:
    raise error


def _rerun(
    op: Op,
    inputs: Tensors,
    attrs: dict[str, Any],
    snapshots: list[tuple[Tensor, Tensor]],
    outputs: Tensors,
    gradients: Sequence[Gradient],
) -> Sequence[Gradient]:
    """For a persistent tape that differentiates its own gradient: runs the op again."""
    advice = "Use one tf.GradientTape for each order, nested."
    if writes_state(op, attrs):
        raise ValueError(f"One tape cannot differentiate twice through side effects. {advice}")
    with entered(state.context):
        for handle, before in snapshots:
            now = value_of(handle)
            is_unchanged = raw.Equal(now, before) | raw.NotEqual(before, before)
            raw.Assert(is_unchanged, [f"A variable changed after it was recorded. {advice}"])
    return gradients_by_repeating(Call(op, inputs, attrs, outputs), *gradients)


def gradients_by_repeating(call: Call, *gradients: Gradient) -> list[Gradient]:
    """The gradient of a call, branch or loop that saved no values for it."""
    op, inputs, attrs, _ = call
    tape = Tape(is_persistent=True)
    for tensor in inputs:
        tape.watch(tensor)
    with entered(state.context, (*state.tapes, tape)):
        again = apply(op, inputs, attrs)
    found = tape.gradients(again[: len(gradients)], gradients, inputs)
    firsts = {id(tensor): at for at, tensor in reversed(list(enumerate(inputs)))}
    return [g if firsts[id(inputs[at])] == at else None for at, g in enumerate(found)]


control.call.under_tape = partial(_apply_under_tapes, _split_call)
control.branch.under_tape = partial(_apply_under_tapes, _split_branch)
control.loop.under_tape = partial(_apply_under_tapes, _split_loop)
