"""Sums and products of complex numbers, as other steps.

A kernel has at most one reduction, of one real value, so these cannot wait until it is written.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core.convert import convert
from thalweg._core.registry import Op, raw
from thalweg._core.sizes import product, same
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.reduction import reduced_axes, reduced_shape
from thalweg._ops.slicing import part


def _sum(z: Tensor, axis: Any, **attrs: Any) -> Tensor:
    return raw.Complex(raw.Sum(raw.Real(z), axis, **attrs), raw.Sum(raw.Imag(z), axis, **attrs))


def _product(z: Tensor, axis: Any, *, keep_dims: bool) -> Tensor:
    """The last of the running products."""
    shape = reduced_shape(z, axis, keep_dims=keep_dims)
    axes = reduced_axes(axis, rank(z))
    count = product(dims(z)[each] for each in axes)
    if same(count, 0):
        return raw.Fill(shape, convert(1, z.dtype))
    others = [each for each in range(rank(z)) if each not in axes]
    rows = raw.Reshape(raw.Transpose(z, [*axes, *others]), (count, product(shape)))
    running = raw._Scan(rows, axis=0, combine="Mul")
    return raw.Reshape(part(running, 0, count - 1, 1), shape)


def _contract(z: Tensor, w: Tensor, **labels: str) -> Tensor:
    def times(first: Op, second: Op) -> Tensor:
        return raw._Contract(first(z), second(w), **labels)

    real = times(raw.Real, raw.Real) - times(raw.Imag, raw.Imag)
    return raw.Complex(real, times(raw.Real, raw.Imag) + times(raw.Imag, raw.Real))


COMPLEX_REDUCTIONS: dict[Op, Callable[..., Tensor]] = {
    raw.Sum: _sum,
    raw.Prod: _product,
    raw._Contract: _contract,
}
