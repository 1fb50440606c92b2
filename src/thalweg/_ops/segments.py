"""Reductions over the rows that share an id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core import kernel
from thalweg._core.convert import convert
from thalweg._core.dtypes import INTEGERS, NUMBERS, REALS, DType, int64, integer_type
from thalweg._core.registry import Call, Op, Rule, composite, host, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, merge
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.checks import require, require_in_range
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.gather_scatter import gather, scatter
from thalweg._ops.index_math import aligned, length_to_hold
from thalweg._ops.reduction import integer_mean

_IDS = {"segment_ids": INTEGERS}
_UNSORTED = "segment ids must be sorted and not negative. Try unsorted_segment_*."


def _reduced(data: Tensor, ids: Tensor, count: Dim, combine: str, initial: Any) -> Tensor:
    empty = raw.Fill((count, *dims(data)[rank(ids) :]), widen(convert(initial, data.dtype)))
    return cast(scatter(empty, ids, widen(data), axis=0, combine=combine), data.dtype)


def _unsorted(name: str, combine: str, initial: Callable[[DType], Any], types: Any) -> Op:
    @composite(f"UnsortedSegment{name}", own=_IDS, static=("num_segments",), types=types)
    def op(data: Tensor, segment_ids: Tensor, num_segments: Dim) -> Tensor:
        """Data with a negative id is dropped."""
        require_in_range("segment_ids", segment_ids, num_segments, int64.min)
        return _reduced(data, segment_ids, num_segments, combine, initial(data.dtype))

    return op


segment_sum = _unsorted("Sum", "AddV2", lambda dtype: 0, NUMBERS)
segment_prod = _unsorted("Prod", "Mul", lambda dtype: 1, NUMBERS)
segment_max = _unsorted("Max", "Maximum", lambda dtype: dtype.min, REALS)
segment_min = _unsorted("Min", "Minimum", lambda dtype: dtype.max, REALS)


def segment_sizes(ids: Tensor, reduced: Tensor) -> Tensor:
    """How many rows each segment of `reduced` has, ready to broadcast against it."""
    ones = raw.OnesLike(cast(ids, int64))
    return aligned(segment_sum(ones, ids, dim_of(reduced, 0)), reduced)


def _below_largest(values: Tensor, ids: Tensor, count: Any) -> tuple[Tensor, Tensor]:
    """Each value less the largest in its segment, and the sum of that segment's exponentials."""
    wide = widen(values)
    shifted = wide - gather(raw.StopGradient(segment_max(wide, ids, count)), ids, 0)
    return shifted, gather(segment_sum(raw.Exp(shifted), ids, count), ids, 0)


def segment_softmax(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    shifted, totals = _below_largest(values, ids, count)
    return cast(raw.Exp(shifted) / totals, values.dtype)


def segment_log_softmax(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    shifted, totals = _below_largest(values, ids, count)
    return cast(shifted - raw.Log(totals), values.dtype)


def _for_each_row(call: Call, by_segment: Tensor) -> Tensor:
    """The value of each row's segment, or zero where the row was dropped."""
    ids = call.inputs[1]
    picked = gather(by_segment, raw.Maximum(ids, 0), 0)
    return raw.SelectV2(aligned(ids >= 0, picked), picked, 0)


@segment_sum.gradient
def _sum_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [_for_each_row(call, g)]


@segment_max.gradient
@segment_min.gradient
def _extreme_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Rows that tie share the gradient equally."""
    data, ids = call.inputs[:2]
    is_chosen = raw.Equal(data, _for_each_row(call, call.output))
    ties = segment_sum(cast(is_chosen, g.dtype), ids, dim_of(g, 0))
    return [raw.SelectV2(is_chosen, _for_each_row(call, g / raw.Maximum(ties, 1)), 0)]


@segment_prod.gradient
def _product_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """The product of a segment's other rows, which is zero if any of those is."""
    data, ids, count = conjugate(call.inputs[0]), call.inputs[1], dim_of(g, 0)
    is_zero = raw.Equal(data, 0)
    own_zeros, factors = cast(is_zero, int64), raw.SelectV2(is_zero, 1, data)
    other_zeros = _for_each_row(call, segment_sum(own_zeros, ids, count)) - own_zeros
    scaled = _for_each_row(call, g * segment_prod(factors, ids, count)) / factors
    return [raw.SelectV2(other_zeros > 0, 0, scaled)]


def _sorted_shape(data: Tensor, segment_ids: Tensor) -> Dims:
    if segment_ids._dims is not None:
        merge(segment_ids._dims, dims(data)[:1] or (0,), "the ids' shape and the number of rows")
    return (UNKNOWN, *dims(data)[1:])


def _sorted(name: str, types: Any, reduce: Rule, gradient: Any) -> None:
    """The last id gives the result's length, so only constant ids compile with their neighbours."""

    @host(f"Segment{name}", own=_IDS, types=types)
    def op(data: Tensor, segment_ids: Tensor) -> Tensor:
        _sorted_shape(data, segment_ids)
        count = length_to_hold(segment_ids)
        require(segment_ids >= 0, lambda: _UNSORTED)
        require(segment_ids[:-1] <= segment_ids[1:], lambda: _UNSORTED)
        return reduce(data, segment_ids, count)

    op.decomposition(op.function)
    op.shape(_sorted_shape)
    op.gradient(gradient)


def _mean(data: Tensor, ids: Tensor, count: int) -> Tensor:
    total = segment_sum(widen(data), ids, count)
    sizes = raw.Maximum(segment_sizes(ids, total), 1)
    if data.dtype.is_integer:
        counts = cast(sizes, integer_type(8, unsigned=data.dtype.is_unsigned))
        return integer_mean(data, counts, lambda x: segment_sum(x, ids, count))
    return cast(total / cast(sizes, total.dtype), data.dtype)


def _mean_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return _sum_gradient(call, g / cast(raw.Maximum(segment_sizes(call.inputs[1], g), 1), g.dtype))


def _zero_where_empty(combine: str) -> Rule:
    def reduce(data: Tensor, ids: Tensor, count: int) -> Tensor:
        result = _reduced(data, ids, count, combine, kernel.identity(combine, data.dtype))
        return raw.SelectV2(segment_sizes(ids, result) > 0, result, 0)

    return reduce


_sorted("Sum", NUMBERS, segment_sum, _sum_gradient)
_sorted("Prod", NUMBERS, segment_prod, _product_gradient)
_sorted("Mean", NUMBERS, _mean, _mean_gradient)
_sorted("Max", REALS, _zero_where_empty("Maximum"), _extreme_gradient)
_sorted("Min", REALS, _zero_where_empty("Minimum"), _extreme_gradient)


def _counted(name: str, unsorted: Op) -> None:
    """With the number of segments given, the order of the ids no longer matters."""

    @composite(f"Segment{name}V2", own=_IDS, static=("num_segments",), types=unsorted.types)
    def op(data: Tensor, segment_ids: Tensor, num_segments: Dim) -> Tensor:
        _sorted_shape(data, segment_ids)
        require_in_range("segment_ids", segment_ids, num_segments)
        return unsorted(data, segment_ids, num_segments)

    op.gradient_rule = unsorted.gradient_rule


_counted("Sum", segment_sum)
_counted("Prod", segment_prod)
_counted("Max", segment_max)
_counted("Min", segment_min)
