"""Moves between tensors and the Python values that string ops work on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import Op, Rule, host
from thalweg._core.sizes import Dims
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims
from thalweg._ops.arguments import ranked_dims

STRINGS = frozenset({string})


def elements(tensor: Tensor) -> list[Any]:
    assert tensor._value is not None
    return tensor._value.reshape(-1).tolist()


def tensor_of(values: Iterable[Any], dtype: DType = string, shape: Dims = (-1,)) -> Tensor:
    # A float that is too large for its dtype becomes infinite.
    with np.errstate(over="ignore"):
        return EagerTensor(np.fromiter(values, dtype._numpy).reshape(shape), dtype)


def mapped(function: Callable[[Any], Any], tensor: Tensor, dtype: DType = string) -> Tensor:
    return tensor_of(map(function, elements(tensor)), dtype, dims(tensor))


def each_element(name: str, **options: Any) -> Callable[[Rule], Op]:
    """Defines a host op whose result has the shape of its first input."""

    def define(function: Rule) -> Op:
        op = host(name, **{"types": STRINGS} | options)(function)
        op.shape(lambda input, *others, **attrs: dims(input))
        return op.without_gradient()

    return define


def values_and_splits(
    rows: Sequence[Sequence[Any]], dtype: DType = string, splits_type: DType = int64
) -> tuple[Tensor, Tensor]:
    """Rows of any lengths, as the parts of a ragged tensor."""
    splits = np.cumsum([0, *map(len, rows)]).astype(splits_type._numpy)
    return tensor_of(chain.from_iterable(rows), dtype), EagerTensor(splits, splits_type)


def checked_splits(splits: Tensor, count: int) -> list[int]:
    bounds = elements(splits)
    if bounds[:1] != [0] or bounds[-1] != count or bounds != sorted(bounds):
        raise invalid(f"the row splits must rise from 0 to the number of values, {count}.")
    return bounds


def rows_of(values: Tensor, splits: Tensor) -> list[list[Any]]:
    """The inverse of `values_and_splits`."""
    flat = elements(values)
    return [flat[start:stop] for start, stop in pairwise(checked_splits(splits, len(flat)))]


def rows_and_places(lengths: Array) -> tuple[Array, Array]:
    """For each value in rows of these lengths, its row and its place there."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def left_aligned(lengths: Array, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of these lengths, as the parts of a sparse tensor."""
    indices = np.stack(rows_and_places(lengths), axis=1).astype(np.int64)
    shape = tensor_of([len(lengths), lengths.max(initial=0)], int64)
    return EagerTensor(indices, int64), values, shape


def scalar(tensor: Tensor, name: str) -> Any:
    ranked_dims(tensor, name, 0)
    return elements(tensor)[0]


def encoded(text: str | bytes) -> bytes:
    """A string attribute, which may be given either way."""
    return text.encode() if isinstance(text, str) else text


def excerpt(text: bytes) -> str:
    """Shows the start of a string in a message."""
    return repr(text[:80].decode(errors="backslashreplace")) + ("..." if len(text) > 80 else "")
