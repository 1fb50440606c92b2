"""A form for tensors in a device's memory: padded, and stored tile by tile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg._core.tensor import Array


class Tiles(NamedTuple):
    """The last `len(shape)` axes are padded to whole tiles of this shape.

    Tiles lie in row-major order, and so do the elements of each. Padding holds any value.
    """

    shape: tuple[int, ...]

    def _filled_out(self, rank: int) -> tuple[int, ...]:
        return (1,) * (rank - len(self.shape)) + self.shape

    def stored_shape(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        """How many tiles there are along each axis, and then the shape of one."""
        tile = self._filled_out(len(dims))
        return (*((size + side - 1) // side for size, side in zip(dims, tile, strict=True)), *tile)

    def position(self, index: Sequence[Any], dims: Sequence[Any]) -> Any:
        """Where an element lies. The indices may be of any type that has integers' operators."""
        pairs = list(zip(index, self._filled_out(len(dims)), strict=True))
        parts = [*(at // side for at, side in pairs), *(at % side for at, side in pairs)]
        position: Any = 0
        for part, size in zip(parts, self.stored_shape(dims), strict=True):
            position = part + position * size
        return position

    def arrange(self, array: Array) -> Array:
        stored, rank = self.stored_shape(array.shape), array.ndim
        padded = np.zeros(np.multiply(stored[:rank], stored[rank:]), array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        order = _axis_by_axis(rank)
        return padded.reshape([stored[at] for at in order]).transpose(np.argsort(order)).ravel()

    def restore(self, stored: Array, shape: tuple[int, ...]) -> Array:
        tiled, rank = stored.reshape(self.stored_shape(shape)), len(shape)
        padded_shape = np.multiply(tiled.shape[:rank], tiled.shape[rank:])
        padded = tiled.transpose(_axis_by_axis(rank)).reshape(padded_shape)
        return padded[tuple(map(slice, shape))].copy()


def _axis_by_axis(rank: int) -> list[int]:
    """The stored axes, with each count of tiles next to the side that it multiplies."""
    return [axis + half for axis in range(rank) for half in (0, rank)]
