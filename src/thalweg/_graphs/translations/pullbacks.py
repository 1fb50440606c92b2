"""Gradient ops that a tape works out, from the op that they are the gradient of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._autodiff.tape import Tape, or_zeros
from thalweg._core.context import entered, state
from thalweg._core.dtypes import DType, float32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._graphs.operations import translates
from thalweg._ops.arguments import with_rank
from thalweg._ops.casting import cast
from thalweg._ops.creation import zeros
from thalweg._ops.index_math import aligned, as_index, ensure, ids_to_lengths, length, take
from thalweg._ops.sparse.entries import grouped


def pulled_back(
    function: Callable[..., Any], sources: Sequence[Tensor], *upstream: Tensor
) -> list[Tensor]:
    """The gradient of each source, given those of the function's first results."""
    tape, copies = Tape(), [raw.Identity(source) for source in sources]
    for copy in copies:
        tape.watch(copy)
    with entered(state.context, (*state.tapes, tape)):
        results = function(*copies)
    targets = results[: len(upstream)] if isinstance(results, list) else [results]
    return or_zeros(tape.gradients(targets, upstream, copies), copies)


@translates("LRNGrad")
def local_response(
    input_grads: Tensor, input_image: Tensor, output_image: Tensor, **attrs: Any
) -> list[Tensor]:
    return pulled_back(partial(raw.LRN, **attrs), [with_rank(input_image, 4)], input_grads)


def _crops_like(
    grads: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor, *, method: str
) -> Tensor:
    size = raw.Shape(with_rank(grads, 4))[1:3]
    return raw.CropAndResize(with_rank(image, 4), boxes, with_rank(box_ind, 1), size, method=method)


@translates("CropAndResizeGradImage")
def crops_to_image(
    grads: Tensor, boxes: Tensor, box_ind: Tensor, image_size: Tensor, *, T: DType, method: str
) -> Tensor:
    crops = partial(_crops_like, grads, boxes=with_rank(boxes, 2), box_ind=box_ind, method=method)
    return cast(pulled_back(crops, [zeros(image_size, float32)], grads)[0], T)


@translates("CropAndResizeGradBoxes")
def crops_to_boxes(
    grads: Tensor, image: Tensor, boxes: Tensor, box_ind: Tensor, *, method: str
) -> list[Tensor]:
    crops = partial(_crops_like, grads, image, box_ind=box_ind, method=method)
    return pulled_back(crops, [with_rank(boxes, 2)], grads)


@translates("BatchNormWithGlobalNormalizationGrad")
def global_normalisation(
    t: Tensor, m: Tensor, v: Tensor, gamma: Tensor, backprop: Tensor, **attrs: Any
) -> list[Tensor]:
    forward = partial(raw.BatchNormWithGlobalNormalization, **attrs)
    vectors = [with_rank(x, 1) for x in (m, v, raw.ZerosLike(m), gamma)]
    return pulled_back(forward, [with_rank(t, 4), *vectors], backprop)


def _define_segments(kind: str) -> None:
    def shares(grad: Tensor, segment_ids: Tensor) -> Tensor:
        """The gradient of each of the rows that were combined."""
        rows = take(grad, segment_ids)
        if kind == "Sum":
            return rows
        sizes = cast(take(ids_to_lengths(segment_ids, length(grad)), segment_ids), grad.dtype)
        return rows / aligned(sizes if kind == "Mean" else raw.Sqrt(sizes), rows)

    @translates(f"SparseSegment{kind}Grad")
    def dense(grad: Tensor, indices: Tensor, segment_ids: Tensor, output_dim0: Tensor) -> Tensor:
        _ensure_rows(indices, output_dim0)
        return raw.UnsortedSegmentSum(shares(grad, segment_ids), indices, output_dim0)

    @translates(f"SparseSegment{kind}GradV2")
    def sparse(
        grad: Tensor, indices: Tensor, segment_ids: Tensor, dense_output_dim0: Tensor
    ) -> list[Tensor]:
        _ensure_rows(indices, dense_output_dim0)
        rows, groups = grouped(raw.Reshape(as_index(indices), [-1, 1]))
        totals = raw.UnsortedSegmentSum(shares(grad, segment_ids), groups, length(rows))
        return [totals, cast(rows[:, 0], indices.dtype)]


def _ensure_rows(indices: Tensor, count: Tensor) -> None:
    ensure((indices >= 0) & (indices < cast(count, indices.dtype)), "An index is out of range.")


for _kind in ("Sum", "Mean", "SqrtN"):
    _define_segments(_kind)


def _gradients_at(wanted: Tensor, indices: Tensor, gradients: Tensor) -> Tensor:
    """The gradient of the entry with each of the `wanted` indices, or zero where there is none."""
    distinct, groups = grouped(raw.ConcatV2([with_rank(indices, 2), with_rank(wanted, 2)], 0))
    totals = raw.UnsortedSegmentSum(gradients, groups[: length(indices)], length(distinct))
    return take(totals, groups[length(indices) :])


@translates("SparseAddGrad")
def sparse_add(
    backprop_val_grad: Tensor, a_indices: Tensor, b_indices: Tensor, sum_indices: Tensor
) -> list[Tensor]:
    return [_gradients_at(each, sum_indices, backprop_val_grad) for each in (a_indices, b_indices)]


@translates("SparseSliceGrad")
def sparse_slice(
    backprop_val_grad: Tensor, input_indices: Tensor, input_start: Tensor, output_indices: Tensor
) -> Tensor:
    return _gradients_at(input_indices - input_start, output_indices, backprop_val_grad)


@translates("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows(reverse_index_map: Tensor, grad_values: Tensor) -> list[Tensor]:
    is_filler = raw.Equal(ids_to_lengths(reverse_index_map, length(grad_values)), 0)
    return [
        take(grad_values, reverse_index_map),
        raw.Sum(raw.SelectV2(is_filler, grad_values, 0), 0),
    ]
