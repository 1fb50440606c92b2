"""Summarises tensors as text, and prints."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.dtypes import DType, float64, string
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.tensor import Array, EagerTensor, Tensor, wrap
from thalweg._formats.files import accessing
from thalweg._ops.arguments import require_choice
from thalweg._ops.text.elements import STRINGS, encoded, scalar

_STREAMS = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")
_ESCAPES = {b"\n": b"n", b"\r": b"r", b"\t": b"t", b'"': b'"', b"'": b"'", b"\\": b"\\"}


def _quoted(text: bytes) -> bytes:
    def escaped(match: re.Match[bytes]) -> bytes:
        return b"\\" + _ESCAPES.get(match[0], b"%03o" % ord(match[0]))

    return b'"%b"' % re.sub(rb"[\0-\x1f\x7f\"'\\]", escaped, text)


def _float_text(value: Any, dtype: DType) -> bytes:
    """The usual number of digits, or more if those would read back as another number."""
    kind, usual, enough = (np.float64, 15, 17) if dtype is float64 else (np.float32, 6, 9)
    short = b"%.*g" % (usual, value)
    return short if kind(float(short)) == kind(value) else b"%.*g" % (enough, value)


def _element_writer(dtype: DType) -> Callable[[Any], bytes]:
    if dtype is string:
        return _quoted
    if dtype.is_floating:
        return lambda value: _float_text(value, dtype)
    if dtype.is_complex:
        return lambda value: str(value).encode()
    if not dtype.is_numpy_compatible:
        return lambda value: f"<{dtype.name}>".encode()
    return lambda value: b"%d" % int(value)


def _summary(tensor: EagerTensor, edge: int) -> bytes:
    """Shows `edge` entries at each end of every axis, or all of them if it is negative."""
    write = _element_writer(tensor.dtype)

    def nested(array: Array, depth: int) -> bytes:
        if not array.ndim:
            return write(array[()])
        size = len(array)
        shown = (
            [*range(edge), None, *range(size - edge, size)] if 0 <= 2 * edge < size else range(size)
        )
        parts = [b"..." if at is None else nested(array[at, ...], depth + 1) for at in shown]
        gap = b" " if array.ndim == 1 else b"\n" * (array.ndim - 1) + b" " * depth
        return b"[%b]" % gap.join(parts)

    return nested(tensor._value, 1) if tensor._value.size else b"[]"


@host("StringFormat", many="inputs", own={"inputs": None}, returns=string)
def string_format(
    inputs: list[EagerTensor],
    *,
    template: str | bytes = "%s",
    placeholder: str | bytes = "%s",
    summarize: int = 3,
) -> Tensor:
    first, *pieces = encoded(template).split(encoded(placeholder))
    if len(pieces) != len(inputs):
        raise invalid(f"the template has {len(pieces)} placeholders for {len(inputs)} inputs.")
    filled = (_summary(x, summarize) + piece for x, piece in zip(inputs, pieces, strict=True))
    return wrap(first + b"".join(filled), string)


string_format.without_gradient().shape(lambda inputs, **attrs: ())


@host("PrintV2", types=STRINGS, returns=(), stateful="writes")
def print_v2(input: Tensor, *, output_stream: str = "stderr", end: str = "\n") -> None:
    message = scalar(input, "input")
    if output_stream.startswith("file://"):
        with accessing(output_stream) as path, open(path, "ab") as file:
            file.write(message + encoded(end))
        return
    require_choice("output_stream", output_stream, _STREAMS)
    # TensorFlow's own log goes to standard error, whatever Python's logging is set to.
    stream = sys.stdout if output_stream == "stdout" else sys.stderr
    print(message.decode(errors="backslashreplace"), end=end, file=stream, flush=True)


print_v2.shape(lambda input, **attrs: ())
