"""Traces the body of an `if` or a loop whose condition is a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core import nest
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Tensor
from thalweg._ops.creation import zeros
from thalweg._tracing.autograph.jumps import RESULT
from thalweg._tracing.autograph.slots import UNSET, Slot, Undefined, fill
from thalweg._tracing.control_flow import Branches, LoopOptions, limited_loop
from thalweg._tracing.specs import as_value, components, with_components


def _described(slot: Slot) -> str:
    return "the return value" if slot.name == RESULT else f"'{slot.name}'"


def _dropped(slot: Slot) -> Undefined:
    """The name stays bound, since a `del` may follow."""
    return Undefined(f"{_described(slot)} was set in a traced branch or loop, and not kept.")


def _is_same(first: Any, second: Any) -> bool:
    is_plain = type(first) is type(second) and isinstance(first, int | float | str | bytes)
    # By `repr`, since 0.0 equals -0.0.
    return first is second or (is_plain and repr(first) == repr(second))


def _placeholder_for(value: Any) -> Any:
    """A value like this one, for a path on which it is never read."""

    def blank(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return zeros([0 if size is UNKNOWN else size for size in leaf._dims or ()], leaf.dtype)

    return nest.map_structure(blank, value)


def _join(branches: Branches, first: Any, second: Any, name: str) -> list[Any]:
    """A template for each leaf that differs between the branches, and UNSET for the others."""
    if isinstance(first, Undefined) or isinstance(second, Undefined):
        raise ValueError(f"{name} must be set in both branches of the `if`, or before it.")
    nest.assert_same_structure(first, second, check_types=False)
    pairs = list(zip(nest.flatten(first), nest.flatten(second), strict=True))
    changed = iter(
        branches.join([pair for pair in pairs if not _is_same(*pair)], f"The values of {name}")
    )
    return [UNSET if _is_same(*pair) else next(changed) for pair in pairs]


def stage_if(
    condition: Any, body: Callable[[], None], otherwise: Callable[[], None], slots: Sequence[Slot]
) -> None:
    before = [slot.get() for slot in slots]

    def traced(block: Callable[[], None]) -> list[Any]:
        block()
        after = [slot.get() for slot in slots]
        fill(slots, before)
        return after

    branches = Branches(lambda: traced(body), lambda: traced(otherwise))
    pending = []
    for slot, first, second in zip(slots, *branches.returned, strict=True):
        if slot.need == "unread" or first is second:
            slot.set(first if first is second else _dropped(slot))
            continue
        if slot.name == RESULT:
            first, second = (
                _placeholder_for(b) if a is UNSET else a
                for a, b in [(first, second), (second, first)]
            )
        try:
            pending.append((slot, first, _join(branches, first, second, _described(slot))))
        except (TypeError, ValueError) as error:
            if slot.need == "read":
                raise
            slot.set(Undefined(str(error)))
    outputs = iter(branches.run(condition))
    for slot, first, templates in pending:
        leaves = [
            kept if template is UNSET else with_components(template, outputs)
            for kept, template in zip(nest.flatten(first), templates, strict=True)
        ]
        slot.set(nest.pack_sequence_as(first, leaves))


def stage_loop(
    test: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    own: Sequence[Any],
    slots: Sequence[Slot],
    options: LoopOptions | None,
) -> None:
    """`test` and `body` take `own`, the loop variables beyond the user's. `body` gives them."""
    options = options or LoopOptions()
    late = [slot for slot in slots if slot.need == "read" and _has_no_value(slot.get())]
    if late:
        _initialise(late, test, body, own, slots)
    carried = [slot for slot in slots if slot.need != "unread" and not _has_no_value(slot.get())]
    others = [slot for slot in slots if slot not in carried]
    before = [slot.get() for slot in others]
    initial = [slot.get() for slot in carried]

    def entered(values: Sequence[Any]) -> Sequence[Any]:
        fill(others, before)
        fill(carried, values[len(own) :])
        return values[: len(own)]

    shapes = {id(value): shape for value, shape in options.shape_invariants}
    final = limited_loop(
        lambda *values: test(*entered(values)),
        lambda *values: [*body(*entered(values)), *(slot.get() for slot in carried)],
        [*own, *initial],
        [*[None] * len(own), *(shapes.get(id(value)) for value in initial)],
        [*["the loop's position"] * len(own), *map(_described, carried)],
        options.maximum_iterations,
    )
    entered(final)
    for slot in others:
        if slot.need == "closure":
            slot.set(Undefined(f"{_described(slot)} must be defined before the loop that sets it."))
        elif slot.need == "unread":
            slot.set(_dropped(slot))


def _has_no_value(value: Any) -> bool:
    return value is None or isinstance(value, Undefined)


def _initialise(
    late: Sequence[Slot],
    test: Callable[..., Any],
    body: Callable[..., Any],
    own: Sequence[Any],
    slots: Sequence[Slot],
) -> None:
    """Variables that the loop is the first to assign start with a value of the right type."""
    before = [slot.get() for slot in slots]
    with Graph("first_iteration").as_default():
        body(*own)
        found = [slot.get() for slot in late]
        found = [x if _has_no_value(x) else nest.map_structure(as_value, x) for x in found]
    fill(slots, before)
    names = [
        slot.name
        for slot, value in zip(late, found, strict=True)
        if slot.name != RESULT and components(value)
    ]
    if names:
        raw.Assert(test(*own), [f"The loop must run at least once to give a value to {names}."])
    fill(late, [x if _has_no_value(x) else _placeholder_for(x) for x in found])
