"""Descriptions of a case's inputs, from which arrays of any dtype are drawn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.tensor import Array

# A pair is a dimension that is unknown while tracing, and takes both sizes in turn.
Extent = int | tuple[int, int]
Shape = tuple[int, ...]
Draw = Callable[[np.random.Generator, Shape, DType], Array]

FEW: Extent = (3, 7)
MANY: Extent = (19, 257)
_FLOAT_EDGES = (0.0, -0.0, 1, -1, 0.5, -2.5, 2, 6, 1e-3, 100, -100, np.inf, -np.inf, np.nan)


@dataclass(frozen=True)
class Input:
    """
    Args:
        dtype: The input's own dtype, if it does not take the case's.
    """

    shape: tuple[Extent, ...]
    draw: Draw
    dtype: DType | None = None
    is_variable: bool = False

    def array(self, random: np.random.Generator, dtype: DType, call: int) -> Array:
        shape = tuple(size[call] if isinstance(size, tuple) else size for size in self.shape)
        dtype = self.dtype or dtype
        return np.asarray(self.draw(random, shape, dtype)).astype(dtype._numpy)

    def of(self, dtype: DType) -> Input:
        return replace(self, dtype=dtype)

    def then(self, change: Callable[[Array], Any]) -> Input:
        return replace(self, draw=lambda *arguments: change(self.draw(*arguments)))

    def in_variable(self) -> Input:
        return replace(self, is_variable=True)


def values(*shape: Extent, low: float = -2, high: float = 2) -> Input:
    """Uniform numbers. Integers are whole numbers of the same range, as far as they can be."""

    def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
        if dtype.is_bool:
            return random.random(shape) < 0.5
        if dtype.is_integer:
            least = max(int(np.ceil(low)), dtype.min)
            return random.integers(least, int(high), shape, endpoint=True)
        real, imaginary = random.uniform(low, high, (2, *shape))
        return real + 1j * imaginary if dtype.is_complex else real

    return Input(shape, draw)


def positive(*shape: Extent) -> Input:
    """Sums of these do not cancel, so that their errors are small beside the result."""
    return values(*shape, low=0.25, high=2)


def indices(*shape: Extent, below: int, low: int = 0) -> Input:
    return values(*shape, low=low, high=below - 1).of(dtypes.int32)


def mask(*shape: Extent) -> Input:
    return values(*shape).of(dtypes.bool_)


def ties(*shape: Extent) -> Input:
    """A few whole numbers, each many times."""
    return values(*shape, low=-3, high=3).then(np.round)


def fixed(content: Any, dtype: DType | None = None) -> Input:
    """Given values, which the compiler still cannot see."""
    return Input(np.shape(content), lambda *_: np.array(content), dtype)


def spoiled(clean: Input) -> Input:
    """Floats with a NaN or an infinity in about one place in fifty."""

    def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
        spoilers = random.choice([np.nan, np.inf, -np.inf], shape)
        return np.where(random.random(shape) < 0.02, spoilers, clean.draw(random, shape, dtype))

    return replace(clean, draw=draw)


def with_edges(ordinary: Input, place: int = 0) -> Input:
    """A vector that starts with its dtype's edge values. Places 0 and 1 meet in every pair."""

    def draw(random: np.random.Generator, shape: Shape, dtype: DType) -> Array:
        array = ordinary.draw(random, shape, dtype).astype(dtype._numpy)
        if dtype.is_integer:
            least, most = int(dtype.min), int(dtype.max)
            array[::2] = random.integers(least, most, array[::2].shape, array.dtype)
            edges = np.array([0, 1, 2, 7, least, least + 1, most, max(least, -1)], array.dtype)
        elif dtype.is_floating:
            edges = np.array(_FLOAT_EDGES)
        else:
            return array
        start = np.meshgrid(edges, edges)[place % 2].ravel()
        array[: len(start)] = start
        return array

    return replace(ordinary, draw=draw)
