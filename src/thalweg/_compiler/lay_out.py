"""Packs the operands of products that are used again: from call to call, or in a loop."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from thalweg._compiler import winograd
from thalweg._compiler.blocks import AnyStep, Block, Step
from thalweg._compiler.forms import pack, unpack
from thalweg._compiler.preferences import Preferences
from thalweg._compiler.simplify import Simplifier
from thalweg._compiler.steady import is_steady
from thalweg._core.registry import Op, raw
from thalweg._core.sizes import ceil_divide, product
from thalweg._core.tensor import Tensor, constant_value, dims

# A smaller matrix costs next to nothing to pack as it is used.
_MIN_ELEMENTS = 257


class _Packer(Simplifier):
    def __init__(self, device: Preferences, steady: Sequence[Tensor]) -> None:
        super().__init__(device.supports)
        self._panel_width = device.panel_width
        self._steady = set(map(id, steady))

    def append(self, step: AnyStep) -> None:
        super().append(step)
        if is_steady(step, self._steady):
            self._steady.update(map(id, step.outputs))

    def _lasts(self, tensor: Tensor) -> bool:
        return id(tensor) in self._steady or constant_value(tensor) is not None

    def _is_reused(self, tensor: Tensor) -> bool:
        is_invariant = self.homes.get(id(tensor)) is not self.blocks[-1]
        return self._lasts(tensor) or (is_invariant and self.blocks[-1] in self.loop_blocks)

    def emit(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        result = self._product(*inputs, **attrs) if op is raw._Contract else None
        return super().emit(op, inputs, attrs) if result is None else result

    def _product(self, a: Tensor, b: Tensor, **labels: str) -> Tensor | None:
        windows = self.producers.get(id(a))
        if winograd.is_worthwhile(windows, b, labels, is_steady=self._lasts(b)):
            assert windows is not None
            return winograd.convolve(self, windows, b, labels)
        left, right, result = labels["left"], labels["right"], labels["result"]
        size = dict(zip(left + right, dims(a) + dims(b), strict=True))
        last = next((label for label in reversed(result) if size[label] != 1), None)
        if last is None or (last in left and last in right):
            return None
        if last in left:
            a, left, b, right = b, right, a, left
        is_static = all(isinstance(length, int) for length in dims(b))
        if not (is_static and self._is_reused(b)) or product(dims(b)) < _MIN_ELEMENTS:
            return None

        # The result's last labels that only `b` has become one axis of columns.
        tail = "".join(takewhile(lambda x: size[x] == 1 or x not in left, reversed(result)))[::-1]
        columns = [label for label in tail if label not in left]
        batch = [label for label in result if label in right and label not in columns]
        depth = [label for label in left if label not in result]
        count = product(size[label] for label in columns)
        width = self._panel_width(b.dtype, count)
        if ceil_divide(count, width) * width > 2 * count:
            return None
        ordered = raw.Transpose(b, [right.index(label) for label in batch + depth + columns])
        matrix = raw.Reshape(ordered, (*(size[label] for label in batch + depth), count))
        packed = unpack(pack(matrix, axis=len(batch), width=width), axis=len(batch), columns=count)
        right = "".join([*batch, *depth, last])
        merged = "".join(label for label in result if label not in columns) + last
        flat = super().emit(
            raw._Contract, [a, packed], {"left": left, "right": right, "result": merged}
        )
        return raw.Reshape(flat, [size[label] for label in result])


def wants_layout(step: AnyStep) -> bool:
    return isinstance(step, Step) and step.op is raw._Contract


def lay_out(block: Block, device: Preferences, steady: Sequence[Tensor]) -> Block:
    return _Packer(device, steady).rewritten(block)
