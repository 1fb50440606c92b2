"""Sorting, and picking the greatest elements."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.errors import invalid, refuse
from thalweg._core.registry import known, raw
from thalweg._core.sizes import axis_index
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import dim_of


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


@export("math.top_k", "nn.top_k")
def top_k(
    input: Any, k: Any = 1, sorted: bool = True, index_type: Any = dtypes.int32, name: Any = None
) -> TopKV2:
    """The `k` largest elements of each row, largest first. Ties go to the lower index."""
    return TopKV2(*raw.TopKV2(input, k, sorted=sorted, index_type=as_dtype(index_type)))


class ApproxTopK(NamedTuple):
    values: Tensor
    indices: Tensor


@export("approx_top_k")
def approx_top_k(
    input: Any,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
    name: Any = None,
) -> ApproxTopK:
    """The result is exact, which meets every target for recall."""
    refuse("tf.approx_top_k", **{"aggregate_to_topk=False": not aggregate_to_topk})
    if not 0 < recall_target <= 1:
        raise invalid(f"`recall_target` must be in (0, 1], but is {recall_target}.")
    direction = "DESCENDING" if is_max_k else "ASCENDING"
    return ApproxTopK(*_ranked(input, reduction_dimension, direction, k))


def _approximate(is_max_k: bool) -> Any:
    def function(
        operand: Any,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
        name: Any = None,
    ) -> ApproxTopK:
        choice = (k, reduction_dimension, recall_target, is_max_k)
        return approx_top_k(operand, *choice, reduction_input_size_override, aggregate_to_topk)

    return function


export_function(_approximate(True), "math.approx_max_k", "nn.approx_max_k")
export_function(_approximate(False), "math.approx_min_k", "nn.approx_min_k")


@export("math.in_top_k", "nn.in_top_k")
def in_top_k(targets: Any, predictions: Any, k: Any, name: Any = None) -> Tensor:
    return raw.InTopKV2(convert(predictions, hint=dtypes.float32), targets, k)


def _swap_with_last(x: Tensor, axis: Any) -> Tensor:
    if x.ndim is None:
        axes, last = raw.Range(0, raw.Rank(x), 1), raw.Rank(x) - 1
        at = axes[axis]
        order = raw.SelectV2(raw.Equal(axes, at), last, raw.SelectV2(axes < last, axes, at))
        return raw.Transpose(x, order)
    at, swapped = axis_index(known(axis), x.ndim), list(range(x.ndim))
    swapped[at], swapped[-1] = swapped[-1], swapped[at]
    return x if at == x.ndim - 1 else raw.Transpose(x, swapped)


def _ranked(values: Any, axis: Any, direction: str, count: Any = None) -> TopKV2:
    """The first `count` values in sorted order, or all, and the places that they came from."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be ASCENDING or DESCENDING, but is {direction!r}.")
    rows = _swap_with_last(convert(values), axis)
    length = dim_of(rows, -1)
    if direction == "DESCENDING":
        ordered, places = top_k(rows, length)
    else:
        # Reversing twice keeps ties in order, where negating would overflow and misplace NaN.
        backwards = top_k(raw.ReverseV2(rows, [-1]), length)
        ordered, places = (raw.ReverseV2(result, [-1]) for result in backwards)
        places = length - 1 - places
    if count is not None:
        raw.Assert((convert(count) >= 0) & (count <= length), ["Cannot take", count, "of", length])
        ordered, places = ordered[..., :count], places[..., :count]
    return TopKV2(_swap_with_last(ordered, axis), _swap_with_last(places, axis))


@export("argsort")
def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: Any = None,
) -> Tensor:
    """The sort is always stable."""
    return _ranked(values, axis, direction).indices


@export("sort")
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING", name: Any = None) -> Tensor:
    return _ranked(values, axis, direction).values
