"""An imaginary GPU, simulated in NumPy. It has its own memory, and keeps matrices in tiles."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from thalweg import plugin
from thalweg.plugin import DType, Expr, Span, Symbol, evaluate

Array = np.ndarray[Any, Any]
FOLDS: dict[str, np.ufunc] = {
    "AddV2": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}


def contents(span: Span, dtype: Any = np.uint8) -> Array:
    return span.memory[span.offset : span.offset + span.size].view(dtype)


class Queue(plugin.Stream):
    """Does its work at once, and so needs no events."""

    def upload(self, target: Span, data: Array) -> None:
        contents(target)[:] = data

    def download(self, data: Array, source: Span) -> None:
        data[:] = contents(source)

    def copy(self, target: Span, source: Span) -> None:
        contents(target)[:] = contents(source)


def length(axis: Symbol, known: dict[Symbol, int]) -> int:
    assert axis.extent is not None
    return evaluate(axis.extent, known)


class Lanes:
    """Runs all points of some loops at once. Every value has a dimension for each of `axes`."""

    def __init__(self, buffers: list[Array], axes: list[Symbol], known: dict[Symbol, int]) -> None:
        self.buffers, self.axes, self.known = buffers, axes, known
        self.shape = [length(axis, known) for axis in axes]
        self.indices = known | dict(zip(axes, np.indices(self.shape, sparse=True), strict=True))
        self.values: dict[Expr, Array] = {}

    def value(self, expr: Expr) -> Array:
        if expr not in self.values:
            array = np.asarray(self.compute(expr), expr.dtype.as_numpy_dtype)
            self.values[expr] = array if array.ndim else array.reshape([1] * len(self.axes))
        return self.values[expr]

    def compute(self, expr: Expr) -> Any:
        match expr:
            case plugin.Constant():
                return expr.value
            case plugin.Index():
                return evaluate(expr.index, self.indices)
            case plugin.Within():
                index = evaluate(expr.index, self.indices)
                return (index >= 0) & (index < evaluate(expr.extent, self.indices))
            case plugin.Apply():
                operands = [self.value(operand) for operand in expr.operands]
                return plugin.apply_elementwise(expr.op, operands, expr.dtype)
            case plugin.Reduce():
                return self.reduce(expr)
            case plugin.Load():
                return self.load(expr)

    def window(self, load: plugin.Load) -> Array | None:
        """The elements where they lie, if each loop moves through them in even steps."""
        if load.offset or load.guard or 0 in self.shape:
            return None
        for term in plugin.terms(load.index):
            if sum(factor not in self.known for factor in term) > 1:
                return None
            if any(isinstance(factor, plugin.Quotient) for factor in term):
                return None
        origin = self.known | dict.fromkeys(self.axes, 0)
        start = evaluate(load.index, origin)
        steps = [evaluate(load.index, origin | {axis: 1}) - start for axis in self.axes]
        shape = [size if step else 1 for size, step in zip(self.shape, steps, strict=True)]
        buffer = self.buffers[load.buffer]
        strides = [step * buffer.itemsize for step in steps]
        return np.ndarray(shape, buffer.dtype, buffer, start * buffer.itemsize, strides)

    def addresses(self, load: plugin.Load) -> tuple[Any, Any]:
        """Where each lane reads or writes, and whether it does."""
        offset = self.value(load.offset) if load.offset else 0
        is_active = self.value(load.guard) if load.guard else True
        return evaluate(load.index, self.indices) + offset, is_active

    def load(self, load: plugin.Load) -> Any:
        if (window := self.window(load)) is not None:
            return window
        buffer = self.buffers[load.buffer]
        places, is_active = self.addresses(load)
        found = buffer.take(places, mode="clip") if buffer.size else buffer.dtype.type(0)
        return np.where(is_active, found, buffer.dtype.type(0))

    def planned(self, store: plugin.Store) -> tuple[Array, Any, Array]:
        """An array, where to write in it, and a copy of the values."""
        target, value = store.target, self.value(store.value)
        if (window := self.window(target)) is not None:
            return window, ..., value.copy()
        places, is_active, value = np.broadcast_arrays(*self.addresses(target), value)
        return self.buffers[target.buffer], places[is_active], value[is_active]

    def reduce(self, expr: plugin.Reduce) -> Array:
        inner = Lanes(self.buffers, [*self.axes, *expr.axes], self.known)
        outer, body = len(self.axes), expr.body
        if expr.op == "AddV2" and isinstance(body, plugin.Apply) and body.op == "Mul":
            # A matrix unit never stores the products that it sums.
            left, right = map(inner.value, body.operands)
            shape = np.broadcast_shapes(left.shape, right.shape)
            if list(shape[outer:]) == inner.shape[outer:] and expr.dtype.is_floating:
                kept = [at for at in range(outer) if shape[at] != 1]
                total = np.einsum(*labelled(left), *labelled(right), kept, optimize=True)
                return np.reshape(total, shape[:outer])
        terms = np.broadcast_to(inner.value(body), inner.shape)
        start = plugin.identity(expr.op, expr.dtype)
        reduced = tuple(range(outer, terms.ndim))
        return FOLDS[expr.op].reduce(terms, reduced, terms.dtype, initial=start)


def labelled(array: Array) -> tuple[Array, list[int]]:
    return array.squeeze(), [at for at, size in enumerate(array.shape) if size != 1]


class Loops(plugin.Compiled):
    def __init__(self, kernel: plugin.Kernel) -> None:
        self.kernel, self.source = kernel, str(kernel)

    @np.errstate(all="ignore")
    def launch(self, stream: Queue, arguments: plugin.Arguments) -> None:
        kernel = self.kernel
        types = [dtype.as_numpy_dtype for dtype in kernel.buffers]
        buffers = list(map(contents, arguments.buffers, types))
        sizes = dict(zip(kernel.sizes, arguments.sizes, strict=True))
        serial = [axis for axis in kernel.axes if axis in kernel.serial]
        parallel = [axis for axis in kernel.axes if axis not in kernel.serial]
        for point in itertools.product(*(range(length(axis, sizes)) for axis in serial)):
            lanes = Lanes(buffers, parallel, sizes | dict(zip(serial, point, strict=True)))
            if 0 in lanes.shape:
                continue
            if kernel.fails and lanes.value(kernel.fails).any():
                contents(arguments.status, np.int32)[0] = 1
            # All reading comes first, because one store may change what another reads.
            for array, places, values in [lanes.planned(store) for store in kernel.stores]:
                array[places] = values


class Sort(plugin.Compiled):
    def launch(self, stream: Queue, arguments: plugin.Arguments) -> None:
        keys = contents(arguments.buffers[0], np.uint64).reshape(arguments.sizes)
        contents(arguments.buffers[1], np.int64)[:] = keys.argsort(kind="stable").ravel()


class Card(plugin.Device):
    capacity = 4 << 30

    def __init__(self) -> None:
        self.details = {"device_name": "An imaginary card"}

    def supports(self, dtype: DType) -> bool:
        return True

    def new_stream(self) -> Queue:
        return Queue()

    def allocate(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def representation(self, dtype: DType, rank: int) -> plugin.Tiles | None:
        return plugin.Tiles((4, 4)) if rank >= 2 else None

    def compile(self, kernel: plugin.Kernel | plugin.SortKernel) -> plugin.Compiled:
        return Sort() if isinstance(kernel, plugin.SortKernel) else Loops(kernel)


class Sample(plugin.Plugin):
    version = 1
    type = "GPU"
    subtype = "Sample"

    def devices(self) -> Sequence[Card]:
        return [Card()]
