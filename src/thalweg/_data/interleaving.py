"""Transformations that turn each element into a dataset, and join those."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from thalweg._core.errors import OpError
from thalweg._core.graph import Graph
from thalweg._core.tensor import Tensor, unwrap
from thalweg._data.batching import groups
from thalweg._data.dataset import DatasetV2, method, require_dataset
from thalweg._data.functions import ElementFunction, Traced, argument_specs, trace
from thalweg._data.mapping import mapped
from thalweg._data.stage import AUTOTUNE, END, Items, Run, Stage, at_least, dataset_op
from thalweg._data.threads import Ahead, Pace, Workers, parallelism
from thalweg._devices.processors import schedulable_count


def _opened(datasets: Stage, run: Run) -> Iterator[Items]:
    """A pass over each of the datasets that are the elements of `datasets`."""
    return (
        iter([item]) if isinstance(item, OpError) else unwrap(item[0]).elements(run)
        for item in datasets.elements(run)
    )


def _trace_datasets(dataset: DatasetV2, map_func: Callable[..., Any]) -> Traced:
    graph, spec = trace(
        map_func,
        argument_specs(dataset.element_spec),
        lambda result: require_dataset(result, "The result of `map_func`"),
    )
    return Traced(graph, spec.element_spec)


@dataset_op("FlatMapDataset", many="other_arguments")
def flat_map_dataset(input_dataset: Stage, other_arguments: list[Tensor], *, f: Graph) -> Stage:
    datasets = mapped(input_dataset, ElementFunction(f, other_arguments))
    return Stage(lambda run: itertools.chain.from_iterable(_opened(datasets, run)))


@method()
def flat_map(self: DatasetV2, map_func: Callable[..., Any], name: str | None = None) -> DatasetV2:
    """The elements of the dataset that `map_func` makes of each element, one after another."""
    f, spec = _trace_datasets(self, map_func)
    return self._then(flat_map_dataset, f.captured, f=f, element_spec=spec)


def _interleaved(inputs: Iterator[Items], cycle_length: int, block_length: int) -> Items:
    """An input that ends loses its turn, and its place is filled when the turn comes again."""
    cycle: deque[Items | None] = deque()
    unused_places = cycle_length
    while unused_places or cycle:
        current = (None if unused_places else cycle.popleft()) or next(inputs, None)
        if unused_places:
            unused_places = unused_places - 1 if current else 0
        if current is None:
            continue
        for _ in range(block_length):
            item = next(current, END)
            if item is END:
                current = None
                break
            yield item
        cycle.append(current)


def _started_early(
    inputs: Iterator[Items], workers: Workers, pace: Pace, count: int, block_length: int
) -> Iterator[Items]:
    """The same inputs, but `count` of them are open before their turn, each a block ahead."""
    waiting: deque[Items] = deque()
    for items in inputs:
        blocks = Ahead(groups(items, block_length), None, workers, pace, 1)
        blocks.fill()
        waiting.append(itertools.chain.from_iterable(blocks))
        if len(waiting) >= count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def _lengths(cycle_length: int, block_length: int) -> tuple[int, int]:
    cycle = schedulable_count() if cycle_length == AUTOTUNE else cycle_length
    return at_least(1, "cycle_length", cycle), at_least(1, "block_length", block_length)


@dataset_op("InterleaveDataset", static=("cycle_length", "block_length"), many="other_arguments")
def interleave_dataset(
    input_dataset: Stage,
    cycle_length: int,
    block_length: int,
    other_arguments: list[Tensor],
    *,
    f: Graph,
) -> Stage:
    lengths = _lengths(cycle_length, block_length)
    datasets = mapped(input_dataset, ElementFunction(f, other_arguments))
    return Stage(lambda run: _interleaved(_opened(datasets, run), *lengths))


@dataset_op(
    "ParallelInterleaveDatasetV4",
    static=("cycle_length", "block_length", "num_parallel_calls"),
    many="other_arguments",
)
def parallel_interleave_dataset(
    input_dataset: Stage,
    cycle_length: int,
    block_length: int,
    num_parallel_calls: int,
    other_arguments: list[Tensor],
    *,
    f: Graph,
) -> Stage:
    threads, pace = parallelism(num_parallel_calls), Pace()
    is_automatic = cycle_length == AUTOTUNE and num_parallel_calls != AUTOTUNE
    cycle, block = _lengths(threads if is_automatic else cycle_length, block_length)
    function = ElementFunction(f, other_arguments)
    datasets = mapped(input_dataset, function, threads)

    def in_parallel(inputs: Iterator[Items]) -> Items:
        with Workers(threads) as workers:
            early = _started_early(inputs, workers, pace, min(cycle, threads), block)
            yield from _interleaved(early, cycle, block)

    if function.needs_order:
        return Stage(lambda run: _interleaved(_opened(datasets, run), cycle, block))
    return Stage(lambda run: in_parallel(_opened(datasets, run)))


@method()
def interleave(
    self: DatasetV2,
    map_func: Callable[..., Any],
    cycle_length: Any = None,
    block_length: Any = None,
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> DatasetV2:
    """Takes `block_length` elements in turn from `cycle_length` of the datasets at a time."""
    f, spec = _trace_datasets(self, map_func)
    cycle = AUTOTUNE if cycle_length is None else cycle_length
    block = 1 if block_length is None else block_length
    if num_parallel_calls is None:
        return self._then(interleave_dataset, cycle, block, f.captured, f=f, element_spec=spec)
    inputs = cycle, block, num_parallel_calls, f.captured
    return self._then(parallel_interleave_dataset, *inputs, f=f, element_spec=spec)
