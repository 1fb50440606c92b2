"""Datasets that start from tensors, from numbers or from the names of files."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import nest
from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, as_dtype, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._data.dataset import DatasetV2, method
from thalweg._data.ordering import repeat
from thalweg._data.ordering import shuffle as shuffled
from thalweg._data.randomness import RandomWords, seed_inputs
from thalweg._data.stacking import sliced
from thalweg._data.stage import UNKNOWN_CARDINALITY, Element, Stage, dataset_op
from thalweg._data.structure import (
    as_element,
    common_spec,
    flat_specs,
    leading_size,
    leaf_specs,
    map_specs,
    specs_of,
)
from thalweg._tracing.specs import TensorSpec, TypeSpec, components


@dataset_op("TensorDataset", many="components")
def tensor_dataset(components: list[Tensor]) -> Stage:
    return Stage.of([components])


@method()
def from_tensors(tensors: Any, name: str | None = None) -> DatasetV2:
    """A dataset of one element."""
    element = as_element(tensors)
    return DatasetV2(tensor_dataset(components(element)), specs_of(element))


@dataset_op("TensorSliceDataset", many="components")
def tensor_slice_dataset(components: list[Tensor], *, specs: tuple[TypeSpec, ...]) -> Stage:
    return sliced(specs, components)


@method()
def from_tensor_slices(tensors: Any, name: str | None = None) -> DatasetV2:
    """A dataset of the tensors' rows."""
    element = as_element(tensors)
    whole = specs_of(element)
    specs = leaf_specs(whole)
    if not specs:
        raise ValueError("`tensors` must hold at least one tensor.")
    row_spec = map_specs(lambda spec: spec._unbatch(), whole)
    leading_size(specs)
    return DatasetV2(tensor_slice_dataset(components(element), specs=specs), row_spec)


@dataset_op("ListDataset", many="tensors")
def list_dataset(tensors: list[Tensor], *, width: int) -> Stage:
    return Stage.of([tensors[at : at + width] for at in range(0, len(tensors), width)])


def from_list(elements: Any, name: str | None = None) -> DatasetV2:
    """A dataset of the given elements, whose shapes may differ."""
    if not isinstance(elements, list) or not elements:
        raise ValueError(f"`elements` must be a list that is not empty, but is {elements!r:.200}.")
    converted = list(map(as_element, elements))
    spec = specs_of(converted[0])
    for element in converted[1:]:
        spec = common_spec(spec, specs_of(element), "The elements")
    return DatasetV2(list_dataset(components(converted), width=len(flat_specs(spec))), spec)


def _numbers_as(dtype: DType) -> Callable[[Any], Element]:
    return lambda numbers: [EagerTensor(np.asarray(numbers).astype(dtype._numpy), dtype)]


@dataset_op("RangeDataset", static=("start", "stop", "step"))
def range_dataset(start: int, stop: int, step: int, *, dtype: DType) -> Stage:
    if not all(isinstance(bound, int) for bound in (start, stop, step)) or not step:
        raise invalid(f"needs three integers and a step other than 0, not {start, stop, step}.")
    count = max(0, -((start - stop) // step))
    return Stage(lambda run: iter(range(start, stop, step)), count, _numbers_as(dtype))


@method("range")
def from_range(*args: Any, output_type: Any = int64, name: str | None = None) -> DatasetV2:
    """The numbers that Python's `range` gives for the same arguments."""
    if not 1 <= len(args) <= 3:
        raise ValueError(f"`range` takes 1 to 3 arguments, but got {len(args)}.")
    bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    dtype = as_dtype(output_type)
    return DatasetV2(range_dataset(*bounds, dtype=dtype), TensorSpec((), dtype))


@method()
def counter(
    start: Any = 0, step: Any = 1, dtype: Any = int64, name: str | None = None
) -> DatasetV2:
    """Counts without end."""
    first, stride = (raw.Cast(convert(x, hint=int64), DstT=int64) for x in (start, step))
    end = raw.SelectV2(stride < 0, convert(int64.min, int64), int64.max)
    stands_still = raw.Equal(stride, 0)
    stop, stride = raw.SelectV2(stands_still, first + 1, end), raw.SelectV2(stands_still, 1, stride)
    return repeat(from_range(first, stop, stride, output_type=dtype))


@dataset_op("RandomDatasetV2", static=("seed", "seed2"))
def random_dataset(seed: int, seed2: int, *, rerandomize_each_iteration: bool) -> Stage:
    words = RandomWords(seed, seed2, varies=rerandomize_each_iteration)
    stage = Stage(words.for_pass, math.inf, _numbers_as(int64))
    stage.words = words
    return stage


@method()
def random(
    seed: Any = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
) -> DatasetV2:
    """Random integers in [0, 2**32), without end."""
    varies = bool(rerandomize_each_iteration)
    handle = random_dataset(*seed_inputs(seed), rerandomize_each_iteration=varies)
    return DatasetV2(handle, TensorSpec((), int64))


def as_paths(paths: Any) -> Tensor:
    """A vector of strings, from a tensor, or from one or several strings or `Path`s."""
    return raw.Reshape(as_path(paths), [-1])


def as_path(path: Any) -> Tensor:
    def as_text(leaf: Any) -> Any:
        return os.fsencode(leaf) if isinstance(leaf, os.PathLike | str) else leaf

    return convert(nest.map_structure(as_text, path), string)


@method()
def list_files(
    file_pattern: Any, shuffle: bool | None = None, seed: Any = None, name: str | None = None
) -> DatasetV2:
    """The names of the files that fit any of the patterns: shuffled, unless `shuffle=False`."""
    patterns = as_paths(file_pattern)
    paths = raw.MatchingFiles(patterns)
    raw.Assert(raw.Size(paths) > 0, ["No files matched pattern:", patterns])
    dataset = from_tensor_slices(paths)
    return shuffled(dataset, UNKNOWN_CARDINALITY, seed) if shuffle or shuffle is None else dataset
