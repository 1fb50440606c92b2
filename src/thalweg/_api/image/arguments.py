"""Images and sizes as arguments. A size is an int where it is known, and otherwise a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import float32, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.arguments import with_rank
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


def as_images(value: Any, *, most_axes: int | None = 4) -> Tensor:
    """One image or a batch, whose rank may be unknown."""
    images = convert(value)
    if images.ndim is not None and not 3 <= images.ndim <= (most_axes or images.ndim):
        ranks = "3 or 4" if most_axes else "at least 3"
        raise ValueError(f"An image needs {ranks} dimensions, but the shape is {images.shape}.")
    return images


def as_ranked_images(value: Any) -> Tensor:
    """One image or a batch. A tensor of unknown rank has to be one image."""
    return with_rank(as_images(value), 3)


def on_batch(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Applies a function of batches to a batch or to one image."""
    if images.ndim == 4:
        return function(images)
    return raw.Squeeze(function(raw.ExpandDims(images, 0)), squeeze_dims=(0,))


def as_size(value: Any) -> Any:
    if type(value) is int:
        return value
    size = convert(value)
    if not size.dtype.is_integer or size.ndim not in (0, None):
        raise TypeError(f"Expected one integer, but got {value!r}.")
    number = constant_value(size)
    return raw.Reshape(cast(size, int32), ()) if number is None else int(number)


def as_float(value: Any) -> Tensor:
    return convert(value, float32) if first_tensor(value) is None else cast(convert(value), float32)


def height_and_width(images: Tensor) -> tuple[Any, Any]:
    return dim_of(images, -3), dim_of(images, -2)


def expect(condition: Any, message: str) -> None:
    """Raises ValueError if `condition` is known not to hold, and otherwise checks when it runs."""
    answer = constant_value(condition) if isinstance(condition, Tensor) else condition
    if answer is None:
        raw.Assert(condition, [message])
    elif not np.all(answer):
        raise ValueError(message)
