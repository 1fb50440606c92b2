"""The native side of the thread pool.

A job's tasks are cut into shares, and each thread has a queue of neighbouring ones. A thread thus
meets the same data from one kernel to the next. It takes from other queues once its own is empty.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from thalweg._devices.cpu.llvm_text import Function, Value, Variable
from thalweg._devices.cpu.target import Target

# The words of the pool's state. Those that threads fight over are a cache line or two apart.
FINISHED, SLEEPERS, IN_USE = 0, 16, 32
JOB_KERNEL, JOB_ARGUMENTS, JOB_TASKS, JOB_SHARES, JOB_FAILED = range(48, 53)
THREADS, WAKE_READER, WAKE_WRITER, DISMISSED = range(64, 68)
# For each thread, how many shares are left in its queue.
QUEUES, QUEUE_WORDS = 80, 16
MAX_THREADS = 1024

_SHARES_PER_THREAD = 8
# A waiting thread spins for some microseconds. Then it gives way to any other thread that could
# run, for a millisecond or two, which bridges the Python between two steps. Then it sleeps.
_SPINS = 2000
_YIELDS = 4000
_FLUSH_TO_ZERO = 0x8000


def launch(kernel: Value, arguments: Value, first: Any, last: Any, thread: Any) -> Value:
    f = kernel.function
    numbers = ", ".join(map(str, f.matched(first, last, thread)))
    return f.assign(f"call i32 {kernel.text}({arguments}, {numbers})", "i32").convert("zext", "i64")


@contextmanager
def flushing_subnormals(f: Function, target: Target) -> Iterator[None]:
    """As in TensorFlow: on some processors a subnormal result costs a hundred cycles."""
    if not target.is_x86:
        yield
        return
    saved, changed = f.allocate("i32", 1), f.allocate("i32", 1)
    f.call("llvm.x86.sse.stmxcsr", "void", saved)
    f.store(changed, f.load(saved, "i32") | _FLUSH_TO_ZERO)
    f.call("llvm.x86.sse.ldmxcsr", "void", changed)
    yield
    f.call("llvm.x86.sse.ldmxcsr", "void", saved)


class PoolFunction(Function):
    """A function whose first argument is the pool's state."""

    def __init__(self, name: str, returns: str, parameters: list[str], target: Target) -> None:
        super().__init__(name, returns, parameters)
        self.target = target
        self.pool = self.arguments[0]
        self.threads = self.read(self.pool, THREADS)

    def atomic(self, operation: str, word: Any, value: Any) -> Value:
        """Changes a word of the pool's state, and gives its old value."""
        address, (value,) = self.offset(self.pool, "i64", word), self.matched(value)
        return self.assign(f"atomicrmw {operation} {address}, {value} seq_cst", "i64")

    def peek(self, word: Any) -> Value:
        address = self.offset(self.pool, "i64", word)
        return self.assign(f"load atomic i64, {address} seq_cst, align 8", "i64")

    def wait_a_little(self, waits: Variable) -> None:
        waits.set(waits.get() + 1)
        with self.when(waits.get() > _SPINS):
            self.call("sched_yield", "i32")
        if self.target.is_x86:
            self.call("llvm.x86.sse2.pause", "void")
        else:
            self.call("llvm.aarch64.hint", "void", self.constant(1, "i32"))

    def descriptor(self, word: int) -> Value:
        return self.read(self.pool, word).convert("trunc", "i32")

    def take_shares(self, thread: Value) -> None:
        """Runs shares of the posted job until none is left.

        A job's description is read only after a share is won, when it cannot change.
        """
        with self.loop(thread, thread + self.threads) as turn, self.repeat() as stay_if:
            owner = turn % self.threads
            word = owner * QUEUE_WORDS + QUEUES
            left = self.peek(word)
            stay_if(left > 0)
            queue = self.offset(self.pool, "i64", word)
            swap = self.assign(f"cmpxchg {queue}, {left}, {left - 1} seq_cst seq_cst", "{i64, i1}")
            with self.when(self.assign(f"extractvalue {swap}, 1", "i1")):
                tasks, shares = self.read(self.pool, JOB_TASKS), self.read(self.pool, JOB_SHARES)
                share = (owner + 1) * shares // self.threads - left
                kernel = self.read(self.pool, JOB_KERNEL, "ptr")
                arguments = self.read(self.pool, JOB_ARGUMENTS, "ptr")
                first, last = tasks * share // shares, tasks * (share + 1) // shares
                failed = launch(kernel, arguments, first, last, thread)
                with self.when(failed > 0):
                    self.atomic("or", JOB_FAILED, failed)
                self.atomic("add", FINISHED, 1)

    def _launch_on_pool(self, kernel: Value, arguments: Value, tasks: Value) -> Value:
        shares = self.intrinsic("smin", tasks, self.threads * _SHARES_PER_THREAD)
        job = {JOB_KERNEL: kernel, JOB_ARGUMENTS: arguments, JOB_TASKS: tasks, JOB_SHARES: shares}
        for word, value in (job | {JOB_FAILED: 0, FINISHED: 0}).items():
            self.write(self.pool, word, value)
        with self.loop(0, self.threads) as owner:
            count = (owner + 1) * shares // self.threads - owner * shares // self.threads
            self.atomic("xchg", owner * QUEUE_WORDS + QUEUES, count)
        with self.when(self.peek(SLEEPERS) > 0):
            # One byte, of any value, wakes one worker.
            tokens = self.allocate("i8", MAX_THREADS)
            count = self.intrinsic("smin", self.atomic("xchg", SLEEPERS, 0), MAX_THREADS)
            self.call("write", "i64", self.descriptor(WAKE_WRITER), tokens, count)
        self.take_shares(self.constant(0))
        waits = Variable(self.constant(0))
        with self.repeat() as stay_if:
            stay_if(self.peek(FINISHED) < shares)
            self.wait_a_little(waits)
        return self.peek(JOB_FAILED)

    def launch_anywhere(
        self, kernel: Value, arguments: Value, tasks: Value, is_large: Value
    ) -> Value:
        """A second caller does not wait for the pool, but runs its kernel alone."""
        failed, has_pool = Variable(self.constant(0)), Variable(self.constant(False, "i1"))
        with self.when(is_large & (tasks > 1) & (self.threads > 1)):
            has_pool.set(self.atomic("xchg", IN_USE, 1).equals(0))
        with self.when(has_pool.get()):
            failed.set(self._launch_on_pool(kernel, arguments, tasks))
            self.atomic("xchg", IN_USE, 0)
        with self.when(~has_pool.get()):
            failed.set(launch(kernel, arguments, 0, tasks, 0))
        return failed.get()


def worker(target: Target) -> Function:
    """`void work(ptr pool, i64 thread)`: returns only if the thread is borrowed, and dismissed."""
    f = PoolFunction("work", "void", ["ptr", "i64"], target)
    thread, waits = f.arguments[1], Variable(f.constant(0))
    with flushing_subnormals(f, target), f.repeat() as stay_if:
        stay_if(f.peek(DISMISSED) < 1)
        with f.when(f.peek(thread * QUEUE_WORDS + QUEUES) > 0):
            f.take_shares(thread)
            waits.set(0)
        f.wait_a_little(waits)
        can_sleep = f.read(f.pool, WAKE_WRITER) > 0
        with f.when(can_sleep & (waits.get() > _SPINS + _YIELDS)):
            # A job posted just now is missed, which is safe: its caller runs what nobody takes.
            f.atomic("add", SLEEPERS, 1)
            f.call("read", "i64", f.descriptor(WAKE_READER), f.allocate("i8", 1), f.constant(1))
            waits.set(0)
    f.close()
    return f
