"""The native loop that runs a whole program in one call.

It is generated once and reads programs as data, so a new program compiles only its new kernels.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from thalweg._devices.backend import Outcome
from thalweg._devices.cpu import workers
from thalweg._devices.cpu.llvm_text import Function, Value, Variable, module
from thalweg._devices.cpu.points import KERNEL_PARAMETERS
from thalweg._devices.cpu.target import Target
from thalweg._devices.cpu.workers import PoolFunction, flushing_subnormals, launch

# The words of a command. Its arguments are pairs of a region and an offset.
KIND, ADDRESS, TASKS, WORK, ARGUMENTS, ARGUMENT_COUNT = range(6)
COMMAND_WORDS = 6
LAUNCH, JUMP = range(2)
# The regions before the caller's own: 0, the table of regions, and two that a sweep fills in.
NOTHING, TABLE, SLICE, SCRATCH, FIRST_REGION = range(5)
# A log is its length in words, then a command's number and two words of time for each event.
LOG_WORDS = 1 + 3 * 4096
COPY_PIECE = 1 << 14

_PARALLEL_WORK = 60_000
# Some tens of milliseconds of work, after which a loop lets Python look for Ctrl-C.
_WORK_BETWEEN_PAUSES = 2_000_000_000
_LAUNCH_WORK = 1000
# NumPy's binary interface keeps an array's address just after the header of any object.
_ARRAY_DATA = object.__basicsize__


def _fill_arguments(
    f: Function, words: Value, command: Value, arguments: Value, start_of: Callable[[Value], Value]
) -> None:
    pairs = f.offset(words, "i64", f.read(command, ARGUMENTS))
    with f.loop(0, f.read(command, ARGUMENT_COUNT)) as slot:
        f.write(arguments, slot, start_of(f.read(pairs, slot * 2)) + f.read(pairs, slot * 2 + 1))


def _runner(target: Target) -> Function:
    """`run(pool, words, count, arrays, array_count, start, most_arguments, log)`.

    It gives four times the command at which it stopped, plus the outcome. `log` may be 0.
    """
    kinds = ["ptr", "ptr", "i64", "ptr", "i64", "i64", "i64", "ptr"]
    f = PoolFunction("run", "i64", kinds, target)
    _, words, count, arrays, array_count, start, most_arguments, log = f.arguments
    arguments = f.assign(f"alloca i64, {most_arguments}", "ptr")
    regions = f.assign(f"alloca i64, {array_count + FIRST_REGION}", "ptr")
    f.write(regions, NOTHING, 0)
    f.write(regions, TABLE, regions)
    with f.loop(0, array_count) as number:
        data = f.offset(f.read(arrays, number, "ptr"), "i8", _ARRAY_DATA)
        f.write(regions, number + FIRST_REGION, f.load(data, "i64"))
    at, outcome, work = Variable(start), Variable(f.constant(Outcome.DONE)), Variable(f.constant(0))
    with flushing_subnormals(f, target), f.repeat() as stay_if:
        here = at.get()
        with f.when(log.convert("ptrtoint", "i64") > 0):
            is_full = _note_time(f, log, here)
            with f.when(is_full & (here < count) & outcome.get().equals(Outcome.DONE)):
                outcome.set(Outcome.PAUSED)
        stay_if((here < count) & outcome.get().equals(Outcome.DONE))
        command = f.offset(words, "i64", here * COMMAND_WORDS)
        _fill_arguments(f, words, command, arguments, lambda region: f.read(regions, region))
        work.set(work.get() + f.read(command, WORK) + _LAUNCH_WORK)
        is_launch = f.read(command, KIND).equals(LAUNCH)
        with f.when(is_launch):
            kernel, tasks = f.read(command, ADDRESS, "ptr"), f.read(command, TASKS)
            is_large = f.read(command, WORK) > _PARALLEL_WORK
            has_failed = f.launch_anywhere(kernel, arguments, tasks, is_large) > 0
            at.set(f.select(has_failed, here, here + 1))
            outcome.set(f.select(has_failed, Outcome.FAILED, Outcome.DONE))
        with f.when(~is_launch):
            is_conditional = f.read(command, ARGUMENT_COUNT) > 0
            flag = f.load(f.read(arguments, 0, "ptr"), "i8", mask=is_conditional)
            at.set(f.select(flag.equals(0), f.read(command, ADDRESS), here + 1))
            with f.when((at.get() < here) & (work.get() > _WORK_BETWEEN_PAUSES)):
                outcome.set(Outcome.PAUSED)
    f.close(at.get() * 4 + outcome.get())
    return f


def _note_time(f: Function, log: Value, command: Value) -> Value:
    """Returns whether the log is now full."""
    length = f.read(log, 0)
    f.write(log, length, command)
    clock = f.constant(time.CLOCK_MONOTONIC, "i32")
    f.call("clock_gettime", "i32", clock, f.offset(log, "i64", length + 1))
    f.write(log, 0, length + 3)
    return (length + 3).equals(LOG_WORDS)


def _sweep() -> Function:
    """A kernel whose tasks are slices. For each, it runs some launches on this thread alone."""
    f = Function("sweep", "i32", KERNEL_PARAMETERS)
    table, first, last, worker = f.arguments
    words, regions = f.read(table, 0, "ptr"), f.read(table, 1, "ptr")
    count, most_arguments, scratch, scratch_size = (f.read(table, at) for at in range(2, 6))
    arguments = f.assign(f"alloca i64, {most_arguments}", "ptr")
    failed = Variable(f.constant(0))
    with f.loop(first, last) as number, f.loop(0, count) as at:

        def start_of(region: Value) -> Value:
            start = f.select(region.equals(SLICE), number, f.read(regions, region))
            return f.select(region.equals(SCRATCH), scratch + worker * scratch_size, start)

        command = f.offset(words, "i64", at * COMMAND_WORDS)
        _fill_arguments(f, words, command, arguments, start_of)
        kernel = f.read(command, ADDRESS, "ptr")
        failed.set(failed.get() | launch(kernel, arguments, 0, f.read(command, TASKS), worker))
    f.close(failed.get().convert("trunc", "i32"))
    return f


def _copy(target: Target) -> Function:
    """A kernel whose tasks are pieces of a copy to aligned memory, too large to stay in cache."""
    f = Function("copy", "i32", KERNEL_PARAMETERS)
    table, first, last, _ = f.arguments
    source, destination = f.read(table, 0, "ptr"), f.read(table, 1, "ptr")
    with f.loop(first * COPY_PIECE, last * COPY_PIECE, target.vector_bytes) as at:
        values = f.load(f.offset(source, "i8", at), "i32", target.vector_bytes // 4)
        place = f.offset(destination, "i8", at)
        f.do(f"store {values}, {place}, align {target.vector_bytes}, !nontemporal !{{i32 1}}")
    f.do("fence seq_cst")
    f.close(f.constant(0, "i32"))
    return f


def source(target: Target) -> str:
    return module(_runner(target), _sweep(), _copy(target), workers.worker(target))
