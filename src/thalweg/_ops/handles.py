"""A variable that is only a handle, for programs that manage one through `tf.raw_ops`."""

from __future__ import annotations

import numpy as np

from thalweg._core.dtypes import DType, resource, string
from thalweg._core.registry import host
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import EagerTensor, Spec, Tensor, wrap
from thalweg._ops.state import Storage


def blank(sizes: list[int], dtype: DType) -> EagerTensor:
    """Zeros that take no memory, for a variable that has not been given a value."""
    zero = np.array(b"" if dtype is string else 0, dtype._numpy)
    return EagerTensor(np.broadcast_to(zero, sizes), dtype)


def least_sizes(shape: TensorShape) -> list[int]:
    return [] if shape.rank is None else [size or 0 for size in shape]


@host("VarHandleOp", returns=resource, stateful="reads")
def new_handle(*, dtype: DType, shape: TensorShape) -> Tensor:
    value = blank(least_sizes(shape), dtype)
    return wrap(Storage(value, None, trainable=False), resource, Spec(dtype, as_dims(shape)))


new_handle.shape(lambda dtype, shape: Spec(resource, (), None, Spec(dtype, as_dims(shape))))
