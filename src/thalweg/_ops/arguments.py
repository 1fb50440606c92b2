"""Checks on an op's inputs and attributes, before their values are known."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from thalweg._core.errors import invalid
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import UNKNOWN, Dims, merge, show
from thalweg._core.tensor import Tensor


def checked_dims(tensor: Tensor, name: str, expected: Dims) -> Dims:
    """What is known of the dimensions of an input, which have to fit `expected`."""
    if tensor._dims is None:
        return expected
    return merge(tensor._dims, expected, f"the shape of `{name}` and the expected one")


def ranked_dims(tensor: Tensor, name: str, rank: int) -> Dims:
    """What is known of the dimensions of an input, which has to have this many."""
    if tensor.ndim not in (None, rank):
        expected = f"needs {rank} dimensions" if rank else "must be a scalar"
        raise invalid(f"`{name}` {expected}, but has shape {show(tensor._dims)}.")
    return tensor._dims or (UNKNOWN,) * rank


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Gives a tensor of unknown rank this one, which is checked when the graph runs."""
    if tensor._dims is not None:
        return tensor
    return raw.EnsureShape(tensor, shape=TensorShape([None] * rank))


def as_stored(attribute: float) -> float:
    """A graph's file holds an attribute as a float32, so that is all that a float64 op sees."""
    return float(np.float32(attribute))


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise invalid(f"`{name}` must be one of {list(choices)}, but is {value!r}.")
