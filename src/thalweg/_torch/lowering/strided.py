"""Views with any strides, whose elements are gathered by their places in the storage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._torch.crossing import Order, inverse
from thalweg._torch.lowering.shapes import Size, along, counting, reshaped, sizes, transposed
from thalweg._torch.lowering.table import Types, Unsupported, lowers


class Irregular(NamedTuple):
    """Any view of a dense tensor, whose axes lie in memory in `order`."""

    order: Order
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size

    def _places(self) -> Any:
        steps = enumerate(zip(self.shape, self.strides, strict=True))
        lines = (along(counting(n) * stride, axis, len(self.shape)) for axis, (n, stride) in steps)
        return sum(lines, convert(self.offset, int64))

    def read(self, value: Tensor) -> Tensor:
        return raw.GatherV2(raw.Reshape(transposed(value, self.order), (-1,)), self._places(), 0)

    def write(self, value: Tensor, part: Tensor) -> Tensor:
        stored, places = transposed(value, self.order), raw.ExpandDims(self._places(), -1)
        flat = raw.TensorScatterUpdate(raw.Reshape(stored, (-1,)), places, part)
        return transposed(reshaped(flat, sizes(stored)), inverse(self.order))


def _view(
    types: Types, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> Irregular:
    """A graph has no storage, so the view must stay inside `x`."""
    offset = 0 if offset is None else offset
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    room = math.prod(sizes(x)) - last
    if types.order is None or (isinstance(room, int) and room <= 0):
        raise Unsupported("it may reach outside of its input")
    return Irregular(types.order, tuple(shape), tuple(strides), offset)


@lowers("as_strided", is_typed=True)
def as_strided(types: Types, x: Tensor, *layout: Any) -> Tensor:
    return _view(types, x, *layout).read(x)


@lowers("as_strided_scatter", is_typed=True)
def as_strided_scatter(types: Types, x: Tensor, part: Tensor, *layout: Any) -> Tensor:
    return _view(types, x, *layout).write(x, part)
