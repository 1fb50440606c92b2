"""What rewritten code calls. Each runs as plain Python unless it meets a tensor while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import SymbolicTensor, Tensor, TensorLike, constant_value
from thalweg._tracing.autograph.slots import Slot
from thalweg._tracing.autograph.staging import stage_if, stage_loop
from thalweg._tracing.control_flow import Branches, LoopOptions
from thalweg._tracing.rows import row_count

Thunk = Callable[[], Any]
Slots = Callable[[], Sequence[Slot]]
Options = Callable[[], LoopOptions | None]


def is_traced(value: Any) -> bool:
    return isinstance(value, TensorLike) and not state.context.is_eager


def _truth(value: Any) -> Tensor:
    tensor = convert(value if isinstance(value, TensorLike) else bool(value))
    return tensor if tensor.dtype.is_bool else raw.Cast(tensor, DstT=dtypes.bool_)


def tested(value: Any) -> Any:
    """An operand of `and` or `or` of which only the truth matters, so its type may be any."""
    return _truth(value) if is_traced(value) else bool(value)


def run_if(test: Any, body: Thunk, otherwise: Thunk, slots: Slots) -> None:
    if is_traced(test):
        stage_if(_truth(test), body, otherwise, slots())
    elif test:
        body()
    else:
        otherwise()


def choose(test: Any, first: Thunk, second: Thunk) -> Any:
    if not is_traced(test):
        return first() if test else second()
    return Branches(first, second).merge(_truth(test))


def both(first: Any, rest: Thunk) -> Any:
    if not is_traced(first):
        return first and rest()
    return choose(first, rest, lambda: first)


def either(first: Any, rest: Thunk) -> Any:
    if not is_traced(first):
        return first or rest()
    return choose(first, lambda: first, rest)


def negated(value: Any) -> Any:
    return ~_truth(value) if is_traced(value) else not value


def asserted(test: Any, message: Thunk) -> Any:
    """Gives what Python's own `assert` should test."""
    if not is_traced(test):
        return test
    note = message()
    raw.Assert(_truth(test), [note if isinstance(note, TensorLike) else str(note or "assert")])
    return True


def run_while(test: Thunk, body: Thunk, has_stopped: Thunk, slots: Slots, options: Options) -> None:
    """A loop that starts in Python is traced from the moment its condition becomes a tensor."""

    def goes_on() -> Any:
        return both(negated(has_stopped()), lambda: tested(test()))

    def step(_: Tensor) -> list[Tensor]:
        body()
        return [_truth(goes_on())]

    while True:
        condition = goes_on()
        if is_traced(condition):
            # The condition is carried, so that the test runs once a trip, effects and all.
            stage_loop(lambda holds: holds, step, [_truth(condition)], slots(), options())
            return
        if not condition:
            return
        body()


def run_for(
    items: Any, body: Callable[[Any], None], has_stopped: Thunk, slots: Slots, options: Options
) -> None:
    is_dataset = hasattr(items, "_traced_iterator") and not state.context.is_eager
    if not is_dataset and not is_traced(items):
        _python_for(items, body, has_stopped, slots)
        return
    given = options() or LoopOptions()
    start, test, item, advance = (
        _iterator_walk(items._traced_iterator(), has_stopped, given.maximum_iterations)
        if is_dataset
        else _tensor_walk(with_rows(items))
    )

    def step(position: Any) -> list[Any]:
        body(item(position))
        return [advance(position)]

    def goes_on(position: Any) -> Tensor:
        return test(position) if has_stopped() is False else test(position) & ~_truth(has_stopped())

    stage_loop(goes_on, step, [start], slots(), given)


def _python_for(items: Any, body: Callable[[Any], None], has_stopped: Thunk, slots: Slots) -> None:
    for item in items:
        run_if(has_stopped(), lambda: None, partial(body, item), slots)
        if not is_traced(has_stopped()):
            if has_stopped():
                return
        elif not isinstance(items, Sized | enumerate | zip):
            raise NotImplementedError(
                "A tensor cannot end a loop over a Python iterator. Loop over a tensor or a list."
            )


def with_rows(value: Any) -> Any:
    """A ragged tensor as it is, and anything else as a dense one."""
    return value if hasattr(value, "nrows") else convert(value)


def _tensor_walk(items: Any) -> tuple[Any, Any, Any, Any]:
    """The first position, and functions of a position: the test, the item and the next one."""
    if isinstance(items, SymbolicTensor) and items.op._op is raw.Range and items.dtype.is_integer:
        # Counting spares the range itself, whose shape may depend on data.
        start, limit, delta = items.op.inputs
        if not constant_value(delta):
            raw.Assert(raw.NotEqual(delta, 0), ["The step of a range must not be zero."])
        inside = lambda at: raw.SelectV2(delta > 0, at < limit, at > limit)  # noqa: E731
        return start, inside, lambda at: at, lambda at: at + delta
    if items.shape.rank == 0:
        raise TypeError("Cannot iterate over a scalar tensor.")
    count = row_count(items)
    return 0, lambda at: at < count, lambda at: items[at], lambda at: at + 1


def _iterator_walk(iterator: Any, has_stopped: Thunk, limit: Any) -> tuple[Any, Any, Any, Any]:
    """A position is an optional element, and with a `limit` the number of trips that are left.

    The last trip takes no further element, which later users of the iterator would miss.
    """

    def advance(position: list[Any]) -> list[Any]:
        current, left = position
        left = None if left is None else left - 1
        is_last = has_stopped() if left is None else either(has_stopped(), lambda: left <= 0)
        return [choose(is_last, lambda: current, iterator.get_next_as_optional), left]

    first = [iterator.get_next_as_optional(), limit]
    return first, lambda at: at[0].has_value(), lambda at: at[0].get_value(), advance
