"""Each element-wise primitive in C.

A float16 or bfloat16 value is held as a float, and rounded after every operation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import HALVES, DType
from thalweg._devices.gpu.c_text import Function

# These give one of their operands, or a value that any float type holds exactly.
_EXACT = {"SelectV2", "Maximum", "Minimum", "Neg", "Abs", "Floor", "Rint"}
_ANY_TYPE = {
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessEqual": "{0} <= {1}",
    "SelectV2": "{0} ? {1} : {2}",
    "LogicalAnd": "{0} && {1}",
    "LogicalOr": "{0} || {1}",
    "LogicalNot": "!{0}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
}
# Any other is the C library's function of that name.
_ON_FLOATS = {
    "AddV2": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "RealDiv": "{0} / {1}",
    "_MultiplyAdd": "fma({0}, {1}, {2})",
    "Neg": "-{0}",
    "Abs": "fabs({0})",
    "TruncateMod": "fmod({0}, {1})",
    "Maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "Minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
}
# Only unsigned arithmetic may overflow in C.
_ON_INTEGERS = {
    "AddV2": "({u}){0} + ({u}){1}",
    "Sub": "({u}){0} - ({u}){1}",
    "Mul": "({u}){0} * ({u}){1}",
    "Neg": "0 - ({u}){0}",
    "Abs": "{0} > 0 ? ({u}){0} : {sign} * ({u}){0}",
    "Maximum": "{0} > {1} ? {0} : {1}",
    "Minimum": "{0} < {1} ? {0} : {1}",
    "Pow": "integer_power((u64){0}, (u64){1})",
    "LeftShift": "({u}){0} << ({1} > {top} ? {top} : {1} > 0 ? {1} : 0)",
    "RightShift": "{0} >> ({1} > {top} ? {top} : {1} > 0 ? {1} : 0)",
}


def register_type(dtype: DType) -> str:
    if dtype.is_floating:
        return "double" if dtype is dtypes.float64 else "float"
    return "bool" if dtype.is_bool else f"{'u' if dtype.is_unsigned else 'i'}{8 * dtype.size}"


def memory_type(dtype: DType) -> str:
    return "u8" if dtype.is_bool else "u16" if dtype in HALVES else register_type(dtype)


def from_memory(text: str, dtype: DType) -> str:
    if dtype in HALVES:
        return f"from_{dtype.name}({text})"
    return f"({text}) != 0" if dtype.is_bool else text


def to_memory(text: str, dtype: DType) -> str:
    return f"to_{dtype.name}({text})" if dtype in HALVES else text


def literal(value: Any, dtype: DType) -> str:
    kind = register_type(dtype)
    if not dtype.is_floating:
        return (
            f"(({kind}){int(value) % 2**64:#x}ul)"
            if not 0 <= value < 2**31
            else f"(({kind}){int(value)})"
        )
    if math.isfinite(value):
        return f"({float(value)!r}{'f' if kind == 'float' else ''})"
    bits = 0x7FC00000 if math.isnan(value) else 0x7F800000 if value > 0 else 0xFF800000
    return f"(({kind})bits_float({bits:#x}u))"


def apply(f: Function, name: str, operands: Sequence[str], source: DType, result: DType) -> str:
    """`source` is the dtype of the last operand."""
    kind = register_type(result)
    if name == "_Reinterpret":
        return f.let(kind, _reinterpreted(operands[0], source, result))
    if name == "Cast":
        text = _cast(operands[0], source, result)
    elif name in _ANY_TYPE:
        text = _ANY_TYPE[name].format(*operands)
    elif source.is_floating:
        text = _on_floats(f, name, source, operands)
    else:
        text = f"({kind})({_on_integers(f, name, source, operands)})"
    if result in HALVES and name not in _EXACT:
        text = f"round_{result.name}({text})"
    return f.let(kind, text)


def _rounds_up(rest: str, divisor: str) -> str:
    """Whether a division that truncated gave more than its floor."""
    return f"({rest} != 0 && ({rest} < 0) != ({divisor} < 0))"


def _on_floats(f: Function, name: str, dtype: DType, operands: Sequence[str]) -> str:
    if name in _ON_FLOATS:
        return _ON_FLOATS[name].format(*operands)
    x, y = operands[0], operands[-1]
    if name == "FloorDiv":
        is_tiny = f"fabs({x}) < fabs({y}) && fabs({y}) < {literal(math.inf, dtype)}"
        return f"{is_tiny} && {_rounds_up(x, y)} ? {literal(-1, dtype)} : floor({x} / {y})"
    if name == "FloorMod":
        rest = f.let(register_type(dtype), f"fmod({x}, {y})")
        return f"{_rounds_up(rest, y)} ? {rest} + {y} : {rest}"
    return f"{name.lower()}({', '.join(operands)})"


def _on_integers(f: Function, name: str, dtype: DType, operands: Sequence[str]) -> str:
    kind, unsigned = register_type(dtype), "u64" if dtype.size == 8 else "u32"
    if name in _ON_INTEGERS:
        sign = 1 if dtype.is_unsigned else -1
        return _ON_INTEGERS[name].format(*operands, u=unsigned, top=8 * dtype.size - 1, sign=sign)
    # Dividing by 0, or the least integer by -1, could trap. A separate check reports the first.
    x, y = operands
    if dtype.is_unsigned:
        return f"{x} {'/' if name == 'FloorDiv' else '%'} ({y} == 0 ? 1 : {y})"
    divisor = f.let(kind, f"{y} == 0 || {y} == -1 ? 1 : {y}")
    rest = f.let(kind, f"{x} % {divisor}")
    if name == "FloorDiv":
        floor = f"{x} / {divisor} - {_rounds_up(rest, y)}"
        return f"{y} == -1 ? 0 - ({unsigned}){x} : ({unsigned})({floor})"
    return rest if name == "TruncateMod" else f"{_rounds_up(rest, y)} ? {rest} + {y} : {rest}"


def _cast(x: str, source: DType, target: DType) -> str:
    kind = register_type(target)
    if target.is_bool:
        return f"{x} != 0"
    if not source.is_floating or target.is_floating:
        return f"({kind}){x}"
    through = kernel.truncation_type(target)
    least, limit = literal(through.min, source), literal(through.max + 1, source)
    return f"({kind})({register_type(through)})({x} >= {least} && {x} < {limit} ? {x} : {least})"


def _reinterpreted(x: str, source: DType, target: DType) -> str:
    bits = to_memory(x, source)
    if source.is_floating and source not in HALVES:
        bits = f"{register_type(source)}_bits({x})"
    if target.is_floating and target not in HALVES:
        return f"bits_{register_type(target)}({bits})"
    return from_memory(f"({memory_type(target)}){bits}", target)
