"""Groups of elements that are datasets of their own: sliding windows, and groups by key."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.graph import Graph, share_captures
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, unwrap, wrap
from thalweg._data.batching import batch
from thalweg._data.dataset import DatasetSpec, DatasetV2, method, require_dataset
from thalweg._data.functions import ElementFunction, argument_specs, scalar_of, trace
from thalweg._data.padding import padded_batch, padding_shapes
from thalweg._data.stage import (
    Element,
    Items,
    Run,
    Stage,
    at_least,
    dataset_op,
    expanded,
    first_error,
    if_finite,
)
from thalweg._data.structure import leaf_slices, leaf_specs, map_specs, structured
from thalweg._tracing.specs import TensorSpec, TypeSpec


def _spans(items: Items, span: int, shift: int, keeps_short: bool) -> Items:
    buffer = deque(itertools.islice(items, span))
    while len(buffer) == span or (buffer and keeps_short):
        yield buffer
        dropped = min(shift, len(buffer))
        for _ in range(dropped):
            buffer.popleft()
        buffer.extend(itertools.islice(items, shift - dropped, shift))


@dataset_op("WindowDataset", static=("size", "shift", "stride"))
def window_dataset(
    input_dataset: Stage,
    size: int,
    shift: int,
    stride: int,
    drop_remainder: Tensor,
    *,
    specs: tuple[TypeSpec, ...],
) -> Stage:
    span = (at_least(1, "size", size) - 1) * at_least(1, "stride", stride) + 1
    at_least(1, "shift", shift)
    places, shortest = leaf_slices(specs), span if drop_remainder else 1

    def as_datasets(buffer: deque[Any]) -> Any:
        window = list(buffer)[::stride]
        return first_error(buffer) or [
            wrap(Stage.of([element[place] for element in window])) for place in places
        ]

    return input_dataset.transformed(
        lambda items: map(as_datasets, _spans(items, span, shift, not drop_remainder)),
        if_finite(input_dataset.count, lambda length: max((length - shortest) // shift + 1, 0)),
    )


@method()
def window(
    self: DatasetV2,
    size: Any,
    shift: Any = None,
    stride: Any = 1,
    drop_remainder: Any = False,
    name: str | None = None,
) -> DatasetV2:
    """Windows that start `shift` elements apart. Each leaf of an element becomes a dataset."""
    inputs = size, size if shift is None else shift, stride, drop_remainder
    spec = map_specs(DatasetSpec, self.element_spec)
    return self._then(
        window_dataset, *inputs, specs=leaf_specs(self.element_spec), element_spec=spec
    )


@dataset_op("GroupByWindowDataset", many="other_arguments")
def group_by_window_dataset(
    input_dataset: Stage,
    other_arguments: list[Tensor],
    *,
    key_func: Graph,
    reduce_func: Graph,
    window_size_func: Graph,
) -> Stage:
    graphs = key_func, reduce_func, window_size_func
    functions = [ElementFunction(graph, other_arguments) for graph in graphs]

    def items(run: Run) -> Items:
        key_of, reduced, size_of = (function.in_order(run) for function in functions)
        waiting: dict[int, list[Element]] = defaultdict(list)
        sizes: dict[int, int] = {}

        def released(key: int) -> Items:
            (dataset,) = reduced([convert(key, dtypes.int64), wrap(Stage.of(waiting.pop(key)))])
            return unwrap(dataset).elements(run)

        def add(element: Element) -> Items:
            key_tensors = key_of(element)
            key = int(key_tensors[0])
            if key not in sizes:
                sizes[key] = at_least(1, "window_size", int(size_of(key_tensors)[0]))
            waiting[key].append(element)
            if len(waiting[key]) == sizes[key]:
                yield from released(key)

        def leftovers() -> Items:
            yield from expanded(sorted(waiting), released)

        return itertools.chain(expanded(input_dataset.elements(run), add), leftovers())

    return Stage(items)


@method()
def group_by_window(
    self: DatasetV2,
    key_func: Callable[..., Any],
    reduce_func: Callable[..., Any],
    window_size: Any = None,
    window_size_func: Callable[..., Any] | None = None,
    name: str | None = None,
) -> DatasetV2:
    """Gathers elements by key, and gives those of `reduce_func(key, window)` for each window."""
    if (window_size is None) == (window_size_func is None):
        raise ValueError("Give either `window_size` or `window_size_func`.")
    key_spec = TensorSpec((), dtypes.int64)
    keys = trace(key_func, argument_specs(self.element_spec), scalar_of(dtypes.int64, "key_func"))
    sizes = trace(
        window_size_func or (lambda key: window_size),
        [key_spec],
        scalar_of(dtypes.int64, "window_size_func"),
    )
    reduced = trace(
        reduce_func,
        [key_spec, DatasetSpec(self.element_spec)],
        lambda result: require_dataset(result, "The result of `reduce_func`"),
    )
    graphs = {"key_func": keys.graph, "reduce_func": reduced.graph, "window_size_func": sizes.graph}
    captured, spec = share_captures(*graphs.values()), reduced.result_spec.element_spec
    return self._then(group_by_window_dataset, captured, **graphs, element_spec=spec)


@method()
def bucket_by_sequence_length(
    self: DatasetV2,
    element_length_func: Callable[..., Any],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: Any = False,
    name: str | None = None,
) -> DatasetV2:
    """Batches elements of similar length together, so that they need little padding."""
    from thalweg._tracing.autograph.conversion import converted

    if len(bucket_batch_sizes) != len(bucket_boundaries) + 1:
        raise ValueError(
            f"{len(bucket_boundaries)} `bucket_boundaries` need {len(bucket_boundaries) + 1} "
            f"`bucket_batch_sizes`, but there are {len(bucket_batch_sizes)}."
        )
    boundaries = convert(list(bucket_boundaries), dtypes.int64)
    sizes = convert(list(bucket_batch_sizes), dtypes.int64)

    def bucket_of(*element: Any) -> Tensor:
        length = raw.Cast(converted(element_length_func)(*element), DstT=dtypes.int64)
        return raw.Sum(raw.Cast(boundaries <= length, DstT=dtypes.int64), 0)

    def shapes_for(bucket: Tensor) -> Any:
        advice = "With pad_to_bucket_boundary, lengths must be less than the last boundary."
        raw.Assert(bucket < len(bucket_boundaries), [advice])
        shapes = padding_shapes(self.element_spec, padded_shapes)
        filled = [raw.SelectV2(shape < 0, boundaries[bucket] - 1, shape) for shape in shapes]
        return structured(self.element_spec, filled)

    def batched(bucket: Tensor, elements: DatasetV2) -> DatasetV2:
        if no_padding:
            return batch(elements, sizes[bucket], drop_remainder)
        shapes = shapes_for(bucket) if pad_to_bucket_boundary else padded_shapes
        return padded_batch(elements, sizes[bucket], shapes, padding_values, drop_remainder)

    return group_by_window(self, bucket_of, batched, window_size_func=lambda bucket: sizes[bucket])
