"""String ops. Movement, comparison and `+` come from the general ops."""

from __future__ import annotations

import numpy as np

from thalweg._core import dtypes
from thalweg._core.errors import invalid
from thalweg._core.registry import host
from thalweg._core.tensor import EagerTensor, Tensor, dims


@host("StringLength", types={dtypes.string}, returns=dtypes.int32)
def string_length(input: EagerTensor, *, unit: str = "BYTE") -> Tensor:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise invalid(f"`unit` must be BYTE or UTF8_CHAR, but is {unit!r}.")

    def length(text: bytes) -> int:
        return len(text) if unit == "BYTE" else sum(byte & 0xC0 != 0x80 for byte in text)

    lengths = np.array([length(text) for text in input._value.flat], np.int32)
    return EagerTensor(lengths.reshape(dims(input)), dtypes.int32)


string_length.shape(lambda input, unit: dims(input))
