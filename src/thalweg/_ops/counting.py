"""Finding distinct values, sorting values into bins, and counting them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import INDICES, NUMBERS, REALS, DType, int32, int64
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, Op, Rule, composite, host, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, axis_index, less, merge, product, same, show
from thalweg._core.tensor import Array, EagerTensor, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.checks import require
from thalweg._ops.creation import positions, zeros
from thalweg._ops.elementwise import dim_of, widened


def _slice_codes(x: Array, axis: int) -> Array:
    """A number for each slice along `axis`, which equal slices share. NaN equals nothing."""
    elements = widened(np.moveaxis(x, axis, 0)).reshape(-1)
    codes = np.unique(elements, return_inverse=True, equal_nan=False)[1]
    if len(codes) == x.shape[axis]:
        return codes
    if not len(codes):
        return np.zeros(x.shape[axis], np.int64)
    return np.unique(codes.reshape(x.shape[axis], -1), return_inverse=True, axis=0)[1].reshape(-1)


def _unique_axis(x: Tensor, axis: Any) -> int:
    if axis == () and x.ndim not in (None, 1):
        raise invalid(f"expected a vector, but got the shape {show(x._dims)}. Use tf.reshape.")
    return 0 if axis == () else axis_index(axis, rank(x))


@host("UniqueWithCountsV2", static=("axis",), returns=(None, "out_idx", "out_idx"))
def unique_with_counts(x: EagerTensor, axis: Any, *, out_idx: DType = int32) -> list[Tensor]:
    """The distinct slices in order of appearance, each slice's place among them, and counts."""
    at = _unique_axis(x, axis)
    codes = _slice_codes(x._value, at)
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    numbers = (np.argsort(order)[codes], counts[order])
    distinct = EagerTensor(x._value.take(firsts[order], at), x.dtype)
    return [distinct, *(EagerTensor(array.astype(out_idx._numpy), out_idx) for array in numbers)]


@unique_with_counts.shape
def _unique_shapes(x: Tensor, axis: Any, *, out_idx: DType) -> list[Dims]:
    at = _unique_axis(x, axis)
    shape = x._dims or (UNKNOWN,)
    return [(*shape[:at], UNKNOWN, *shape[at + 1 :]), (shape[at],), (UNKNOWN,)]


@composite("UniqueV2", static=("axis",), returns=(None, "out_idx"))
def unique_slices(x: Tensor, axis: Any, *, out_idx: DType = int32) -> Any:
    return unique_with_counts(x, axis, out_idx=out_idx)[:2]


@composite("Unique", returns=(None, "out_idx"))
def unique_elements(x: Tensor, *, out_idx: DType = int32) -> Any:
    return unique_slices(x, (), out_idx=out_idx)


@composite("UniqueWithCounts", returns=(None, "out_idx", "out_idx"))
def unique_elements_with_counts(x: Tensor, *, out_idx: DType = int32) -> Any:
    return unique_with_counts(x, (), out_idx=out_idx)


def _bound(name: str, comes_before: Rule) -> Op:
    @composite(name, types=REALS, returns="out_type")
    def op(sorted_inputs: Tensor, values: Tensor, *, out_type: DType = int32) -> Tensor:
        """Binary search in every row at once, which settles one bit of the answer a step."""
        found = zeros(shape(sorted_inputs, values), int64)
        length, bits = dims(sorted_inputs)[1], 0
        while less(2**bits - 1, length):
            bits += 1
        for bit in reversed(range(bits)):
            further = raw.Minimum(found + 2**bit, length)
            last = raw.GatherV2(sorted_inputs, further - 1, 1, batch_dims=1)
            found = raw.SelectV2(comes_before(last, values), further, found)
        return cast(found, out_type)

    @op.shape
    def shape(sorted_inputs: Tensor, values: Tensor, **_: Any) -> Dims:
        if rank(sorted_inputs) != 2 or rank(values) != 2:
            raise invalid(f"expected matrices, not {sorted_inputs.shape} and {values.shape}.")
        rows = merge(dims(sorted_inputs)[:1], dims(values)[:1], "the numbers of rows")
        return (*rows, dims(values)[1])

    return op


lower_bound = _bound("LowerBound", lambda entry, value: entry < value)
upper_bound = _bound("UpperBound", lambda entry, value: ~(value < entry))


@composite("Bucketize", types=REALS, returns=int32)
def bucketize(input: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    """As in TensorFlow, the boundaries are rounded to float32."""
    edges = np.asarray(boundaries, np.float32).reshape(1, -1)
    if (edges[0, 1:] < edges[0, :-1]).any():
        raise invalid(f"the boundaries must be sorted, but are {edges[0]}.")
    dtype = input.dtype if input.dtype is dtypes.float32 else dtypes.float64
    row = raw.Reshape(cast(input, dtype), (1, product(dims(input))))
    return raw.Reshape(upper_bound(convert(edges, dtype), row), dims(input))


@composite("DenseBincount", own={"input": INDICES}, static=("size",), types=NUMBERS)
def bincount(input: Tensor, size: Dim, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    """Counts in each row. Empty weights stand for ones, and values from `size` up are dropped."""
    shape = _bincount_shape(input, size, weights)
    require(input >= 0, lambda: "the values to count must not be negative.")
    if binary_output or same(product(dims(weights)), 0):
        counts = _binned(raw.Fill(dims(input), convert(1, int64)), input, shape)
        return cast(raw.Minimum(counts, 1) if binary_output else counts, weights.dtype)
    merge(dims(weights), dims(input), "the shapes of the weights and of the values")
    return _binned(weights, input, shape)


def _binned(weights: Tensor, input: Tensor, shape: Dims) -> Tensor:
    values = bins = cast(input, int64)
    if rank(input) == 2:
        bins = values + positions(dims(input), 0, int64) * shape[-1]
    ids = raw.SelectV2(values < shape[-1], bins, -1)
    return raw.Reshape(raw.UnsortedSegmentSum(weights, ids, product(shape)), shape)


@bincount.shape
def _bincount_shape(input: Tensor, size: Dim, weights: Tensor, **_: Any) -> Dims:
    if rank(input) > 2 or isinstance(size, tuple) or less(size, 0):
        raise invalid(f"cannot count values of shape {show(dims(input))} in {size} bins.")
    return (*dims(input)[:-1], size)


@bincount.gradient
def _bincount_gradient(call: Call, g: Tensor) -> list[Tensor | None]:
    input, _, weights = call.inputs
    if call.attrs["binary_output"] or 0 in dims(weights):
        return []
    last = rank(g) - 1
    with_dropped = raw.Pad(g, [*[(0, 0)] * last, (0, 1)])
    bins = raw.Minimum(input, raw.Cast(dim_of(g, last), DstT=input.dtype))
    return [None, None, raw.GatherV2(with_dropped, bins, last, batch_dims=last)]


def nearest_bin(widths: Tensor, count: Any) -> Tensor:
    """The bin that lies so many widths into a range. Beyond it, that is the first or the last."""
    last = raw.Cast(count, DstT=widths.dtype) - 1
    return cast(raw.Maximum(raw.Minimum(raw.Floor(widths), last), 0), int32)


@composite("HistogramFixedWidth", static=("nbins",), types=REALS, returns="dtype")
def histogram(values: Tensor, value_range: Tensor, nbins: Dim, *, dtype: DType = int32) -> Tensor:
    if isinstance(nbins, tuple) or less(nbins, 1):
        raise invalid(f"`nbins` must be one positive number, but is {nbins}.")
    low, high = raw.Unpack(value_range, num=2)
    require(low < high, lambda: f"`value_range` must rise, but is {value_range._value}.")
    require(raw.Equal(values, values), lambda: "the values must not contain NaN.")
    low, high = cast(low, dtypes.float64), cast(high, dtypes.float64)
    offsets = cast(raw.Reshape(values, [-1]), dtypes.float64) - low
    return bincount(nearest_bin(offsets / ((high - low) / nbins), nbins), nbins, zeros((0,), dtype))


histogram.shape(lambda values, value_range, nbins, dtype: (nbins,))
