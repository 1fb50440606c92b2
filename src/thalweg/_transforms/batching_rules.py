"""How an op is applied to all rows at once. Each rule serves a whole class of ops."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from thalweg._core import dtypes
from thalweg._core.context import Context, entered
from thalweg._core.convert import convert
from thalweg._core.errors import NotStatic
from thalweg._core.graph import Node
from thalweg._core.inference import results
from thalweg._core.registry import Op, apply, known, raw
from thalweg._core.shapes import TensorShape
from thalweg._core.sizes import axis_index
from thalweg._core.tensor import Spec, SymbolicTensor, Tensor, dims, rank
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import dim_of, shape_of


class Batch:
    """A node of the function for one row, with inputs of which some hold all `count` rows.

    A rule raises `NotStatic` if it does not apply, and a loop then takes its place.
    """

    def __init__(
        self, node: Node, inputs: list[Tensor], is_stacked: list[bool], count: Any
    ) -> None:
        self.node = node
        self.attrs = node._attrs
        self.inputs = inputs
        self.is_stacked = is_stacked
        self.count = count

    def row_rank(self, at: int) -> int:
        return rank(self.node.inputs[at])

    def stacked(self, at: int) -> Tensor:
        x = self.inputs[at]
        return x if self.is_stacked[at] else repeated(x, self.count)

    def shared(self, at: int) -> Tensor:
        if self.is_stacked[at]:
            raise NotStatic
        return self.inputs[at]

    def operands(self, data: Sequence[int]) -> list[Tensor]:
        """The inputs, of which those at the positions in `data`, and no others, are stacked."""
        return [
            self.stacked(at) if at in data else self.shared(at) for at in range(len(self.inputs))
        ]

    def aligned(self, at: int, row_rank: int) -> Tensor:
        """An input that broadcasts against stacked rows of this rank."""
        x = self.inputs[at]
        for _ in range(row_rank - self.row_rank(at) if self.is_stacked[at] else 0):
            x = raw.ExpandDims(x, 1)
        return x

    def run(self, inputs: Sequence[Any], **attrs: Any) -> list[Tensor]:
        return apply(self.node._op, inputs, self.attrs | attrs)


Rule = Callable[[Batch], Sequence[Tensor]]


def _prefixed(first: Any, rest: Any) -> Tensor:
    """A vector or table of integers, with one more entry in front."""
    entries = convert(rest, hint=dtypes.int32)
    entries = raw.Reshape(entries, [1]) if entries.ndim == 0 else entries
    return raw.ConcatV2([cast(convert([first]), entries.dtype), entries], 0)


def repeated(x: Tensor, count: Any) -> Tensor:
    return raw.BroadcastTo(x, _prefixed(count, shape_of(x)))


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(rank(x)))
    axis = order.pop(source)
    order.insert(target % rank(x), axis)
    return x if order == sorted(order) else raw.Transpose(x, order)


def _shifted(axis: Any) -> Any:
    if isinstance(axis, Tensor):
        return raw.SelectV2(axis < 0, axis, axis + 1)
    return axis if axis < 0 else axis + 1


class _ElementwiseOnly(Context):
    """Runs a composite on tensors of unknown rank, and refuses any op that mixes elements."""

    is_abstract = True

    def execute(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> list[Tensor]:
        if op.static or any(x._dims not in (None, ()) for x in inputs):
            raise NotStatic
        types = op.result_types(op.check_types(inputs), attrs)
        if op.elementwise or op in (raw.ZerosLike, raw.OnesLike, raw._Check):
            return [SymbolicTensor(Spec(dtype, None)) for dtype in types]
        if op.kind != "composite" or op.many:
            raise NotStatic
        outputs = results(op, op.function(*inputs, **attrs))
        if any(output._dims is not None for output in outputs):
            raise NotStatic
        return outputs


def _broadcasting(batch: Batch) -> list[Tensor]:
    places = range(len(batch.inputs))
    if len(places) == 1:
        return batch.run(batch.inputs)
    row_rank = max(map(batch.row_rank, places))
    return batch.run([batch.aligned(at, row_rank) for at in places])


def if_elementwise(batch: Batch) -> list[Tensor]:
    """The rule for every op that has no other. A composite of element-wise ops is one itself."""
    unshaped = [SymbolicTensor(Spec(x.dtype, None)) for x in batch.inputs]
    with entered(_ElementwiseOnly()):
        batch.run(unshaped)
    return _broadcasting(batch)


def _on_last_axes(batch: Batch, data: Sequence[int] | None = None) -> list[Tensor]:
    """The op takes any leading axes as a batch already."""
    outputs = batch.run(batch.operands(range(len(batch.inputs)) if data is None else data))
    # A result that was not asked for, such as the eigenvectors, is an empty vector.
    return [
        repeated(y, batch.count) if y._dims == row._dims == (0,) else y
        for y, row in zip(outputs, batch.node.outputs, strict=True)
    ]


def _on_first_axes(batch: Batch, data: Sequence[int]) -> list[Tensor]:
    """The op indexes leading axes, and leaves the others alone."""
    inputs = batch.operands(data)
    for at in data:
        inputs[at] = _moved(inputs[at], 0, -1)
    if batch.node.type == "ScatterNd":
        inputs[2] = raw.ConcatV2([inputs[2], cast(convert([batch.count]), inputs[2].dtype)], 0)
    return [_moved(output, -1, 0) for output in batch.run(inputs)]


def _with_one_batch_axis(batch: Batch, data: Sequence[int], sizes: int | None = None) -> Any:
    """The rows join the op's own batch. The input at `sizes` is the shape of its result."""
    inputs = batch.operands(data)
    own = dim_of(inputs[data[0]], 1)
    for at in data:
        inputs[at] = raw.Reshape(
            inputs[at], _prefixed(batch.count * own, raw.Shape(inputs[at])[2:])
        )
    if sizes is not None:
        inputs[sizes] = _prefixed(batch.count * own, inputs[sizes][1:])
    outputs = batch.run(inputs)
    return [
        raw.Reshape(y, _prefixed(batch.count, _prefixed(own, raw.Shape(y)[1:]))) for y in outputs
    ]


def _with_axis_input(batch: Batch, at: int, data: Sequence[int] | None = (0,)) -> list[Tensor]:
    inputs = batch.operands(range(len(batch.inputs) - 1) if data is None else data)
    inputs[at] = _shifted(inputs[at])
    return batch.run(inputs)


def _with_axis_attribute(batch: Batch, data: Sequence[int] | None = (0,)) -> list[Tensor]:
    inputs = batch.operands(range(len(batch.inputs)) if data is None else data)
    return batch.run(inputs, axis=_shifted(batch.attrs["axis"]))


def _with_entry_per_axis(batch: Batch, entries: Sequence[Any], data: int = 0) -> list[Tensor]:
    """Each input gets its entry for the new axis, if that is not None. -1 stands for its size."""
    inputs = batch.operands([data])
    for at, entry in enumerate(entries):
        if entry is not None:
            inputs[at] = _prefixed(batch.count if entry == -1 else entry, inputs[at])
    masks = {name: bits << 1 for name, bits in batch.attrs.items() if name.endswith("_mask")}
    return batch.run(inputs, **masks)


def _reshape(batch: Batch) -> list[Tensor]:
    # A -1 could not be worked out from no rows at all.
    row = batch.node.outputs[0].shape
    shape = tuple(row) if row.is_fully_defined() else batch.shared(1)
    return batch.run([batch.inputs[0], _prefixed(batch.count, shape)])


def _squeeze(batch: Batch) -> list[Tensor]:
    ones = [axis for axis, size in enumerate(dims(batch.node.inputs[0])) if size == 1]
    axes = batch.attrs["squeeze_dims"] or ones
    if batch.row_rank(0) - len(axes) != rank(batch.node.outputs[0]):
        raise NotStatic
    return (
        batch.run(batch.inputs, squeeze_dims=tuple(map(_shifted, axes))) if axes else batch.inputs
    )


def _transpose(batch: Batch) -> list[Tensor]:
    return batch.run([batch.inputs[0], _prefixed(0, _shifted(batch.shared(1)))])


def _broadcast_to(batch: Batch, data: int, shape: int) -> list[Tensor]:
    sizes = _prefixed(batch.count, batch.shared(shape))
    return [raw.BroadcastTo(batch.aligned(data, rank(batch.node.outputs[0])), sizes)]


def _ensure_shape(batch: Batch) -> list[Tensor]:
    return batch.run(batch.inputs, shape=TensorShape([None]) + batch.attrs["shape"])


def _einsum(batch: Batch, equation: str | None = None) -> list[Tensor]:
    given, _, result = (equation or batch.attrs["equation"]).partition("->")
    label = min(set(string.ascii_letters) - set(given))
    terms = zip(given.split(","), batch.is_stacked, strict=True)
    given = ",".join(label + term if is_stacked else term for term, is_stacked in terms)
    return [raw.Einsum(batch.inputs, equation=f"{given}->{label}{result}")]


def _matmul(batch: Batch) -> list[Tensor]:
    left = "ki" if batch.attrs["transpose_a"] else "ik"
    right = "jk" if batch.attrs["transpose_b"] else "kj"
    return _einsum(batch, f"{left},{right}->ij")


def _bias_add(batch: Batch) -> list[Tensor]:
    if batch.attrs["data_format"].startswith("NC"):
        return _with_one_batch_axis(batch, [0])
    return [batch.inputs[0] + batch.aligned(1, batch.row_rank(0))]


def _bias_gradient(batch: Batch) -> list[Tensor]:
    axes = list(range(1, batch.row_rank(0) + 1))
    del axes[1 if batch.attrs["data_format"].startswith("NC") else -1]
    return [raw.Sum(batch.inputs[0], axes)]


def _gather(batch: Batch) -> list[Tensor]:
    params, indices, _ = batch.inputs
    axis = axis_index(known(batch.shared(2)), batch.row_rank(0))
    if batch.attrs["batch_dims"] or all(batch.is_stacked[:2]):
        inputs = [batch.stacked(0), batch.stacked(1), axis + 1]
        return batch.run(inputs, batch_dims=batch.attrs["batch_dims"] + 1)
    if batch.is_stacked[0]:
        return batch.run([params, indices, axis + 1])
    return [_moved(batch.run([params, indices, axis])[0], axis, 0)]


def _gather_nd(batch: Batch) -> list[Tensor]:
    return _on_first_axes(batch, [0]) if batch.is_stacked[0] else batch.run(batch.inputs)


def _strided_slice(batch: Batch) -> list[Tensor]:
    """`x[i]`, with an `i` for each row, is a gather."""
    if not batch.is_stacked[1]:
        return _with_entry_per_axis(batch, [None, 0, -1, 1])
    masks = {name: bits for name, bits in batch.attrs.items() if bits}
    if masks != {"shrink_axis_mask": 1} or batch.node.inputs[1]._dims != (1,):
        raise NotStatic
    axis, index = int(batch.is_stacked[0]), batch.inputs[1][:, 0]
    size = raw.Shape(batch.inputs[0], out_type=index.dtype)[axis]
    wrapped = raw.SelectV2(index < 0, index + size, index)
    return [raw.GatherV2(batch.inputs[0], wrapped, axis, batch_dims=axis)]


def _segments(batch: Batch) -> list[Tensor]:
    """Each row gets a run of segments of its own. An id out of range stays out of range."""
    if not batch.is_stacked[1]:
        return _on_first_axes(batch, [0])
    ids, size, count = (cast(convert(x), dtypes.int64) for x in (*batch.inputs[1:], batch.count))
    batch.shared(2)
    starts = raw.Reshape(raw.Range(0, count, 1) * size, [-1, *[1] * batch.row_rank(1)])
    moved = raw.SelectV2(ids < 0, ids, raw.SelectV2(ids < size, ids + starts, count * size))
    (flat,) = batch.run([batch.stacked(0), moved, count * size])
    return [raw.Reshape(flat, _prefixed(count, _prefixed(size, raw.Shape(flat)[1:])))]


def _for(names: str, rule: Callable[..., Sequence[Tensor]], **options: Any) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), partial(rule, **options))


RULES: dict[str, Rule] = {
    **_for("BatchMatMulV2 MatrixTriangularSolve", _broadcasting),
    **_for("AddN Cross MatrixSolve", _on_last_axes),
    **_for("MatrixSetDiagV3", _on_last_axes, data=[0, 1]),
    **_for(
        """Bitcast Cholesky Eig FFT FFT2D FFT3D HSVToRGB IFFT IFFT2D IFFT3D IRFFT IRFFT2D
        LogMatrixDeterminant LogSoftmax Lu MatrixBandPart MatrixDeterminant MatrixDiagPartV3
        MatrixDiagV3 MatrixInverse MatrixSquareRoot Qr RFFT RFFT2D RGBToHSV SelfAdjointEigV2 Softmax
        Svd TopKV2""",
        _on_last_axes,
        data=[0],
    ),
    **_for("ScatterNd", _on_first_axes, data=[1]),
    **_for("TensorScatterAdd TensorScatterSub TensorScatterUpdate", _on_first_axes, data=[0, 2]),
    **_for(
        """AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative
        ExtractImagePatches LRN MaxPool MaxPool3D ResizeBilinear ResizeNearestNeighbor
        SpaceToDepth""",
        _with_one_batch_axis,
        data=[0],
    ),
    **_for(
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
        _with_one_batch_axis,
        data=[0, 1],
    ),
    **_for("MaxPoolGrad MaxPool3DGrad", _with_one_batch_axis, data=[0, 1, 2]),
    **_for("AvgPoolGrad AvgPool3DGrad", _with_one_batch_axis, data=[1], sizes=0),
    **_for(
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
        _with_one_batch_axis,
        data=[2],
        sizes=0,
    ),
    **_for(
        """All Any ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp EuclideanNorm ExpandDims Max
        Mean Min Prod ReverseV2 Sum""",
        _with_axis_input,
        at=1,
    ),
    **_for("Roll SplitV", _with_axis_input, at=2),
    **_for("Split", _with_axis_input, at=0, data=[1]),
    **_for("ConcatV2", _with_axis_input, at=-1, data=None),
    **_for("OneHot Unpack", _with_axis_attribute),
    **_for("Pack", _with_axis_attribute, data=None),
    **_for("MirrorPad MirrorPadGrad Pad PadV2", _with_entry_per_axis, entries=[None, (0, 0)]),
    **_for("Tile", _with_entry_per_axis, entries=[None, 1]),
    **_for("Slice", _with_entry_per_axis, entries=[None, 0, -1]),
    **_for("StridedSliceGrad", _with_entry_per_axis, entries=[-1, 0, -1, 1], data=4),
    **_for("BroadcastTo", _broadcast_to, data=0, shape=1),
    **_for("Fill", _broadcast_to, data=1, shape=0),
    **_for(
        "UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", _segments
    ),
    "Assert": lambda batch: batch.run(batch.inputs),
    "BiasAdd": _bias_add,
    "BiasAddGrad": _bias_gradient,
    "Einsum": _einsum,
    "EnsureShape": _ensure_shape,
    "GatherNd": _gather_nd,
    "GatherV2": _gather,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Transpose": _transpose,
}

# The results of these are the same for every row, and so are not stacked.
SHARED_RULES: dict[str, Rule] = {
    "Shape": lambda batch: [batch.run(batch.inputs)[0][1:]],
    "Size": lambda batch: [raw.Prod(raw.Shape(batch.inputs[0], **batch.attrs)[1:], 0)],
    "Rank": lambda batch: [batch.run(batch.inputs)[0] - 1],
}
