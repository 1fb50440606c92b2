"""Evaluates a kernel's expressions at one point of its loops, or at a vector of points."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from thalweg._core import kernel
from thalweg._core.kernel import Expr, Kernel, Load
from thalweg._core.program import PlainKernel
from thalweg._core.symbolic import Quotient, Size, Symbol, bounds, stride, symbols, terms
from thalweg._devices.cpu import arithmetic
from thalweg._devices.cpu.llvm_text import Function, Value, Variable
from thalweg._devices.cpu.target import Target

LINE_BYTES = 64
KERNEL_PARAMETERS = ("ptr", "i64", "i64", "i64")
ALL_TASKS = 2**60


class KernelFunction(Function):
    """`i32 kernel(arguments, first, last, thread)`: runs some tasks, and says if it failed.

    The arguments are the buffers' addresses, then the sizes. Each has 8 bytes, on any target.
    """

    def __init__(self, code: PlainKernel, target: Target, name: str = "kernel") -> None:
        super().__init__(name, "i32", KERNEL_PARAMETERS)
        self.target = target
        table, self._first, self._last, _ = self.arguments
        self.buffers = [self.address_at(at) for at in range(len(code.buffers))]
        sizes = {
            size: self.read(table, at) for at, size in enumerate(code.sizes, len(code.buffers))
        }
        self.origin = Point(self, sizes)
        self.has_failed = Variable(self.constant(False, "i1"))
        self.routines: dict[str, Function] = {}
        self._unknown_false = self._unknown(False) if target.vector_bytes >= 32 else None

    def _unknown(self, flag: bool) -> Value:
        cell = self.allocate("i1", 1)
        self.store(cell, self.constant(flag, "i1"))
        return self.assign(f"load volatile i1, {cell}", "i1")

    def hidden(self, mask: Value) -> Value:
        """The same mask, of which LLVM knows no lane. With AVX, LLVM 22 misuses what it knows."""
        return mask if self._unknown_false is None else mask ^ self._unknown_false

    def address_at(self, slot: int) -> Value:
        return self.load(self.offset(self.arguments[0], "i64", slot), "ptr")

    def tasks(self, count: Size) -> AbstractContextManager[Value]:
        """A loop over this call's tasks. A caller that wants them all need not know their count."""
        return self.loop(self._first, self.intrinsic("smin", self._last, self.origin.index(count)))

    def store(self, address: Value, value: Value, mask: Value | None = None) -> None:
        """With AVX-512, LLVM forgets to narrow an integer if it sees that one lane is stored."""
        is_narrow = value.lanes > 0 and value.scalar in ("i8", "i16", "i32")
        if mask is not None and is_narrow and self.target.vector_bytes == 64:
            mask = self.hidden(mask)
        super().store(address, value, mask)

    def call_routine(self, routine: Function, *arguments: Value) -> None:
        self.routines[routine.name] = routine
        self.call(routine.name, "void", *arguments)

    def end(self) -> None:
        self.close(self.has_failed.get().convert("zext", "i32"))


class Point:
    """Values for symbols. With `lanes`, it stands for that many steps along `axis` at once."""

    def __init__(
        self,
        function: KernelFunction,
        indices: Mapping[Symbol, Value],
        axis: Symbol | None = None,
        lanes: int = 0,
        mask: Value | None = None,
    ) -> None:
        self.function = function
        self.indices = indices
        self.axis = axis
        self.lanes = lanes
        self.mask = mask
        self.values: dict[Expr, Value] = {}
        self._ahead: dict[Expr, Value] = {}

    def at(self, indices: Mapping[Symbol, Any]) -> Point:
        bound = {axis: self.function.matched(index)[0] for axis, index in indices.items()}
        moved = Point(self.function, {**self.indices, **bound}, self.axis, self.lanes, self.mask)
        moved.values, moved._ahead = dict(self._ahead), self._ahead
        return moved

    def vector(self, axis: Symbol, start: Value, lanes: int, mask: Value | None = None) -> Point:
        return Point(self.function, {**self.indices, axis: start}, axis, lanes, mask)

    def compute_ahead(self, code: Kernel, axes: Sequence[Symbol]) -> None:
        """Computes now what is the same for all values of `axes`, for the points `at` those."""
        for expr in code.expressions:
            used = {symbol for index in kernel.indices_of(expr) for symbol in symbols(index)}
            is_ready = all(child in self._ahead for child in kernel.children(expr))
            if is_ready and used.isdisjoint(axes) and not isinstance(expr, kernel.Reduce):
                self._ahead[expr] = self[expr]

    def assume(self, tests: Sequence[Expr]) -> None:
        """Takes these conditions to be true here, and so forgets the others computed ahead."""
        self.values = {x: value for x, value in self.values.items() if not x.dtype.is_bool}
        self.values |= dict.fromkeys(tests, self.function.constant(True, "i1"))

    def prefetch(self, access: Load, further: Size) -> None:
        f, scalar = self.function, arithmetic.memory_type(access.dtype)
        f.prefetch(f.offset(f.buffers[access.buffer], scalar, self.index(access.index + further)))

    def unflattened(self, axes: Sequence[Symbol], position: Value) -> Point:
        """The point at `position` in row-major order over `axes`."""
        indices = {}
        for axis in reversed(axes[1:]):
            extent = self.extent(axis)
            indices[axis], position = position % extent, position // extent
        return self.at(indices | dict.fromkeys(axes[:1], position))

    def extent(self, axis: Symbol) -> Value:
        return self.index(kernel.extent(axis))

    @contextmanager
    def loops(self, axes: Sequence[Symbol]) -> Iterator[Point]:
        with ExitStack() as stack:
            yield self.at(
                {a: stack.enter_context(self.function.loop(0, self.extent(a))) for a in axes}
            )

    def vectors(self, axis: Symbol, lanes: int, start: Any, stop: Any) -> Iterator[Point]:
        """Yields once inside a loop over whole vectors, and once for a masked remainder.

        `start` is a multiple of `lanes`, and `stop` is one too unless it is the axis's end.
        """
        f, extent = self.function, kernel.extent(axis)
        start, stop = f.matched(start, stop)
        end_of_whole = stop & -lanes
        if not isinstance(extent, int) or extent >= lanes:
            with f.loop(start, end_of_whole, lanes) as index:
                yield self.vector(axis, index, lanes)
        if extent % lanes != 0:
            with f.when(end_of_whole < stop):
                count = self.index(extent % lanes).convert("trunc", "i32")
                mask = f.vector(range(lanes), "i32") < count
                yield self.vector(axis, end_of_whole, lanes, mask)

    def index(self, size: Size, *, every_lane: bool = False) -> Value:
        """The index at the first lane, or a vector with its value at each."""
        f = self.function
        total = None
        for term, coefficient in terms(size).items():
            product = f.constant(coefficient)
            for atom in term:
                product = f.binary("mul nsw", product, self._atom(atom, every_lane))
            total = product if total is None else f.binary("add nsw", total, product)
        assert total is not None
        return total

    def _atom(self, atom: Any, every_lane: bool) -> Value:
        f = self.function
        if not isinstance(atom, Quotient):
            is_vector = every_lane and atom == self.axis
            return (
                self.indices[atom] + f.vector(range(self.lanes), "i64")
                if is_vector
                else self.indices[atom]
            )
        numerator = self.index(atom.numerator, every_lane=every_lane)
        denominator = self.index(atom.denominator)
        if bounds(atom.numerator)[0] >= 0:
            return numerator // denominator
        # Flipping the bits of a negative number, before and after, rounds its quotient down.
        sign = numerator >> 63
        return ((numerator ^ sign) // denominator) ^ sign

    def __getitem__(self, expr: Expr) -> Value:
        if expr not in self.values:
            self.values[expr] = self._compute(expr)
        return self.values[expr]

    def _compute(self, expr: Expr) -> Value:
        f = self.function
        match expr:
            case kernel.Constant(value=value):
                return f.constant(value, arithmetic.register_type(expr.dtype))
            case kernel.Index(index=index):
                return self.index(index, every_lane=True)
            case kernel.Within(index=index, extent=extent):
                return f.compare("ult", self.index(index, every_lane=True), self.index(extent))
            case kernel.Apply(op=name, operands=operands):
                values = [self[operand] for operand in operands]
                return arithmetic.apply(name, values, operands[-1].dtype, expr.dtype)
        assert isinstance(expr, Load)
        return self._load(expr)

    def _address(self, load: Load) -> tuple[Value, int, Value | None]:
        """One address, the first of consecutive ones, or a vector of them; the lanes; the mask."""
        f = self.function
        offset = None if load.offset is None else self[load.offset]
        guard = None if load.guard is None else self[load.guard]
        step = 0 if self.axis is None else stride(load.index, self.axis)
        is_scattered = step not in (0, 1) or (offset is not None and offset.lanes > 0)
        is_scattered |= step == 0 and guard is not None and guard.lanes > 0
        index = self.index(load.index, every_lane=is_scattered)
        index = index if offset is None else index + offset
        lanes = self.lanes if is_scattered or step == 1 else 0
        if lanes and guard is None:
            guard = self.mask
        elif lanes and guard is not None:
            guard = guard if self.mask is None else guard & self.mask
            # If a mask is partly constant, AVX2 may get a whole register where no lane is wanted.
            guard = f.hidden(guard) if guard.lanes else guard
        scalar = arithmetic.memory_type(load.dtype)
        index = f.splat(index, lanes) if is_scattered else index
        return f.offset(f.buffers[load.buffer], scalar, index), lanes, guard

    def _load(self, load: Load) -> Value:
        address, lanes, mask = self._address(load)
        value = self.function.load(address, arithmetic.memory_type(load.dtype), lanes, mask)
        return arithmetic.from_memory(value, load.dtype)

    def finish(self, code: Kernel) -> None:
        """Computes every value, and only then stores them, since a result may replace an input."""
        f = self.function
        pending = [
            (store, self[store.value], *self._address(store.target)) for store in code.stores
        ]
        for store, value, address, lanes, mask in pending:
            f.store(address, f.splat(arithmetic.to_memory(value, store.target.dtype), lanes), mask)
        if code.fails is not None:
            failures = self[code.fails] if self.mask is None else self[code.fails] & self.mask
            f.has_failed.set(f.has_failed.get() | f.any_lane(failures))
