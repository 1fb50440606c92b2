"""The checks that image ops share."""

from __future__ import annotations

from typing import Any

from thalweg._core.errors import invalid
from thalweg._core.registry import known
from thalweg._core.sizes import UNKNOWN, Dims, less, show
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import checked_dims


def batch_dims(images: Tensor) -> Dims:
    return checked_dims(images, "images", (UNKNOWN,) * 4)


def checked_size(size: Any) -> Dims:
    """A static input that holds a height and a width."""
    if not isinstance(size, tuple) or len(size) != 2 or isinstance(size[0], tuple):
        raise invalid(f"the size must be a height and a width, but is {size}.")
    if any(less(length, 1) for length in size):
        raise invalid(f"the height and the width must be positive, but are {show(size)}.")
    return size


def size_dims(size: Tensor) -> Dims:
    """What is known of a height and a width that may be computed at run time."""
    if checked_dims(size, "size", (2,)) != size._dims:
        return (UNKNOWN, UNKNOWN)
    return checked_size(known(size, partial=True))
