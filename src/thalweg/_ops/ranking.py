"""Sorting along any axis, in either direction."""

from __future__ import annotations

from typing import Any

from thalweg._core.convert import convert
from thalweg._core.dtypes import REALS, int32
from thalweg._core.errors import invalid, refuse
from thalweg._core.registry import composite, known, raw
from thalweg._core.sizes import axis_index
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import dim_of


def _swap_with_last(x: Tensor, axis: Any) -> Tensor:
    if x.ndim is None:
        axes, last = raw.Range(0, raw.Rank(x), 1), raw.Rank(x) - 1
        at = axes[axis]
        order = raw.SelectV2(raw.Equal(axes, at), last, raw.SelectV2(axes < last, axes, at))
        return raw.Transpose(x, order)
    at, swapped = axis_index(known(axis), x.ndim), list(range(x.ndim))
    swapped[at], swapped[-1] = swapped[-1], swapped[at]
    return x if at == x.ndim - 1 else raw.Transpose(x, swapped)


def ranked(values: Any, axis: Any, direction: str, count: Any = None) -> list[Tensor]:
    """The first `count` values in sorted order, or all, and the places that they came from."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"`direction` must be ASCENDING or DESCENDING, but is {direction!r}.")
    rows = _swap_with_last(convert(values), axis)
    size = dim_of(rows, -1)
    if direction == "DESCENDING":
        ordered, places = raw.TopKV2(rows, size)
    else:
        # Reversing twice keeps ties in order, where negating would overflow and misplace NaN.
        backwards = raw.TopKV2(raw.ReverseV2(rows, [-1]), size)
        ordered, places = (raw.ReverseV2(result, [-1]) for result in backwards)
        places = size - 1 - places
    if count is not None:
        wanted = convert(count)
        raw.Assert((wanted >= 0) & (wanted <= size), ["Cannot take", wanted, "of", size])
        ordered, places = ordered[..., :count], places[..., :count]
    return [_swap_with_last(ordered, axis), _swap_with_last(places, axis)]


@composite("ApproxTopK", types=REALS, returns=(None, int32))
def approximate_top_k(
    input: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Tensor]:
    """The result is exact, which meets every target for recall."""
    refuse("tf.approx_top_k", **{"aggregate_to_topk=False": not aggregate_to_topk})
    if not 0 < recall_target <= 1:
        raise invalid(f"`recall_target` must be in (0, 1], but is {recall_target}.")
    return ranked(input, reduction_dimension, "DESCENDING" if is_max_k else "ASCENDING", k)
