"""Passes that carry a state from element to element, or that end in one value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core.dtypes import variant
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec, Tensor, unwrap
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.functions import ElementFunction, Traced, trace
from thalweg._data.iterator import Cursor
from thalweg._data.optional import Optional
from thalweg._data.stage import Element, Items, Run, Stage, dataset_op, expanded
from thalweg._data.structure import as_element, common_spec, flat_specs, specs_of, structured
from thalweg._ops import control
from thalweg._tracing.control_flow import while_loop
from thalweg._tracing.specs import components


def _trace_step(
    function: Callable[..., Any], state: Any, element_spec: Any, as_pair: Callable[[Any], Any]
) -> Traced:
    """Traces until the state's spec holds every later state. The result is (state, output)."""
    state_spec = specs_of(state)
    while True:
        graph, (new_spec, output_spec) = trace(function, (state_spec, element_spec), as_pair)
        wider = common_spec(state_spec, new_spec, "The initial state and the new state")
        if wider == state_spec:
            return Traced(graph, (state_spec, output_spec))
        state_spec = wider


@dataset_op("ScanDataset", many="arguments")
def scan_dataset(
    input_dataset: Stage, arguments: list[Tensor], *, f: Graph, state_size: int
) -> Stage:
    """The arguments are the initial state, and then what the function captured."""
    function = ElementFunction(f, arguments[state_size:])

    def items(run: Run) -> Items:
        call, state = function.in_order(run), arguments[:state_size]

        def step(element: Element) -> list[Element]:
            results = call([*state, *element])
            state[:] = results[:state_size]
            return [results[state_size:]]

        return expanded(input_dataset.elements(run), step)

    return Stage(items, input_dataset.count)


def _state_and_output(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"`scan_func` must return the new state and an element, not {result!r}.")
    return as_element(tuple(result))


@method()
def scan(
    self: DatasetV2, initial_state: Any, scan_func: Callable[..., Any], name: str | None = None
) -> DatasetV2:
    """Like `map`, but `scan_func(state, element)` also returns the state for its next call."""
    state = as_element(initial_state)
    f, (_, spec) = _trace_step(scan_func, state, self.element_spec, _state_and_output)
    initial = components(state)
    return self._then(
        scan_dataset, initial + f.captured, f=f, state_size=len(initial), element_spec=spec
    )


@method()
def reduce(
    self: DatasetV2, initial_state: Any, reduce_func: Callable[..., Any], name: str | None = None
) -> Any:
    """The last of the states that `reduce_func(state, element)` gives."""
    state = as_element(initial_state)

    def without_output(new: Any) -> Any:
        is_structure = isinstance(new, list) and isinstance(state, tuple)
        return as_element(tuple(new) if is_structure else new), None

    f, (spec, _) = _trace_step(reduce_func, state, self.element_spec, without_output)
    iterator = iter(self)

    def step(current: Optional, *tensors: Tensor) -> list[Any]:
        new = control.call([*tensors, *components(current.get_value()), *f.captured], f=f)
        return [iterator.get_next_as_optional(), *new]

    _, *final = while_loop(
        lambda current, *tensors: current.has_value(),
        step,
        [iterator.get_next_as_optional(), *components(state)],
        shape_invariants=[None, *(TensorShape(part.dims) for part in flat_specs(spec))],
    )
    return structured(spec, final)


@host("DatasetToSingleElement", types={variant}, stateful="writes", count=lambda a: len(a["specs"]))
def single_element(dataset: Tensor, *, specs: tuple[Spec, ...]) -> Any:
    cursor = Cursor(unwrap(dataset))
    element = cursor.advance()
    if element is None:
        raise invalid("the dataset was empty.")
    if cursor.advance() is not None:
        raise invalid("the dataset had more than one element.")
    return element


single_element.shape(lambda dataset, specs: specs)


@method()
def get_single_element(self: DatasetV2, name: str | None = None) -> Any:
    """The element of a dataset that has exactly one."""
    tensors = single_element(self._handle, specs=flat_specs(self.element_spec))
    return structured(self.element_spec, tensors)
