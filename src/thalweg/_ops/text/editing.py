"""Measures, trims and rewrites each string."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.dtypes import INDICES, bool_, int32, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.sizes import Dims, broadcast, merge
from thalweg._core.tensor import EagerTensor, Tensor, dims
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import STRINGS, each_element, encoded, mapped, scalar, tensor_of

_UNITS = ("BYTE", "UTF8_CHAR")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_PLAIN_CLASS = re.compile(rb"\[(?!\^)(?:[^]\\]|\\\W)+\]")


@each_element("StringLength", returns=int32)
def string_length(input: Tensor, *, unit: str = "BYTE") -> Tensor:
    require_choice("unit", unit, _UNITS)
    uncounted = b"" if unit == "BYTE" else _CONTINUATION_BYTES
    return mapped(lambda text: len(text.translate(None, uncounted)), input, int32)


def _recased(input: Tensor, encoding: str, case: str) -> Tensor:
    require_choice("encoding", encoding, ("", "utf-8"))
    if not encoding:
        return mapped(getattr(bytes, case), input)
    return mapped(lambda text: getattr(text.decode(errors="replace"), case)().encode(), input)


@each_element("StringLower")
def string_lower(input: Tensor, *, encoding: str = "") -> Tensor:
    return _recased(input, encoding, "lower")


@each_element("StringUpper")
def string_upper(input: Tensor, *, encoding: str = "") -> Tensor:
    return _recased(input, encoding, "upper")


@each_element("StringStrip")
def string_strip(input: Tensor) -> Tensor:
    return mapped(bytes.strip, input)


@host("Substr", types=INDICES, own={"input": STRINGS}, returns=string)
def substr(input: EagerTensor, pos: EagerTensor, len: EagerTensor, *, unit: str = "BYTE") -> Tensor:
    require_choice("unit", unit, _UNITS)
    shape = _substr_shape(input, pos, len, unit=unit)
    columns = [np.broadcast_to(x._value, shape).reshape(-1).tolist() for x in (input, pos, len)]
    return tensor_of(map(functools.partial(_substring, unit), *columns), shape=shape)


@substr.shape
def _substr_shape(input: Tensor, pos: Tensor, len: Tensor, *, unit: str) -> Dims:
    return broadcast(dims(input), merge(dims(pos), dims(len), "the shapes of `pos` and `len`"))


def _substring(unit: str, text: bytes, position: int, length: int) -> bytes:
    units: Any = text if unit == "BYTE" else _CHARACTER.findall(text)
    if abs(position) > len(units):
        raise invalid(f"pos {position} out of range for string {text!r}.")
    start = position + len(units) if position < 0 else position
    kept = units[start:] if length < 0 else units[start : start + length]
    return kept if unit == "BYTE" else b"".join(kept)


@functools.lru_cache(maxsize=256)
def compiled_pattern(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = encoded(error.args[0]).decode(errors="replace")
        raise invalid(f"Invalid pattern {pattern!r}: {reason}. The syntax is RE2's.") from None


@each_element("RegexFullMatch", returns=bool_)
def regex_full_match(input: Tensor, pattern: Tensor) -> Tensor:
    regex = compiled_pattern(scalar(pattern, "pattern"))
    return mapped(lambda text: regex.fullmatch(text) is not None, input, bool_)


@each_element("RegexReplace")
def regex_replace(
    input: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool = True
) -> Tensor:
    source = scalar(pattern, "pattern")
    regex = compiled_pattern(source)
    expand = _expansion(scalar(rewrite, "rewrite"), regex.groups)
    if byte_class := _as_byte_class(source):
        return mapped(lambda text: byte_class.sub(expand, text, 0 if replace_global else 1), input)

    def replaced(text: bytes) -> bytes:
        pieces: list[bytes] = []
        copied = 0
        for match in regex.finditer(text):
            start, stop = match.span()
            # RE2 replaces no empty match that touches the last one or lies inside a character.
            is_inside = start > 0 and b"\x80" <= text[start : start + 1] < b"\xc0"
            if start == stop and (is_inside or (pieces and start == copied)):
                continue
            pieces += text[copied:start], expand(match)
            copied = stop
            if not replace_global:
                break
        return b"".join(pieces) + text[copied:]

    return mapped(replaced, input)


@functools.lru_cache(maxsize=256)
def _as_byte_class(pattern: bytes) -> re.Pattern[bytes] | None:
    """Python's equivalent of one class of ASCII characters, if the pattern is that.

    Removing punctuation is the usual replacement, and RE2's binding is slow for each match.
    """
    if not (pattern.isascii() and _PLAIN_CLASS.fullmatch(pattern)):
        return None
    members = filter(compiled_pattern(pattern).fullmatch, (b"%c" % code for code in range(128)))
    return re.compile(b"[%b]" % re.escape(b"".join(members)))


def _expansion(rewrite: bytes, groups: int) -> Callable[[Any], bytes]:
    """The text for a match: in `rewrite`, a backslash comes before a digit or a backslash."""
    parts: list[Any] = re.split(rb"\\(.?)", rewrite, flags=re.DOTALL)
    for at in range(1, len(parts), 2):
        if parts[at].isdigit() and int(parts[at]) <= groups:
            parts[at] = int(parts[at])
        elif parts[at] != b"\\":
            raise invalid(
                f"in the rewrite {rewrite!r}, a backslash must come before another one or "
                f"the number of a group, and the pattern has {groups} groups."
            )
    if len(parts) == 1:
        return lambda match: rewrite
    return lambda match: b"".join((match[x] or b"") if isinstance(x, int) else x for x in parts)


@each_element("StaticRegexFullMatch", returns=bool_)
def static_regex_full_match(input: Tensor, *, pattern: str | bytes) -> Tensor:
    return regex_full_match(input, pattern)


@each_element("StaticRegexReplace")
def static_regex_replace(
    input: Tensor, *, pattern: str | bytes, rewrite: str | bytes, replace_global: bool = True
) -> Tensor:
    return regex_replace(input, pattern, rewrite, replace_global=replace_global)
