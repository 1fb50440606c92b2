"""Chooses a kernel's schedule, and writes it out as an LLVM module."""

from __future__ import annotations

from typing import NamedTuple

from thalweg._core.kernel import SortKernel
from thalweg._core.program import PlainKernel
from thalweg._core.symbolic import Size
from thalweg._devices.cpu.llvm_text import module
from thalweg._devices.cpu.loop_nest import LoopNest
from thalweg._devices.cpu.merge_sort import MergeSort
from thalweg._devices.cpu.points import KernelFunction
from thalweg._devices.cpu.product_plan import plan_product
from thalweg._devices.cpu.target import Target
from thalweg._devices.cpu.tiled_product import TiledProduct


class Emitted(NamedTuple):
    source: str
    # The modules of the shared routines that it calls, by name.
    routines: dict[str, str]
    # How many independent pieces the kernel's work comes in.
    tasks: Size


def _schedule(code: PlainKernel, target: Target) -> MergeSort | TiledProduct | LoopNest:
    if isinstance(code, SortKernel):
        return MergeSort(code)
    plan = plan_product(code, target)
    return LoopNest(code, target) if plan is None else TiledProduct(plan)


def write_body(function: KernelFunction, code: PlainKernel) -> Size:
    """Returns the number of tasks."""
    schedule = _schedule(code, function.target)
    schedule.emit(function)
    function.end()
    return schedule.tasks


def emit(code: PlainKernel, target: Target) -> Emitted:
    function = KernelFunction(code, target)
    tasks = write_body(function, code)
    routines = {name: module(routine) for name, routine in function.routines.items()}
    return Emitted(module(function), routines, tasks)
