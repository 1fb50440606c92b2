"""A group takes one slice through a chain of kernels, such as a row through a softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thalweg._core import kernel
from thalweg._core.dtypes import DType
from thalweg._core.kernel import SweepKernel, SweepPart
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Size, Symbol, substitute
from thalweg._devices.gpu.arithmetic import memory_type
from thalweg._devices.gpu.c_text import Function, power_of_two
from thalweg._devices.gpu.dialects import Hardware
from thalweg._devices.gpu.nests import Nest, typical
from thalweg._devices.gpu.points import Point, Pointer

_ELEMENTS_PER_THREAD = 16
_FEWEST_THREADS, _MOST_THREADS = 64, 512
# About how many threads take turns at slices that do not fit local memory.
_CROWD = 1 << 18


def _sizes(code: SweepKernel, part: SweepPart, number: Size) -> dict[Symbol, Size]:
    values = (substitute(size, {code.slice: number}) for size in part.sizes)
    return dict(zip(part.kernel.sizes, values, strict=True))


def _function(code: SweepKernel, hardware: Hardware) -> Function:
    def elements(part: SweepPart) -> int:
        axes = [axis for nest in part.kernel.nests for axis in nest]
        return typical(substitute(kernel.volume(axes), _sizes(code, part, 0)))

    threads = power_of_two(max(map(elements, code.parts)) // _ELEMENTS_PER_THREAD)
    return Function(hardware, min(max(threads, _FEWEST_THREADS), _MOST_THREADS))


def _one_slice(f: Function, code: SweepKernel, local: Sequence[Pointer], number: Size) -> None:
    pointers = [*(Pointer(f"b{at}") for at in range(len(code.buffers))), *local]
    for part in code.parts:
        origin = Point(f, [pointers[at] for at in part.buffers], _sizes(code, part, number))
        nest = Nest(part.kernel, origin, f.threads)
        with f.loop(0, nest.groups, unroll=4) as group:
            nest.emit(group)
        f.barrier()


def in_local_memory(code: SweepKernel, hardware: Hardware) -> Function:
    f = _function(code, hardware)
    local = [
        Pointer(f.shared(f"slice{at}", memory_type(dtype), typical(length)), "LOCAL")
        for at, (dtype, length) in enumerate(code.local)
    ]
    _one_slice(f, code, local, f.axis("GROUP", kernel.extent(code.slice)))
    return f


def in_global_memory(
    code: SweepKernel, hardware: Hardware, new_buffer: Callable[[DType, Size], int]
) -> tuple[Function, int]:
    """Also gives the number of groups."""
    f, slices = _function(code, hardware), kernel.extent(code.slice)
    groups = _CROWD // f.threads
    groups = min(groups, slices) if isinstance(slices, int) else groups
    group, local = f.axis("GROUP", groups), []
    for dtype, length in code.local:
        room = ceil_divide(length, 16) * 16
        start = f"b{new_buffer(dtype, room * groups)} + {f.index(group * room)}"
        local.append(Pointer(f.variable(f"GLOBAL {memory_type(dtype)}*", start)))
    with f.loop(group, slices, groups) as number:
        _one_slice(f, code, local, number)
    return f, groups
