"""Joins elements into a batch, and takes a batch apart again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core.errors import invalid
from thalweg._core.sizes import show
from thalweg._core.tensor import EagerTensor
from thalweg._data.stage import Element, Stage
from thalweg._tracing.specs import TypeSpec


def _stacked_dense(tensors: Sequence[EagerTensor], component: int) -> EagerTensor:
    first = tensors[0]
    for number, tensor in enumerate(tensors):
        if tensor._dims != first._dims:
            raise invalid(
                f"Cannot batch tensors with different shapes in component {component}. First "
                f"element had shape {show(first._value.shape)} and element {number} had shape "
                f"{show(tensor._value.shape)}. Use `padded_batch` or `ragged_batch`."
            )
    arrays = [tensor._value for tensor in tensors]
    # `array` is the faster, but would take scalar arrays of objects for the objects themselves.
    whole = np.stack(arrays) if arrays[0].dtype.hasobject else np.array(arrays)
    return EagerTensor(whole, first.dtype)


def stacked(specs: Sequence[TypeSpec], elements: Sequence[Element]) -> Element:
    """One batch of elements whose leaves have these specs."""
    columns = zip(*elements, strict=True)
    return [_stacked_dense(column, component) for component, column in enumerate(columns)]


def _rows_of(tensor: EagerTensor, rows: Any) -> EagerTensor:
    array = tensor._value
    return EagerTensor(array[rows, ...] if type(rows) is int else array.take(rows, 0), tensor.dtype)


def sliced(specs: Sequence[TypeSpec], batch: Element) -> Stage:
    """The rows of a batch whose leaves have these specs."""
    lengths = {tensor._dims[:1] for tensor in batch}
    if len(lengths) != 1 or () in lengths:
        shapes = ", ".join(show(tensor._dims) for tensor in batch)
        raise invalid(f"the tensors must share a first dimension, but have shapes {shapes}.")
    length = len(batch[0])
    return Stage(
        lambda run: iter(range(length)),
        length,
        lambda rows: [_rows_of(tensor, rows) for tensor in batch],
    )
