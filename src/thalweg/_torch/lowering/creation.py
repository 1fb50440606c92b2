"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._torch.lowering.shapes import Size, as_tensor, broadcast, counting, fixed, sizes
from thalweg._torch.lowering.table import lowers


@lowers("full")
def full(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    return broadcast(as_tensor(value, dtype), shape)


@lowers("full_like fill.Scalar fill.Tensor")
def full_like(x: Tensor, value: Any, dtype: DType | None = None) -> Tensor:
    return full(sizes(x), value, dtype or x.dtype)


lowers("scalar_tensor")(as_tensor)
lowers("zeros empty.memory_format _efficientzerotensor")(lambda shape, dtype: full(shape, 0, dtype))
lowers("empty_strided empty_permuted")(lambda shape, layout, dtype: full(shape, 0, dtype))
lowers("new_empty_strided")(lambda x, shape, strides, dtype: full(shape, 0, dtype))
lowers("zeros_like zero")(lambda x, dtype=None: full_like(x, 0, dtype))
lowers("ones_like")(lambda x, dtype: full_like(x, 1, dtype))
lowers("ones")(lambda shape, dtype: full(shape, 1, dtype))


@lowers("arange.start_step", fixed=("start", "end", "step"))
def arange(start: Any, end: Any, step: Any, dtype: DType) -> Tensor:
    if not any(isinstance(bound, float) for bound in (start, end, step)):
        whole = [as_tensor(bound, dtypes.int64) for bound in (start, end, step)]
        return raw.Range(*whole)
    start, end, step = map(fixed, (start, end, step))
    if dtype is dtypes.int64:
        return arange(int(start), int(end), int(step), dtype)
    # For a narrower integer, PyTorch counts the steps before it drops the fractions.
    places = counting(math.ceil((end - start) / step))
    if dtype.is_integer:
        return int(start) + places * int(step)
    return start + cast(places, dtypes.working_type(dtype)) * step


lowers("arange.start", fixed=("start", "end"))(lambda low, end, dtype: arange(low, end, 1, dtype))
lowers("arange", fixed=("end",))(lambda end, dtype: arange(0, end, 1, dtype))


@lowers("thalweg::chosen")
def chosen(key: Tensor, shape: Sequence[Size], share: Any) -> Tensor:
    draws = raw.StatelessRandomUniform(list(shape), key, dtype=dtypes.float32)
    return draws < as_tensor(share, dtypes.float32)
