"""Joins elements into a batch, and takes a batch apart again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from thalweg._core.errors import invalid
from thalweg._core.sizes import show
from thalweg._core.tensor import EagerTensor, Tensor
from thalweg._data.stage import Element, Stage, attempt
from thalweg._data.structure import leaf_slices
from thalweg._structures.ragged.spec import RaggedTensorSpec
from thalweg._structures.sparse import SparseTensorSpec
from thalweg._tracing.specs import TypeSpec, components


def _stacked_dense(tensors: Sequence[EagerTensor], leaf: int) -> EagerTensor:
    first = tensors[0]
    for number, tensor in enumerate(tensors):
        if tensor._dims != first._dims:
            raise invalid(
                f"Cannot batch tensors with different shapes in component {leaf}. First element "
                f"had shape {show(first._value.shape)} and element {number} had shape "
                f"{show(tensor._value.shape)}. Use `padded_batch` or `ragged_batch`."
            )
    arrays = [tensor._value for tensor in tensors]
    # `array` is the faster, but would take scalar arrays of objects for the objects themselves.
    whole = np.stack(arrays) if arrays[0].dtype.hasobject else np.array(arrays)
    return EagerTensor(whole, first.dtype)


def _is_uneven(spec: TypeSpec) -> bool:
    return isinstance(spec, RaggedTensorSpec | SparseTensorSpec)


def stacker(specs: Sequence[TypeSpec]) -> Callable[[Sequence[Element]], Element]:
    """A function that makes one batch of elements whose leaves have these specs."""
    leaves = list(enumerate(zip(specs, leaf_slices(specs), strict=True)))

    def stacked(elements: Sequence[Element]) -> Element:
        batch: list[Tensor] = []
        for leaf, (spec, place) in leaves:
            if _is_uneven(spec):
                values = [spec._from_components(iter(element[place])) for element in elements]
                batch += components(spec._stack(values))
            else:
                batch.append(_stacked_dense([element[place.start] for element in elements], leaf))
        return batch

    return stacked


def _rows_of(tensor: EagerTensor, rows: Any) -> EagerTensor:
    array = tensor._value
    return EagerTensor(array[rows, ...] if type(rows) is int else array.take(rows, 0), tensor.dtype)


def _shared_length(values: Sequence[Any]) -> int:
    lengths = {value.shape[0] if value.shape.rank else None for value in values}
    if len(lengths) != 1 or None in lengths:
        shapes = ", ".join(str(value.shape) for value in values)
        raise invalid(f"the tensors must share a first dimension, but have shapes {shapes}.")
    return lengths.pop()  # type: ignore[return-value]


def _row_getter(spec: TypeSpec, parts: Element) -> Callable[[int], Any]:
    if not _is_uneven(spec):
        return partial(_rows_of, parts[0])
    value = spec._from_components(iter(parts))
    # A sparse tensor's entries must be sorted before any row can be found.
    return (spec._unstack(value) if isinstance(spec, SparseTensorSpec) else value).__getitem__


def sliced(specs: Sequence[TypeSpec], batch: Element) -> Stage:
    """The rows of a batch whose leaves have these specs."""
    if not any(map(_is_uneven, specs)):
        numbers = range(_shared_length(batch))
        return Stage(
            lambda run: iter(numbers), len(numbers), lambda at: [_rows_of(x, at) for x in batch]
        )
    leaves = [(spec, batch[place]) for spec, place in zip(specs, leaf_slices(specs), strict=True)]
    values = [spec._from_components(iter(x)) if _is_uneven(spec) else x[0] for spec, x in leaves]
    numbers, getters = range(_shared_length(values)), [_row_getter(*leaf) for leaf in leaves]

    def row(number: int) -> Element:
        return components([get(number) for get in getters])

    return Stage(lambda run: (attempt(row, number) for number in numbers), len(numbers))
