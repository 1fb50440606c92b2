"""Isotonic regression: the closest sequence that never rises."""

from __future__ import annotations

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import REALS, DType, float32, int32
from thalweg._core.registry import Call, host, raw
from thalweg._core.sizes import UNKNOWN
from thalweg._core.tensor import Array, Tensor
from thalweg._ops.arguments import checked_dims
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of


def _pooled(row: Array) -> tuple[Array, Array]:
    """Joins neighbouring runs until their means fall. Gives each element's mean and run."""
    totals: list[float] = []
    counts: list[int] = []
    for total in row.astype(float).tolist():
        count = 1
        while totals and totals[-1] / counts[-1] < total / count:
            total, count = total + totals.pop(), count + counts.pop()
        totals.append(total)
        counts.append(count)
    runs = np.repeat(np.arange(len(counts)), np.array(counts, int))
    return np.divide(totals, counts)[runs], runs


@host("IsotonicRegression", types=REALS, returns=("output_dtype", int32))
def isotonic_regression(input: Tensor, *, output_dtype: DType = float32) -> list[Tensor]:
    shape = checked_dims(input, "input", (UNKNOWN, UNKNOWN))
    means, runs = np.empty(shape), np.empty(shape, np.int32)
    for number, row in enumerate(np.asarray(input)):
        means[number], runs[number] = _pooled(row)
    return [convert(means, output_dtype), convert(runs)]


isotonic_regression.shape(lambda input, **_: [checked_dims(input, "input", (UNKNOWN,) * 2)] * 2)


@isotonic_regression.gradient
def _isotonic_gradient(call: Call, g: Tensor, _: None) -> list[Tensor]:
    """Each element gets the mean of the gradients in its run."""
    rows, columns = dim_of(g, 0), dim_of(g, 1)
    runs = call.outputs[1] + raw.ExpandDims(raw.Range(0, rows, 1) * columns, 1)
    totals, counts = (raw.UnsortedSegmentSum(x, runs, rows * columns) for x in (g, raw.OnesLike(g)))
    return [cast(raw.GatherV2(raw.DivNoNan(totals, counts), runs, 0), call.inputs[0].dtype)]
