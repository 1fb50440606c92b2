"""The kernel IR: what the compiler hands to a device.

A kernel is a nest of loops with stores at its centre. Buffers are flat, indices are polynomials
in the loop axes and the run-time sizes, and arithmetic is named by element-wise primitive.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.sizes import Dims, product
from thalweg._core.symbolic import Size, Symbol, always_within, substitute


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: DType


@dataclass(frozen=True, eq=False)
class Constant(Expr):
    value: Any


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """An index or size as an int64 value."""

    index: Size


@dataclass(frozen=True, eq=False)
class Within(Expr):
    """Whether `0 <= index < extent`."""

    index: Size
    extent: Size


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """`buffer[index + offset]`. Where `guard` is false, nothing is read and the value is 0.

    A `panel_width` says that the buffer is a matrix in whole panels of that many columns.
    """

    buffer: Any
    index: Size
    offset: Expr | None = None
    guard: Expr | None = None
    panel_width: int = 0


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An element-wise primitive."""

    op: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`body` combined by `op` over `axes`. A kernel has at most one."""

    op: str
    axes: tuple[Symbol, ...]
    body: Expr


@dataclass(frozen=True, eq=False)
class Store:
    """Writes `value` where `target` would read."""

    target: Load
    value: Expr


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each point of `axes`, computes every store's value, then writes them all.

    Points that differ only in the `serial` axes must run in order; others are independent.
    `fails` makes the kernel report failure through its status, if it is true at any point. The
    stores happen all the same. Loads name their buffer by its position in `buffers`.
    """

    axes: tuple[Symbol, ...]
    stores: tuple[Store, ...]
    serial: frozenset[Symbol] = frozenset()
    fails: Expr | None = None
    buffers: tuple[DType, ...] = ()
    sizes: tuple[Symbol, ...] = ()

    @cached_property
    def expressions(self) -> list[Expr]:
        """Everything that the kernel computes, operands first."""
        roots = [part for store in self.stores for part in (*children(store.target), store.value)]
        return walk(roots if self.fails is None else [*roots, self.fails])

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((expr for expr in self.expressions if isinstance(expr, Reduce)), None)

    @property
    def nests(self) -> list[tuple[Symbol, ...]]:
        """The axes, and then the reduction's."""
        return [self.axes] if self.reduction is None else [self.axes, self.reduction.axes]

    @property
    def loads(self) -> list[Load]:
        return [expr for expr in self.expressions if isinstance(expr, Load)]

    @property
    def work(self) -> Size:
        """Roughly how many scalar operations one launch does."""
        inner: Size = 0
        if self.reduction is not None:
            inner = volume(self.reduction.axes) * len(walk([self.reduction.body]))
        return volume(self.axes) * (inner + len(self.expressions))

    @property
    def flops(self) -> Size:
        """How many floating-point operations one launch does, counting a function as one."""

        def count(expressions: Iterable[Expr]) -> int:
            steps = [x for x in expressions if isinstance(x, Apply | Reduce)]
            return sum(1 + (x.op == "_MultiplyAdd") for x in steps if x.dtype.is_floating)

        inner = walk([self.reduction] if self.reduction else [])
        repeats = volume(self.reduction.axes) if self.reduction else 1
        return volume(self.axes) * (count(self.expressions) + count(inner) * (repeats - 1))

    def rewritten(self, change: Callable[[Expr], Expr]) -> Kernel:
        """A copy in which `change` has seen every expression, operands first."""
        new: dict[Expr, Expr] = {}
        for expr in self.expressions:
            new[expr] = change(with_children(expr, new))
        stores = []
        for store in self.stores:
            target = change(with_children(store.target, new))
            assert isinstance(target, Load)
            stores.append(Store(target, new[store.value]))
        return replace(self, stores=tuple(stores), fails=self.fails and new[self.fails])

    def __str__(self) -> str:
        names = {expr: f"v{number}" for number, expr in enumerate(self.expressions)}
        parameters = [f"b{number}: {dtype.name}" for number, dtype in enumerate(self.buffers)]
        lines = [f"kernel({', '.join(parameters + [size.text for size in self.sizes])})"]
        for axis in self.axes:
            lines.append(f"for {_loop(axis)}{' in order' if axis in self.serial else ''}")
        for expr in self.expressions:
            lines.append(f"  {names[expr]}: {expr.dtype.name} = {describe(expr, names)}")
        for store in self.stores:
            lines.append(f"  {describe(store.target, names)} <- {names[store.value]}")
        if self.fails is not None:
            lines.append(f"  fail if {names[self.fails]}")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class SortKernel:
    """Writes to b1 the int64 positions that sort each of `n0` rows of `n1` keys in b0, stably.

    The keys are uint64. b2 is scratch space as large as b1.
    """

    buffers: tuple[DType, ...] = (dtypes.uint64, dtypes.int64, dtypes.int64)
    sizes: tuple[Symbol, ...] = (Symbol("n0"), Symbol("n1"))

    flops = 0

    @property
    def work(self) -> Size:
        return self.sizes[0].value * self.sizes[1].value * 200

    def __str__(self) -> str:
        return "sort(b0: uint64, b1: int64, b2: int64, n0, n1)"


class SweepPart(NamedTuple):
    kernel: Kernel
    # For each of the kernel's buffers, its number in the sweep.
    buffers: tuple[int, ...]
    # For each of the kernel's sizes, its value in terms of the sweep's sizes and `slice`.
    sizes: tuple[Size, ...]


@dataclass(frozen=True, eq=False)
class SweepKernel:
    """Runs its parts, in order, for each value of the axis `slice`. Slices are independent.

    After `buffers` come the `local` ones, each a dtype and a length, which are a slice's own.
    """

    slice: Symbol
    parts: tuple[SweepPart, ...]
    buffers: tuple[DType, ...]
    local: tuple[tuple[DType, Size], ...]
    sizes: tuple[Symbol, ...]

    def _total(self, measure: Callable[[Kernel], Size]) -> Size:
        first = {self.slice: 0}
        total: Size = 0
        for code, _, sizes in self.parts:
            values = dict(zip(code.sizes, (substitute(size, first) for size in sizes), strict=True))
            total += substitute(measure(code), values)
        return total * extent(self.slice)

    @property
    def work(self) -> Size:
        return self._total(lambda code: code.work)

    @property
    def flops(self) -> Size:
        return self._total(lambda code: code.flops)

    def __str__(self) -> str:
        local = ", ".join(f"{dtype.name}[{length}]" for dtype, length in self.local)
        lines = [f"for {_loop(self.slice)}, with {local}"]
        lines += [f"on {part.buffers} and {part.sizes}: {part.kernel}" for part in self.parts]
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class VendorKernel:
    """An op for which the device has code of its own. The last buffer is the result."""

    op: str
    attrs: Mapping[str, Any]
    buffers: tuple[DType, ...]
    ranks: tuple[int, ...]

    flops = work = 0

    @cached_property
    def sizes(self) -> tuple[Symbol, ...]:
        return tuple(Symbol(f"n{number}") for number in range(sum(self.ranks)))

    def shapes(self, sizes: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The shape of each buffer, whose elements are in row-major order."""
        remaining = iter(sizes)
        return [tuple(itertools.islice(remaining, rank)) for rank in self.ranks]

    def __str__(self) -> str:
        kinds = zip(self.buffers, self.ranks, strict=True)
        buffers = ", ".join(f"{dtype.name} of rank {rank}" for dtype, rank in kinds)
        return f"the device's own {self.op}({buffers}) with {dict(self.attrs)}"


def _loop(axis: Symbol) -> str:
    return f"{axis} < {axis.extent}"


def describe(expr: Expr, names: dict[Expr, str]) -> str:
    match expr:
        case Constant(value=value):
            return repr(value)
        case Index(index=index):
            return f"index({index})"
        case Within(index=index, extent=limit):
            return f"0 <= {index} < {limit}"
        case Load(buffer=buffer, index=index, offset=offset, guard=guard):
            text = f"b{buffer}[{index}{f' + {names[offset]}' if offset else ''}]"
            text += f" in panels of {expr.panel_width}" if expr.panel_width else ""
            return f"{text} if {names[guard]}" if guard else text
        case Apply(op=op, operands=operands):
            return f"{op}({', '.join(names[operand] for operand in operands)})"
    assert isinstance(expr, Reduce)
    return f"reduce {expr.op} of {names[expr.body]} for {', '.join(map(_loop, expr.axes))}"


def children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Apply):
        return expr.operands
    if isinstance(expr, Load):
        return tuple(part for part in (expr.offset, expr.guard) if part is not None)
    return (expr.body,) if isinstance(expr, Reduce) else ()


def with_children(expr: Expr, new: dict[Expr, Expr]) -> Expr:
    if all(new[child] is child for child in children(expr)):
        return expr
    if isinstance(expr, Apply):
        return replace(expr, operands=tuple(new[operand] for operand in expr.operands))
    if isinstance(expr, Load):
        offset = expr.offset and new[expr.offset]
        return replace(expr, offset=offset, guard=expr.guard and new[expr.guard])
    assert isinstance(expr, Reduce)
    return replace(expr, body=new[expr.body])


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """The expressions under `roots`, each once, operands first."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for child in children(expr):
                visit(child)
            seen[expr] = None

    for root in roots:
        visit(root)
    return list(seen)


def indices_of(expr: Expr) -> tuple[Size, ...]:
    if isinstance(expr, Within):
        return expr.index, expr.extent
    return (expr.index,) if isinstance(expr, Load | Index) else ()


def reindexed(expr: Expr, values: Mapping[Symbol, Size]) -> Expr:
    """`expr` with symbols replaced in its own indices, and not in its operands'."""
    if isinstance(expr, Within):
        return Within(expr.dtype, substitute(expr.index, values), substitute(expr.extent, values))
    if isinstance(expr, Load | Index):
        return replace(expr, index=substitute(expr.index, values))
    return expr


def moved(root: Expr, values: Mapping[Symbol, Size]) -> Expr:
    """The value of `root` at another point."""
    new: dict[Expr, Expr] = {}
    for expr in walk([root]):
        new[expr] = reindexed(with_children(expr, new), values)
    return new[root]


def extent(axis: Symbol) -> Size:
    assert axis.extent is not None
    return axis.extent


def volume(axes: Iterable[Symbol]) -> Size:
    return product(map(extent, axes))


def identity(op: str, dtype: DType) -> Any:
    """The result of reducing nothing."""
    if op in ("AddV2", "Mul"):
        return int(op == "Mul")
    if dtype.is_bool:
        return op == "LogicalAnd"
    if dtype.is_floating:
        return -np.inf if op == "Maximum" else np.inf
    return dtype.min if op == "Maximum" else dtype.max


# What lowering rules build with.

Point = tuple[Size, ...]
_axis_numbers = itertools.count()


class Operand(Protocol):
    """An input of a primitive, as its lowering sees it."""

    dtype: DType
    dims: Dims

    def __call__(self, index: Sequence[Size], when: Expr | None = None) -> Expr:
        """The element at `index`, which need be in range only `when` that holds."""

    def stored(self, index: Size, offset: Expr | None = None, when: Expr | None = None) -> Load:
        """A load from the operand laid out in memory, for indices that come from data."""


@dataclass(frozen=True)
class Element:
    """The element of a result that a lowering is asked for."""

    index: Point
    dims: Dims
    dtype: DType


@dataclass(frozen=True)
class Update:
    """A lowering that writes its result itself, where no formula gives one element.

    `build` gets a function that addresses the result, as `Operand.stored` does. The result
    starts as a copy of the first operand if `starts_from_input` is set. It `is_dense` if the
    points write one run of elements, in order.
    """

    build: Callable[[Callable[..., Load]], Kernel]
    starts_from_input: bool = False
    is_dense: bool = False


def new_axes(extents: Iterable[Size]) -> tuple[tuple[Symbol, ...], Point]:
    """Loop axes over a shape, and the index that they make. An extent of 1 needs no axis."""
    made = [
        None if size == 1 else Symbol(f"a{next(_axis_numbers)}", extent=size) for size in extents
    ]
    index = tuple(0 if axis is None else axis.value for axis in made)
    return tuple(axis for axis in made if axis is not None), index


def flatten(index: Sequence[Size], dims: Sequence[Size]) -> Size:
    position: Size = 0
    for entry, size in zip(index, dims, strict=True):
        position = position * size + entry
    return position


def unflatten(position: Size, dims: Sequence[Size]) -> Point:
    index: list[Size] = []
    outer: Size = 0
    for axis, size in enumerate(dims):
        whole = outer if size == 1 else position // product(dims[axis + 1 :])
        index.append(whole - outer * size)
        outer = whole
    return tuple(index)


def constant(value: Any, dtype: DType) -> Constant:
    return Constant(dtype, np.array(value).astype(dtype._numpy).item())


def index_value(index: Size) -> Expr:
    return Constant(dtypes.int64, index) if isinstance(index, int) else Index(dtypes.int64, index)


def compute(op: str, *operands: Expr, dtype: DType | None = None) -> Expr:
    return Apply(dtype or operands[-1].dtype, op, operands)


def factors(term: Expr) -> tuple[Expr, ...]:
    """The operands of a product that a sum may take unrounded, or none."""
    is_full = term.dtype in (dtypes.float32, dtypes.float64)
    return term.operands if isinstance(term, Apply) and term.op == "Mul" and is_full else ()


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else Apply(dtype, "Cast", (value,))


def before_widening(value: Expr) -> Expr:
    """The half that `value` is a cast of, or else `value`."""
    is_cast = isinstance(value, Apply) and value.op == "Cast" and value.dtype is dtypes.float32
    source = children(value)[0] if is_cast else value
    return source if source.dtype in dtypes.HALVES else value


def within(index: Size, limit: Size) -> Expr | None:
    """A condition, where None stands for true."""
    return None if always_within(index, limit) else Within(dtypes.bool_, index, limit)


def both(*conditions: Expr | None) -> Expr | None:
    result = None
    for condition in conditions:
        if condition is not None:
            result = condition if result is None else compute("LogicalAnd", result, condition)
    return result


def select(condition: Expr | None, chosen: Expr, otherwise: Expr) -> Expr:
    return chosen if condition is None else compute("SelectV2", condition, chosen, otherwise)


def truncation_type(dtype: DType) -> DType:
    """The integer type through which a float is cast to `dtype`.

    NaN, and a value outside that type's range, become its least value.
    """
    return dtypes.int32 if dtype.size < 4 else dtypes.int64 if dtype is dtypes.uint32 else dtype
