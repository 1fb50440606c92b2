"""Sorting, and picking the greatest elements."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export, export_function
from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.ranking import approximate_top_k, ranked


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
    attrs = {
        "k": k,
        "reduction_dimension": reduction_dimension,
        "recall_target": recall_target,
        "is_max_k": is_max_k,
        "reduction_input_size_override": reduction_input_size_override,
        "aggregate_to_topk": aggregate_to_topk,
    }
    # The op's parts, since TensorFlow runs the op itself only for some arguments.
    return ApproxTopK(*approximate_top_k.function(convert(input), **attrs))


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


@export("argsort")
def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: Any = None,
) -> Tensor:
    """The sort is always stable."""
    return ranked(values, axis, direction)[1]


@export("sort")
def sort(values: Any, axis: int = -1, direction: str = "ASCENDING", name: Any = None) -> Tensor:
    return ranked(values, axis, direction)[0]
