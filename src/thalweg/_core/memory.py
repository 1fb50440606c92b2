"""Aligned memory for large arrays. It is reused, since fresh pages are slow to fault in."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

_ALIGNMENT = 64
_SMALL = 4096
# The C library reuses smaller blocks by itself, and larger ones are not worth holding on to.
_REUSED = range(1 << 20, 1 << 26)
_LARGE_COPY = 1 << 23
# Once the CPU device is loaded, its threads make the large copies.
large_copier: Callable[[Any, Any], None] | None = None


class _Recent(threading.local):
    def __init__(self) -> None:
        self.blocks: deque[np.ndarray[Any, Any]] = deque(maxlen=6)


_recent = _Recent()


def _references(blocks: deque[Any]) -> list[int]:
    return list(map(sys.getrefcount, blocks))


# Every view of a block refers to it, so a block with just this many references is free.
(_UNUSED,) = _references(deque([np.empty(0)]))


def _block(size: int) -> np.ndarray[Any, Any]:
    if size not in _REUSED:
        return np.empty(size, np.uint8)
    blocks = _recent.blocks
    for at, count in enumerate(_references(blocks)):
        if count == _UNUSED and len(blocks[at]) == size:
            return blocks[at]
    blocks.append(np.empty(size, np.uint8))
    return blocks[-1]


def aligned_bytes(size: int) -> np.ndarray[Any, Any]:
    if size < _SMALL:
        return np.empty(size, np.uint8)
    block = _block(size + _ALIGNMENT)
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


def copy_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy in row-major order."""
    if array.nbytes < _REUSED.start or array.dtype.hasobject:
        return array.copy()
    block = aligned_bytes(array.nbytes)
    copy = block.view(array.dtype).reshape(array.shape)
    if large_copier is not None and array.nbytes >= _LARGE_COPY and array.flags.c_contiguous:
        large_copier(array.reshape(-1).view(np.uint8), block)
    else:
        copy[...] = array
    return copy
