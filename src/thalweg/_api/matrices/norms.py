"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._core.convert import convert
from thalweg._core.errors import wrong_type
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen


def _vector_norm(x: Tensor, order: Any, axes: Any) -> Tensor:
    if order in ("euclidean", 2):
        return raw.EuclideanNorm(x, axes, keep_dims=True)
    if isinstance(order, str) or not order > 0:
        raise ValueError(f"A vector norm's `ord` is 'euclidean' or positive, but got {order!r}.")
    if order == 1:
        return raw.Sum(abs(x), axes, keep_dims=True)
    if order == math.inf:
        return raw.Max(abs(x), axes, keep_dims=True)
    return raw.Sum(abs(x) ** order, axes, keep_dims=True) ** (1 / order)


def _matrix_norm(x: Tensor, order: Any, axes: tuple[int, ...]) -> Tensor:
    if order in ("euclidean", "fro"):
        return _vector_norm(x, 2, axes)
    if order in (1, math.inf):
        summed, other = axes if order == 1 else axes[::-1]
        return raw.Max(raw.Sum(abs(x), summed, keep_dims=True), other, keep_dims=True)
    if order != 2:
        raise ValueError(
            f"A matrix norm's `ord` is 'euclidean', 'fro', 1, 2 or inf, but got {order!r}."
        )
    every = range(len(x.shape))
    last = [every[axis] for axis in axes]
    matrices = raw.Transpose(x, [axis for axis in every if axis not in last] + last)
    values = raw.Svd(matrices, compute_uv=False)[0]
    largest = raw.Max(cast(values, x.dtype.real_dtype), -1)
    return raw.ExpandDims(raw.ExpandDims(largest, min(last)), max(last))


@export("norm", "linalg.norm")
def norm(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None, name: Any = None
) -> Tensor:
    """Two axes give a matrix norm. With no axis, the whole tensor is one vector."""
    x = convert(tensor)
    if x.dtype.is_integer and ord not in (1, math.inf):
        raise wrong_type(f"tf.norm with ord={ord!r} needs floats, but got {x.dtype.name}")
    if axis is None or isinstance(axis, int | np.integer):
        axes = raw.Range(0, raw.Rank(x), 1) if axis is None else int(axis)
        result = _vector_norm(widen(x), ord, axes)
    elif isinstance(axis, tuple | list) and len(axis) == 2 and axis[0] != axis[1]:
        result = _matrix_norm(widen(x), ord, tuple(axis))
    else:
        raise ValueError(f"`axis` must be None, an int or two different ints, but is {axis!r}.")
    if not keepdims and axis is None:
        result = raw.Reshape(result, ())
    elif not keepdims:
        result = raw.Squeeze(result, squeeze_dims=tuple(np.ravel(axis).tolist()))
    # As in TensorFlow, only the Euclidean norm of complex numbers has a complex dtype.
    return result if x.dtype.is_complex else cast(result, x.dtype)


@export("linalg.normalize")
def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: Any = None
) -> tuple[Tensor, Tensor]:
    x = convert(tensor)
    length = norm(x, ord, axis, keepdims=True)
    return x / cast(length, x.dtype), length
