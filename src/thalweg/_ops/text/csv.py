"""Reads comma-separated values, as RFC 4180 defines them, from strings and from files.

Python's `csv` would take a misplaced quote as text, where TensorFlow reports it.
"""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from thalweg._core.dtypes import INDICES, float32, float64
from thalweg._core.errors import OpError, invalid
from thalweg._core.registry import host
from thalweg._core.tensor import Spec, Tensor, dims
from thalweg._ops.text.elements import STRINGS, elements, encoded, excerpt, tensor_of
from thalweg._ops.text.lines import lines_with_ends, place
from thalweg._ops.text.numbers import parser

FIELD_TYPES = INDICES | STRINGS | {float32, float64}


class _OpenQuote(ValueError):
    """The record ends inside a quoted field."""


def _delimiter(field_delim: str | bytes) -> bytes:
    if len(encoded(field_delim)) != 1:
        raise invalid(f"`field_delim` must be one byte, but is {field_delim!r}.")
    return encoded(field_delim)


@functools.cache
def _field_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Its groups are the quoted text or the plain text, and then the delimiter."""
    mark = re.escape(delimiter)
    return re.compile(rb'(?:"((?:[^"]++|"")*+)"|([^"\r\n%b]*+))(%b|\Z)' % (mark, mark))


def _fields(record: bytes, delimiter: bytes, use_quotes: bool) -> list[bytes]:
    record = record.rstrip(b"\r\n")
    if not (use_quotes and b'"' in record):
        if b"\n" in record or b"\r" in record:
            raise ValueError("a line break is allowed only inside quotes")
        return record.split(delimiter)
    fields, start = [], 0
    while match := _field_pattern(delimiter).match(record, start):
        quoted, plain, follower = match.groups()
        fields.append(plain if quoted is None else quoted.replace(b'""', b'"'))
        if not follower:
            return fields
        start = match.end()
    if re.fullmatch(rb'"(?:[^"]++|"")*+', record[start:]):
        raise _OpenQuote(f"the quote that opens field {len(fields)} is never closed")
    raise ValueError(
        f"field {len(fields)} has a quote or a line break out of place. Quote the whole field and "
        "double the quotes in it, or check `field_delim` and `use_quote_delim`"
    )


def csv_rows(
    path: Any,
    compression: str = "",
    *,
    field_delim: str | bytes = ",",
    use_quote_delim: bool = True,
    encoding: str = "utf-8",
) -> Iterator[tuple[int, list[bytes] | OpError]]:
    """The fields of each record in a file, with the number of the line that it starts on.

    Blank lines are skipped, except in a file of one column, where they are missing values. A
    malformed record comes as its error, so that a reader may go on after it.
    """
    delimiter = _delimiter(field_delim)
    pieces = lines_with_ends(path, compression, encoding)
    lines = enumerate((line for piece in pieces for line in piece.splitlines(keepends=True)), 1)
    width = 0
    for number, record in lines:
        if width != 1 and not record.strip(b" \r\n"):
            continue
        try:
            try:
                fields = _fields(record, delimiter, use_quote_delim)
            except _OpenQuote:
                fields = _fields(record + _rest_of_quote(lines), delimiter, use_quote_delim)
        except ValueError as error:
            yield number, invalid(f"{place(path, number)}: {error}: {excerpt(record)}")
            continue
        width = width or len(fields)
        yield number, fields


def _rest_of_quote(lines: Iterator[tuple[int, bytes]]) -> bytes:
    """The lines up to one that ends outside quotes."""
    rest = []
    for _, line in lines:
        rest.append(line)
        if line.count(b'"') % 2:
            break
    return b"".join(rest)


class FieldReader:
    """Turns a record's fields into values. A field whose default is empty is required."""

    def __init__(
        self,
        record_defaults: Sequence[Tensor],
        na_value: str | bytes = "",
        select_cols: Sequence[int] = (),
    ) -> None:
        self._columns = [(x.dtype, parser(x.dtype), elements(x)) for x in record_defaults]
        self._missing = (b"", encoded(na_value))
        self._selected = tuple(select_cols)
        for at, (_, _, default) in enumerate(self._columns):
            if len(default) > 1:
                raise invalid(f"field {at} has {len(default)} defaults, but may have at most one.")

    def values(self, fields: Sequence[bytes], where: str) -> list[Any]:
        chosen = [fields[at] for at in self._selected if at < len(fields)]
        chosen = chosen if self._selected else list(fields)
        if len(chosen) != len(self._columns):
            raise invalid(
                f"Expect {len(self._columns)} fields but have {len(chosen)} in {where}, which "
                f"starts with {excerpt(fields[0])}. Check `field_delim` and `record_defaults`."
            )
        values: list[Any] = []
        for text, (dtype, parse, default) in zip(chosen, self._columns, strict=True):
            is_missing = text in self._missing
            if is_missing and not default:
                raise invalid(f"Field {len(values)} is required but missing in {where}!")
            try:
                values.append(default[0] if is_missing else parse(text))
            except ValueError:
                fault = f"is not a valid {dtype.name}: {excerpt(text)}"
                raise invalid(f"Field {len(values)} in {where} {fault}") from None
        return values


# The shape rule gives the results' number and dtypes, which are those of the defaults.
@host(
    "DecodeCSV",
    many="record_defaults",
    types=STRINGS,
    own={"record_defaults": FIELD_TYPES},
    returns=(),
)
def decode_csv(
    records: Tensor,
    record_defaults: list[Tensor],
    *,
    field_delim: str | bytes = ",",
    use_quote_delim: bool = True,
    na_value: str | bytes = "",
    select_cols: Sequence[int] = (),
) -> list[Tensor]:
    delimiter = _delimiter(field_delim)
    reader = FieldReader(record_defaults, na_value, select_cols)
    rows = []
    for number, record in enumerate(elements(records)):
        try:
            fields = _fields(record.removeprefix(codecs.BOM_UTF8), delimiter, use_quote_delim)
        except ValueError as error:
            raise invalid(f"in record {number}, {error}: {excerpt(record)}") from None
        if not record.rstrip(b"\r\n"):
            expected = f"Expect {len(record_defaults)} fields but have 0 in record {number}"
            raise invalid(f"{expected}, which is blank. Filter out the blank lines.")
        rows.append(reader.values(fields, f"record {number}"))
    return [
        tensor_of([row[at] for row in rows], default.dtype, dims(records))
        for at, default in enumerate(record_defaults)
    ]


@decode_csv.shape
def _column_specs(records: Tensor, record_defaults: list[Tensor], **attrs: Any) -> list[Spec]:
    return [Spec(default.dtype, records._dims) for default in record_defaults]


decode_csv.without_gradient()
