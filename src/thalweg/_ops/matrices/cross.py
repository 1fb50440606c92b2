"""The cross product."""

from __future__ import annotations

from thalweg._core.dtypes import REALS
from thalweg._core.registry import composite, raw
from thalweg._core.sizes import merge
from thalweg._core.tensor import Tensor, dims


@composite("Cross", types=REALS)
def cross(a: Tensor, b: Tensor) -> Tensor:
    shape = merge(dims(a), dims(b), "the shapes of the operands")
    merge(shape[-1:], (3,), "the last dimension and that of a vector in space")
    (ax, ay, az), (bx, by, bz) = (raw.Unpack(x, num=3, axis=-1) for x in (a, b))
    return raw.Pack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=-1)


cross.gradient(lambda call, g: [cross(call.inputs[1], g), cross(g, call.inputs[0])])
