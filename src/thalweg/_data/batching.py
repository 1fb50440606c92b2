"""Batches of consecutive elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import OpError
from thalweg._core.tensor import Tensor
from thalweg._data.dataset import DatasetV2, known_value, method
from thalweg._data.stacking import sliced, stacker
from thalweg._data.stage import (
    Element,
    Items,
    Run,
    Stage,
    at_least,
    attempt,
    dataset_op,
    expanded,
    if_finite,
)
from thalweg._data.structure import leading_size, leaf_specs, map_specs
from thalweg._tracing.specs import TypeSpec

Join = Callable[[Sequence[Element]], Element]


def groups(items: Items, size: int) -> Iterator[list[Any]]:
    """Lists of `size` items. The last may be shorter."""
    while group := list(itertools.islice(items, size)):
        yield group


def _batches(items: Items, sizes: Iterable[int], join: Join, drop_remainder: bool) -> Items:
    """An error takes the place of the batch that was being filled."""
    for size in itertools.cycle(sizes):
        group = []
        for item in itertools.islice(items, size):
            if isinstance(item, OpError):
                yield item
                break
            group.append(item)
        else:
            if len(group) == size or (group and not drop_remainder):
                yield attempt(join, group)
            if len(group) < size:
                return


def batched(source: Stage, size: int, drop_remainder: Tensor, join: Join) -> Stage:
    drops = bool(drop_remainder)
    at_least(1, "batch_size", size)
    spare = 0 if drops else size - 1
    count = if_finite(source.count, lambda length: (length + spare) // size)
    return source.transformed(lambda items: _batches(items, [size], join, drops), count)


def batch_spec(element_spec: Any, batch_size: Any, drop_remainder: Any) -> Any:
    size = known_value(batch_size) if known_value(drop_remainder) else None
    return map_specs(lambda spec: spec._batch(size if size and size > 0 else None), element_spec)


@dataset_op("BatchDatasetV2", static=("batch_size",))
def batch_dataset(
    input_dataset: Stage, batch_size: int, drop_remainder: Tensor, *, specs: tuple[TypeSpec, ...]
) -> Stage:
    stage = batched(input_dataset, batch_size, drop_remainder, stacker(specs))
    rows, fewest = input_dataset.rows, batch_size if drop_remainder else 1
    if rows is None:
        return stage

    def gathered(run: Run) -> Items:
        numbers = groups(input_dataset.items(run), batch_size)
        return (rows(np.array(group)) for group in numbers if len(group) >= fewest)

    return Stage(gathered, stage.count)


@method()
def batch(
    self: DatasetV2,
    batch_size: Any,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
    deterministic: bool | None = None,
    name: str | None = None,
) -> DatasetV2:
    """Stacks each `batch_size` elements along a new first axis."""
    dataset = self._then(
        batch_dataset,
        batch_size,
        drop_remainder,
        specs=leaf_specs(self.element_spec),
        element_spec=batch_spec(self.element_spec, batch_size, drop_remainder),
    )
    dataset._batch_size = convert(batch_size, hint=dtypes.int64)
    return dataset


def _rows(batches: Items, specs: Sequence[TypeSpec]) -> Items:
    return expanded(batches, lambda batch: sliced(specs, batch).elements(Run()))


@dataset_op("UnbatchDataset")
def unbatch_dataset(input_dataset: Stage, *, specs: tuple[TypeSpec, ...]) -> Stage:
    size, batches = leading_size(specs), input_dataset.count
    count = if_finite(batches, lambda length: length * size if size is not None else math.nan)
    return input_dataset.transformed(lambda items: _rows(items, specs), 0 if size == 0 else count)


@method()
def unbatch(self: DatasetV2, name: str | None = None) -> DatasetV2:
    """The rows of each element."""
    spec = map_specs(lambda spec: spec._unbatch(), self.element_spec)
    return self._then(unbatch_dataset, specs=leaf_specs(self.element_spec), element_spec=spec)


@dataset_op("RebatchDatasetV2", static=("batch_sizes",))
def rebatch_dataset(
    input_dataset: Stage, batch_sizes: Any, drop_remainder: Tensor, *, specs: tuple[TypeSpec, ...]
) -> Stage:
    sizes = [at_least(1, "batch_size", size) for size in np.ravel(batch_sizes).tolist() or [None]]
    join = stacker([spec._unbatch() for spec in specs])
    return input_dataset.transformed(
        lambda items: _batches(_rows(items, specs), sizes, join, bool(drop_remainder)),
        if_finite(input_dataset.count, lambda length: math.nan),
    )


@method()
def rebatch(
    self: DatasetV2, batch_size: Any, drop_remainder: Any = False, name: str | None = None
) -> DatasetV2:
    """The same rows in batches of another size, or of several sizes in turn."""
    specs = leaf_specs(self.element_spec)
    sizes, old_size = set(np.ravel(known_value(batch_size)).tolist()), leading_size(specs)
    size = sizes.pop() if len(sizes) == 1 else None
    is_full = known_value(drop_remainder) or (size and old_size and old_size % size == 0)
    length = size if is_full else None
    spec = map_specs(lambda spec: spec._unbatch()._batch(length), self.element_spec)
    return self._then(rebatch_dataset, batch_size, drop_remainder, specs=specs, element_spec=spec)
