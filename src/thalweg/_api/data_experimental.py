"""`tf.data.experimental`. Most of it is the older spelling of a method of `Dataset`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._data import csv_tables, optional, options, ordering, readers, sources, stage
from thalweg._data.dataset import DatasetV2
from thalweg._data.structure import leaf_specs
from thalweg._ops.creation import zeros
from thalweg._tracing.specs import TensorSpec

# The transformations are added to the class after it is defined.
Dataset: Any = DatasetV2


def _for_apply(name: str | None = None) -> Callable[[Callable[..., Any]], None]:
    """Exports `function(dataset, …)` as a function of the rest, whose result `apply` takes."""

    def register(function: Callable[..., Any]) -> None:
        signature = inspect.signature(function)
        own = signature.replace(parameters=list(signature.parameters.values())[1:])

        def transformation(*args: Any, **kwargs: Any) -> Callable[[Any], Any]:
            own.bind(*args, **kwargs)
            return lambda dataset: function(dataset, *args, **kwargs)

        vars(transformation)["__signature__"] = own
        transformation.__doc__ = function.__doc__
        export_function(transformation, f"data.experimental.{name or function.__name__}")

    return register


for _function in [
    Dataset.bucket_by_sequence_length,
    Dataset.group_by_window,
    Dataset.ignore_errors,
    Dataset.rejection_resample,
    Dataset.scan,
    Dataset.snapshot,
    Dataset.take_while,
    Dataset.unbatch,
    Dataset.unique,
    ordering.assert_cardinality,
]:
    _for_apply()(_function)
_for_apply("dense_to_ragged_batch")(Dataset.ragged_batch)
_for_apply("dense_to_sparse_batch")(Dataset.sparse_batch)
_for_apply("enumerate_dataset")(Dataset.enumerate)


@_for_apply()
def shuffle_and_repeat(dataset: Any, buffer_size: Any, count: Any = None, seed: Any = None) -> Any:
    return dataset.shuffle(buffer_size, seed).repeat(count)


@_for_apply()
def map_and_batch(
    dataset: Any,
    map_func: Callable[..., Any],
    batch_size: Any,
    num_parallel_batches: Any = None,
    drop_remainder: Any = False,
    num_parallel_calls: Any = None,
) -> Any:
    threads = stage.AUTOTUNE if num_parallel_calls is None else num_parallel_calls
    return dataset.map(map_func, threads).batch(batch_size, drop_remainder)


@_for_apply()
def parallel_interleave(
    dataset: Any,
    map_func: Callable[..., Any],
    cycle_length: Any,
    block_length: Any = 1,
    sloppy: bool = False,
    buffer_output_elements: Any = None,
    prefetch_input_elements: Any = None,
) -> Any:
    return dataset.interleave(map_func, cycle_length, block_length, cycle_length)


@_for_apply()
def prefetch_to_device(dataset: Any, device: Any, buffer_size: Any = None) -> Any:
    """Elements stay on the host, and go to a device when an op there needs them."""
    return dataset.prefetch(buffer_size)


@_for_apply()
def copy_to_device(dataset: Any, target_device: Any, source_device: Any = "/cpu:0") -> Any:
    """Elements stay on the host, and go to a device when an op there needs them."""
    return dataset


@export("data.experimental.Reducer")
class Reducer(NamedTuple):
    init_func: Callable[..., Any]
    reduce_func: Callable[..., Any]
    finalize_func: Callable[..., Any]


@_for_apply()
def group_by_reducer(dataset: Any, key_func: Callable[..., Any], reducer: Reducer) -> Any:
    """One element for each key, in order of key. All elements are held until the input ends."""

    def reduced(key: Tensor, group: Any) -> Any:
        state = group.reduce(reducer.init_func(key), reducer.reduce_func)
        return Dataset.from_tensors(state).map(reducer.finalize_func)

    return dataset.group_by_window(key_func, reduced, dtypes.int64.max)


@_for_apply()
def pad_to_cardinality(dataset: Any, cardinality: Any, mask_key: str = "valid") -> Any:
    """Adds elements of zeros up to a length. A new entry of each dict says whether it is real."""
    spec = dataset.element_spec
    is_fixed = all(
        isinstance(x, TensorSpec) and x.shape.is_fully_defined() for x in leaf_specs(spec)
    )
    if not isinstance(spec, dict) or not is_fixed:
        raise ValueError(f"`pad_to_cardinality` needs dicts of tensors of known shape, not {spec}.")
    blank = nest.map_structure(lambda leaf: zeros(leaf.shape.as_list(), leaf.dtype), spec)
    padding = Dataset.from_tensors(blank | {mask_key: False}).repeat()
    padded = dataset.map(lambda element: element | {mask_key: True}).concatenate(padding)
    # A real element past the end is kept, so that the check finds it.
    needed = padded.enumerate().take_while(
        lambda at, x: raw.LogicalOr(at < convert(cardinality, dtypes.int64), x[mask_key])
    )
    return ordering.assert_cardinality(needed.map(lambda at, element: element), cardinality)


@export("data.experimental.choose_from_datasets")
def choose_from_datasets(
    datasets: Sequence[Any], choice_dataset: Any, stop_on_empty_dataset: bool = False
) -> Any:
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


_NAMES = {
    "AUTOTUNE": stage.AUTOTUNE,
    "AutoShardPolicy": options.AutoShardPolicy,
    "AutotuneAlgorithm": options.AutotuneAlgorithm,
    "AutotuneOptions": options.AutotuneOptions,
    "Counter": Dataset.counter,
    "CsvDataset": readers.CsvDataset,
    "DistributeOptions": options.DistributeOptions,
    "ExternalStatePolicy": options.ExternalStatePolicy,
    "INFINITE_CARDINALITY": stage.INFINITE_CARDINALITY,
    "OptimizationOptions": options.OptimizationOptions,
    "Optional": optional.Optional,
    "RandomDataset": Dataset.random,
    "ThreadingOptions": options.ThreadingOptions,
    "UNKNOWN_CARDINALITY": stage.UNKNOWN_CARDINALITY,
    "cardinality": lambda dataset: dataset.cardinality(),
    "from_list": sources.from_list,
    "from_variant": lambda variant, structure: DatasetV2(variant, structure),
    "get_next_as_optional": lambda iterator: iterator.get_next_as_optional(),
    "get_single_element": lambda dataset: dataset.get_single_element(),
    "get_structure": lambda dataset_or_iterator: dataset_or_iterator.element_spec,
    "load": Dataset.load,
    "make_csv_dataset": csv_tables.make_csv_dataset,
    "sample_from_datasets": Dataset.sample_from_datasets,
    "save": lambda dataset, *args, **kwargs: dataset.save(*args, **kwargs),
    "to_variant": lambda dataset: dataset._handle,
}
for _name, _value in _NAMES.items():
    export(f"data.experimental.{_name}")(_value)
