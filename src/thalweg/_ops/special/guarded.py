"""Products that a zero factor makes zero, whatever the other, and neighbouring floats."""

from __future__ import annotations

from thalweg._core import dtypes
from thalweg._core.dtypes import FLOATS, INEXACT
from thalweg._core.registry import composite, raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import reinterpret
from thalweg._ops.elementwise import derivative
from thalweg._ops.logic import where


@composite("Xdivy", types=INEXACT)
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    return where(raw.Equal(x, 0), 0, x / y)


@composite("Xlogy", types=INEXACT)
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return raw.MulNoNan(raw.Log(y), x)


@composite("Xlog1py", types=INEXACT)
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return raw.MulNoNan(raw.Log1p(y), x)


def _is_present(x: Tensor) -> Tensor:
    """As in TensorFlow, the gradient of `x` is zero where `x` is."""
    return raw.Cast(raw.NotEqual(x, 0), DstT=x.dtype)


derivative(
    xdivy, lambda g, _, x, y: g * xdivy(_is_present(x), y), lambda g, z, x, y: -g * xdivy(z, y)
)
derivative(
    xlogy, lambda g, _, x, y: g * xlogy(_is_present(x), y), lambda g, _, x, y: g * xdivy(x, y)
)
derivative(
    xlog1py,
    lambda g, _, x, y: g * xlog1py(_is_present(x), y),
    lambda g, _, x, y: g * xdivy(x, y + 1),
)


@composite("NextAfter", types=FLOATS)
def next_after(x1: Tensor, x2: Tensor) -> Tensor:
    """Floats of one sign are ordered as their bits are."""
    signed = dtypes.integer_type(x1.dtype.size)
    bits = reinterpret(x1, type=signed)
    stepped = where(raw.Equal(x1 < x2, x1 > 0), bits + 1, bits - 1)
    least = reinterpret(x2, type=signed) & signed.min | 1
    moved = reinterpret(where(raw.Equal(x1, 0), least, stepped), type=x1.dtype)
    return where((x1 < x2) | (x1 > x2), moved, where(raw.IsNan(x1), x1, x2))


derivative(next_after, lambda g, *_: g, lambda g, *_: raw.ZerosLike(g))
