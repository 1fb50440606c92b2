"""Which convolutions go to cuDNN, and the stages that each comes to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import DType
from thalweg._core.kernel import Kernel, Load, Store, VendorKernel
from thalweg._core.settings import precision
from thalweg._core.sizes import product
from thalweg._core.symbolic import Size, bounds
from thalweg._core.tensor import Spec
from thalweg._devices.gpu.dialects import Hardware
from thalweg._devices.gpu.plan import Plan

# cuDNN's name for each op, and which of its buffers are the image, the filter and the result.
_FORWARD = "FORWARD", (0, 1, 2)
_TO_IMAGE = "BWD_DATA", (2, 0, 1)
_TO_FILTER = "BWD_FILTER", (0, 2, 1)
_OPS = {"Conv2D": _FORWARD, "Conv2DBackpropInput": _TO_IMAGE, "Conv2DBackpropFilter": _TO_FILTER}
OFFERED = dict.fromkeys(_OPS, ("float32", "float16", "bfloat16"))


class Convolution(NamedTuple):
    """Channels come last, in the filter too, whose outputs come first."""

    kind: str
    dtype: DType
    # Each of these is for the image, the filter and the result.
    buffers: tuple[int, ...]
    shapes: tuple[Sequence[Size], ...]
    attrs: Mapping[str, Any]
    allows_tensor_float: bool


def steps(attrs: Mapping[str, Any], name: str) -> Sequence[int]:
    """The strides or the dilations along the spatial axes."""
    return (attrs.get(name) or [1] * 4)[1:-1]


def margins(
    attrs: Mapping[str, Any], image: Sequence[Any], window: Sequence[Any]
) -> list[int] | None:
    """Each spatial axis's padding, if it is surely the same at both ends and within a window."""
    found = []
    for axis, stride in enumerate(steps(attrs, "strides")):
        reach, length = (window[axis] - 1) * steps(attrs, "dilations")[axis], image[axis + 1]
        before = after = 0
        if not isinstance(reach, int):
            return None
        if attrs["padding"] == "EXPLICIT":
            before, after = attrs["explicit_paddings"][2 * axis + 2 : 2 * axis + 4]
        elif attrs["padding"] == "SAME" and reach:
            if stride > 1 and not isinstance(length, int):
                return None
            total = max(reach - (length - 1) % stride, 0)
            before, after = total // 2, total - total // 2
        if before != after or before > reach:
            return None
        found.append(before)
    return found


def is_plain(op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
    """Whether the channels come last and are in one group, and cuDNN can do the padding."""
    shapes: list[Any] = [buffers[at].dims for at in _OPS[op][1]]
    image, filter, _ = shapes
    if attrs.get("data_format", "NHWC") != "NHWC" or image[-1] != filter[-2]:
        return False
    is_huge = any(bounds(product(shape))[0] > dtypes.int32.max for shape in shapes)
    return not is_huge and margins(attrs, image, filter) is not None


def _transposition(dtype: DType, target: int, source: int, rows: Size, columns: Size) -> Kernel:
    axes, (column, row) = kernel.new_axes([columns, rows])
    store = Store(
        Load(dtype, target, column * rows + row), Load(dtype, source, row * columns + column)
    )
    return Kernel(axes, (store,))


def plan(code: VendorKernel, hardware: Hardware) -> Plan:
    kind, (image, filter, result) = _OPS[code.op]
    shapes: Any = code.shapes([size.value for size in code.sizes])
    dtype, (*window, outputs) = code.buffers[0], shapes[filter]
    stages = Plan(code.buffers, code.sizes, hardware, has_library=True)
    turned = stages.new_buffer(dtype, product(shapes[filter]))
    if kind != _TO_FILTER[0]:
        stages.add(_transposition(dtype, turned, filter, product(window), outputs))
    buffers, sizes = (image, turned, result), (shapes[image], (outputs, *window), shapes[result])
    allowed = precision.allows_tensor_float
    stages.stages.append(Convolution(kind, dtype, buffers, sizes, code.attrs, allowed))
    if kind == _TO_FILTER[0]:
        stages.add(_transposition(dtype, filter, turned, outputs, product(window)))
    return stages
