"""Datasets made of several others, side by side or end to end."""

from __future__ import annotations

import itertools
import math
from typing import Any

from thalweg._core import nest
from thalweg._data.dataset import DatasetV2, method, require_dataset
from thalweg._data.sources import counter
from thalweg._data.stage import Items, Run, Stage, dataset_op, first_error
from thalweg._data.structure import common_spec


def _joined(parts: tuple[Any, ...]) -> Any:
    return first_error(parts) or [tensor for part in parts for tensor in part]


@dataset_op("ZipDataset", many="input_datasets")
def zip_dataset(input_datasets: list[Stage]) -> Stage:
    def items(run: Run) -> Items:
        return map(_joined, zip(*[stage.elements(run) for stage in input_datasets], strict=False))

    counts = [stage.count for stage in input_datasets]
    return Stage(items, math.nan if math.isnan(sum(counts)) else min(counts))


@method("zip")
def zip_datasets(*args: Any, datasets: Any = None, name: str | None = None) -> DatasetV2:
    """Elements that have the structure of the arguments, until the shortest dataset ends."""
    if bool(args) == (datasets is not None):
        raise TypeError("Pass the datasets to `zip` either by position or as `datasets`.")
    structure = (args[0] if len(args) == 1 else args) if args else datasets
    if isinstance(structure, list):
        raise TypeError("`zip` takes a tuple or a dict of datasets, not a list. Use tuple(...).")
    parts = [require_dataset(part, "Each input of `zip`") for part in nest.flatten(structure)]
    if not parts:
        raise TypeError("`zip` needs at least one dataset.")
    spec = nest.fill(structure, (part.element_spec for part in parts))
    return DatasetV2(zip_dataset([part._handle for part in parts]), spec, parts)


@method("enumerate")
def enumerate_elements(self: DatasetV2, start: Any = 0, name: str | None = None) -> DatasetV2:
    """Pairs of a number and an element."""
    return zip_datasets(counter(start), self)


@dataset_op("ConcatenateDataset")
def concatenate_dataset(input_dataset: Stage, another_dataset: Stage) -> Stage:
    parts = _parts(input_dataset) + _parts(another_dataset)
    counts = input_dataset.count, another_dataset.count
    return _Concatenation(parts, math.inf if math.inf in counts else sum(counts))


class _Concatenation(Stage):
    """Datasets that were joined one by one form a flat list, not a deep chain of iterators."""

    def __init__(self, parts: list[Stage], count: Any) -> None:
        super().__init__(
            lambda run: itertools.chain.from_iterable([part.elements(run) for part in parts]), count
        )
        self.parts = parts


def _parts(stage: Stage) -> list[Stage]:
    return stage.parts if isinstance(stage, _Concatenation) else [stage]


@method()
def concatenate(self: DatasetV2, dataset: DatasetV2, name: str | None = None) -> DatasetV2:
    """This dataset's elements, and then those of the other."""
    other = require_dataset(dataset, "`dataset`")
    spec = common_spec(self.element_spec, other.element_spec, "The datasets to concatenate")
    return DatasetV2(concatenate_dataset(self._handle, other._handle), spec, [self, other])
