"""Each element-wise primitive in LLVM IR.

A float16 or bfloat16 value is held as a float32, and rounded after every operation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import HALVES, DType
from thalweg._devices.cpu import polynomials
from thalweg._devices.cpu.llvm_text import Value, Variable

_FROM_LIBM = {
    *("Exp", "Expm1", "Log", "Log1p", "Erf", "Erfc", "Pow", "Atan2"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
}
# These give one of their operands, or a value that any float type holds exactly.
_EXACT = {"SelectV2", "Maximum", "Minimum", "Neg", "Abs", "Floor", "Rint"}


def register_type(dtype: DType) -> str:
    if dtype.is_floating:
        return "double" if dtype is dtypes.float64 else "float"
    return "i1" if dtype.is_bool else f"i{8 * dtype.size}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype.is_bool else "i16" if dtype in HALVES else register_type(dtype)


def from_memory(value: Value, dtype: DType) -> Value:
    if dtype is dtypes.float16:
        return value.convert("bitcast", "half").convert("fpext", "float")
    if dtype is dtypes.bfloat16:
        return (value.convert("zext", "i32") << 16).convert("bitcast", "float")
    return ~value.equals(0) if dtype.is_bool else value


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype is dtypes.float16:
        return value.convert("fptrunc", "half").convert("bitcast", "i16")
    if dtype is dtypes.bfloat16:
        # Rounds to even by hand, as LLVM would call a helper that may be absent.
        bits = value.convert("bitcast", "i32")
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return value.function.select(value.equals(value), rounded, 0x7FC0).convert("trunc", "i16")
    return value.convert("zext", "i8") if dtype.is_bool else value


def apply(name: str, operands: Sequence[Value], source: DType, result: DType) -> Value:
    """`source` is the dtype of the last operand."""
    if name == "_Reinterpret":
        return from_memory(
            to_memory(operands[0], source).convert("bitcast", memory_type(result)), result
        )
    if name == "Cast":
        value = _cast(operands[0], source, result)
    elif name in _ANY_TYPE:
        value = _ANY_TYPE[name](*operands)
    elif source.is_floating:
        value = _on_floats(name, *operands)
    else:
        value = _on_integers(name, source, *operands)
    if result in HALVES and name not in _EXACT:
        return from_memory(to_memory(value, result), result)
    return value


_ANY_TYPE: dict[str, Callable[..., Value]] = {
    "AddV2": Value.__add__,
    "Sub": Value.__sub__,
    "Mul": Value.__mul__,
    "RealDiv": Value.__truediv__,
    "_MultiplyAdd": lambda x, y, total: x.function.multiply_add(x, y, total),
    "Neg": Value.__neg__,
    "Equal": Value.equals,
    "SelectV2": lambda condition, *choices: condition.function.select(condition, *choices),
    "LogicalAnd": Value.__and__,
    "LogicalOr": Value.__or__,
    "LogicalNot": Value.__invert__,
    "BitwiseAnd": Value.__and__,
    "BitwiseOr": Value.__or__,
    "BitwiseXor": Value.__xor__,
}
_FLOAT_INTRINSICS = {"Abs": "fabs", "Sqrt": "sqrt", "Floor": "floor", "Rint": "rint"}


def _on_floats(name: str, x: Value, y: Any = None) -> Value:
    f = x.function
    if name in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[name], x)
    if name in polynomials.FUNCTIONS and x.scalar == "float":
        return polynomials.FUNCTIONS[name](x)
    if name in _FROM_LIBM:
        return _lane_by_lane(name.lower(), *([x] if y is None else [x, y]))
    if name in ("Less", "LessEqual"):
        return f.compare("olt" if name == "Less" else "ole", x, y)
    if name in ("Maximum", "Minimum"):
        # The first choice is the processor's own instruction, which lets a NaN in y through.
        chosen = f.select(x > y if name == "Maximum" else x < y, x, y)
        return f.select(x.equals(x), chosen, x)
    if name == "FloorDiv":
        size = f.intrinsic("fabs", y)
        is_tiny = (f.intrinsic("fabs", x) < size) & (size < math.inf) & _rounds_up(x, y)
        return f.select(is_tiny, -1, f.intrinsic("floor", x / y))
    rest = _lane_by_lane("fmod", x, y)
    return rest if name == "TruncateMod" else f.select(_rounds_up(rest, y), rest + y, rest)


def _rounds_up(rest: Value, divisor: Value) -> Value:
    """Whether a division that truncated gave more than its floor."""
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _lane_by_lane(name: str, *operands: Value) -> Value:
    f = operands[0].function
    first, *_ = vectors = f.matched(*operands)
    name += "f" if first.scalar == "float" else ""
    if not first.lanes:
        return f.call(name, first.scalar, *vectors)
    arrays = [f.allocate(first.scalar, first.lanes) for _ in vectors]
    for array, vector in zip(arrays, vectors, strict=True):
        f.store(array, vector)
    with f.loop(0, first.lanes) as lane:
        arguments = [f.read(array, lane, first.scalar) for array in arrays]
        f.write(arrays[0], lane, f.call(name, first.scalar, *arguments))
    return f.load(arrays[0], first.scalar, first.lanes)


def _on_integers(name: str, dtype: DType, x: Value, y: Any = None) -> Value:
    f, sign = x.function, "u" if dtype.is_unsigned else "s"
    if name in ("Less", "LessEqual"):
        return f.compare(sign + ("lt" if name == "Less" else "le"), x, y)
    if name in ("Maximum", "Minimum"):
        return f.intrinsic(sign + name[:3].lower(), x, y)
    if name == "Abs":
        return x if dtype.is_unsigned else f.select(x < 0, -x, x)
    if name in ("LeftShift", "RightShift"):
        amount = f.intrinsic(f"{sign}min", f.intrinsic(f"{sign}max", y, 0), 8 * dtype.size - 1)
        return (
            x << amount
            if name == "LeftShift"
            else f.binary("lshr" if dtype.is_unsigned else "ashr", x, amount)
        )
    if name == "Pow":
        return _integer_power(*f.matched(x, y))
    return _integer_division(name, dtype, x, y)


def _integer_division(name: str, dtype: DType, x: Value, y: Value) -> Value:
    """Dividing by 0, or the least integer by -1, would trap. A separate check reports the first."""
    f = x.function
    if dtype.is_unsigned:
        divisor = f.select(y.equals(0), 1, y)
        return x // divisor if name == "FloorDiv" else x % divisor
    is_minus_one = y.equals(-1)
    divisor = f.select(y.equals(0) | is_minus_one, 1, y)
    rest = f.binary("srem", x, divisor)
    if name == "FloorDiv":
        quotient = f.binary("sdiv", x, divisor) - _rounds_up(rest, y).convert("zext", x.scalar)
        return f.select(is_minus_one, -x, quotient)
    return rest if name == "TruncateMod" else f.select(_rounds_up(rest, y), rest + y, rest)


def _integer_power(base: Value, exponent: Value) -> Value:
    f = base.function
    result, square, bits = map(Variable, f.matched(1, base, exponent))
    with f.repeat() as stay_if:
        stay_if(f.any_lane(~bits.get().equals(0)))
        result.set(f.select((bits.get() & 1).equals(1), result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        bits.set(f.binary("lshr", bits.get(), 1))
    return result.get()


def _cast(x: Value, source: DType, target: DType) -> Value:
    f, scalar = x.function, register_type(target)
    is_signed = source.is_integer and not source.is_unsigned
    if target.is_bool:
        return ~x.equals(0)
    if target.is_floating:
        if source.is_floating:
            return x.convert("fpext" if scalar == "double" else "fptrunc", scalar)
        return x.convert("sitofp" if is_signed else "uitofp", scalar)
    if source.is_floating:
        through = kernel.truncation_type(target)
        fits = f.compare("oge", x, through.min) & (x < through.max + 1)
        how = "fptoui" if through.is_unsigned else "fptosi"
        return (
            f.select(fits, x, through.min)
            .convert(how, register_type(through))
            .convert("trunc", scalar)
        )
    if not source.is_bool and target.size < source.size:
        return x.convert("trunc", scalar)
    return x.convert("sext" if is_signed else "zext", scalar)
