"""`tf.compat`'s conversions between text, bytes and paths."""

from __future__ import annotations

import numbers
import os
from typing import Any

import numpy as np

from thalweg._api.exports import export, export_all

export_all(
    {
        "compat.bytes_or_text_types": (bytes, str),
        "compat.complex_types": (numbers.Complex, np.number),
        "compat.integral_types": (numbers.Integral, np.integer),
        "compat.real_types": (numbers.Real, np.integer, np.floating),
    }
)


def _not_text(value: Any) -> TypeError:
    return TypeError(f"Expected binary or unicode string, got {value!r}.")


@export("compat.as_bytes")
def as_bytes(bytes_or_text: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    if isinstance(bytes_or_text, bytes | bytearray):
        return bytes(bytes_or_text)
    raise _not_text(bytes_or_text)


@export("compat.as_text", "compat.as_str")
def as_text(bytes_or_text: Any, encoding: str = "utf-8") -> str:
    if isinstance(bytes_or_text, bytes):
        return bytes_or_text.decode(encoding)
    if isinstance(bytes_or_text, str):
        return bytes_or_text
    raise _not_text(bytes_or_text)


@export("compat.as_str_any")
def as_str_any(value: Any, encoding: str = "utf-8") -> str:
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


@export("compat.path_to_str")
def path_to_str(path: Any) -> Any:
    return os.fsdecode(path) if isinstance(path, os.PathLike) else path
