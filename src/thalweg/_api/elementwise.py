"""Element-wise functions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from thalweg._api.exports import export, export_function, same_as
from thalweg._autodiff.slices import keeps_slices
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops import operators
from thalweg._ops.elementwise import conjugate


def unary(op: Any) -> Any:
    def function(x: Any, name: Any = None) -> Tensor:
        return op(x)

    return function


def binary(op: Any) -> Any:
    def function(x: Any, y: Any, name: Any = None) -> Tensor:
        return op(x, y)

    return function


def export_ops(make: Any, module: str, table: str, *, top_level: bool = False) -> None:
    """Each entry is a function's name and its op's, or one word if they differ only in style."""
    for entry in table.split():
        name, _, op_name = entry.partition(":")
        op = getattr(raw, op_name or "".join(map(str.capitalize, name.split("_"))))
        export_function(same_as(op)(make(op)), f"{module}.{name}", *([name] if top_level else []))


export_ops(
    unary,
    "math",
    """acos acosh asin asinh atan atanh cos cosh exp floor logical_not negative:Neg round sigmoid
    sin sinh sqrt square tan tanh""",
    top_level=True,
)
export_ops(
    unary,
    "math",
    "ceil erf erfc expm1 is_finite is_inf is_nan log log1p reciprocal rint rsqrt",
)
export_ops(
    binary,
    "math",
    """add:AddV2 equal greater greater_equal less less_equal logical_and logical_or maximum minimum
    multiply:Mul not_equal pow subtract:Sub""",
    top_level=True,
)
export_ops(
    binary,
    "math",
    "floordiv:FloorDiv floormod:FloorMod mod:FloorMod multiply_no_nan:MulNoNan squared_difference",
)
export_ops(binary, "bitwise", "bitwise_and bitwise_or bitwise_xor left_shift right_shift")
export_ops(unary, "bitwise", "invert")
export_function(unary(raw.Tanh), "nn.tanh")
export_function(unary(raw.Sigmoid), "nn.sigmoid")
export_function(unary(operators.absolute), "math.abs", "abs")
export_function(unary(lambda x: conjugate(convert(x))), "math.conj")
export_function(binary(operators.true_divide), "math.divide", "divide", "math.truediv", "truediv")
export_function(binary(raw.RealDiv), "realdiv")
export_function(binary(raw.TruncateDiv), "truncatediv")
export_function(binary(raw.TruncateMod), "truncatemod")
export_function(
    binary(lambda x, y: raw.LogicalOr(x, y) & ~raw.LogicalAnd(x, y)), "math.logical_xor"
)


@export("math.sign", "sign")
def sign(x: Any, name: Any = None) -> Tensor:
    """The direction of a complex number has a gradient, where the op has none."""
    x = convert(x)
    return raw.Sign.function(x) if x.dtype.is_complex else raw.Sign(x)


@export("math.divide_no_nan")
def divide_no_nan(x: Any, y: Any, name: Any = None) -> Tensor:
    x, y = operators.pair(x, y)
    if x.dtype.is_integer:
        return raw.SelectV2(raw.Equal(y, 0), 0, x / y)
    return raw.DivNoNan(x, y)


@export("math.atan2", "atan2")
def atan2(y: Any, x: Any, name: Any = None) -> Tensor:
    return raw.Atan2(y, x)


@export("math.add_n", "add_n")
def add_n(inputs: Any, name: Any = None) -> Tensor:
    terms = list(inputs) if isinstance(inputs, Iterable) else []
    if not terms:
        raise ValueError("`inputs` must hold at least one tensor.")
    return raw.AddN(terms)


@export("dtypes.complex", "complex")
def complex_(real: Any, imag: Any, name: Any = None) -> Tensor:
    return raw.Complex(real, imag)


@export("math.real")
def real(input: Any, name: Any = None) -> Tensor:
    x = convert(input)
    return raw.Real(x) if x.dtype.is_complex else x


@export("math.imag")
def imag(input: Any, name: Any = None) -> Tensor:
    x = convert(input)
    return raw.Imag(x) if x.dtype.is_complex else raw.ZerosLike(x)


@export("where")
def where(condition: Any, x: Any = None, y: Any = None, name: Any = None) -> Tensor:
    """Chooses between `x` and `y`. Without them, lists the indices at which `condition` holds."""
    if (x is None) != (y is None):
        raise ValueError("`x` and `y` must both be given, or neither.")
    return raw.Where(condition) if x is None else raw.SelectV2(condition, x, y)


@export("clip_by_value")
@keeps_slices
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: Any = None) -> Tensor:
    values = convert(t)
    clipped = raw.Maximum(raw.Minimum(values, clip_value_max), clip_value_min)
    values.shape.assert_is_compatible_with(clipped.shape)
    return clipped


@export("math.angle")
def angle(input: Any, name: Any = None) -> Tensor:
    x = convert(input)
    return raw.Angle(x) if x.dtype.is_complex else raw.SelectV2(x < 0, math.pi, raw.ZerosLike(x))


@export("math.accumulate_n")
def accumulate_n(
    inputs: Any, shape: Any = None, tensor_dtype: Any = None, name: Any = None
) -> Tensor:
    total = add_n(inputs)
    if tensor_dtype is not None and total.dtype != tensor_dtype:
        raise TypeError(f"`tensor_dtype` is {tensor_dtype}, but the inputs have {total.dtype}.")
    total.set_shape(shape)
    return total


@export("math.scalar_mul", "scalar_mul")
@keeps_slices
def scalar_mul(scalar: Any, x: Any, name: Any = None) -> Tensor:
    values = convert(x)
    factor = convert(scalar, values.dtype)
    if factor.ndim != 0:
        raise ValueError(f"`scalar` must be a scalar, but has shape {factor.shape}.")
    return factor * values


@export("math.reciprocal_no_nan")
def reciprocal_no_nan(x: Any, name: Any = None) -> Tensor:
    return raw.DivNoNan(1, convert(x))


@export("math.polyval")
def polyval(coeffs: Any, x: Any, name: Any = None) -> Tensor:
    """The first coefficient belongs to the highest power."""
    if not isinstance(coeffs, list):
        raise ValueError(f"`coeffs` must be a list, but is a {type(coeffs).__name__}.")
    point = convert(x)
    result = convert(coeffs[0], hint=point.dtype) if coeffs else raw.ZerosLike(point)
    for coefficient in coeffs[1:]:
        result = result * point + coefficient
    return result
