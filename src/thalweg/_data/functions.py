"""The user's functions in a pipeline: traced once, and then called for each element."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes
from thalweg._core.context import placed_on
from thalweg._core.convert import convert
from thalweg._core.errors import OpError
from thalweg._core.graph import Graph, subgraphs
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, unwrap
from thalweg._data.randomness import (
    current_call,
    element_positions,
    fresh_start,
    is_stream_position,
)
from thalweg._data.stage import Element, Run
from thalweg._data.structure import flat_specs, specs_of, structured
from thalweg._runtime import placement
from thalweg._runtime.executor import executor_of
from thalweg._state import seeds
from thalweg._tracing.specs import components

_LONGEST_SHOWN = 300


class Traced(NamedTuple):
    graph: Graph
    result_spec: Any


def argument_specs(element_spec: Any) -> tuple[Any, ...]:
    """A plain tuple is spread over a function's parameters."""
    return element_spec if type(element_spec) is tuple else (element_spec,)


def trace(function: Any, specs: Sequence[Any], finish: Callable[[Any], Any]) -> Traced:
    """Traces `finish(function(*arguments))`, in which `finish` checks and converts the result."""
    from thalweg._tracing.autograph.conversion import converted

    graph = Graph(getattr(function, "__name__", "function"))
    seeds.independent_graphs.add(graph)
    with graph.as_default():
        parameters = [graph.add_parameter(spec) for spec in flat_specs(tuple(specs))]
        result = finish(converted(function)(*structured(tuple(specs), parameters)))
        graph.finish(components(result))
    return Traced(graph, specs_of(result))


def scalar_of(dtype: dtypes.DType, name: str) -> Callable[[Any], Tensor]:
    """A `finish` for a function that must return one number or truth value."""

    def finish(result: Any) -> Tensor:
        tensor = convert(result, hint=dtype)
        if tensor.dtype is not dtype or not tensor.shape.is_compatible_with(()):
            raise ValueError(
                f"`{name}` must return a scalar of dtype {dtype.name}, but returns "
                f"{tensor.dtype.name} of shape {tensor.shape}."
            )
        return raw.EnsureShape(tensor, shape=TensorShape(())) if tensor.ndim is None else tensor

    return finish


def _written(graph: Graph) -> Iterator[Tensor]:
    """The handles through which a graph changes state. Inner graphs take a node's last inputs."""
    for node in graph.live_nodes:
        if node._op.stateful == "writes":
            yield from (x for x in node.inputs if x.dtype is dtypes.resource)
        for inner in subgraphs(node._attrs):
            written = set(map(id, _written(inner)))
            pairs = zip(reversed(node.inputs), reversed(inner.inputs), strict=False)
            yield from (outer for outer, own in pairs if id(own) in written)


def _described(element: Element) -> str:
    """A short string is often a path, which a decoder's error could not name."""
    texts = [unwrap(x) for x in element if x.dtype is dtypes.string and not x.ndim]
    short = [text.decode(errors="replace") for text in texts if len(text) <= _LONGEST_SHOWN]
    return f" (The dataset's element held {', '.join(map(repr, short))}.)" if short else ""


class ElementFunction:
    """A traced function, with the values of the tensors that it captured."""

    def __init__(self, graph: Graph, captured: list[Tensor]) -> None:
        self._graph = graph
        self._captured = captured
        self._random = [at for at, tensor in enumerate(captured) if is_stream_position(tensor)]

    @property
    def needs_order(self) -> bool:
        """Whether calls change a variable or a table, such as a Keras layer's seed."""
        written = set(map(id, _written(self._graph)))
        stand_ins = enumerate(self._graph.inputs[len(self._graph.parameters) :])
        return any(id(x) in written and at not in self._random for at, x in stand_ins)

    def numbered(self, run: Run) -> Callable[[int, Element], Element]:
        """For one pass, a function of an element and its number that any thread may call."""
        positions = {at: element_positions(self._captured[at], run) for at in self._random}
        start, repeats = run.number_pass(self._graph, fresh_start)
        executor = executor_of(self._graph)

        def call(number: int, element: Element) -> Element:
            inputs = [*element, *self._captured]
            outer, current_call.place = current_call.place, (*start, repeats, number)
            try:
                with placed_on(placement.HOST):
                    for at, position in positions.items():
                        inputs[len(element) + at] = position(number)
                    return executor.run_numbered(inputs, repeats + number)
            except OpError as error:
                error._reason += _described(element)
                raise
            finally:
                current_call.place = outer

        return call

    def in_order(self, run: Run) -> Callable[[Element], Element]:
        """For one pass, a function to be called on one element after another."""
        call, numbers = self.numbered(run), itertools.count()
        return lambda element: call(next(numbers), element)
