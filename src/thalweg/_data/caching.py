"""`Dataset.cache`: the first whole pass is kept, in memory or in a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from thalweg._core.errors import FailedPreconditionError, OpError
from thalweg._core.tensor import Tensor, unwrap
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.element_files import read_elements, read_summary, writing
from thalweg._data.sources import as_path
from thalweg._data.stage import Count, Items, Run, Stage, dataset_op, expanded
from thalweg._data.structure import flat_specs
from thalweg._formats.files import local_path

_SUFFIX = ".elements"
Sink = AbstractContextManager[Callable[[Any], None]]


def kept(items: Items, count: Count, sink: Sink) -> Items:
    """The items, which also go to the sink. It is completed only by a whole pass with no error.

    A consumer that knows the count never asks for more, so the last item waits for the sink.
    """
    last = []
    try:
        with sink as add:
            for seen, item in enumerate(items, 1):
                if isinstance(item, OpError):
                    raise item
                add(item)
                if seen == count:
                    last.append(item)
                    break
                yield item
    except OpError as error:
        yield error
    yield from last
    yield from items


def _in_memory(source: Stage) -> Stage:
    passes: list[list[Any]] = []

    @contextmanager
    def sink() -> Iterator[Callable[[Any], None]]:
        seen: list[Any] = []
        yield seen.append
        if not passes:
            passes.append(seen)

    def items(run: Run) -> Items:
        return iter(passes[0]) if passes else kept(source.items(run), source.count, sink())

    return Stage(items, source.count, source.rows)


def _in_file(source: Stage, path: str, description: str) -> Stage:
    def stored(path: str) -> Items:
        summary = read_summary(path)
        if summary.description != description:
            reason = f"{path} holds {summary.description}, but this dataset has {description}. "
            raise FailedPreconditionError(None, None, reason + "Delete it, or use another name.")
        return read_elements(path)

    def items(run: Run) -> Items:
        if os.path.exists(path):
            return expanded([path], stored)
        return kept(source.elements(run), source.count, writing(path, description))

    return Stage(items, source.count)


@dataset_op("CacheDataset")
def cache_dataset(input_dataset: Stage, filename: Tensor, *, description: str) -> Stage:
    if not unwrap(filename):
        return _in_memory(input_dataset)
    return _in_file(input_dataset, local_path(unwrap(filename)) + _SUFFIX, description)


@method()
def cache(self: DatasetV2, filename: Any = "", name: str | None = None) -> DatasetV2:
    """Keeps the elements of the first whole pass for later ones, in a file if one is named."""
    parts = (f"{part.dtype.name} {part.dims}" for part in flat_specs(self.element_spec))
    return self._then(cache_dataset, as_path(filename), description=", ".join(parts))
