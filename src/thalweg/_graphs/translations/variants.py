"""Other forms of an op, which are older or arrange the same arguments differently.

Each becomes its successor in the graph, with that one's shapes, gradient and kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg._core.convert import convert
from thalweg._core.dtypes import DType, float32, int32
from thalweg._core.registry import Op, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Tensor, constant_value, rank
from thalweg._graphs.operations import translates
from thalweg._ops.casting import cast
from thalweg._ops.creation import zero, zeros
from thalweg._ops.image.boxes import PALETTE
from thalweg._ops.index_math import ensure, length, true_positions


@translates("BatchMatMul")
def batch_product(x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool) -> Tensor:
    return raw.BatchMatMulV2(x, y, adj_x=adj_x, adj_y=adj_y)


@translates("GatherV2")
def gather_in_batches(params: Tensor, indices: Tensor, axis: Tensor, *, batch_dims: int) -> Tensor:
    batch_dims += rank(indices) if batch_dims < 0 else 0
    return raw.GatherV2(params, indices, axis, batch_dims=batch_dims)


@translates("BatchMatMulV3")
def mixed_product(x: Tensor, y: Tensor, *, Tout: DType, adj_x: bool, adj_y: bool) -> Tensor:
    return raw.BatchMatMulV2(cast(x, Tout), cast(y, Tout), adj_x=adj_x, adj_y=adj_y)


@translates("SparseMatMul")
def mostly_zero_product(
    a: Tensor, b: Tensor, *, a_is_sparse: bool, b_is_sparse: bool, **transposes: bool
) -> Tensor:
    """Both matrices are dense. That one has many zeros is only a hint."""
    return raw.MatMul(cast(a, float32), cast(b, float32), **transposes)


@translates("BiasAddV1")
def add_bias(value: Tensor, bias: Tensor) -> Tensor:
    return raw.BiasAdd(value, bias)


@translates("AccumulateNV2")
def total(inputs: list[Tensor], *, shape: TensorShape) -> Tensor:
    return raw.EnsureShape(raw.AddN(inputs), shape=shape)


@translates("CheckNumericsV2")
def check_numerics(tensor: Tensor, *, message: str) -> Tensor:
    return raw.CheckNumerics(tensor, message=message)


@translates("TopK")
def top_k(input: Tensor, *, k: int, sorted: bool) -> list[Tensor]:
    return list(raw.TopKV2(input, k, sorted=sorted))


@translates("InTopK")
def in_top_k(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return raw.InTopKV2(predictions, targets, convert(k, targets.dtype))


@translates("Gather")
def gather(params: Tensor, indices: Tensor) -> Tensor:
    return raw.GatherV2(params, indices, 0)


@translates("Reverse")
def reverse(tensor: Tensor, flags: Tensor) -> Tensor:
    fixed = constant_value(flags)
    if fixed is not None:
        TensorShape([fixed.size]).assert_is_compatible_with([tensor.ndim])
    axes = true_positions(flags) if fixed is None else np.flatnonzero(fixed).tolist()
    return raw.ReverseV2(tensor, axes)


@translates("LinSpace")
def evenly_spaced(start: Tensor, stop: Tensor, num: Tensor) -> Tensor:
    ensure(num > 0, "`num` must be positive.")
    places = raw.Range(0, num, 1)
    step = (stop - start) / cast(raw.Maximum(num - 1, 1), start.dtype)
    is_last = (places > 0) & raw.Equal(places, num - 1)
    return raw.SelectV2(is_last, stop, start + step * cast(places, start.dtype))


@translates("Empty")
def empty(shape: Tensor, *, dtype: DType, init: bool) -> Tensor:
    """Zeros, whether or not they were asked for."""
    return zeros(shape, dtype)


@translates("ParallelConcat")
def parallel_concat(values: list[Tensor], *, shape: TensorShape) -> Tensor:
    return raw.EnsureShape(raw.ConcatV2(values, 0), shape=shape)


@translates("ScatterNdNonAliasingAdd")
def scatter_add(
    input: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str
) -> Tensor:
    return raw.TensorScatterAdd(input, indices, updates, bad_indices_policy=bad_indices_policy)


def _on_rows(name: str, scatter: Op) -> None:
    @translates(name)
    def changed(x: Tensor, i: Tensor, v: Tensor) -> Tensor:
        """Row numbers wrap around."""
        rows = i % raw.Maximum(length(x, dtype=int32), 1)
        return scatter(x, raw.ExpandDims(rows, 1), v)


_on_rows("InplaceUpdate", raw.TensorScatterUpdate)
_on_rows("InplaceAdd", raw.TensorScatterAdd)
_on_rows("InplaceSub", raw.TensorScatterSub)


@translates("MatrixDiag", "MatrixDiagV2")
def from_diagonals(diagonal: Tensor, *band: Tensor) -> Tensor:
    return raw.MatrixDiagV3(diagonal, *band or (0, -1, -1, zero(diagonal.dtype)), align="LEFT_LEFT")


@translates("MatrixDiagPart", "MatrixDiagPartV2")
def diagonals(input: Tensor, *band: Tensor) -> Tensor:
    return raw.MatrixDiagPartV3(input, *band or (0, zero(input.dtype)), align="LEFT_LEFT")


@translates("MatrixSetDiag", "MatrixSetDiagV2")
def with_diagonals(input: Tensor, diagonal: Tensor, k: Tensor | int = 0) -> Tensor:
    return raw.MatrixSetDiagV3(input, diagonal, k, align="LEFT_LEFT")


@translates("SpaceToBatch")
def space_to_batch(input: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return raw.SpaceToBatchND(input, [block_size] * 2, paddings)


@translates("BatchToSpace")
def batch_to_space(input: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return raw.BatchToSpaceND(input, [block_size] * 2, crops)


@translates("NonMaxSuppression")
def suppress(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, *, iou_threshold: float
) -> Tensor:
    return suppress_by_tensor(boxes, scores, max_output_size, convert(iou_threshold, float32))


@translates("NonMaxSuppressionV2")
def suppress_by_tensor(
    boxes: Tensor, scores: Tensor, max_output_size: Tensor, iou_threshold: Tensor
) -> Tensor:
    lowest = convert(scores.dtype.min, scores.dtype)
    return raw.NonMaxSuppressionV3(boxes, scores, max_output_size, iou_threshold, lowest)


@translates("AdjustContrast")
def adjust_contrast(
    images: Tensor, contrast_factor: Tensor, min_value: Tensor, max_value: Tensor
) -> Tensor:
    adjusted = raw.AdjustContrastv2(cast(images, float32), contrast_factor)
    return raw.Maximum(raw.Minimum(adjusted, max_value), min_value)


@translates("DrawBoundingBoxes")
def draw_boxes(images: Tensor, boxes: Tensor) -> Tensor:
    return raw.DrawBoundingBoxesV2(images, boxes, PALETTE)


@translates("ExtractGlimpse")
def glimpse(
    input: Tensor, size: Tensor, offsets: Tensor, *, centered: bool, normalized: bool, **noise: Any
) -> Tensor:
    """Here an offset always gives the glimpse's centre. In the successor it may give its corner."""
    extent = cast(raw.Shape(input)[1:3], float32)
    centres = offsets * extent if normalized else offsets
    centres = centres / 2 + extent / 2 if centered else centres
    corners = centres - cast(size, float32) / 2
    return raw.ExtractGlimpseV2(input, size, corners, centered=False, normalized=False, **noise)


@translates("DeviceIndex")
def device_index(*, device_names: Sequence[str]) -> Tensor:
    """Always the CPU's branch, which is the one that is written in ordinary ops."""
    return convert([*device_names, "CPU"].index("CPU"), int32)
