"""The native loop that runs a whole program in one call, and the one that workers wait in.

It is generated once and reads programs as data, so a new program compiles only its new kernels.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._devices.cpu.llvm_text import Function, Value, Variable, module
from thalweg._devices.cpu.target import Target
from thalweg._devices.interface import Outcome

# The words of a command. Its arguments are pairs of a region and an offset; region 0 is address 0.
KIND, ADDRESS, TASKS, WORK, ARGUMENTS, ARGUMENT_COUNT = range(6)
COMMAND_WORDS = 6
LAUNCH, JUMP = range(2)

# The words of the pool's state. Those that threads fight over have a cache line each.
TICKETS, FINISHED, SLEEPERS, IN_USE = 0, 16, 32, 48
JOB_KERNEL, JOB_ARGUMENTS, JOB_TASKS, JOB_SHARES, JOB_FAILED = range(64, 69)
THREADS, WAKE_READER, WAKE_WRITER = range(80, 83)
POOL_WORDS = 96
MAX_THREADS = 1024

_PARALLEL_WORK = 60_000
_SHARES_PER_THREAD = 4
# Some tens of milliseconds of work, after which a loop lets Python look for Ctrl-C.
_WORK_BETWEEN_PAUSES = 400_000_000
_LAUNCH_WORK = 200
# A fraction of a millisecond of waiting, after which a worker sleeps.
_SPINS = 10_000
_FLUSH_TO_ZERO = 0x8000


class _Runtime(Function):
    def __init__(self, name: str, returns: str, parameters: list[str], target: Target) -> None:
        super().__init__(name, returns, parameters)
        self.target = target
        self.pool = self.arguments[0]

    def atomic(self, operation: str, word: int, value: Any) -> Value:
        """Changes a word of the pool's state, and gives its old value."""
        address, (value,) = self.offset(self.pool, "i64", word), self.matched(value)
        return self.assign(f"atomicrmw {operation} {address}, {value} seq_cst", "i64")

    def peek(self, word: int) -> Value:
        address = self.offset(self.pool, "i64", word)
        return self.assign(f"load atomic i64, {address} seq_cst, align 8", "i64")

    def pause(self) -> None:
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause", "void")
        else:
            self.call("llvm.aarch64.hint", "void", self.constant(1, "i32"))

    def launch(self, kernel: Value, arguments: Value, first: Any, last: Any) -> Value:
        span = ", ".join(map(str, self.matched(first, last)))
        return self.assign(f"call i32 {kernel.text}({arguments}, {span})", "i32").convert(
            "zext", "i64"
        )

    def descriptor(self, word: int) -> Value:
        return self.read(self.pool, word).convert("trunc", "i32")

    @contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """As in TensorFlow: on some processors a subnormal result costs a hundred cycles."""
        if not self.target.is_x86:
            yield
            return
        saved, changed = self.allocate("i32", 1), self.allocate("i32", 1)
        self.call("llvm.x86.sse.stmxcsr", "void", saved)
        self.store(changed, self.load(saved, "i32") | _FLUSH_TO_ZERO)
        self.call("llvm.x86.sse.ldmxcsr", "void", changed)
        yield
        self.call("llvm.x86.sse.ldmxcsr", "void", saved)

    def take_shares(self) -> None:
        """Runs shares of the posted job until none is left.

        A job's description is read only after a ticket is won, when it cannot change.
        """
        with self.repeat() as stay_if:
            left = self.peek(TICKETS)
            stay_if(left > 0)
            tickets = self.offset(self.pool, "i64", TICKETS)
            swap = self.assign(
                f"cmpxchg {tickets}, {left}, {left - 1} seq_cst seq_cst", "{i64, i1}"
            )
            with self.when(self.assign(f"extractvalue {swap}, 1", "i1")):
                tasks, shares = self.read(self.pool, JOB_TASKS), self.read(self.pool, JOB_SHARES)
                share = shares - left
                kernel, arguments = (
                    self.read(self.pool, at, "ptr") for at in (JOB_KERNEL, JOB_ARGUMENTS)
                )
                failed = self.launch(
                    kernel, arguments, tasks * share // shares, tasks * (share + 1) // shares
                )
                with self.when(failed > 0):
                    self.atomic("or", JOB_FAILED, failed)
                self.atomic("add", FINISHED, 1)

    def launch_on_pool(self, kernel: Value, arguments: Value, tasks: Value) -> Value:
        shares = self.intrinsic("smin", tasks, self.read(self.pool, THREADS) * _SHARES_PER_THREAD)
        job = {JOB_KERNEL: kernel, JOB_ARGUMENTS: arguments, JOB_TASKS: tasks, JOB_SHARES: shares}
        for word, value in (job | {JOB_FAILED: 0, FINISHED: 0}).items():
            self.write(self.pool, word, value)
        self.atomic("xchg", TICKETS, shares)
        with self.when(self.peek(SLEEPERS) > 0):
            # One byte, of any value, wakes one worker.
            tokens = self.allocate("i8", MAX_THREADS)
            count = self.intrinsic("smin", self.atomic("xchg", SLEEPERS, 0), MAX_THREADS)
            self.call("write", "i64", self.descriptor(WAKE_WRITER), tokens, count)
        self.take_shares()
        spins = Variable(self.constant(0))
        with self.repeat() as stay_if:
            stay_if(self.peek(FINISHED) < shares)
            self.pause()
            spins.set(spins.get() + 1)
            with self.when(spins.get() > _SPINS):
                self.call("sched_yield", "i32")
        return self.peek(JOB_FAILED)


def _worker(target: Target) -> Function:
    """`void work(ptr pool)`: never returns."""
    f = _Runtime("work", "void", ["ptr"], target)
    spins = Variable(f.constant(0))
    with f.flushing_subnormals(), f.repeat():
        with f.when(f.peek(TICKETS) > 0):
            f.take_shares()
            spins.set(0)
        f.pause()
        spins.set(spins.get() + 1)
        with f.when(spins.get() > _SPINS):
            # A job posted just now is missed, which is safe: its caller runs what nobody takes.
            f.atomic("add", SLEEPERS, 1)
            f.call("read", "i64", f.descriptor(WAKE_READER), f.allocate("i8", 1), f.constant(1))
            spins.set(0)
    f.close()
    return f


def _runner(target: Target) -> Function:
    """`i64 run(ptr pool, ptr words, i64 count, ptr regions, i64 start, i64 most_arguments)`.

    It gives four times the command at which it stopped, plus the outcome.
    """
    f = _Runtime("run", "i64", ["ptr", "ptr", "i64", "ptr", "i64", "i64"], target)
    _, words, count, regions, start, most_arguments = f.arguments
    arguments = f.assign(f"alloca i64, {most_arguments}", "ptr")
    at, outcome, work = Variable(start), Variable(f.constant(Outcome.DONE)), Variable(f.constant(0))
    with f.flushing_subnormals(), f.repeat() as stay_if:
        stay_if((at.get() < count) & outcome.get().equals(Outcome.DONE))
        here = at.get()
        command = f.offset(words, "i64", here * COMMAND_WORDS)
        pairs, pair_count = (
            f.offset(words, "i64", f.read(command, ARGUMENTS)),
            f.read(command, ARGUMENT_COUNT),
        )
        with f.loop(0, pair_count) as slot:
            f.write(
                arguments,
                slot,
                f.read(regions, f.read(pairs, slot * 2)) + f.read(pairs, slot * 2 + 1),
            )
        work.set(work.get() + f.read(command, WORK) + _LAUNCH_WORK)
        is_launch = f.read(command, KIND).equals(LAUNCH)
        with f.when(is_launch):
            has_failed = _launch(f, command, arguments) > 0
            at.set(f.select(has_failed, here, here + 1))
            outcome.set(f.select(has_failed, Outcome.FAILED, Outcome.DONE))
        with f.when(~is_launch):
            flag = f.load(f.read(arguments, 0, "ptr"), "i8", mask=pair_count > 0)
            at.set(f.select(flag.equals(0), f.read(command, ADDRESS), here + 1))
            with f.when((at.get() < here) & (work.get() > _WORK_BETWEEN_PAUSES)):
                outcome.set(Outcome.PAUSED)
    f.close(at.get() * 4 + outcome.get())
    return f


def _launch(f: _Runtime, command: Value, arguments: Value) -> Value:
    """A second caller does not wait for the pool, but runs its kernel alone."""
    kernel, tasks = f.read(command, ADDRESS, "ptr"), f.read(command, TASKS)
    failed, has_pool = Variable(f.constant(0)), Variable(f.constant(False, "i1"))
    with f.when(
        (f.read(command, WORK) > _PARALLEL_WORK) & (tasks > 1) & (f.read(f.pool, THREADS) > 1)
    ):
        has_pool.set(f.atomic("xchg", IN_USE, 1).equals(0))
    with f.when(has_pool.get()):
        failed.set(f.launch_on_pool(kernel, arguments, tasks))
        f.atomic("xchg", IN_USE, 0)
    with f.when(~has_pool.get()):
        failed.set(f.launch(kernel, arguments, 0, tasks))
    return failed.get()


def source(target: Target) -> str:
    return module(_runner(target), _worker(target))
