"""Runs a program on the threads of another library's OpenMP runtime, in place of the pool's.

Those threads spin for milliseconds after each of the library's ops, so the pool's own would have
to fight them for the processors.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from thalweg._devices.backend import OpenMp
from thalweg._devices.cpu import jit, workers
from thalweg._devices.cpu.llvm_text import Function, module
from thalweg._devices.cpu.target import Target

# Words that the pool's state has to spare: the arguments of `run` but the first, and its result.
_ARGUMENTS, _RESULT = range(68, 75), 75


def _member(target: Target) -> Function:
    """`void member(ptr pool)`: the first thread runs the program, and the others work for it."""
    f = workers.PoolFunction("member", "void", ["ptr"], target)
    thread = f.call("omp_get_thread_num", "i32").convert("zext", "i64")
    with f.when(thread > 0):
        f.call("work", "void", f.pool, thread)
        f.finish()
    arguments = [f.read(f.pool, word) for word in _ARGUMENTS]
    f.write(f.pool, _RESULT, f.call("run", "i64", f.pool, *arguments))
    f.atomic("xchg", workers.DISMISSED, 1)
    f.close()
    return f


@cache
def _loaded(target: Target, run: int, work: int, numbering: int) -> Any:
    imports = {"run": run, "work": work, "omp_get_thread_num": numbering}
    return jit.load(module(_member(target)), target, ["member"], imports)


def run(openmp: OpenMp, threads: int, target: Target, runtime: Any, *arguments: int) -> int:
    """As the `run` of `machine.py`. If fewer threads come, those that do take all the work."""
    state = (ctypes.c_int64 * (workers.QUEUES + threads * workers.QUEUE_WORDS))()
    state[workers.THREADS] = threads
    state[_ARGUMENTS.start : _ARGUMENTS.stop] = [*arguments]
    member = _loaded(target, runtime["run"], runtime["work"], openmp.thread_number)["member"]
    openmp.parallel(member, ctypes.addressof(state), threads, 0)
    return state[_RESULT]
