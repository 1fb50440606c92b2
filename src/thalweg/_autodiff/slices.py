"""Gradients that are zero outside a few rows, as that of a lookup in a large table is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from thalweg._core.convert import convert
from thalweg._core.dtypes import int32
from thalweg._core.registry import Call, known, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import shape_of


class Slices:
    """Zeros of `dense_shape`, with each of `values` added to the row that its index names."""

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values = convert(values)
        self.indices = convert(indices, hint=int32)
        self.dense_shape = None if dense_shape is None else convert(dense_shape)

    def _components(self) -> list[Tensor]:
        shape = [] if self.dense_shape is None else [self.dense_shape]
        return [self.values, self.indices, *shape]

    def _with_values(self, values: Tensor) -> Self:
        return type(self)(values, self.indices, self.dense_shape)

    def _dense(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError("IndexedSlices without a `dense_shape` cannot become a tensor.")
        return raw.UnsortedSegmentSum(self.values, self.indices, self.dense_shape[0])


def keeps_slices(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """For a function of one tensor that maps zero to zero: slices have their values mapped."""

    @functools.wraps(function)
    def mapping_values(*args: Any, **kwargs: Any) -> Any:
        rows = next((x for x in (*args, *kwargs.values()) if isinstance(x, Slices)), None)
        if rows is None:
            return function(*args, **kwargs)
        plain = [rows.values if x is rows else x for x in args]
        named = {name: rows.values if x is rows else x for name, x in kwargs.items()}
        return rows._with_values(function(*plain, **named))

    return mapping_values


def dense(gradient: Any) -> Any:
    return gradient._dense() if isinstance(gradient, Slices) else gradient


def summed(parts: Sequence[Any]) -> Any:
    """Slices are added by joining them, so an index may occur several times."""
    if len(parts) == 1:
        return parts[0]
    if not all(isinstance(part, Slices) for part in parts):
        return raw.AddN(list(map(dense, parts)))
    widest = max((part.indices.dtype for part in parts), key=lambda dtype: dtype.size)
    indices = raw.ConcatV2([cast(part.indices, widest) for part in parts], 0)
    return Slices(raw.ConcatV2([part.values for part in parts], 0), indices, parts[0].dense_shape)


def _rows_of(params: Tensor, indices: Tensor, g: Any) -> Slices:
    shape, values = convert(shape_of(params), hint=int32), dense(g)
    if indices.ndim != 1:
        indices = raw.Reshape(indices, [-1])
        values = raw.Reshape(values, raw.ConcatV2([raw.Shape(indices), shape[1:]], 0))
    return Slices(values, indices, shape)


def _of_gather(call: Call, g: Any) -> Slices | None:
    params, indices, axis = call.inputs
    return _rows_of(params, indices, g) if known(axis, partial=True) == 0 else None


def _of_gather_nd(call: Call, g: Any) -> Slices | None:
    params, indices = call.inputs
    takes_rows = indices.ndim == 2 and indices.shape[1] == 1
    return _rows_of(params, indices, g) if takes_rows else None


def _of_copy(call: Call, g: Any) -> Slices | None:
    return g if isinstance(g, Slices) else None


def _of_cast(call: Call, g: Any) -> Slices | None:
    return g._with_values(cast(g.values, call.inputs[0].dtype)) if isinstance(g, Slices) else None


# The gradient of an op's first input as slices, or None where its usual rule applies.
SLICE_RULES: dict[str, Callable[[Call, Any], Slices | None]] = {
    "GatherV2": _of_gather,
    "GatherNd": _of_gather_nd,
    "ReadVariableOp": _of_copy,
    "Identity": _of_copy,
    "Cast": _of_cast,
}
