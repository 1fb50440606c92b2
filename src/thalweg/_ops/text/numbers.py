"""Writes numbers as text, and reads them back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from thalweg._core import dtypes
from thalweg._core.dtypes import DType, string
from thalweg._core.errors import invalid
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import STRINGS, each_element, mapped

_READABLE = (
    dtypes.float32,
    dtypes.float64,
    dtypes.int32,
    dtypes.int64,
    dtypes.uint32,
    dtypes.uint64,
)


@each_element("AsString", types=dtypes.NUMBERS | dtypes.BOOLEAN | STRINGS, returns=string)
def as_string(
    input: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    """Formats as C's printf does, with `fill` as the flag."""
    dtype = input.dtype
    require_choice("fill", fill, ("", " ", "+", "-", "0", "#"))
    if dtype not in dtypes.INEXACT and (precision >= 0 or scientific or shortest):
        raise invalid(f"`precision`, `scientific` and `shortest` do not apply to {dtype.name}.")
    if scientific and shortest:
        raise invalid("cannot select both scientific and shortest notation.")
    if dtype.is_bool:
        return mapped(lambda value: b"true" if value else b"false", input)

    letter = "e" if scientific else "g" if shortest else "f"
    letter = "b" if dtype is string else "d" if dtype.is_integer else letter
    ending = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}{letter}"
    template = f"%{fill}{ending}".encode()
    if dtype not in dtypes.INEXACT:
        return mapped(template.__mod__, input)
    without_zeros = f"%{fill.strip('0')}{ending}".encode()

    def real(value: float) -> bytes:
        return (template if math.isfinite(value) else without_zeros) % value

    if dtype.is_complex:
        return mapped(lambda value: b"(%b,%b)" % (real(value.real), real(value.imag)), input)
    return mapped(real, input)


@functools.cache
def parser(dtype: DType) -> Callable[[bytes], bytes | float]:
    """A function that reads one value of this dtype, or raises ValueError."""
    if dtype is string:
        return bytes
    if dtype.is_floating:
        return _read_float
    allowed = range(dtype.min, dtype.max + 1)

    def read_integer(text: bytes) -> int:
        if b"_" in text or (value := int(text)) not in allowed:
            raise ValueError(text)
        return value

    return read_integer


def _read_float(text: bytes) -> float:
    if b"_" in text:
        raise ValueError(text)
    try:
        return float.fromhex(text.decode()) if b"0x" in text.lower() else float(text)
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf


@each_element("StringToNumber", returns="out_type")
def string_to_number(string_tensor: Tensor, *, out_type: DType = dtypes.float32) -> Tensor:
    require_choice("out_type", out_type, _READABLE)
    parse = parser(out_type)

    def number(text: bytes) -> bytes | float:
        try:
            return parse(text)
        except ValueError:
            raise invalid(
                f"could not correctly convert string {text!r} to {out_type.name}."
            ) from None

    return mapped(number, string_tensor, out_type)
