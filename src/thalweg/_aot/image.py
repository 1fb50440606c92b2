"""Gives the weights, and the variables of the state, their places in memory."""

from __future__ import annotations

import numpy as np

from thalweg._aot.plan import Plan
from thalweg._core.program import Buffer
from thalweg._core.tensor import Array
from thalweg._devices.backend import bytes_of
from thalweg._devices.cpu.points import LINE_BYTES

# The state's size is a multiple of this, so that every C compiler gives its struct one size.
STATE_UNIT = 8


def rounded_up(size: int, unit: int = LINE_BYTES) -> int:
    return size + -size % unit


class Image:
    """The library's constant data: the first value of the state, and then the weights."""

    def __init__(self, plan: Plan) -> None:
        # With the widest elements first, a C struct has no gaps.
        self.state = sorted(plan.state, key=lambda variable: -variable.buffer.dtype.size)
        self.offsets: dict[Buffer, int] = {}
        self._arrays: dict[Buffer, Array] = {}
        self.size = 0
        for variable in self.state:
            self._append(variable.buffer, variable.initial)
        self.state_bytes = self.size = rounded_up(self.size, STATE_UNIT)
        for buffer, array in plan.weights.items():
            self.size = rounded_up(self.size)
            self._append(buffer, array)

    def _append(self, buffer: Buffer, array: Array) -> None:
        self.offsets[buffer], self._arrays[buffer] = self.size, array
        self.size += array.nbytes

    def copy_to(self, memory: memoryview) -> None:
        for buffer, array in self._arrays.items():
            start = self.offsets[buffer]
            memory[start : start + array.nbytes] = bytes_of(np.ascontiguousarray(array)).data
