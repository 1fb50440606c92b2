"""`tf.strings`."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor


@export("strings.length")
def string_length(input: Any, unit: str = "BYTE", name: Any = None) -> Tensor:
    return raw.StringLength(input, unit=unit)
