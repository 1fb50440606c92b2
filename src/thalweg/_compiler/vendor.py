"""The step that stands for an op which a device computes with code of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._compiler.blocks import Builder
from thalweg._core import kernel
from thalweg._core.dtypes import DType
from thalweg._core.errors import NotStatic
from thalweg._core.inference import infer
from thalweg._core.registry import Op, primitive
from thalweg._core.sizes import Dims
from thalweg._core.tensor import Array, Tensor, rank


@primitive("_Vendor", many="inputs", own={"inputs": None}, returns="dtype", cost=1)
def vendor(inputs: list[Array], *, code: kernel.VendorKernel, shape: Dims, dtype: DType) -> Array:
    raise NotStatic


vendor.shape(lambda inputs, code, shape, dtype: shape)
vendor.lowering(lambda at, inputs, code, shape, dtype: code)


def hand_over(builder: Builder, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
    """The kernel finds the values of static inputs among its attributes."""
    (result,) = infer(op, inputs, attrs)
    named = list(zip(op.names(inputs), op.resolve(inputs), strict=True))
    operands = [value for name, value in named if name not in op.static]
    static = {name: value for name, value in named if name in op.static}
    assert result.dims is not None
    kinds = (*(operand.dtype for operand in operands), result.dtype)
    ranks = (*(rank(operand) for operand in operands), len(result.dims))
    code = kernel.VendorKernel(op.name, attrs | static, kinds, ranks)
    output = builder.emit(
        vendor, operands, {"code": code, "shape": result.dims, "dtype": kinds[-1]}
    )
    if op.precondition_rule is not None:
        condition = op.precondition_rule(*op.group(op.resolve(inputs)), **attrs)
        if condition is not None:
            builder.check(condition)
    return output


def can_hand_over(op: Op, inputs: Sequence[Any]) -> bool:
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    is_simple = not (op.stateful or op.multiple or op.name.startswith("_"))
    return is_simple and bool(tensors) and all(0 not in (x._dims or ()) for x in tensors)
