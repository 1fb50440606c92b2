"""Converts between wider floats and the bytes of 8-bit floats."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thalweg._compiler.emulation.scalar import Scalar, call, where
from thalweg._core import dtypes
from thalweg._core.dtypes import DType, float32, int32

_SIGN = 0x80


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    # The code after that of the largest number, and what it stands for.
    overflow_code: int
    overflow: float
    nan_code: int

    @property
    def smallest(self) -> float:
        return 2.0 ** (1 - self.bias - self.fraction_bits)

    def within(self, wide: DType) -> tuple[int, int]:
        """A normal number's code plus the first, shifted by the second, is its bits as `wide`."""
        limits = np.finfo(wide._numpy)
        offset = (limits.maxexp - 1 - self.bias) << self.fraction_bits
        return offset, limits.nmant - self.fraction_bits


_FORMATS = {
    dtypes.float8_e4m3fn: _Format(3, 7, 0x7F, math.nan, 0x7F),
    dtypes.float8_e5m2: _Format(2, 15, 0x7C, math.inf, 0x7E),
}


def decode(byte: Scalar, dtype: DType) -> Scalar:
    form = _FORMATS[dtype]
    offset, shift = form.within(float32)
    code = byte.cast(int32) & (_SIGN - 1)
    normal = ((code + offset) << shift).reinterpret(float32)
    size = where(code < 2**form.fraction_bits, code.cast(float32) * form.smallest, normal)
    size = where(code.equals(form.overflow_code), form.overflow, size)
    size = where(code > form.overflow_code, math.nan, size)
    return where(byte < _SIGN, size, -size)


def encode(x: Scalar, dtype: DType) -> Scalar:
    """Rounds to the nearest code, and to the even one at a tie."""
    form = _FORMATS[dtype]
    x = x if x.dtype is dtypes.float64 else x.cast(float32)
    offset, shift = form.within(x.dtype)
    size = where(x.is_nan(), 0, abs(x))
    bits = size.bits()
    nudge = ((bits >> shift) & 1) + (2 ** (shift - 1) - 1)
    normal = (((bits + nudge) >> shift) - offset).cast(int32)
    subnormal = call("Rint", size / form.smallest).cast(int32)
    code = where(size < 2.0 ** (1 - form.bias), subnormal, normal)
    code = where(x.is_nan(), form.nan_code, call("Minimum", code, form.overflow_code))
    return where(x.has_minus_sign(), code | _SIGN, code).cast(dtypes.uint8)
