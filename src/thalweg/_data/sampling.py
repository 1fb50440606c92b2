"""Mixing datasets by choice or by chance, and evening out classes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.errors import OpError, invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._data.combining import zip_datasets
from thalweg._data.dataset import DatasetV2, method, require_dataset
from thalweg._data.folding import scan
from thalweg._data.functions import argument_specs
from thalweg._data.mapping import filter_elements, map_elements
from thalweg._data.ordering import repeat
from thalweg._data.sources import from_tensors, random
from thalweg._data.stage import END, Items, Stage, dataset_op
from thalweg._data.structure import common_spec
from thalweg._tracing.specs import TensorSpec

# An estimate of the classes' shares starts as if each had been seen this often.
_PRIOR_COUNT = 10


def _chosen(choices: Items, inputs: list[Items], stops_on_empty: bool) -> Items:
    remaining = set(range(len(inputs)))
    for choice in choices:
        if isinstance(choice, OpError):
            yield choice
        elif not 0 <= (index := int(choice[0])) < len(inputs):
            yield invalid(f"the choice {index} is not among the {len(inputs)} datasets.")
        elif index in remaining:
            item = next(inputs[index], END)
            if item is not END:
                yield item
                continue
            remaining.remove(index)
            if stops_on_empty or not remaining:
                return


@dataset_op("DirectedInterleaveDataset", many="data_input_datasets")
def directed_interleave_dataset(
    selector_input_dataset: Stage, data_input_datasets: list[Stage], *, stop_on_empty_dataset: bool
) -> Stage:
    return Stage(
        lambda run: _chosen(
            selector_input_dataset.elements(run),
            [stage.elements(run) for stage in data_input_datasets],
            stop_on_empty_dataset,
        )
    )


def _listed(datasets: Sequence[DatasetV2]) -> list[DatasetV2]:
    if not datasets:
        raise ValueError("`datasets` must not be empty.")
    return [require_dataset(dataset, "Each of `datasets`") for dataset in datasets]


@method()
def choose_from_datasets(
    datasets: Sequence[DatasetV2], choice_dataset: DatasetV2, stop_on_empty_dataset: bool = True
) -> DatasetV2:
    """For each number in `choice_dataset`, the next element of the dataset with that index."""
    datasets = _listed(datasets)
    choice_spec = require_dataset(choice_dataset, "`choice_dataset`").element_spec
    if not isinstance(choice_spec, TensorSpec) or not _is_index(choice_spec):
        raise TypeError(f"`choice_dataset` must hold int64 scalars, not {choice_spec}.")
    spec = datasets[0].element_spec
    for dataset in datasets[1:]:
        spec = common_spec(spec, dataset.element_spec, "The datasets")
    handle = directed_interleave_dataset(
        choice_dataset._handle,
        [dataset._handle for dataset in datasets],
        stop_on_empty_dataset=bool(stop_on_empty_dataset),
    )
    return DatasetV2(handle, spec, datasets)


def _is_index(spec: TensorSpec) -> bool:
    return spec.is_compatible_with(TensorSpec((), dtypes.int64))


def _as_float64(value: Any) -> Tensor:
    return raw.Cast(convert(value, hint=dtypes.float64), DstT=dtypes.float64)


def _fraction(word: Tensor) -> Tensor:
    """An element of `Dataset.random` as a number in [0, 1)."""
    return _as_float64(word) / 2**32


def _draw(weights: Tensor, word: Tensor) -> Tensor:
    bounds = raw.Cumsum(_as_float64(weights), 0)
    is_below = bounds[:-1] <= _fraction(word) * bounds[-1]
    return raw.Sum(raw.Cast(is_below, DstT=dtypes.int64), 0)


@method()
def sample_from_datasets(
    datasets: Sequence[DatasetV2],
    weights: Any = None,
    seed: Any = None,
    stop_on_empty_dataset: bool = False,
    rerandomize_each_iteration: bool | None = None,
) -> DatasetV2:
    """Takes each element from a dataset drawn at random, in proportion to its weight."""
    datasets = _listed(datasets)
    if not isinstance(weights, DatasetV2):
        shares = _as_float64([1] * len(datasets) if weights is None else weights)
        if not shares.shape.is_compatible_with([len(datasets)]):
            raise ValueError(f"`weights` has shape {shares.shape}, for {len(datasets)} datasets.")
        if (known := constant_value(shares)) is not None:
            if not (np.isfinite(known).all() and known.min() >= 0 < known.max()):
                raise ValueError(f"`weights` must be at least 0, and not all 0, but are {known}.")
            # A dataset that is never drawn would never end.
            datasets = [datasets[at] for at in np.flatnonzero(known)]
            shares = convert(known[known > 0])
        weights = repeat(from_tensors(shares))
    choices = map_elements(zip_datasets(weights, random(seed, rerandomize_each_iteration)), _draw)
    return choose_from_datasets(datasets, choices, stop_on_empty_dataset)


@method()
def rejection_resample(
    self: DatasetV2,
    class_func: Callable[..., Any],
    target_dist: Any,
    initial_dist: Any = None,
    seed: Any = None,
    name: str | None = None,
) -> DatasetV2:
    """Pairs of a class and an element, thinned at random until the classes have `target_dist`.

    Without `initial_dist`, the classes' present shares are estimated along the way.
    """
    from thalweg._tracing.autograph.conversion import converted

    target = _as_float64(target_dist)
    is_spread = argument_specs(self.element_spec) is self.element_spec

    def judge(shares: Tensor, pair: tuple[Any, Tensor]) -> Any:
        element, word = pair
        label = convert(converted(class_func)(*(element if is_spread else [element])))
        if initial_dist is None:
            classes = raw.Cast(raw.Range(0, raw.Size(target), 1), DstT=label.dtype)
            shares = shares + _as_float64(raw.Equal(classes, label))
        odds = raw.SelectV2(shares > 0, target / shares, 0)
        is_kept = _fraction(word) * raw.Max(odds, 0) < raw.GatherV2(odds, label, 0)
        return shares, (is_kept, label, element)

    start = raw.OnesLike(target) * _PRIOR_COUNT if initial_dist is None else initial_dist
    judged = scan(zip_datasets(self, random(seed, True)), _as_float64(start), judge)
    kept = filter_elements(judged, lambda is_kept, label, element: is_kept)
    return map_elements(kept, lambda is_kept, label, element: (label, element))
