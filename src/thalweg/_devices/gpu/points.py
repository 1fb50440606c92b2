"""Evaluates a kernel's expressions at one thread's points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from thalweg._core import kernel
from thalweg._core.kernel import Expr, Kernel, Load
from thalweg._core.symbolic import Size, Symbol, stride, substitute, symbols
from thalweg._devices.gpu import arithmetic
from thalweg._devices.gpu.c_text import Function

# How many neighbouring elements a thread takes, so that it can read them with one instruction.
WIDTH = 4


class Pointer(NamedTuple):
    name: str
    space: str = "GLOBAL"


class Lane(NamedTuple):
    """One of `WIDTH` neighbouring points along an axis. The first is at a multiple of that."""

    axis: Symbol
    number: int


class Point:
    def __init__(
        self,
        function: Function,
        buffers: Sequence[Pointer],
        indices: Mapping[Symbol, Size],
        lane: Lane | None = None,
    ) -> None:
        self.function, self.buffers, self.indices, self.lane = function, buffers, indices, lane
        self.values: dict[Expr, str] = {}

    def size(self, size: Size) -> Size:
        return substitute(size, self.indices)

    def volume(self, axes: Sequence[Symbol]) -> Size:
        return self.size(kernel.volume(axes))

    def at(self, axes: Sequence[Symbol], position: Size, width: int = 1) -> list[Point]:
        """The points of the run at `position`, when `axes` are cut into runs of `width`."""
        extents = [self.size(kernel.extent(axis)) for axis in axes]
        if width == 1:
            index = self.function.unflatten(position, extents)
            return [self._moved(dict(zip(axes, index, strict=True)), self.lane)]
        *outer, run = self.function.unflatten(position, [*extents[:-1], extents[-1] // width])
        return [
            self._moved(dict(zip(axes, [*outer, run * width + n], strict=True)), Lane(axes[-1], n))
            for n in range(width)
        ]

    def _moved(self, indices: Mapping[Symbol, Size], lane: Lane | None) -> Point:
        return Point(self.function, self.buffers, {**self.indices, **indices}, lane)

    def __getitem__(self, expr: Expr) -> str:
        if expr not in self.values:
            self.values[expr] = self._compute(expr)
        return self.values[expr]

    def _index(self, size: Size) -> str:
        return self.function.index(self.size(size))

    def _compute(self, expr: Expr) -> str:
        f = self.function
        match expr:
            case kernel.Constant(value=value):
                return arithmetic.literal(value, expr.dtype)
            case kernel.Index(index=index):
                return f.let("i64", self._index(index))
            case kernel.Within(index=index, extent=extent):
                return f.let("bool", f"(uidx){self._index(index)} < (uidx){self._index(extent)}")
            case kernel.Apply(op=name, operands=operands):
                values = [self[operand] for operand in operands]
                return arithmetic.apply(f, name, values, operands[-1].dtype, expr.dtype)
        assert isinstance(expr, Load)
        return self._load(expr)

    def _load(self, load: Load) -> str:
        f, guard = self.function, load.guard and self[load.guard]
        vector = self._vector(load)
        if vector is None or self.lane is None:
            stored = self._element(load)
            stored = f"({guard} ? {stored} : 0)" if guard else stored
        else:
            kind, whole = vector
            zeros = f"{kind}_of({', '.join('0' * WIDTH)})"
            whole = f.let(kind, f"{guard} ? {whole} : {zeros}" if guard else whole)
            stored = f"{whole}.at[{self.lane.number}]"
        text = arithmetic.from_memory(stored, load.dtype)
        return f.let(arithmetic.register_type(load.dtype), text)

    def _element(self, load: Load) -> str:
        offset = f" + {self[load.offset]}" if load.offset else ""
        return f"{self.buffers[load.buffer].name}[{self._index(load.index)}{offset}]"

    def _vector(self, load: Load) -> tuple[str, str] | None:
        """The type and the place of the elements of all the lanes, if they can be moved at once."""
        if self.lane is None or load.offset or stride(load.index, self.lane.axis) != 1:
            return None
        first = self.size(load.index) - self.lane.number
        conditions = kernel.walk([load.guard] if load.guard else [])
        tested = {s for x in conditions for index in kernel.indices_of(x) for s in symbols(index)}
        if first % WIDTH != 0 or self.lane.axis in tested:
            return None
        scalar, (name, space) = arithmetic.memory_type(load.dtype), self.buffers[load.buffer]
        self.function.vectors.add((scalar, min(WIDTH * load.dtype.size, 16)))
        kind = f"{scalar}_run"
        return kind, f"*({space} {kind}*)({name} + {self.function.index(first)})"


def vector_type(scalar: str, alignment: int) -> str:
    kind, parts = f"{scalar}_run", [f"x{lane}" for lane in range(WIDTH)]
    parameters = ", ".join(f"{scalar} {part}" for part in parts)
    return (
        f"typedef struct ALIGNED({alignment}) {{ {scalar} at[{WIDTH}]; }} {kind};\n"
        f"FUNCTION {kind} {kind}_of({parameters}) "
        f"{{ {kind} run = {{{{{', '.join(parts)}}}}}; return run; }}\n"
    )


def finish(code: Kernel, lanes: Sequence[Point]) -> None:
    """Computes every value, and only then stores them, since a result may replace an input."""
    f, statements = lanes[0].function, []
    for store in code.stores:
        target = store.target
        values = [arithmetic.to_memory(point[store.value], target.dtype) for point in lanes]
        vector = lanes[0]._vector(target) if len(lanes) == WIDTH else None
        if vector is None:
            places = [point._element(target) for point in lanes]
        else:
            places, values = [vector[1]], [f"{vector[0]}_of({', '.join(values)})"]
        for point, place, value in zip(lanes, places, values, strict=False):
            condition = f"if ({point[target.guard]}) " if target.guard else ""
            statements.append(f"{condition}{place} = {value};")
    if code.fails is not None:
        statements.append(f"if ({' || '.join(point[code.fails] for point in lanes)}) *status = 1;")
    for statement in statements:
        f.do(statement)
