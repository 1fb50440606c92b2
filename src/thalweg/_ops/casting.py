"""Conversions between dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import BOOLEAN, HALVES, NUMBERS, REALS, DType
from thalweg._core.errors import UnimplementedError, invalid
from thalweg._core.registry import Call, composite, raw
from thalweg._core.sizes import differ, show
from thalweg._core.tensor import Array, Tensor, dims
from thalweg._ops.elementwise import elementwise, widened


def _cast_sizes(x: Array, *, DstT: DType) -> Array:
    if not DstT.is_integer:
        raise invalid("Sizes stay symbolic only as integers.")
    return x


@elementwise("Cast", returns="DstT", on_sizes=_cast_sizes)
def cast_op(x: Array, *, DstT: DType) -> Any:
    source = dtypes.as_dtype(x.dtype)
    if not {source, DstT} <= NUMBERS | BOOLEAN | dtypes.QUARTERS:
        reason = f"Cast {source.name} to {DstT.name} is not supported."
        raise UnimplementedError(None, None, reason)
    x = widened(x)
    if source.is_complex and not DstT.is_complex:
        x = x.real
    if x.dtype.kind == "f" and DstT.is_integer:
        through = kernel.truncation_type(DstT)
        fits = (x >= float(through.min)) & (x < float(through.max + 1))
        x = np.where(fits, x, float(through.min)).astype(through._numpy)
    return x.astype(np.float32 if DstT in HALVES else x.dtype, copy=False).astype(DstT._numpy)


@cast_op.gradient
def _cast_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [cast(g, call.inputs[0].dtype)]


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else cast_op(x, DstT=dtype)


def widen(x: Tensor) -> Tensor:
    """`x` in the type that its arithmetic is done in, so that a composite rounds only once."""
    return cast(x, dtypes.working_type(x.dtype))


@elementwise("_Reinterpret", types=REALS, returns="type")
def reinterpret(x: Array, *, type: DType) -> Any:
    return x.view(type._numpy)


@composite("Bitcast", types=NUMBERS, returns="type")
def bitcast(input: Tensor, *, type: DType) -> Tensor:
    if type not in NUMBERS:
        raise invalid(f"`type` must be a type of numbers, but is {type.name}.")
    if input.dtype.is_complex or type.is_complex:
        return _bitcast_complex(input, type)
    source_size = input.dtype.size
    if source_size == type.size:
        return reinterpret(input, type=type)
    narrow, wide = (
        dtypes.integer_type(size, unsigned=True) for size in sorted((source_size, type.size))
    )
    count = wide.size // narrow.size
    shifts = raw._Iota(size=count, dtype=wide) * (8 * narrow.size)
    if source_size > type.size:
        whole = raw.ExpandDims(reinterpret(input, type=wide), -1)
        return reinterpret(cast(raw.RightShift(whole, shifts), narrow), type=type)
    if not dims(input) or differ(dims(input)[-1], count):
        raise invalid(f"the last dimension must be {count}, but the shape is {show(dims(input))}.")
    parts = raw.LeftShift(cast(reinterpret(input, type=narrow), wide), shifts)
    return reinterpret(raw.Sum(parts, -1), type=type)


def _bitcast_complex(input: Tensor, type: DType) -> Tensor:
    """Goes by way of the bytes, in which a complex number is its two parts in turn."""
    kept = dims(input)[: -1 if input.dtype.size < type.size else None]
    count = input.dtype.size // type.size
    parts = [raw.Real(input), raw.Imag(input)] if input.dtype.is_complex else [input]
    octets = bitcast(raw.Pack(parts, axis=-1), type=dtypes.uint8)
    shape = (*kept, *[count] * (count > 1), *[2] * type.is_complex)
    part = type.real_dtype
    result = bitcast(raw.Reshape(octets, (*shape, *[part.size] * (part.size > 1))), type=part)
    return raw.Complex(*raw.Unpack(result, num=2, axis=-1)) if type.is_complex else result


bitcast.without_gradient()
