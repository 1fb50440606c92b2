"""Converts between encoded strings and code points."""

from __future__ import annotations

import codecs
import re
from itertools import accumulate
from typing import Any

from thalweg._core.dtypes import INDICES, DType, int32, int64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import UNKNOWN, Dims, product
from thalweg._core.tensor import Tensor
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import (
    STRINGS,
    each_element,
    elements,
    excerpt,
    mapped,
    rows_of,
    tensor_of,
    values_and_splits,
)

_OUTPUT_ENCODINGS = ("UTF-8", "UTF-16-BE", "UTF-32-BE")
_REPLACEMENT = 0xFFFD
# No valid text decodes to a surrogate, so the nth one can stand for n bytes that are not valid.
_MARKS = range(0xD800, 0xE000)
_MARK = re.compile("[\ud800-\udfff]")
_MARK_OR_CONTROL = re.compile("[\0-\x1f\ud800-\udfff]")


def _mark(error: Any) -> tuple[str, int]:
    return chr(_MARKS[error.end - error.start]), error.end


codecs.register_error("thalweg.mark", _mark)


def _is_character(code: int) -> bool:
    return 0 <= code <= 0x10FFFF and code not in _MARKS


def _substitute(errors: str, replacement_char: int) -> str:
    """What takes the place of a bad character."""
    require_choice("errors", errors, ("strict", "replace", "ignore"))
    if not _is_character(replacement_char):
        raise invalid(f"`replacement_char` is {replacement_char}, which is no Unicode character.")
    return "" if errors == "ignore" else chr(replacement_char)


class _Decoder:
    def __init__(self, encoding: str, errors: str, replacement_char: int, controls: bool) -> None:
        try:
            b"a".decode(encoding, "ignore")
        except (LookupError, ValueError):
            raise invalid(f"`input_encoding` is {encoding!r}, which is not known.") from None
        self._encoding = codecs.lookup(encoding).name
        self._is_strict = errors == "strict"
        self._substitute = _substitute(errors, replacement_char)
        self._unwanted = _MARK_OR_CONTROL if controls else _MARK

    def _marked(self, data: bytes) -> tuple[str, str, int]:
        """The text with its faults marked, its encoding, and the size of its byte order mark."""
        encoding, order_mark = self._encoding, b""
        if encoding in ("utf-16", "utf-32"):
            is_little = data.startswith("\ufeff".encode(f"{encoding}-le"))
            encoding += "-le" if is_little else "-be"
            order_mark = "\ufeff".encode(encoding)
        body = data.removeprefix(order_mark)
        text = body.decode(encoding, "thalweg.mark")
        if self._is_strict and self._unwanted.search(text):
            fault = f"is not {encoding}" if _MARK.search(text) else "has a control character"
            raise invalid(f"Invalid formatting on input string: {excerpt(data)} {fault}.")
        return text, encoding, len(data) - len(body)

    def text(self, data: bytes) -> str:
        return self._unwanted.sub(lambda _: self._substitute, self._marked(data)[0])

    def offsets(self, data: bytes) -> list[int]:
        """Where in `data` each character of its text starts."""
        text, encoding, skipped = self._marked(data)
        encode = codecs.getincrementalencoder(encoding)("replace").encode
        sizes = (_MARKS.index(ord(x)) if ord(x) in _MARKS else len(encode(x)) for x in text)
        pairs = zip(text, accumulate(sizes, initial=skipped), strict=False)
        return [start for x, start in pairs if self._substitute or not self._unwanted.match(x)]


@host("UnicodeDecode", types=STRINGS, returns=("Tsplits", int32))
def unicode_decode(
    input: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = int64,
) -> Any:
    decoder = _Decoder(input_encoding, errors, replacement_char, replace_control_characters)
    rows = [list(map(ord, decoder.text(data))) for data in elements(input)]
    return values_and_splits(rows, int32, Tsplits)[::-1]


@unicode_decode.shape
def _decoded_shapes(input: Tensor, **attrs: Any) -> list[Dims]:
    return [(UNKNOWN if input._dims is None else product(input._dims) + 1,), (UNKNOWN,)]


@host("UnicodeDecodeWithOffsets", types=STRINGS, returns=("Tsplits", int32, int64))
def unicode_decode_with_offsets(
    input: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = int64,
) -> Any:
    decoder = _Decoder(input_encoding, errors, replacement_char, replace_control_characters)
    rows = [list(map(ord, decoder.text(data))) for data in elements(input)]
    offsets = [start for data in elements(input) for start in decoder.offsets(data)]
    return *values_and_splits(rows, int32, Tsplits)[::-1], tensor_of(offsets, int64)


unicode_decode_with_offsets.shape(lambda input, **attrs: [*_decoded_shapes(input), (UNKNOWN,)])


@each_element("UnicodeTranscode")
def unicode_transcode(
    input: Tensor,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> Tensor:
    require_choice("output_encoding", output_encoding, _OUTPUT_ENCODINGS)
    decoder = _Decoder(input_encoding, errors, replacement_char, replace_control_characters)
    return mapped(lambda data: decoder.text(data).encode(output_encoding), input)


@host("UnicodeEncode", types={int32}, own={"input_splits": INDICES}, returns=string)
def unicode_encode(
    input_values: Tensor,
    input_splits: Tensor,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Tensor:
    require_choice("output_encoding", output_encoding, _OUTPUT_ENCODINGS)
    substitute = _substitute(errors, replacement_char)

    def character(code: int) -> str:
        if _is_character(code):
            return chr(code)
        if errors == "strict":
            raise invalid(f"the code point {code} is no Unicode character.")
        return substitute

    rows = rows_of(input_values, input_splits)
    return tensor_of("".join(map(character, row)).encode(output_encoding) for row in rows)


@unicode_encode.shape
def _encoded_shape(input_values: Tensor, input_splits: Tensor, **attrs: Any) -> Dims:
    return (input_splits._dims[0] - 1 if input_splits._dims else UNKNOWN,)
