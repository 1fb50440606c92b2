"""The loop of a recurrent layer, and the loop of its gradient. `whole.py` declares both ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.tensor import Spec, Tensor, dims, spec_of
from thalweg._ops import control, lists
from thalweg._ops.elementwise import dim_of, shape_of
from thalweg._torch.lowering.table import lowers

Tensors = Sequence[Any]


def _lstm(from_input: Any, from_state: Any, h: Any, c: Any) -> tuple[Tensors, Tensors]:
    *gates, new, emit = raw.Split(1, from_input + from_state, num_split=4)
    keep_new, keep_old, emit = map(raw.Sigmoid, (*gates, emit))
    new = raw.Tanh(new)
    c = keep_old * c + keep_new * new
    return [emit * raw.Tanh(c), c], [keep_new, keep_old, new, emit]


def _lstm_gradient(g: Tensors, old: Tensors, now: Tensors, kept: Tensors) -> list[Any]:
    keep_new, keep_old, new, emit = kept
    squashed = raw.Tanh(now[1])
    for_c = g[1] + g[0] * emit * (1 - squashed * squashed)
    for_gates = [
        for_c * new * keep_new * (1 - keep_new),
        for_c * old[1] * keep_old * (1 - keep_old),
        for_c * keep_new * (1 - new * new),
        g[0] * squashed * emit * (1 - emit),
    ]
    return [[raw.ConcatV2(for_gates, 1)], [None, for_c * keep_old]]


def _gru(from_input: Any, from_state: Any, h: Any) -> tuple[Tensors, Tensors]:
    *input_gates, input_new = raw.Split(1, from_input, num_split=3)
    *state_gates, state_new = raw.Split(1, from_state, num_split=3)
    reset, keep = (raw.Sigmoid(a + b) for a, b in zip(input_gates, state_gates, strict=True))
    new = raw.Tanh(input_new + reset * state_new)
    return [new + keep * (h - new)], [reset, keep, new, state_new]


def _gru_gradient(g: Tensors, old: Tensors, now: Tensors, kept: Tensors) -> list[Any]:
    reset, keep, new, state_new = kept
    for_new = g[0] * (1 - keep) * (1 - new * new)
    gates = [for_new * state_new * reset * (1 - reset), g[0] * (old[0] - new) * keep * (1 - keep)]
    both = [raw.ConcatV2([*gates, last], 1) for last in (for_new, for_new * reset)]
    return [both, [g[0] * keep]]


# A cell gives the next states, and what its gradient needs. That gives the gradients of the two
# products, as one if they are equal, and what reaches the old states by any other way.
CELLS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "lstm": (_lstm, _lstm_gradient),
    "gru": (_gru, _gru_gradient),
    "rnn_tanh": (
        lambda a, b, h: ([raw.Tanh(a + b)], []),
        lambda g, old, now, kept: [[g[0] * (1 - now[0] * now[0])], [None]],
    ),
    "rnn_relu": (
        lambda a, b, h: ([raw.Relu(a + b)], []),
        lambda g, old, now, kept: [[raw.SelectV2(now[0] > 0, g[0], 0)], [None]],
    ),
}


def _scan(
    step: Callable[..., tuple[Tensors, Tensors]], start: Tensors, rows: Tensors, is_reversed: bool
) -> list[Tensor]:
    """`step(carried, a row of each)` gives the next carried values and a row of each result."""
    count, sources = dim_of(rows[0], 0), list(map(lists.from_tensor, rows))
    examples = step(start, [each[0] for each in rows])[1]

    def body(trip: Any, *values: Tensor) -> list[Tensor]:
        time = count - 1 - trip if is_reversed else trip
        carried, made = step(values[: len(start)], [lists.get_item(x, time, -1) for x in sources])
        pairs = zip(values[len(start) :], made, strict=True)
        return [trip + 1, *carried, *(lists.set_item(whole, time, row) for whole, row in pairs)]

    first = [convert(0), *start, *(lists.reserve(count, element=spec_of(x)) for x in examples)]
    specs = list(map(spec_of, first))
    test = Graph.trace("has_steps", lambda trip, *_: [trip < count], specs)
    inputs, graphs = control.loop_arguments(first, test, Graph.trace("step", body, specs))
    _, *final = control.loop(inputs, **graphs)
    pairs = zip(final[len(start) :], examples, strict=True)
    stacks = [lists.stack(whole, shape_of(row)) for whole, row in pairs]
    for stack in stacks:
        stack.set_shape([rows[0].shape[0], *stack.shape[1:]])
    return [*final[: len(start)], *stacks]


def _forward(mode: str, from_inputs: Tensor, matrix: Tensor, bias: Tensor, *start: Tensor) -> Any:
    def step(states: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        from_state = raw.MatMul(states[0], matrix, transpose_b=True) + bias
        new, kept = CELLS[mode][0](row[0], from_state, *states)
        return new, [*new, *kept]

    return _scan(step, start, [from_inputs], is_reversed=False)[len(start) :]


def _backward(mode: str, count: int, matrix: Tensor, *tensors: Tensor) -> Any:
    """There are `count` states. The tensors are their gradients, their starts, and all results."""
    upstream, start, results = tensors[:count], tensors[count : 2 * count], tensors[2 * count :]
    pairs = zip(start, results, strict=False)
    earlier = [raw.ConcatV2([raw.ExpandDims(first, 0), later[:-1]], 0) for first, later in pairs]

    def step(carried: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        g = [a + b for a, b in zip(carried, row, strict=False)]
        old, now, kept = row[count : 2 * count], row[2 * count : 3 * count], row[3 * count :]
        for_products, (direct, *others) = CELLS[mode][1](g, old, now, kept)
        for_h = raw.MatMul(for_products[-1], matrix)
        return [for_h if direct is None else for_h + direct, *others], for_products

    zeros = list(map(raw.ZerosLike, start))
    return _scan(step, zeros, [*upstream, *earlier, *results], is_reversed=True)


@lru_cache(maxsize=64)
def _traced(function: Any, settings: tuple[Any, ...], specs: tuple[Spec, ...]) -> Graph:
    with eagerly():
        return Graph.trace(function.__name__, partial(function, *settings), specs)


def _looped(function: Any, settings: tuple[Any, ...], tensors: Tensors) -> list[Tensor]:
    """A loop is traced by itself, since the rule may be running eagerly or on shapes alone."""
    graph = _traced(function, settings, tuple(Spec(x.dtype, dims(x)) for x in tensors))
    is_tracing = isinstance(state.context, Graph)
    return graph.replay(tensors) if is_tracing else control.call(tensors, f=graph)


@lowers("thalweg::recurrence")
def recurrence(mode: str, from_inputs: Any, matrix: Any, bias: Any, start: Tensors) -> Tensors:
    return _looped(_forward, (mode,), [from_inputs, matrix, bias, *start])


@lowers("thalweg::recurrence_backward")
def recurrence_gradients(mode: str, matrix: Any, g: Tensors, start: Tensors, made: Tensors) -> Any:
    return _looped(_backward, (mode, len(start)), [matrix, *g, *start, *made])
