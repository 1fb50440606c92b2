"""TF_ShapeInferenceContext: what a custom op's shape function works with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._capi import handles
from thalweg._capi.binding import implements
from thalweg._capi.foreign import Pointer
from thalweg._capi.plugins.structs import call
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import Dims
from thalweg._core.tensor import Tensor


@handles.opaque("TF_ShapeHandle", "TF_DimensionHandle")
class _Cell:
    """Holds a shape, or a dimension."""

    def __init__(self, value: Any) -> None:
        self.value = value


@handles.opaque("TF_ShapeInferenceContext")
class _Inference:
    def __init__(self, inputs: Sequence[Tensor], attrs: dict[str, Any], count: int) -> None:
        self.inputs, self.attrs = [tensor.shape for tensor in inputs], attrs
        self.outputs = [TensorShape(None)] * count


def infer(function: Any, inputs: Sequence[Tensor], attrs: Any, count: int) -> list[Dims | None]:
    context = _Inference(inputs, attrs, count)
    if function:
        call(function, "shape function", handles.lend(context))
    return list(map(as_dims, context.outputs))


def _into(cell: _Cell, value: Any) -> None:
    cell.value = value


def _known(value: int | None) -> int:
    return -1 if value is None else value


def _dimension(shape: TensorShape, index: int) -> int | None:
    return shape[index] if -(shape.rank or 0) <= index < (shape.rank or 0) else None


_FUNCTIONS: dict[str, Any] = {
    "NumInputs": lambda context: len(context.inputs),
    "GetInput": lambda context, at, to: _into(to, context.inputs[at]),
    "SetOutput": lambda context, at, shape: context.outputs.__setitem__(at, shape.value),
    "Scalar": lambda context: _Cell(TensorShape([])),
    "VectorFromSize": lambda context, size: _Cell(TensorShape([size])),
    "Rank": lambda _, shape: _known(shape.value.rank),
    "RankKnown": lambda _, shape: shape.value.rank is not None,
    "WithRank": lambda _, shape, rank, to: _into(to, shape.value.with_rank(rank)),
    "WithRankAtLeast": lambda _, shape, rank, to: _into(to, shape.value.with_rank_at_least(rank)),
    "WithRankAtMost": lambda _, shape, rank, to: _into(to, shape.value.with_rank_at_most(rank)),
    "Dim": lambda _, shape, index, to: _into(to, _dimension(shape.value, index)),
    "Subshape": lambda _, shape, start, stop, to: _into(to, shape.value[start:stop]),
    "ConcatenateShapes": lambda _, first, second, to: _into(to, first.value + second.value),
}
for _name, _function in _FUNCTIONS.items():
    implements(f"TF_ShapeInferenceContext{_name}")(_function)
implements("TF_NewShapeHandle")(lambda: _Cell(TensorShape(None)))
implements("TF_NewDimensionHandle")(lambda: _Cell(None))
implements("TF_DimensionHandleValueKnown")(lambda size: size.value is not None)
implements("TF_DimensionHandleValue")(lambda size: _known(size.value))


@implements("TF_ShapeInferenceContextSetUnknownShape")
def set_unknown(context: _Inference) -> None:
    context.outputs = [TensorShape(None)] * len(context.outputs)


@implements("TF_ShapeInferenceContext_GetAttrType")
def type_attribute(context: _Inference, name: str, result: Pointer) -> None:
    result[0] = context.attrs[name]._enum
