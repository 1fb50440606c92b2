"""Writes one function in C. A value is computed once in each scope."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from thalweg._core.symbolic import Atom, Quotient, Size, Symbol, bounds, terms
from thalweg._devices.gpu.dialects import Hardware

_BYTES = {"float": 4, "double": 8} | {f"{x}{8 * size}": size for x in "iu" for size in (1, 2, 4, 8)}


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


class Function:
    """The body of a kernel, which `threads` threads of each group run together."""

    def __init__(self, hardware: Hardware, threads: int) -> None:
        self.hardware = hardware
        self.threads = min(threads, power_of_two(hardware.most_threads + 1) // 2)
        # Every index that was written, and the vector types that were used.
        self.indices: set[Size] = set()
        self.vectors: set[tuple[str, int]] = set()
        self._lines: list[str] = []
        self._shared: dict[tuple[str, str], int] = {}
        self._known: ChainMap[str, str] = ChainMap()
        self._numbers = itertools.count()
        self.thread = self.axis("THREAD", self.threads)

    def do(self, statement: str) -> None:
        self._lines.append("  " * len(self._known.maps) + statement)

    def variable(self, kind: str, initial: str) -> str:
        name = self.new_name()
        self.do(f"{kind} {name} = {initial};")
        return name

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def let(self, kind: str, text: str) -> str:
        key = f"{kind} {text}"
        if key not in self._known:
            self._known[key] = self.variable(f"const {kind}", text)
        return self._known[key]

    def shared(self, name: str, kind: str, length: int) -> str:
        """An array in the group's local memory. Requests for the same name get the same one."""
        self._shared[name, kind] = max(length, self._shared.get((name, kind), 1))
        return f"{name}_{kind}"

    @property
    def local_bytes(self) -> int:
        lengths = (length * _BYTES[kind] for (_, kind), length in self._shared.items())
        return sum(-(-length // 16) * 16 for length in lengths)

    def barrier(self) -> None:
        self.do("BARRIER;")

    @contextmanager
    def block(self, header: str = "") -> Iterator[None]:
        self.do(f"{header} {{".lstrip())
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.do("}")

    def when(self, *conditions: str) -> AbstractContextManager[None]:
        open_ones = [condition for condition in conditions if condition]
        return self.block(f"if ({' && '.join(open_ones)})" if open_ones else "")

    @contextmanager
    def loop(self, start: Size, stop: Size, step: int = 1, *, unroll: int = 0) -> Iterator[Size]:
        counter = Symbol(self.new_name(), extent=stop)
        first, last = self.index(start), self.index(stop)
        if unroll:
            self.do(f"#pragma unroll {unroll}")
        with self.block(f"for (idx {counter} = {first}; {counter} < {last}; {counter} += {step})"):
            yield counter.value

    def axis(self, value: str | Size, extent: Size) -> Size:
        """A new symbol for a value that is at least 0, and is used only where below `extent`."""
        text = value if isinstance(value, str) else self.index(value)
        self.indices.add(extent)
        return 0 if extent == 1 else Symbol(self.let("idx", text), extent=extent).value

    def unflatten(self, position: Size, extents: Sequence[Size]) -> list[Size]:
        rest, index = self.index(position), []
        for extent in reversed(extents[1:]):
            divisor = self.index(extent)
            index.append(self.axis(f"(uidx){rest} % (uidx){divisor}", extent))
            rest = self.let("idx", f"(uidx){rest} / (uidx){divisor}")
        return [*(self.axis(rest, extent) for extent in extents[:1]), *reversed(index)]

    def below(self, index: Size, limit: Size) -> str:
        """A condition, which is empty if it always holds."""
        return "" if bounds(limit - index)[0] > 0 else f"{self.index(index)} < {self.index(limit)}"

    def index(self, size: Size) -> str:
        self.indices.add(size)
        parts = []
        for term, coefficient in terms(size).items():
            factors = [] if coefficient == 1 and term else [str(coefficient)]
            parts.append(" * ".join([*factors, *map(self._atom, term)]))
        text = " + ".join(parts)
        return text if text.isalnum() else self.let("idx", text)

    def _atom(self, atom: Atom) -> str:
        if not isinstance(atom, Quotient):
            return atom.text
        numerator, denominator = self.index(atom.numerator), self.index(atom.denominator)
        if bounds(atom.numerator)[0] >= 0:
            return self.let("idx", f"(uidx){numerator} / (uidx){denominator}")
        return self.let("idx", f"floor_divide({numerator}, {denominator})")

    @property
    def body(self) -> list[str]:
        # OpenCL wants local memory declared in the outermost scope.
        arrays = self._shared.items()
        declared = [
            f"  SHARED ALIGNED(16) {kind} {name}_{kind}[{n}];" for (name, kind), n in arrays
        ]
        return declared + self._lines
