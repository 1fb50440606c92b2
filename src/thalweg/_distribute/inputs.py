"""Distributed datasets. Each is a pipeline whose elements have a part for each replica."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.errors import OpError, invalid
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import EagerTensor, Tensor, unwrap, wrap
from thalweg._data.batching import groups
from thalweg._data.dataset import DatasetV2, dataset_cardinality, require_dataset
from thalweg._data.handle import Handle, HandleSpec
from thalweg._data.iterator import DatasetIterator, IteratorSpec, make_iterator
from thalweg._data.options import AutoShardPolicy
from thalweg._data.stage import Element, Items, Stage, attempt, dataset_op, first_error, if_finite
from thalweg._data.structure import leading_size, leaf_slices, leaf_specs, map_specs
from thalweg._distribute import file_shards
from thalweg._distribute.options import ReduceOp
from thalweg._distribute.reductions import Exchange
from thalweg._distribute.values import PerReplicaSpec
from thalweg._structures.sparse import SparseTensor
from thalweg._tracing.specs import TensorSpec, TypeSpec, components


class DistributedIterator(DatasetIterator):
    @property
    def _type_spec(self) -> IteratorSpec:
        return DistributedIteratorSpec(self._element_spec)


class DistributedIteratorSpec(IteratorSpec):
    value_type = DistributedIterator


class DistributedDataset(Handle):
    def __iter__(self) -> DistributedIterator:
        return DistributedIterator(make_iterator(self._handle), self._element_spec)

    _traced_iterator = __iter__

    @property
    def cardinality(self) -> Any:
        """The number of steps."""
        count = dataset_cardinality(self._handle)
        return count.numpy() if isinstance(count, EagerTensor) else count

    @property
    def _type_spec(self) -> DistributedDatasetSpec:
        return DistributedDatasetSpec(self._element_spec)


class DistributedDatasetSpec(HandleSpec):
    value_type = DistributedDataset


def _rows(value: Any, start: int, stop: int) -> Any:
    if isinstance(value, EagerTensor):
        return EagerTensor(value._value[start:stop], value.dtype)
    if not isinstance(value, SparseTensor):
        return value[start:stop]
    indices, values, shape = (np.array(part) for part in value._components())
    is_kept = (indices[:, 0] >= start) & (indices[:, 0] < stop)
    indices[:, 0] -= start
    shape[0] = stop - start
    return SparseTensor(indices[is_kept], EagerTensor(values[is_kept], value.dtype), shape)


def _leaves(element: Element, specs: Sequence[TypeSpec]) -> list[Any]:
    pairs = zip(specs, leaf_slices(specs), strict=True)
    return [spec._from_components(iter(element[place])) for spec, place in pairs]


def _divided(batch: Element, specs: Sequence[TypeSpec], count: int, turn: int | None) -> list[Any]:
    """As in TensorFlow, parts are filled in order. With a `turn`, they are as even as can be, and
    the longer ones come first from there."""
    leaves = _leaves(batch, specs)
    lengths: set[Any] = {leaf.shape[0] if leaf.shape.rank else None for leaf in leaves}
    if len(lengths) != 1 or None in lengths:
        shapes = ", ".join(str(leaf.shape) for leaf in leaves)
        raise invalid(f"a batch cannot be divided among replicas, as its shapes are {shapes}.")
    (length,) = lengths
    if turn is None:
        ends = np.minimum(np.arange(count + 1) * math.ceil(length / count), length)
    else:
        ends = np.cumsum(
            [0, *(length // count + ((np.arange(count) + turn) % count < length % count))]
        )
    bounds = itertools.pairwise(ends.tolist())
    return [components([_rows(leaf, *rows) for leaf in leaves]) for rows in bounds]


@dataset_op("_ReplicaPartsDataset")
def replica_parts(
    input_dataset: Stage,
    *,
    specs: tuple[TypeSpec, ...],
    local: int,
    exchange: Exchange,
    shared: bool,
) -> Stage:
    """If all workers have the same batches, each takes its own parts. Otherwise it takes all."""
    count, rank, workers = local * exchange.workers, exchange.rank, exchange.workers
    kept = local if shared else count

    def parts(batch: Any) -> list[Any]:
        turn = None if shared else rank * local
        found = (
            batch if isinstance(batch, OpError) else attempt(_divided, batch, specs, count, turn)
        )
        if isinstance(found, OpError):
            return [found] * kept
        return found[rank::workers] if shared else found

    return input_dataset.transformed(
        lambda items: itertools.chain.from_iterable(map(parts, items)), input_dataset.count * kept
    )


def _empty(specs: Sequence[TypeSpec], example: Element | None) -> Element:
    if example is not None:
        return components([_rows(leaf, 0, 0) for leaf in _leaves(example, specs)])
    if not all(isinstance(spec, TensorSpec) for spec in specs):
        raise invalid("this worker has no data at all, and its elements are ragged or sparse.")
    flat = [spec._component_specs()[0] for spec in specs]
    shapes = [[0, *(0 if x is UNKNOWN else x for x in (spec.dims or ())[1:])] for spec in flat]
    return [
        EagerTensor(np.empty(y, x.dtype._numpy), x.dtype) for x, y in zip(flat, shapes, strict=True)
    ]


@dataset_op("_ReplicaStepsDataset")
def replica_steps(
    input_dataset: Stage,
    *,
    specs: tuple[TypeSpec, ...],
    local: int,
    exchange: Exchange,
    pads: bool,
    shared: bool,
) -> Stage:
    """An element for each replica. If it `pads`, there are steps while any replica has one."""
    places, is_endless = leaf_slices(specs), input_dataset.count == math.inf

    def goes_on(taken: int) -> bool:
        if exchange.group is not None and not is_endless:
            taken = int(exchange.reduced(ReduceOp.SUM, [[convert(taken)]])[0])
        return is_endless or (taken > 0 if pads else taken == local * exchange.workers)

    def steps(items: Items) -> Iterator[Any]:
        example = None
        for group in itertools.chain(groups(items, local), itertools.repeat([])):
            if not goes_on(len(group)):
                return
            if error := first_error(group):
                yield error
                continue
            example = group[0] if group else example
            padded = group + [_empty(specs, example) for _ in range(local - len(group))]
            yield [tensor for place in places for element in padded for tensor in element[place]]

    def count(elements: int) -> Any:
        if exchange.group is not None and not shared:
            return math.nan
        return math.ceil(elements / local) if pads else elements // local

    return input_dataset.transformed(steps, if_finite(input_dataset.count, count))


def _resized(element_spec: Any, size: int | None) -> Any:
    def resized(spec: Any) -> Any:
        return spec if spec.shape.rank is None else spec._unbatch()._batch(size)

    return map_specs(resized, element_spec)


def _stepped(handle: Tensor, element_spec: Any, *, local: int, **attrs: Any) -> DistributedDataset:
    steps = replica_steps(handle, specs=leaf_specs(element_spec), local=local, **attrs)
    if local > 1:
        element_spec = map_specs(lambda spec: PerReplicaSpec(*[spec] * local), element_spec)
    return DistributedDataset(steps, element_spec)


def _has_rows(specs: Sequence[Any]) -> bool:
    return all(hasattr(spec, "shape") and spec.shape.rank != 0 for spec in specs)


def _shards_files(dataset: DatasetV2, policy: AutoShardPolicy, workers: int) -> bool:
    if policy is AutoShardPolicy.HINT:
        raise NotImplementedError("AutoShardPolicy.HINT is not built. Use FILE, DATA or OFF.")
    is_known = isinstance(dataset._handle, EagerTensor)
    if policy is AutoShardPolicy.FILE and not is_known:
        raise NotImplementedError("To shard by file, distribute the dataset outside tf.function.")
    is_possible = is_known and file_shards.suits(unwrap(dataset._handle), workers)
    return policy is AutoShardPolicy.FILE or (policy is AutoShardPolicy.AUTO and is_possible)


def from_batches(dataset: Any, local: int, exchange: Exchange) -> DistributedDataset:
    """Divides each batch among all the replicas."""
    require_dataset(dataset, "`dataset`")
    count, specs = local * exchange.workers, leaf_specs(dataset.element_spec)
    if count == 1:
        return DistributedDataset(dataset._handle, dataset.element_spec)
    if not _has_rows(specs):
        raise ValueError(f"A dataset must be batched to be distributed: {dataset.element_spec}.")
    handle, policy = dataset._handle, dataset.options().experimental_distribute.auto_shard_policy
    shared = exchange.workers == 1 or policy is not AutoShardPolicy.OFF
    if exchange.workers > 1 and _shards_files(dataset, policy, exchange.workers):
        share = file_shards.sharded(unwrap(handle), exchange.workers, exchange.rank)
        handle, shared = wrap(share), False
    size = leading_size([spec for spec in specs if spec.shape.rank is not None])
    is_even = shared and size is not None and size % count == 0
    attrs: dict[str, Any] = {"local": local, "exchange": exchange, "shared": shared}
    spec = _resized(dataset.element_spec, size // count if size and is_even else None)
    return _stepped(replica_parts(handle, specs=specs, **attrs), spec, pads=not is_even, **attrs)


def from_elements(dataset: Any, local: int, exchange: Exchange) -> DistributedDataset:
    """Gives each of this process's replicas the next element."""
    require_dataset(dataset, "The result of `dataset_fn`")
    spec, specs = dataset.element_spec, leaf_specs(dataset.element_spec)
    if local * exchange.workers == 1:
        return DistributedDataset(dataset._handle, spec)
    is_endless = (
        isinstance(dataset._handle, EagerTensor) and unwrap(dataset._handle).count == math.inf
    )
    may_vary = _has_rows(specs) and not all(each.shape.is_fully_defined() for each in specs)
    pads = _has_rows(specs) and not is_endless and (may_vary or exchange.workers > 1)
    attrs: dict[str, Any] = {"local": local, "exchange": exchange, "shared": False}
    return _stepped(dataset._handle, _resized(spec, None) if pads else spec, pads=pads, **attrs)
