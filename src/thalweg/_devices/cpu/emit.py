"""Chooses a kernel's schedule, and writes it out as an LLVM module."""

from __future__ import annotations

from typing import NamedTuple

from thalweg._core.kernel import SortKernel
from thalweg._core.program import AnyKernel
from thalweg._core.symbolic import Size
from thalweg._devices.cpu.llvm_text import module
from thalweg._devices.cpu.loop_nest import LoopNest
from thalweg._devices.cpu.merge_sort import MergeSort
from thalweg._devices.cpu.points import KernelFunction
from thalweg._devices.cpu.target import Target
from thalweg._devices.cpu.tiled_product import plan_product


class Emitted(NamedTuple):
    source: str
    # How many independent pieces the kernel's work comes in.
    tasks: Size


def emit(code: AnyKernel, target: Target) -> Emitted:
    schedule = (
        MergeSort(code)
        if isinstance(code, SortKernel)
        else plan_product(code, target) or LoopNest(code, target)
    )
    function = KernelFunction(code)
    schedule.emit(function)
    function.end()
    return Emitted(module(function), schedule.tasks)
