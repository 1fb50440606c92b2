"""Gives a device with thousands of threads more to do at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._compiler.blocks import Block, Step, all_steps
from thalweg._compiler.preferences import Preferences
from thalweg._compiler.simplify import Simplifier
from thalweg._core import kernel
from thalweg._core.convert import convert
from thalweg._core.registry import OPS, Op, raw
from thalweg._core.sizes import Dim, ceil_divide, example, product
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.slicing import part

_CHUNK = 32
_LONG_SCAN = 8 * _CHUNK
# This many independent scans keep the threads busy as they are.
_MANY_SCANS = 1 << 15


def _is_long_scan(op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> bool:
    if op is not raw._Scan or attrs["combine"] not in OPS:
        return False
    length = example(dims(inputs[0])[attrs["axis"]])
    return length > _LONG_SCAN and example(product(dims(inputs[0]))) < _MANY_SCANS * length


def _scan_in_chunks(x: Tensor, *, axis: int, combine: str) -> Tensor:
    """Each chunk is scanned alone, and then combined with the total of all those before it."""
    before, length, after = dims(x)[:axis], dims(x)[axis], dims(x)[axis + 1 :]
    count = ceil_divide(length, _CHUNK)
    # Adding -0 changes nothing, not even a zero's sign.
    is_float_sum = combine == "AddV2" and x.dtype.is_floating
    nothing = convert(-0.0 if is_float_sum else kernel.identity(combine, x.dtype), x.dtype)

    def padded(values: Tensor, start: int, size: Dim) -> Tensor:
        starts = tuple(start * (each == axis) for each in range(rank(values)))
        sizes = (*before, size, *dims(values)[axis + 1 :])
        return raw._Pad(values, nothing, starts=starts, steps=(1,) * len(sizes), sizes=sizes)

    chunks = raw.Reshape(padded(x, 0, count * _CHUNK), (*before, count, _CHUNK, *after))
    within = raw._Scan(chunks, axis=axis + 1, combine=combine)
    totals = padded(part(within, axis + 1, _CHUNK - 1, 1), 1, count)
    whole = OPS[combine](raw._Scan(totals, axis=axis, combine=combine), within)
    return part(raw.Reshape(whole, (*before, count * _CHUNK, *after)), axis, 0, length)


class _Widener(Simplifier):
    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        if _is_long_scan(op, inputs, attrs):
            return _scan_in_chunks(*inputs, **attrs)
        return super().emit(op, inputs, attrs)


def widen(block: Block, device: Preferences) -> Block:
    steps = (step for step in all_steps(block) if isinstance(step, Step))
    if not any(_is_long_scan(step.op, step.inputs, step.attrs) for step in steps):
        return block
    return _Widener(device.supports).rewritten(block)
