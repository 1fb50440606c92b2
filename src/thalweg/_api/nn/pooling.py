"""Pooling with gaps in its windows, with indices, and by fractional ratios."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thalweg._api.exports import export, export_function
from thalweg._api.random import shuffle, uniform
from thalweg._api.windows import pooling, window_attrs
from thalweg._core import kernel
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype, float32, float64, int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import dim_of


@export("nn.with_space_to_batch")
def with_space_to_batch(
    input: Any,
    dilation_rate: Any,
    padding: Any,
    op: Callable[[Tensor, int, Any], Tensor],
    filter_shape: Any = None,
    spatial_dims: Any = None,
    data_format: str | None = None,
) -> Tensor:
    """Dilates `op(input, spatial_rank, padding)`, by moving the pixels in its gaps to the batch."""
    x, rates = convert(input), np.ravel(dilation_rate).tolist()
    first = 2 if (data_format or "").startswith("NC") else 1
    axes = list(range(first, first + len(rates)) if spatial_dims is None else spatial_dims)
    if min(rates) < 1 or len(axes) != len(rates) or axes != sorted(set(axes) - {0}):
        raise ValueError(f"Expected a positive rate for each of the rising axes {axes}: {rates}.")
    if max(rates) == 1:
        return op(x, len(rates), padding)
    blocks, paddings, crops = [1] * axes[-1], [[0, 0]] * axes[-1], [[0, 0]] * axes[-1]
    margins = _margins(padding, filter_shape, rates, axes)
    for axis, rate, (low, high) in zip(axes, rates, margins, strict=True):
        extra = -(low + dim_of(x, axis) + high) % rate
        blocks[axis - 1], paddings[axis - 1], crops[axis - 1] = (
            rate,
            [low, high + extra],
            [0, extra],
        )
    result = op(raw.SpaceToBatchND(x, blocks, paddings), len(rates), "VALID")
    return raw.BatchToSpaceND(result, blocks, crops)


def _margins(padding: Any, filter_shape: Any, rates: list[int], axes: list[int]) -> list[Any]:
    if not isinstance(padding, str):
        return [padding[axis] for axis in axes]
    if padding == "VALID":
        return [(0, 0)] * len(axes)
    if padding != "SAME" or filter_shape is None:
        raise ValueError(
            f"`padding` must be VALID, or SAME with a `filter_shape`, not {padding!r}."
        )
    reaches = [(filter_shape[at] - 1) * rate for at, rate in enumerate(rates)]
    return [(reach // 2, reach - reach // 2) for reach in reaches]


@export("nn.pool")
def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: Any = None,
) -> Tensor:
    if pooling_type not in ("MAX", "AVG"):
        raise ValueError(f"`pooling_type` must be MAX or AVG, but is {pooling_type!r}.")
    rates = [1] * len(window_shape) if dilations is None else dilations
    if max(rates) > 1 and (padding == "SAME" or (strides is not None and max(strides) > 1)):
        raise ValueError("`dilations` above 1 need VALID padding and strides of 1.")

    def undilated(x: Tensor, spatial_rank: int, padding: Any) -> Tensor:
        function = pooling(f"{pooling_type.title()}Pool", len(window_shape))
        return function(x, window_shape, strides, padding, data_format)

    return with_space_to_batch(input, rates, padding, undilated, data_format=data_format)


class MaxPoolWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


@export("nn.max_pool_with_argmax")
def max_pool_with_argmax(
    input: Any,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = int64,
    include_batch_in_index: bool = False,
    name: Any = None,
) -> MaxPoolWithArgmax:
    """The maxima, and the position of each in its flattened image, or batch."""
    if data_format != "NHWC":
        raise ValueError(f"`data_format` must be 'NHWC', but is {data_format!r}.")
    results = raw.MaxPoolWithArgmax(
        input,
        Targmax=as_dtype(output_dtype),
        include_batch_in_index=include_batch_in_index,
        **window_attrs(2, padding, ksize=ksize, strides=strides),
    )
    return MaxPoolWithArgmax(*results)


class FractionalPool(NamedTuple):
    output: Tensor
    row_pooling_sequence: Tensor
    col_pooling_sequence: Tensor


def _cell_bounds(length: Any, ratio: float, pseudo_random: bool, seed: int | None) -> Tensor:
    """Graham's random partition of an axis into cells whose sizes differ by at most 1."""
    total = cast(convert(length), int64)
    count = cast(cast(total, float32) / ratio, int64)
    raw.Assert(count > 0, ["`pooling_ratio` exceeds the image's size,", total])
    numbers, cells = raw.Range(0, count + 1, 1), raw.Maximum(count, 1)
    if pseudo_random:
        phase = cast(uniform([], dtype=float64, seed=seed) * cast(cells, float64), int64)
        return (numbers * total + phase) // cells
    sizes = shuffle(total // cells + cast(numbers[:-1] < total % cells, int64), seed=seed)
    return raw.Pad(raw.Cumsum(sizes, 0), [[1, 0]])


def _pooled_cells(x: Tensor, axis: int, bounds: Tensor, overlapping: bool, is_max: bool) -> Tensor:
    starts = bounds[:-1, None]
    stops = raw.Minimum(bounds[1:, None] + int(overlapping), bounds[-1])
    widest = (bounds[-1] - 1) // cast(convert(dim_of(starts, 0)), int64) + 1 + int(overlapping)
    places = starts + raw.Range(0, widest, 1)
    cells = raw.GatherV2(x, raw.Minimum(places, stops - 1), axis)
    is_used = (places < stops)[(..., *[None] * (3 - axis))]
    if is_max:
        return raw.Max(raw.SelectV2(is_used, cells, kernel.identity("Maximum", x.dtype)), axis + 1)
    return raw.Sum(raw.SelectV2(is_used, cells, 0), axis + 1)


def _fractional_pooling(is_max: bool) -> Any:
    def function(
        value: Any,
        pooling_ratio: Any,
        pseudo_random: bool = False,
        overlapping: bool = False,
        seed: int = 0,
        name: Any = None,
    ) -> FractionalPool:
        x, ratios = convert(value), np.ravel(pooling_ratio).tolist()
        x.shape.assert_has_rank(4)
        if len(ratios) in (1, 2):
            ratios = [1, ratios[0], ratios[-1], 1]
        if len(ratios) != 4 or min(ratios) < 1 or ratios[::3] != [1, 1]:
            raise ValueError(
                "`pooling_ratio` must be at least 1 for the rows and columns, and 1 for the batch "
                f"and the channels, but is {pooling_ratio}."
            )
        rows, columns = (
            _cell_bounds(dim_of(x, axis), ratios[axis], pseudo_random, seed or None)
            for axis in (1, 2)
        )

        def pooled(images: Tensor) -> Tensor:
            lines = _pooled_cells(images, 1, rows, overlapping, is_max)
            return _pooled_cells(lines, 2, columns, overlapping, is_max)

        if is_max:
            return FractionalPool(pooled(x), rows, columns)
        totals, sizes = pooled(widen(x)), pooled(raw.OnesLike(widen(x)[:1, :, :, :1]))
        means = raw.TruncateDiv(totals, sizes) if x.dtype.is_integer else totals / sizes
        return FractionalPool(cast(means, x.dtype), rows, columns)

    return function


export_function(_fractional_pooling(True), "nn.fractional_max_pool")
export_function(_fractional_pooling(False), "nn.fractional_avg_pool")
