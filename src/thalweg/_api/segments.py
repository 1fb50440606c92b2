"""Reductions over the rows that share an id."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.segments import segment_sizes


def _sorted(op: Any) -> Any:
    def function(data: Any, segment_ids: Any, name: Any = None) -> Tensor:
        return op(data, convert(segment_ids, hint=dtypes.int64))

    return function


def _unsorted(op: Any) -> Any:
    def function(data: Any, segment_ids: Any, num_segments: Any, name: Any = None) -> Tensor:
        return op(data, convert(segment_ids, hint=dtypes.int64), num_segments)

    return function


for _name in ("sum", "prod", "max", "min", "mean"):
    export_function(_sorted(getattr(raw, f"Segment{_name.title()}")), f"math.segment_{_name}")
for _name in ("sum", "prod", "max", "min"):
    _op = getattr(raw, f"UnsortedSegment{_name.title()}")
    export_function(_unsorted(_op), f"math.unsorted_segment_{_name}")


def _averaged(data: Any, segment_ids: Any, num_segments: Any, divisor: Any) -> Tensor:
    """An empty segment counts as one row, so that its mean is zero."""
    values, ids = convert(data), convert(segment_ids, hint=dtypes.int64)
    totals = raw.UnsortedSegmentSum(widen(values), ids, num_segments)
    result = totals / divisor(cast(raw.Maximum(segment_sizes(ids, totals), 1), totals.dtype))
    return result if values.dtype.is_integer else cast(result, values.dtype)


@export("math.unsorted_segment_mean")
def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: Any = None
) -> Tensor:
    return _averaged(data, segment_ids, num_segments, lambda sizes: sizes)


@export("math.unsorted_segment_sqrt_n")
def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: Any = None
) -> Tensor:
    return _averaged(data, segment_ids, num_segments, raw.Sqrt)
