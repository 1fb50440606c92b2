"""The schedule for a sort: each task orders one row, by merging ever longer runs."""

from __future__ import annotations

from thalweg._core.kernel import SortKernel
from thalweg._core.symbolic import Size
from thalweg._devices.cpu.llvm_text import Value, Variable
from thalweg._devices.cpu.points import KernelFunction


class MergeSort:
    def __init__(self, code: SortKernel) -> None:
        self.tasks: Size = code.sizes[0].value
        self._length = code.sizes[1].value

    def emit(self, f: KernelFunction) -> None:
        length = f.origin.index(self._length)
        with f.tasks(self.tasks) as row:
            keys, order, spare = (f.offset(buffer, "i64", row * length) for buffer in f.buffers)
            with f.loop(0, length) as at:
                f.write(order, at, at)
            width = Variable(f.constant(1))
            with f.repeat() as stay_if:
                run = width.get()
                stay_if(run < length)
                # Two passes a round bring the result back to where it belongs.
                _merge_runs(f, keys, order, spare, run, length)
                _merge_runs(f, keys, spare, order, run * 2, length)
                width.set(run * 4)


def _merge_runs(
    f: KernelFunction, keys: Value, source: Value, target: Value, run: Value, length: Value
) -> None:
    with f.loop(0, length, run * 2) as start:
        middle = f.intrinsic("smin", start + run, length)
        end = f.intrinsic("smin", middle + run, length)
        left, right = Variable(start), Variable(middle)
        with f.loop(start, end) as at:
            first, second = (
                f.read(source, f.intrinsic("smin", x.get(), end - 1)) for x in (left, right)
            )
            is_smaller = f.compare("ult", f.read(keys, second), f.read(keys, first))
            takes_right = (right.get() < end) & (~(left.get() < middle) | is_smaller)
            f.write(target, at, f.select(takes_right, second, first))
            left.set(left.get() + (~takes_right).convert("zext", "i64"))
            right.set(right.get() + takes_right.convert("zext", "i64"))
