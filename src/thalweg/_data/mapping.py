"""Transformations of one element at a time."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from typing import Any

from thalweg._core import dtypes
from thalweg._core.errors import OpError
from thalweg._core.graph import Graph
from thalweg._core.tensor import Tensor
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.functions import ElementFunction, argument_specs, scalar_of, trace
from thalweg._data.stage import (
    AUTOTUNE,
    Element,
    Items,
    Run,
    Stage,
    at_least,
    attempt,
    dataset_op,
    expanded,
)
from thalweg._data.structure import as_element
from thalweg._data.threads import Pace, in_background, parallelism
from thalweg._tracing.specs import TensorSpec

_AUTOMATIC_BUFFER_SIZE = 2


def mapped(source: Stage, function: ElementFunction, threads: int | None = None) -> Stage:
    """The function's results, from that many threads if a number is given."""
    pace = Pace()
    if threads is not None and function.needs_order:
        threads = None

    def items(run: Run) -> Items:
        numbered, call = enumerate(source.elements(run)), function.numbered(run)

        def process(pair: tuple[int, Any]) -> Any:
            return pair[1] if isinstance(pair[1], OpError) else attempt(call, *pair)

        if threads is None:
            return map(process, numbered)
        return in_background(numbered, process, pace, threads=threads, depth=2 * threads)

    return Stage(items, source.count)


@dataset_op("MapDataset", many="other_arguments")
def map_dataset(input_dataset: Stage, other_arguments: list[Tensor], *, f: Graph) -> Stage:
    return mapped(input_dataset, ElementFunction(f, other_arguments))


@dataset_op("ParallelMapDatasetV2", static=("num_parallel_calls",), many="other_arguments")
def parallel_map_dataset(
    input_dataset: Stage, num_parallel_calls: int, other_arguments: list[Tensor], *, f: Graph
) -> Stage:
    threads = parallelism(num_parallel_calls)
    return mapped(input_dataset, ElementFunction(f, other_arguments), threads)


def _as_result(result: Any) -> Any:
    return as_element(tuple(result) if isinstance(result, list) else result)


@method("map")
def map_elements(
    self: DatasetV2,
    map_func: Callable[..., Any],
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    synchronous: bool | None = None,
    use_unbounded_threadpool: bool = False,
    name: str | None = None,
) -> DatasetV2:
    """Applies a function to each element. Results keep their order, however many threads run."""
    if synchronous and num_parallel_calls is not None:
        raise ValueError("`synchronous` and `num_parallel_calls` cannot both be given.")
    f, spec = trace(map_func, argument_specs(self.element_spec), _as_result)
    if num_parallel_calls is None:
        return self._then(map_dataset, f.captured, f=f, element_spec=spec)
    return self._then(parallel_map_dataset, num_parallel_calls, f.captured, f=f, element_spec=spec)


@dataset_op("PrefetchDataset", static=("buffer_size",))
def prefetch_dataset(input_dataset: Stage, buffer_size: int) -> Stage:
    is_automatic = at_least(AUTOTUNE, "buffer_size", buffer_size) == AUTOTUNE
    depth, pace = _AUTOMATIC_BUFFER_SIZE if is_automatic else buffer_size, Pace()
    if input_dataset.rows is not None:
        # Row numbers cost nothing to make.
        return input_dataset.reordered(iter, input_dataset.count)
    return input_dataset.transformed(
        lambda items: in_background(items, None, pace, threads=1, depth=depth), input_dataset.count
    )


@method()
def prefetch(self: DatasetV2, buffer_size: Any, name: str | None = None) -> DatasetV2:
    """Makes up to `buffer_size` elements in advance on a thread, while that saves time."""
    return self._then(prefetch_dataset, AUTOTUNE if buffer_size is None else buffer_size)


def _with_predicate(dataset: DatasetV2, op: Any, predicate: Callable[..., Any]) -> DatasetV2:
    specs = argument_specs(dataset.element_spec)
    graph = trace(predicate, specs, scalar_of(dtypes.bool_, "predicate")).graph
    return dataset._then(op, graph.captured, predicate=graph)


@dataset_op("FilterDataset", many="other_arguments")
def filter_dataset(
    input_dataset: Stage, other_arguments: list[Tensor], *, predicate: Graph
) -> Stage:
    function = ElementFunction(predicate, other_arguments)

    def items(run: Run) -> Items:
        test = function.in_order(run)
        return expanded(input_dataset.elements(run), lambda item: [item] if test(item)[0] else [])

    return Stage(items)


@method("filter")
def filter_elements(
    self: DatasetV2, predicate: Callable[..., Any], name: str | None = None
) -> DatasetV2:
    """The elements for which `predicate` holds."""
    return _with_predicate(self, filter_dataset, predicate)


@dataset_op("TakeWhileDataset", many="other_arguments")
def take_while_dataset(
    input_dataset: Stage, other_arguments: list[Tensor], *, predicate: Graph
) -> Stage:
    function = ElementFunction(predicate, other_arguments)

    def items(run: Run) -> Items:
        test = function.in_order(run)
        tested = expanded(input_dataset.elements(run), lambda x: [x if test(x)[0] else None])
        return itertools.takewhile(lambda item: item is not None, tested)

    return Stage(items)


@method()
def take_while(
    self: DatasetV2, predicate: Callable[..., Any], name: str | None = None
) -> DatasetV2:
    """The elements before the first for which `predicate` does not hold."""
    return _with_predicate(self, take_while_dataset, predicate)


@dataset_op("UniqueDataset")
def unique_dataset(input_dataset: Stage) -> Stage:
    def without_repeats(items: Items) -> Items:
        seen = set()

        def if_new(element: Element) -> Items:
            key = element[0]._dims, *element[0]._value.ravel().tolist()
            if key not in seen:
                seen.add(key)
                yield element

        return expanded(items, if_new)

    return input_dataset.transformed(without_repeats)


@method()
def unique(self: DatasetV2, name: str | None = None) -> DatasetV2:
    """Leaves out the elements that have appeared before."""
    spec = self.element_spec
    if not isinstance(spec, TensorSpec) or spec.dtype not in {*dtypes.INDICES, dtypes.string}:
        raise TypeError(f"`unique` needs elements of int32, int64 or string, not {spec}.")
    return self._then(unique_dataset)


@dataset_op("IgnoreErrorsDataset")
def ignore_errors_dataset(input_dataset: Stage, *, log_warning: bool) -> Stage:
    def is_sound(item: Any) -> bool:
        if log_warning and isinstance(item, OpError):
            warnings.warn(f"A dataset's element was left out: {item}", stacklevel=1)
        return not isinstance(item, OpError)

    return input_dataset.transformed(lambda items: filter(is_sound, items))


@method()
def ignore_errors(self: DatasetV2, log_warning: bool = False, name: str | None = None) -> DatasetV2:
    """Leaves out the elements that could not be made."""
    return self._then(ignore_errors_dataset, log_warning=bool(log_warning))
