"""Sliding windows, from which convolution and pooling are made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import kernel
from thalweg._core.errors import invalid
from thalweg._core.registry import primitive, raw
from thalweg._core.sizes import Dim, Dims, ceil_divide, larger, less, show
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.arguments import require_choice


@primitive("_Windows")
def windows_op(x: Array, *, counts: Dims, sizes: Dims, strides: Dims, dilations: Dims) -> Array:
    """A view of `x[batch, *space, ...]` as `[batch, *counts, *sizes, ...]`."""
    space = x.strides[1 : 1 + len(sizes)]
    steps = [step * apart for step, apart in zip(space * 2, strides + dilations, strict=True)]
    shape = (len(x), *counts, *sizes, *x.shape[1 + len(sizes) :])
    layout = (x.strides[0], *steps, *x.strides[1 + len(sizes) :])
    # The stride tricks know only NumPy's own types.
    bits = x.view(f"V{x.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, shape, layout, writeable=False).view(x.dtype)


@windows_op.shape
def _windows_shape(x: Tensor, *, counts: Dims, sizes: Dims, **_: Dims) -> Dims:
    return (dims(x)[0], *counts, *sizes, *dims(x)[1 + len(sizes) :])


@windows_op.lowering
def _lower_windows(
    at: kernel.Element, x: kernel.Operand, *, strides: Dims, dilations: Dims, **_: Dims
) -> kernel.Expr:
    count = len(strides)
    places = [
        at.index[1 + axis] * strides[axis] + at.index[1 + count + axis] * dilations[axis]
        for axis in range(count)
    ]
    return x([at.index[0], *places, *at.index[1 + 2 * count :]])


class Geometry(NamedTuple):
    """How windows lie over the spatial axes of an image whose channels come last."""

    space: Dims
    sizes: Dims
    strides: Dims
    dilations: Dims
    before: Dims
    counts: Dims

    @property
    def reaches(self) -> Dims:
        """How far each window's last element is from its first."""
        return tuple((n - 1) * apart for n, apart in zip(self.sizes, self.dilations, strict=True))

    def windows(self, x: Tensor, fill: Any) -> Tensor:
        needed = tuple(
            larger((count - 1) * stride + reach + 1, 0)
            for count, stride, reach in zip(self.counts, self.strides, self.reaches, strict=True)
        )
        if any(start != 0 for start in self.before) or any(map(less, self.space, needed)):
            x = spread_space(x, fill, self.before, (1,) * len(needed), needed)
        return windows_op(
            x, counts=self.counts, sizes=self.sizes, strides=self.strides, dilations=self.dilations
        )


def spread_space(x: Tensor, fill: Any, starts: Dims, steps: Dims, space: Dims) -> Tensor:
    """`_Pad` on the spatial axes alone."""
    rest = dims(x)[1 + len(space) :]
    return raw._Pad(
        x,
        fill,
        starts=(0, *starts, *[0] * len(rest)),
        steps=(1, *steps, *[1] * len(rest)),
        sizes=(dims(x)[0], *space, *rest),
    )


class Layout:
    """The data format and the padding of a windowed op, from its attributes."""

    def __init__(self, spatial_rank: int, attrs: dict[str, Any]) -> None:
        self.rank = spatial_rank + 2
        self.attrs = attrs
        space = "DHW"[-spatial_rank:]
        data_format = attrs.get("data_format", f"N{space}C")
        require_choice("data_format", data_format, (f"N{space}C", f"NC{space}"))
        self.channels_first = data_format.startswith("NC")
        spatial = range(2, self.rank) if self.channels_first else range(1, self.rank - 1)
        self.order = (0, *spatial, 1 if self.channels_first else self.rank - 1)

    def shape(self, shape: Dims) -> Dims:
        """A shape in the op's format, with its channels moved last."""
        if len(shape) != self.rank:
            raise invalid(f"expected {self.rank} dimensions, but the shape is {show(shape)}.")
        return tuple(shape[axis] for axis in self.order)

    def channels_last(self, x: Tensor) -> Tensor:
        self.shape(dims(x))
        return raw.Transpose(x, self.order) if self.channels_first else x

    def restore(self, x: Tensor) -> Tensor:
        return (
            raw.Transpose(x, (0, rank(x) - 1, *range(1, rank(x) - 1))) if self.channels_first else x
        )

    def spatial(self, name: str) -> Dims:
        """The spatial entries of an attribute that has one for each axis."""
        given = tuple(self.attrs.get(name, (1,) * self.rank))
        if len(given) != self.rank or min(given) < 1:
            raise invalid(f"`{name}` must have {self.rank} positive entries, but is {list(given)}.")
        batch, *entries, channels = self.shape(given)
        if (batch, channels) != (1, 1):
            raise invalid(f"`{name}` must be 1 for the batch and the channels, not {list(given)}.")
        return tuple(entries)

    def geometry(self, space: Dims, sizes: Dims) -> Geometry:
        strides, dilations = self.spatial("strides"), self.spatial("dilations")
        before, counts = [], []
        for axis, (length, size) in enumerate(zip(space, sizes, strict=True)):
            span = (size - 1) * dilations[axis] + 1
            low, high = self._padding(axis, length, span, strides[axis])
            before.append(low)
            counts.append((low + length + high - span) // strides[axis] + 1)
            if less(counts[-1], 0) or less(size, 1):
                raise invalid(f"a window of {show(sizes)} does not fit an image of {show(space)}.")
        if self.attrs["padding"] == "SAME":
            counts = list(map(ceil_divide, space, strides))
        return Geometry(space, sizes, strides, dilations, tuple(before), tuple(counts))

    def _padding(self, axis: int, length: Dim, span: Dim, stride: int) -> Sequence[Dim]:
        padding, amounts = self.attrs["padding"], self.attrs.get("explicit_paddings", ())
        if len(amounts) and padding != "EXPLICIT":
            raise invalid(f"`explicit_paddings` needs the padding EXPLICIT, not {padding!r}.")
        if padding == "VALID":
            return 0, 0
        if padding == "SAME":
            total = larger((ceil_divide(length, stride) - 1) * stride + span - length, 0)
            return total // 2, total - total // 2
        if padding != "EXPLICIT" or len(amounts) != 2 * self.rank or min(amounts) < 0:
            raise invalid(f"padding must be SAME, VALID or a pair for each axis, not {padding!r}.")
        batch, *pairs, channels = self.shape(tuple(zip(amounts[::2], amounts[1::2], strict=True)))
        if any(batch + channels):
            raise invalid("the batch and the channels cannot be padded.")
        return tuple(pairs[axis])
