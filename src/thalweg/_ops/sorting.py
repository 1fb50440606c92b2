"""Ranking elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import FLOATS, INDICES, REALS, DType, int64, uint64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, primitive, raw
from thalweg._core.sizes import Dim, less, merge, show
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import in_range
from thalweg._ops.creation import positions
from thalweg._ops.elementwise import dim_of, reshape_like
from thalweg._ops.slicing import part


@primitive("_ArgSort", types={uint64}, returns=int64)
def argsort(keys: Array) -> Any:
    """The positions that sort the last axis in rising order. Equal keys keep their order."""
    return np.argsort(keys, -1, kind="stable")


argsort.shape(lambda keys: dims(keys))
argsort.lowering(lambda at, keys: kernel.SortKernel())


def _sort_keys(x: Tensor) -> Tensor:
    """Unsigned integers in the same order as `x`. NaN is greatest, and -0 equals 0."""
    if x.dtype.is_unsigned:
        return cast(x, uint64)
    if x.dtype.is_floating:
        numbers = raw.SelectV2(raw.Equal(x, 0), 0, widen(x))
        signed = dtypes.integer_type(numbers.dtype.size)
        bits = raw._Reinterpret(numbers, type=signed)
        ordered = raw.SelectV2(bits < 0, bits ^ signed.max, bits)
        x = raw.SelectV2(raw.IsNan(x), signed.max, ordered)
    return cast(cast(x, int64) ^ int64.min, uint64)


@composite("TopKV2", static=("k",), types=REALS, returns=(None, "index_type"))
def top_k(
    input: Tensor, k: Dim, *, sorted: bool = True, index_type: DType = dtypes.int32
) -> list[Tensor]:
    last = rank(input) - 1
    if last < 0 or isinstance(k, tuple) or less(k, 0) or less(dims(input)[last], k):
        raise invalid(f"cannot take the top {k} along the last axis of {show(dims(input))}.")
    if index_type.size < 4 and less(index_type.max, dims(input)[last] - 1):
        raise invalid(f"{index_type.name} cannot index the last axis of {show(dims(input))}.")
    best = part(argsort(~_sort_keys(input)), last, 0, k)
    return [raw.GatherV2(input, best, last, batch_dims=last), cast(best, index_type)]


@top_k.gradient
def _top_k_gradient(call: Call, g: Tensor, _: None) -> list[Tensor]:
    input, indices = call.inputs[0], cast(call.outputs[1], dtypes.int32)
    row_shape = raw.Shape(input)[:-1]
    row_starts = raw.Range(0, raw.Prod(row_shape, 0), 1) * dim_of(input, -1)
    places = indices + raw.ExpandDims(raw.Reshape(row_starts, row_shape), -1)
    return [reshape_like(raw.UnsortedSegmentSum(g, places, raw.Size(input)), input)]


@composite("InTopKV2", types=FLOATS, own={"targets": INDICES, "k": INDICES}, returns=dtypes.bool_)
def in_top_k(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    """Ties count as hits. A row that is not finite, or a target that is no class, does not."""
    if rank(predictions) != 2 or rank(k) != 0:
        raise invalid(
            f"expected a matrix of predictions, not {show(dims(predictions))}, and one k."
        )
    merge(dims(targets), dims(predictions)[:1], "the targets' shape and the number of rows")
    is_target = raw.Equal(
        raw.ExpandDims(targets, 1), positions(dims(predictions), 1, targets.dtype)
    )
    score = raw.Max(raw.SelectV2(is_target, predictions, -np.inf), 1, keep_dims=True)
    better = raw.Sum(cast(predictions > score, k.dtype), 1)
    is_finite = raw.All(raw.IsFinite(predictions), 1)
    return in_range(targets, dims(predictions)[1]) & is_finite & (better < k)
