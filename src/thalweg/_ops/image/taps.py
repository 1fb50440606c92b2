"""Which pixels along one axis make up each pixel of a resized image, and with what weights.

The arithmetic is float32, as TensorFlow's is, since rounding decides which pixels are read.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, int32
from thalweg._core.errors import NotStatic, invalid
from thalweg._core.registry import raw
from thalweg._core.sizes import Dim, ceil_divide, exact, less, smaller
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast

# TensorFlow's bicubic resizing knows its kernel at this many places between two pixels.
_CUBIC_STEPS = 1024


class Taps(NamedTuple):
    """Two matrices, with a row for each new pixel."""

    indices: Tensor
    weights: Tensor


def _row(size: Dim) -> Tensor:
    return raw._Iota(size=size, dtype=float32)


def _column(size: Dim) -> Tensor:
    return raw.Reshape(_row(size), (size, 1))


def _indices(places: Tensor, size: Dim) -> Tensor:
    return raw.Minimum(raw.Maximum(cast(places, int32), 0), size - 1)


def _normalised(weights: Tensor) -> Tensor:
    return raw.DivNoNan(weights, raw.Sum(weights, 1, keep_dims=True))


class Grid(NamedTuple):
    """How the pixels of a resized axis lie over those of the original."""

    old: Dim
    new: Dim
    align_corners: bool = False
    half_pixel_centers: bool = False

    @property
    def step(self) -> Tensor:
        if self.align_corners and self.half_pixel_centers:
            raise invalid("`align_corners` and `half_pixel_centers` cannot both be true.")
        ends = int(self.align_corners and less(1, self.new))
        return convert(self.old - ends, float32) / convert(self.new - ends, float32)

    @property
    def places(self) -> Tensor:
        """A column of the new pixels' coordinates in the original."""
        if self.half_pixel_centers:
            return (_column(self.new) + 0.5) * self.step - 0.5
        return _column(self.new) * self.step

    def nearest(self) -> Tensor:
        places = (_row(self.new) + 0.5 * self.half_pixel_centers) * self.step
        return _indices(raw.Floor(places + 0.5 * self.align_corners), self.old)

    def neighbours(self) -> tuple[Tensor, Tensor, Tensor]:
        """The pixels before and after each new one, and how far it is from the first."""
        places = raw.Reshape(self.places, (self.new,))
        before = raw.Floor(places)
        return _indices(before, self.old), _indices(raw.Ceil(places), self.old), places - before

    def linear(self) -> Taps:
        before, after, share = self.neighbours()
        return Taps(raw.Pack([before, after], axis=1), raw.Pack([1 - share, share], axis=1))

    def cubic(self) -> Taps:
        places, offsets = self.places, _row(4) - 1
        before = raw.Floor(places)
        distances = abs(offsets - raw.Rint((places - before) * _CUBIC_STEPS) / _CUBIC_STEPS)
        sources = before + offsets
        if not self.half_pixel_centers:
            return Taps(_indices(sources, self.old), _keys_cubic(distances, slope=-0.75))
        is_inside = (sources >= 0) & (sources < self.old)
        weights = _normalised(raw.SelectV2(is_inside, _keys_cubic(distances), 0))
        return Taps(_indices(sources, self.old), weights)

    def area(self) -> Taps:
        """Each weight is the part of an old pixel that the new one covers."""
        start, stop = _column(self.new) * self.step, (_column(self.new) + 1) * self.step
        sources = raw.Floor(start) + _row(ceil_divide(self.old, exact(self.new)) + 1)
        covered = raw.Maximum(raw.Minimum(sources + 1, stop) - raw.Maximum(sources, start), 0)
        return Taps(_indices(raw.Minimum(sources, raw.Ceil(stop) - 1), self.old), covered)


def _keys_cubic(x: Tensor, slope: float = -0.5) -> Tensor:
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    far = ((slope * x - 5 * slope) * x + 8 * slope) * x - 4 * slope
    return raw.SelectV2(x < 1, near, far)


def _mitchell_cubic(x: Tensor) -> Tensor:
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return raw.SelectV2(x < 1, near, far)


def _lanczos(x: Tensor, radius: int) -> Tensor:
    angle = math.pi * x
    ripple = radius * raw.Sin(angle) * raw.Sin(angle / radius) / (angle * angle)
    return raw.SelectV2(x <= 1e-3, 1, ripple)


# Each kernel's radius, and its value at distances below that.
KERNELS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "box": (1, lambda x: (1 + raw.Sign(0.5 - x)) / 2),
    "triangle": (1, lambda x: 1 - x),
    "gaussian": (1.5, lambda x: raw.Exp(-2 * x * x)),
    "keyscubic": (2, _keys_cubic),
    "mitchellcubic": (2, _mitchell_cubic),
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
}


def kernel_taps(
    old: Dim, new: Dim, scale: Tensor, shift: Tensor, kernel_type: str, antialias: bool
) -> Taps:
    """With `antialias`, the kernel widens as the image shrinks, so that no pixel is skipped."""
    radius, kernel = KERNELS[kernel_type]
    step = 1 / scale
    width: Any = _kernel_width(scale) if antialias else 1.0
    centres = (_column(new) + 0.5) * step - step * shift
    first = raw.Maximum(raw.Ceil(centres - radius * width - 0.5), 0)
    sources = first + _row(smaller(2 * math.ceil(radius * width) + 1, old))
    distances = abs((sources + 0.5 - centres) * (1 / width))
    is_used = (distances < radius) & (sources < old) & (centres >= 0) & (centres <= old)
    weights = _normalised(raw.SelectV2(is_used, kernel(distances), 0))
    return Taps(_indices(raw.SelectV2(is_used, sources, centres), old), weights)


def _kernel_width(scale: Tensor) -> Any:
    """The number of taps follows from this, so it cannot be left to compiled code."""
    value = constant_value(scale)
    if value is None:
        raise NotStatic(scale)
    if not value >= np.finfo(np.float32).tiny:
        raise invalid(f"`scale` must be positive, but holds {value}.")
    return max(1 / value, np.float32(1))
