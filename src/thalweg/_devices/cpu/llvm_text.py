"""Writes LLVM IR as text. Scalars, vectors and Python numbers mix freely in arithmetic."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_FLOAT_NAMES = {"half": "f16", "float": "f32", "double": "f64"}


class Value:
    """A scalar if `lanes` is 0, and otherwise a vector."""

    __slots__ = ("function", "lanes", "scalar", "text")

    def __init__(self, function: Function, text: str, scalar: str, lanes: int = 0) -> None:
        self.function = function
        self.text = text
        self.scalar = scalar
        self.lanes = lanes

    @property
    def type(self) -> str:
        return type_name(self.scalar, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.scalar in _FLOAT_NAMES

    def _arithmetic(self, name: str, left: Any, right: Any) -> Value:
        return self.function.binary(f"f{name}" if self.is_float else name, left, right)

    def __add__(self, other: Any) -> Value:
        return self._arithmetic("add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self._arithmetic("sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return self._arithmetic("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Value:
        return self.function.binary("fdiv", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return self.function.binary("fdiv", other, self)

    def __floordiv__(self, other: Any) -> Value:
        """For integers that are not negative."""
        return self.function.binary("udiv", self, other)

    def __mod__(self, other: Any) -> Value:
        return self.function.binary("urem", self, other)

    def __and__(self, other: Any) -> Value:
        return self.function.binary("and", self, other)

    def __or__(self, other: Any) -> Value:
        return self.function.binary("or", self, other)

    def __xor__(self, other: Any) -> Value:
        return self.function.binary("xor", self, other)

    def __lshift__(self, other: Any) -> Value:
        return self.function.binary("shl", self, other)

    def __rshift__(self, other: Any) -> Value:
        return self.function.binary("ashr", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if self.is_float:
            return self.function.assign(f"fneg {self}", self.scalar, self.lanes)
        return 0 - self

    def __lt__(self, other: Any) -> Value:
        return self.function.compare("olt" if self.is_float else "slt", self, other)

    def __gt__(self, other: Any) -> Value:
        return self.function.compare("ogt" if self.is_float else "sgt", self, other)

    def equals(self, other: Any) -> Value:
        return self.function.compare("oeq" if self.is_float else "eq", self, other)

    def convert(self, how: str, scalar: str) -> Value:
        if scalar == self.scalar:
            return self
        instruction = f"{how} {self} to {type_name(scalar, self.lanes)}"
        return self.function.assign(instruction, scalar, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def type_name(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


def _mangled(value: Value) -> str:
    scalar = "p0" if value.scalar == "ptr" else _FLOAT_NAMES.get(value.scalar, value.scalar)
    return f"v{value.lanes}{scalar}" if value.lanes else scalar


def size_of(scalar: str) -> int:
    bits = _FLOAT_NAMES.get(scalar, "i64" if scalar == "ptr" else scalar)[1:]
    return max(int(bits) // 8, 1)


class Variable:
    """A value that can change. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._like = initial
        self._address = initial.function.allocate(initial.type, 1)
        self.set(initial)

    def get(self) -> Value:
        return self._like.function.load(self._address, self._like.scalar, self._like.lanes)

    def set(self, value: Any) -> None:
        function = self._like.function
        function.store(self._address, function.matched(self._like, value)[1])


class Function:
    def __init__(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        self.name = name
        self.arguments = [Value(self, f"%arg{at}", kind) for at, kind in enumerate(parameters)]
        self.declarations: dict[str, str] = {}
        self._header = f"{returns} @{name}({', '.join(map(str, self.arguments))})"
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def definition(self, *, is_private: bool = False) -> str:
        start = f"define {'internal ' if is_private else ''}{self._header}"
        attributes = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'
        return "\n".join([f"{start} {attributes} {{", *self._allocations, *self._lines, "}"])

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def assign(self, instruction: str, scalar: str, lanes: int = 0) -> Value:
        value = Value(self, self._name("%v"), scalar, lanes)
        self.do(f"{value.text} = {instruction}")
        return value

    def constant(self, number: Any, scalar: str = "i64", lanes: int = 0) -> Value:
        if scalar in _FLOAT_NAMES:
            exact = float(np.float32(number)) if scalar == "float" else float(number)
            text = "0x" + struct.pack(">d", exact).hex()
        elif scalar == "i1":
            text = "true" if number else "false"
        else:
            half = 1 << (int(scalar[1:]) - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, f"splat ({scalar} {text})" if lanes else text, scalar, lanes)

    def vector(self, numbers: Sequence[int], scalar: str) -> Value:
        return Value(self, f"<{', '.join(f'{scalar} {n}' for n in numbers)}>", scalar, len(numbers))

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes or not lanes:
            return value
        one = f"insertelement {type_name(value.scalar, 1)} poison, {value}, i64 0"
        return self.shuffle(self.assign(one, value.scalar, 1), [0] * lanes)

    def shuffle(self, first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
        other = f"{first.type} poison" if second is None else second
        instruction = f"shufflevector {first}, {other}, {self.vector(lanes, 'i32')}"
        return self.assign(instruction, first.scalar, len(lanes))

    def lane(self, vector: Value, at: int) -> Value:
        return self.assign(f"extractelement {vector}, i64 {at}", vector.scalar)

    def matched(self, *operands: Any) -> list[Value]:
        """The operands with one type and one number of lanes. With no Value, they are i64."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes = max((value.lanes for value in values), default=0)
        scalar = values[0].scalar if values else "i64"
        return [
            self.splat(x, lanes) if isinstance(x, Value) else self.constant(x, scalar, lanes)
            for x in operands
        ]

    def binary(self, name: str, *operands: Any) -> Value:
        left, right = self.matched(*operands)
        return self.assign(f"{name} {left}, {right.text}", left.scalar, left.lanes)

    def compare(self, predicate: str, *operands: Any) -> Value:
        left, right = self.matched(*operands)
        name = "fcmp" if left.is_float else "icmp"
        return self.assign(f"{name} {predicate} {left}, {right.text}", "i1", left.lanes)

    def select(self, condition: Value, *choices: Any) -> Value:
        first, second = (self.splat(x, condition.lanes) for x in self.matched(*choices))
        return self.assign(f"select {condition}, {first}, {second}", first.scalar, first.lanes)

    def call(self, name: str, scalar: str, *arguments: Value, lanes: int = 0) -> Value:
        returns = type_name(scalar, lanes)
        types = ", ".join(argument.type for argument in arguments)
        self.declarations[name] = f"declare {returns} @{name}({types})"
        instruction = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if scalar != "void":
            return self.assign(instruction, scalar, lanes)
        self.do(instruction)
        return Value(self, "", "void")

    def intrinsic(self, name: str, *operands: Any) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        first, *others = self.matched(*operands)
        return self.call(
            f"llvm.{name}.{_mangled(first)}", first.scalar, first, *others, lanes=first.lanes
        )

    def multiply_add(self, x: Value, y: Value, total: Value) -> Value:
        return self.intrinsic("fmuladd", x, y, total) if x.is_float else x * y + total

    def any_lane(self, flags: Value) -> Value:
        return (
            self.call(f"llvm.vector.reduce.or.{_mangled(flags)}", "i1", flags)
            if flags.lanes
            else flags
        )

    # Memory.

    def allocate(self, kind: str, count: int) -> Value:
        address = Value(self, self._name("%local"), "ptr")
        self._allocations.append(f"  {address.text} = alloca {kind}, i64 {count}, align 64")
        return address

    def offset(self, address: Value, scalar: str, index: Any) -> Value:
        """The address, or a vector of addresses, `index` elements further on."""
        (index,) = self.matched(index)
        return self.assign(f"getelementptr {scalar}, {address}, {index}", "ptr", index.lanes)

    def load(self, address: Value, scalar: str, lanes: int = 0, mask: Value | None = None) -> Value:
        """Consecutive elements, or one from each of a vector of addresses. Masked lanes are 0."""
        if mask is None and not address.lanes:
            instruction = f"load {type_name(scalar, lanes)}, {address}, align {size_of(scalar)}"
            return self.assign(instruction, scalar, lanes)
        zeros = self.constant(0, scalar, lanes)
        if not lanes:
            assert mask is not None
            result = Variable(zeros)
            with self.when(mask):
                result.set(self.load(address, scalar))
            return result.get()
        name = f"{'gather' if address.lanes else 'load'}.{_mangled(zeros)}.{_mangled(address)}"
        arguments = address, *self._alignment_and_mask(zeros, mask), zeros
        return self.call(f"llvm.masked.{name}", scalar, *arguments, lanes=lanes)

    def store(self, address: Value, value: Value, mask: Value | None = None) -> None:
        if mask is None and not address.lanes:
            self.do(f"store {value}, {address}, align {size_of(value.scalar)}")
        elif mask is not None and not mask.lanes:
            with self.when(mask):
                self.store(address, value)
        else:
            name = (
                f"{'scatter' if address.lanes else 'store'}.{_mangled(value)}.{_mangled(address)}"
            )
            self.call(
                f"llvm.masked.{name}",
                "void",
                value,
                address,
                *self._alignment_and_mask(value, mask),
            )

    def _alignment_and_mask(self, value: Value, mask: Value | None) -> tuple[Value, Value]:
        active = (
            self.constant(True, "i1", value.lanes)
            if mask is None
            else self.splat(mask, value.lanes)
        )
        return self.constant(size_of(value.scalar), "i32"), active

    def prefetch(self, address: Value) -> None:
        """A hint to fetch into the second-level cache. Any address is allowed, and none is read."""
        self.call(
            "llvm.prefetch.p0", "void", address, *(self.constant(n, "i32") for n in (0, 2, 1))
        )

    def read(self, array: Value, index: Any, scalar: str = "i64") -> Value:
        return self.load(self.offset(array, scalar, index), scalar)

    def write(self, array: Value, index: Any, value: Any) -> None:
        (value,) = self.matched(value)
        self.store(self.offset(array, value.scalar, index), value)

    # Control flow.

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def finish(self, result: Value | None = None) -> None:
        """Returns from the function. Anything written next cannot be reached."""
        self.do(f"ret {result or 'void'}")
        self._start(self._name("dead"))

    def close(self, result: Value | None = None) -> None:
        self.do(f"ret {result or 'void'}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self._name("then"), self._name("after")
        self.do(f"br {condition}, label %{inside}, label %{after}")
        self._start(inside)
        yield
        self.do(f"br label %{after}")
        self._start(after)

    @contextmanager
    def repeat(self) -> Iterator[Any]:
        """An endless loop. It yields a function that leaves the loop unless a condition holds."""
        head, after = self._name("loop"), self._name("after")

        def stay_if(condition: Value) -> None:
            body = self._name("body")
            self.do(f"br {condition}, label %{body}, label %{after}")
            self._start(body)

        self.do(f"br label %{head}")
        self._start(head)
        yield stay_if
        self.do(f"br label %{head}")
        self._start(after)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        counter = Variable(self.matched(start)[0])
        with self.repeat() as stay_if:
            index = counter.get()
            stay_if(index < stop)
            yield index
            counter.set(self.binary("add nsw", index, step))


def module(*functions: Function, private: Sequence[Function] = ()) -> str:
    """No other object sees the `private` functions."""
    definitions = {f.name: f.definition() for f in functions}
    definitions |= {f.name: f.definition(is_private=True) for f in private}
    called = {name: text for f in (*functions, *private) for name, text in f.declarations.items()}
    declarations = [text for name, text in called.items() if name not in definitions]
    return "\n".join([*definitions.values(), *declarations, ""])
