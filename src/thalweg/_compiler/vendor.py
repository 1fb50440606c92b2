"""The step that stands for an op which a device computes with code of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._compiler.blocks import Builder
from thalweg._compiler.preferences import Preferences
from thalweg._core import kernel
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic
from thalweg._core.inference import infer
from thalweg._core.registry import Op, primitive
from thalweg._core.sizes import Dims
from thalweg._core.tensor import Array, Tensor, spec_of


@primitive("_Vendor", many="inputs", own={"inputs": None}, returns="dtype", cost=1)
def vendor(inputs: list[Array], *, code: kernel.VendorKernel, shape: Dims, dtype: DType) -> Array:
    raise NotStatic


vendor.shape(lambda inputs, code, shape, dtype: shape)
vendor.lowering(lambda at, inputs, code, shape, dtype: code)


def hand_over(
    builder: Builder, device: Preferences, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
) -> Tensor | None:
    """The result, if the device takes the op. Static inputs become attributes."""
    if op.name not in device.vendor_ops or op.stateful or op.multiple:
        return None
    inputs = op.resolve(inputs)
    (result,) = infer(op, inputs, attrs)
    named = list(zip(op.names(inputs), inputs, strict=True))
    operands = [value for name, value in named if name not in op.static]
    settings = attrs | {name: value for name, value in named if name in op.static}
    buffers = [*map(spec_of, operands), result]
    if any(x.dims is None or 0 in x.dims for x in buffers):
        return None
    if not device.takes(op.name, buffers, settings):
        return None
    if (
        op.precondition_rule
        and (holds := op.precondition_rule(*op.group(inputs), **attrs)) is not None
    ):
        builder.check(holds)
    kinds, ranks = tuple(x.dtype for x in buffers), tuple(len(x.dims or ()) for x in buffers)
    code = kernel.VendorKernel(op.name, settings, kinds, ranks)
    return builder.emit(
        vendor, operands, {"code": code, "shape": result.dims, "dtype": result.dtype}
    )
