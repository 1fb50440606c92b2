"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast
from thalweg._torch.lowering.shapes import (
    as_tensor,
    channels_first,
    channels_last,
    is_exactly,
    is_image,
    reshaped,
    sizes,
)
from thalweg._torch.lowering.table import Types, lowers

Formula = Callable[..., Any]
where = raw.SelectV2


def _computed_in(dtype: Any) -> DType:
    """Halves are rounded once, at the end. Booleans add and compare as integers."""
    return dtypes.int32 if dtype.is_bool else dtypes.working_type(dtype)


def _of_result(types: Types) -> DType:
    return _computed_in(types.results[0])


def _of_operands(types: Types) -> Any:
    return dtypes.int32 if types.compared is dtypes.bool_ else types.compared


def _exactly(types: Types) -> Any:
    return types.results[0]


def _formulas(
    formulas: dict[str, Formula],
    dtype_for: Callable[[Types], DType] | None = _of_result,
    fixed: Collection[Any] = (),
) -> None:
    """Each formula gets its operands as tensors of one dtype, unless `dtype_for` is None."""

    def define(names: str, formula: Formula) -> None:
        @lowers(names, is_typed=True, fixed=fixed)
        def rule(types: Types, *arguments: Any) -> Tensor:
            count = types.ranks[0]
            is_last = any(is_image(x) and rank(x) == count for x in arguments)

            def operand(value: Any) -> Any:
                if is_last and isinstance(value, Tensor) and rank(value):
                    padding = [1] * (count - rank(value))
                    whole = reshaped(value, [*padding, *sizes(value)]) if padding else value
                    value = channels_last(whole)
                is_number = isinstance(value, Tensor | int | float)
                return as_tensor(value, dtype_for(types)) if is_number and dtype_for else value

            result = formula(*map(operand, arguments), *[_exactly(types)] * (not dtype_for))
            result = cast(result, _exactly(types))
            return channels_first(result) if is_last else result

    for names, formula in formulas.items():
        define(names, formula)


def _op(name: str) -> Formula:
    """Some families of ops load only when one of them is first used."""
    return lambda *operands: getattr(raw, name)(*operands)


def scaled(x: Any, factor: Any) -> Any:
    return x if is_exactly(factor, 1) else x * factor


def _rounding(function: Formula) -> Formula:
    return lambda x: function(x) if x.dtype.is_floating else x


def _truncate(x: Any) -> Tensor:
    return where(x < 0, raw.Ceil(x), raw.Floor(x))


def _divide(x: Any, y: Any, mode: str | None = None) -> Tensor:
    if mode is None:
        return raw.RealDiv(x, y)
    if not x.dtype.is_floating:
        return raw.FloorDiv(x, y) if mode == "floor" else raw.TruncateDiv(x, y)
    if mode == "trunc":
        return _truncate(x / y)
    # As in Python: 1 // 0.1 is 9, although the quotient rounds to 10.
    rest = raw.TruncateMod(x, y)
    is_short = raw.NotEqual(rest, 0) & ((rest < 0) ^ (y < 0))
    return where(raw.Equal(y, 0), x / y, raw.Round((x - rest) / y - cast(is_short, x.dtype)))


def _power(x: Any, y: Any) -> Tensor:
    if not x.dtype.is_floating:
        # A negative power of an integer is 0, unless that is 1 or -1.
        return where((y < 0) & raw.NotEqual(abs(x), 1), 0, raw.Pow(x, where(y < 0, y % 2, y)))
    cheaper = {0.5: raw.Sqrt, -0.5: raw.Rsqrt, -1: raw.Reciprocal}
    found = [function for exponent, function in cheaper.items() if is_exactly(y, exponent)]
    return found[0](x) if found else raw.Pow(x, y)


def _logarithm(base: int, x: Any) -> Tensor:
    """It is exact at the powers of the base, since programs round it to count bits or digits."""
    rough = raw.Log(x) / math.log(base)
    whole = raw.Round(rough)
    fine = whole + raw.Log(x / raw.Pow(as_tensor(base, x.dtype), whole)) / math.log(base)
    # At the ends of the dtype's range, the power is not representable.
    return where(abs(fine - rough) < 1e-4, fine, rough)


def _has_sign(x: Tensor) -> Tensor:
    return (
        raw.Bitcast(x, type=dtypes.integer_type(x.dtype.size)) < 0 if x.dtype.is_floating else x < 0
    )


def _clamp(x: Any, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else raw.Maximum(x, low)
    return x if high is None else raw.Minimum(x, high)


def _lerp(start: Any, end: Any, weight: Any) -> Tensor:
    gap = end - start
    return where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _normal_share(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 * (1 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * (1 + raw.Erf(x * math.sqrt(0.5)))


def _gelu_gradient(g: Any, x: Any, approximate: str) -> Tensor:
    share = _normal_share(x, approximate)
    if approximate == "tanh":
        slope = math.sqrt(8 / math.pi) * share * (1 - share) * (1 + 3 * 0.044715 * x * x)
    else:
        slope = raw.Exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return g * (share + x * slope)


def _elu(x: Any, alpha: Any, scale: Any, input_scale: Any) -> Tensor:
    return scaled(where(x > 0, x, scaled(raw.Expm1(scaled(x, input_scale)), alpha)), scale)


def _choose(condition: Any, x: Any, y: Any, dtype: DType) -> Tensor:
    return where(cast(condition, dtypes.bool_), as_tensor(x, dtype), as_tensor(y, dtype))


def _is_of_kind(test: Formula) -> Formula:
    return lambda x, dtype: test(x) if x.dtype.is_floating else raw.NotEqual(x, x)


_SAME_NAME = """abs acos acosh asin asinh atan atan2 atanh cos cosh erf erfc erfinv exp
expm1 lgamma log log1p maximum minimum neg reciprocal relu rsqrt sigmoid sin sinh sqrt tan tanh"""
_formulas({name: _op(name.capitalize()) for name in _SAME_NAME.split()})
_formulas(
    {
        "add.Tensor add.Scalar": lambda x, y, alpha: x + scaled(y, alpha),
        "sub.Tensor sub.Scalar": lambda x, y, alpha: x - scaled(y, alpha),
        "rsub.Tensor rsub.Scalar": lambda x, y, alpha: y - scaled(x, alpha),
        "mul.Tensor mul.Scalar": scaled,
        "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor": _divide,
        "fmax": lambda x, y: where((x > y) | raw.NotEqual(y, y), x, y),
        "fmin": lambda x, y: where((x < y) | raw.NotEqual(y, y), x, y),
        "copysign.Tensor copysign.Scalar": lambda x, y: where(_has_sign(y), -abs(x), abs(x)),
        "fmod.Tensor fmod.Scalar": _op("TruncateMod"),
        "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _op("FloorMod"),
        "pow.Tensor_Tensor pow.Scalar": _power,
        "prims::fma": lambda x, y, z: x * y + z,
        "addcmul": lambda x, y, z, factor: x + scaled(y, factor) * z,
        "addcdiv": lambda x, y, z, factor: x + scaled(y, factor) / z,
        "lerp.Scalar lerp.Tensor": _lerp,
        "log2": partial(_logarithm, 2),
        "log10": partial(_logarithm, 10),
        "digamma": lambda x: where(raw.Equal(x, 0), -1 / x, raw.Digamma(x)),
        "exp2": lambda x: raw.Pow(as_tensor(2, x.dtype), x),
        "floor": _rounding(raw.Floor),
        "ceil": _rounding(raw.Ceil),
        "round": _rounding(raw.Round),
        "trunc": _rounding(_truncate),
        "sign": lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
        "clamp clamp.Tensor clamp_min clamp_min.Tensor hardtanh": _clamp,
        "clamp_max clamp_max.Tensor": raw.Minimum,
        "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
        "elu": _elu,
        "silu": lambda x: x * raw.Sigmoid(x),
        "gelu": lambda x, approximate: x * _normal_share(x, approximate),
        "gelu_backward": _gelu_gradient,
        "threshold_backward": lambda g, x, threshold: where(x <= threshold, 0, g),
        "sigmoid_backward": lambda g, y: g * y * (1 - y),
        "tanh_backward": lambda g, y: g * (1 - y * y),
    }
)
_formulas({"pow.Tensor_Scalar": _power}, fixed=(2, 3, 0.5, -0.5, -1))
_COMPARISONS = {
    "eq": raw.Equal,
    "ne": raw.NotEqual,
    "lt": raw.Less,
    "le": raw.LessEqual,
    "gt": raw.Greater,
    "ge": raw.GreaterEqual,
}
_formulas({f"{name}.Tensor {name}.Scalar": op for name, op in _COMPARISONS.items()}, _of_operands)
_formulas(
    {
        "logical_and bitwise_and.Tensor bitwise_and.Scalar": lambda x, y: x & y,
        "logical_or bitwise_or.Tensor bitwise_or.Scalar": lambda x, y: x | y,
        "logical_xor bitwise_xor.Tensor bitwise_xor.Scalar": lambda x, y: x ^ y,
        "logical_not bitwise_not": lambda x: ~x,
    },
    _exactly,
)
_formulas(
    {
        "where.self": _choose,
        "masked_fill.Scalar masked_fill.Tensor": lambda x, mask, y, t: _choose(mask, y, x, t),
        "signbit": lambda x, dtype: _has_sign(cast(x, _computed_in(x.dtype))),
        "isnan": _is_of_kind(raw.IsNan),
        "isinf": _is_of_kind(raw.IsInf),
        "_to_copy prims::convert_element_type": lambda x, dtype, _: cast(x, dtype),
    },
    None,
)
