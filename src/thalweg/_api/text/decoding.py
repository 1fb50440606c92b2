"""The decoders of `tf.io` for CSV, raw numbers, Base64 and compressed data."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from thalweg._api.exports import export
from thalweg._api.text.strings import as_strings
from thalweg._core.convert import convert
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


@export("io.decode_csv")
def decode_csv(
    records: Any,
    record_defaults: Any,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Any = None,
    name: Any = None,
) -> list[Tensor]:
    """A tensor for each column, of its default's dtype. An empty default makes a column required.

    >>> [x.numpy().tolist() for x in tf.io.decode_csv(['1,"a,b"', ",c"], [7, ""])]
    [[1, 7], [b'a,b', b'c']]
    """
    defaults = list(map(convert, record_defaults))
    selected = () if select_cols is None else tuple(map(int, select_cols))
    if any(left >= right for left, right in pairwise((-1, *selected))):
        raise ValueError(f"`select_cols` must be strictly increasing from 0, but is {select_cols}.")
    if select_cols is not None and len(selected) != len(defaults):
        raise ValueError(f"{len(selected)} `select_cols` need as many `record_defaults`.")
    return raw.DecodeCSV(
        as_strings(records),
        defaults,
        field_delim=field_delim,
        use_quote_delim=use_quote_delim,
        na_value=na_value,
        select_cols=selected,
    )


@export("io.decode_raw")
def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: Any = None,
    name: Any = None,
) -> Tensor:
    attrs = {"out_type": as_dtype(out_type), "little_endian": little_endian}
    if fixed_length is None:
        return raw.DecodeRaw(as_strings(input_bytes), **attrs)
    return raw.DecodePaddedRaw(as_strings(input_bytes), fixed_length, **attrs)


@export("io.encode_base64")
def encode_base64(input: Any, pad: bool = False, name: Any = None) -> Tensor:
    """In the web-safe alphabet, which has - and _."""
    return raw.EncodeBase64(as_strings(input), pad=pad)


@export("io.decode_base64")
def decode_base64(input: Any, name: Any = None) -> Tensor:
    return raw.DecodeBase64(as_strings(input))


@export("io.decode_compressed")
def decode_compressed(bytes: Any, compression_type: str = "", name: Any = None) -> Tensor:
    return raw.DecodeCompressed(as_strings(bytes), compression_type=compression_type)
