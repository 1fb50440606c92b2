"""Primitives that only the compiler makes: other forms of a tensor, which kernels read faster."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from thalweg._core import kernel
from thalweg._core.dtypes import DType
from thalweg._core.registry import primitive
from thalweg._core.sizes import Dims, ceil_divide
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.elementwise import elementwise

Matrix = tuple[tuple[float, ...], ...]


@primitive("_Blank", returns="dtype", cost=1)
def blank(*, shape: Dims, dtype: DType, number: int) -> Array:
    """Any values at all, for a loop to overwrite. The number keeps two such tensors apart."""
    return np.zeros(shape, dtype._numpy)


blank.shape(lambda shape, dtype, number: shape)


@blank.lowering
def _lower_blank(at: kernel.Element, **_: Any) -> kernel.Update:
    zero = kernel.constant(0, at.dtype)
    return kernel.Update(lambda result: kernel.Kernel((), (kernel.Store(result(0), zero),)))


@elementwise("_MultiplyAdd")
def multiply_add(x: Array, y: Array, total: Array) -> Array:
    """One term of a sum of products. A device need not round the product."""
    return x * y + total


@primitive("_Pack", cost=1)
def pack(x: Array, *, axis: int, width: int) -> Array:
    """Cuts the last axis into panels, which are numbered along `axis`. Zeros fill the last one."""
    missing = -x.shape[-1] % width
    whole = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)]) if missing else x
    return np.moveaxis(whole.reshape(*x.shape[:-1], -1, width), -2, axis)


@pack.shape
def _packed_shape(x: Tensor, *, axis: int, width: int) -> Dims:
    *others, columns = dims(x)
    return (*others[:axis], ceil_divide(columns, width), *others[axis:], width)


@pack.lowering
def _lower_pack(at: kernel.Element, x: kernel.Operand, *, axis: int, width: int) -> kernel.Expr:
    column = at.index[axis] * width + at.index[-1]
    inside = kernel.within(column, x.dims[-1])
    value = x([*at.index[:axis], *at.index[axis + 1 : -1], column], inside)
    return kernel.select(inside, value, kernel.constant(0, at.dtype))


@primitive("_Unpack")
def unpack(x: Array, *, axis: int, columns: int) -> Array:
    """The view that undoes `_Pack`."""
    panels = np.moveaxis(x, axis, -2)
    return panels.reshape(*panels.shape[:-2], -1)[..., :columns]


unpack.shape(lambda x, axis, columns: (*dims(x)[:axis], *dims(x)[axis + 1 : -1], columns))


@unpack.lowering
def _lower_unpack(at: kernel.Element, x: kernel.Operand, *, axis: int, **_: int) -> kernel.Expr:
    *others, column = at.index
    width = x.dims[-1]
    index = [*others[:axis], column // width, *others[axis:], column % width]
    return replace(x.stored(kernel.flatten(index, x.dims)), panel_width=width)


def _weighted_sum(weights: Sequence[float], values: Sequence[Any], combine: Any) -> Any:
    """A term whose weight is 0 is left out, so that its NaN does not spread."""
    terms = sorted(((w, x) for w, x in zip(weights, values, strict=True) if w), key=lambda t: -t[0])
    first = terms[0][1] if terms[0][0] == 1 else combine(None, *terms[0])
    return reduce(lambda total, term: combine(total, *term), terms[1:], first)


@primitive("_Mix", cost=4)
def mix(x: Array, *, axis: int, matrix: Matrix) -> Array:
    """Multiplies both `axis` and the one after it by a small constant matrix."""

    def combine(total: Array | None, weight: float, value: Array) -> Array:
        return weight * value if total is None else total + weight * value

    for each in (axis, axis + 1):
        parts = np.moveaxis(x, each, 0)
        x = np.stack([_weighted_sum(row, list(parts), combine) for row in matrix], each)
    return x


@mix.shape
def _mixed_shape(x: Tensor, *, axis: int, matrix: Matrix) -> Dims:
    return (*dims(x)[:axis], len(matrix), len(matrix), *dims(x)[axis + 2 :])


@mix.lowering
def _lower_mix(at: kernel.Element, x: kernel.Operand, *, axis: int, matrix: Matrix) -> Any:
    """Each point loads a whole square once, and stores a whole square."""

    def combine(total: kernel.Expr | None, weight: float, value: kernel.Expr) -> kernel.Expr:
        if total is not None and abs(weight) == 1:
            return kernel.compute("AddV2" if weight > 0 else "Sub", total, value)
        term = kernel.compute("Mul", kernel.constant(weight, at.dtype), value)
        return term if total is None else kernel.compute("AddV2", total, term)

    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        axes, index = kernel.new_axes((*at.dims[:axis], *at.dims[axis + 2 :]))
        before, after, span = index[:axis], index[axis:], range(len(matrix[0]))
        square = [[x([*before, i, j, *after]) for i in span] for j in span]
        halves = [[_weighted_sum(row, column, combine) for column in square] for row in matrix]
        stores = []
        for i, j in itertools.product(range(len(matrix)), repeat=2):
            target = result(kernel.flatten([*before, i, j, *after], at.dims))
            stores.append(kernel.Store(target, _weighted_sum(matrix[j], halves[i], combine)))
        return kernel.Kernel(axes, tuple(stores))

    return kernel.Update(build)
