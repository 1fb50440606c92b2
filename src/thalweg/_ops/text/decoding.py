"""Reads what strings carry as bytes: raw numbers, Base64 and compressed data."""

from __future__ import annotations

import base64
import gzip
import re
import sys
import zlib
from typing import Any

import numpy as np

from thalweg._core.dtypes import BOOLEAN, NUMBERS, DType
from thalweg._core.errors import DataLossError, invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, differ, less
from thalweg._core.tensor import EagerTensor, Tensor, dims
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import STRINGS, each_element, elements, mapped

_BASE64 = re.compile(rb"(?:[\w-]{4})*(?:[\w-]{2}(?:==)?|[\w-]{3}=?)?")


def _count(size: Any, dtype: DType) -> Any:
    """How many elements fill `size` bytes."""
    if dtype not in NUMBERS | BOOLEAN:
        raise invalid(f"`out_type` must be numeric or bool, but is {dtype.name}.")
    if differ(size % dtype.size, 0):
        raise invalid(f"the length {size} is not a multiple of {dtype.name}'s size, {dtype.size}.")
    return size // dtype.size


def _numbers(records: list[bytes], shape: Dims, dtype: DType, little_endian: bool) -> Tensor:
    data = np.frombuffer(bytearray().join(records), np.uint8)
    array = data != 0 if dtype.is_bool else data.view(dtype._numpy)
    if little_endian != (sys.byteorder == "little"):
        array = array.byteswap()
    return EagerTensor(array.reshape(shape), dtype)


@host("DecodeRaw", types=STRINGS, returns="out_type")
def decode_raw(bytes: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    records = elements(bytes)
    sizes = sorted(set(map(len, records))) or [0]
    if len(sizes) > 1:
        raise invalid(
            f"the strings must all be the same size, but have from {sizes[0]} to {sizes[-1]} "
            "bytes. Pass `fixed_length` to pad or cut them."
        )
    return _numbers(records, (*dims(bytes), _count(sizes[0], out_type)), out_type, little_endian)


decode_raw.shape(lambda bytes, **attrs: (*dims(bytes), UNKNOWN))


@host("DecodePaddedRaw", types=STRINGS, static=["fixed_length"], returns="out_type")
def decode_padded_raw(
    input_bytes: Tensor, fixed_length: Any, *, out_type: DType, little_endian: bool = True
) -> Tensor:
    shape = _padded_shape(input_bytes, fixed_length, out_type=out_type)
    records = [x[:fixed_length].ljust(fixed_length, b"\0") for x in elements(input_bytes)]
    return _numbers(records, shape, out_type, little_endian)


@decode_padded_raw.shape
def _padded_shape(input_bytes: Tensor, fixed_length: Any, *, out_type: DType, **attrs: Any) -> Dims:
    if isinstance(fixed_length, tuple) or less(fixed_length, 1):
        raise invalid(f"`fixed_length` must be a positive scalar, but is {fixed_length}.")
    return (*dims(input_bytes), _count(fixed_length, out_type))


@each_element("EncodeBase64")
def encode_base64(input: Tensor, *, pad: bool = False) -> Tensor:
    return mapped(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), input)


@each_element("DecodeBase64")
def decode_base64(input: Tensor) -> Tensor:
    def decoded(text: bytes) -> bytes:
        if not _BASE64.fullmatch(text):
            raise invalid(f"{text[:80]!r} is not web-safe Base64, which has - and _ for + and /.")
        return base64.urlsafe_b64decode(text + b"==")

    return mapped(decoded, input)


@each_element("DecodeCompressed")
def decode_compressed(bytes: Tensor, *, compression_type: str = "") -> Tensor:
    decoders: dict[str, Any] = {"": lambda x: x, "ZLIB": zlib.decompress, "GZIP": gzip.decompress}
    require_choice("compression_type", compression_type, decoders)
    try:
        return mapped(decoders[compression_type], bytes)
    except (zlib.error, OSError, EOFError) as error:
        raise DataLossError(None, None, f"not valid {compression_type} data: {error}.") from None
