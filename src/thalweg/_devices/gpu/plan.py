"""Chooses a kernel's schedule, which may take several stages, and writes it out as a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import DType
from thalweg._core.kernel import Expr, Kernel, Load, Reduce, SortKernel, Store, SweepKernel
from thalweg._core.sizes import ceil_divide
from thalweg._core.symbolic import Size, Symbol, evaluate
from thalweg._devices.gpu import arithmetic, sorting, sweeps, tiled_product
from thalweg._devices.gpu.c_text import Function
from thalweg._devices.gpu.dialects import COMMON, Hardware
from thalweg._devices.gpu.nests import BUSY_THREADS, Nest
from thalweg._devices.gpu.points import Point, Pointer, vector_type
from thalweg._devices.gpu.products import Product, as_gemm, find_product
from thalweg._devices.gpu.tiled_product import TiledProduct

_THREADS = 256
# Narrower products are plain reductions.
_NARROWEST_TILED, _NARROWEST_IN_LIBRARY = 16, 8
# The fewest multiplications for which a call of the library pays.
_LIBRARY_WORK = 1 << 21

Sizes = Mapping[Symbol, int]


class Launch(NamedTuple):
    """A generated function. It is launched once for each of its turns."""

    function: Function
    groups: Size
    turns: Callable[[Sizes], Sequence[int]] = lambda sizes: (0,)


class Plan:
    """All stages take the same arguments: the buffers, the temporary ones, the status and sizes.

    Args:
        has_library: Whether a stage may be a `Gemm`.
    """

    def __init__(
        self,
        buffers: Sequence[DType],
        sizes: Sequence[Symbol],
        hardware: Hardware,
        has_library: bool,
    ) -> None:
        self.buffers, self.sizes = list(buffers), sizes
        self._hardware, self._has_library = hardware, has_library
        # The length of each temporary buffer.
        self.temporary: list[Size] = []
        self.stages: list[Any] = []

    def new_buffer(self, dtype: DType, length: Size) -> int:
        self.buffers.append(dtype)
        self.temporary.append(length)
        return len(self.buffers) - 1

    def add(self, code: Kernel | SortKernel | SweepKernel) -> None:
        if isinstance(code, SortKernel):
            self._sort((0, 1, 2), *(size.value for size in code.sizes))
        elif isinstance(code, SweepKernel):
            self._sweep(code)
        elif kernel.volume(code.axes) == 0:
            return
        elif sorting.is_long_scatter(code):
            self._scatter(code)
        elif not ((product := find_product(code)) and self._product(code, product)):
            self._nest(code, may_split=True)

    def _origin(self, threads: int = _THREADS) -> Point:
        # A stage may add one more buffer, for the parts of a reduction.
        pointers = [Pointer(f"b{number}") for number in range(len(self.buffers) + 1)]
        return Point(Function(self._hardware, threads), pointers, {})

    def _nest(self, code: Kernel, *, may_split: bool = False) -> None:
        nest = Nest(code, self._origin(), BUSY_THREADS)

        def emit(code: Kernel, group: Size, part: Size, parts: int) -> None:
            nest.code = code
            nest.emit(group, part, parts)

        parts = nest.parts_wanted() if may_split and code.reduction else 1
        self._in_parts(code, nest.f, nest.groups, parts, emit)

    def _in_parts(
        self, code: Kernel, f: Function, groups: Size, parts: int, emit: Callable[..., None]
    ) -> None:
        """With several parts, each stores its own totals, and a further stage combines them."""
        self.stages.append(Launch(f, groups * parts))
        part, group = f.unflatten(f.axis("GROUP", groups * parts), [parts, groups])
        if parts == 1 or code.reduction is None:
            emit(code, group, 0, 1)
            return
        reduction, count = code.reduction, kernel.volume(code.axes)
        buffer = self.new_buffer(reduction.dtype, count * parts)

        def total(part: Size) -> Load:
            return Load(reduction.dtype, buffer, part * count + _position(code))

        emit(Kernel(code.axes, (Store(total(part), reduction),)), group, part, parts)
        axes, (each,) = kernel.new_axes([parts])
        whole = Reduce(reduction.dtype, reduction.op, axes, total(each))
        self._nest(_with(code, reduction, whole))

    def _product(self, code: Kernel, product: Product) -> bool:
        batch, rows, columns, depth = product.typical_sizes
        is_large = batch * rows * columns * depth >= _LIBRARY_WORK
        is_wide = min(rows, columns) >= _NARROWEST_IN_LIBRARY
        if self._has_library and is_large and is_wide and self._in_library(code, product):
            return True
        origin = self._origin(tiled_product.THREADS)
        is_narrow = min(rows, columns) < _NARROWEST_TILED or depth < _NARROWEST_TILED // 2
        if is_narrow or origin.function.threads < tiled_product.THREADS:
            return False
        tiled = TiledProduct(product, origin)
        self._in_parts(code, tiled.f, tiled.groups, tiled.parts_wanted(), tiled.emit)
        return True

    def _in_library(self, code: Kernel, product: Product) -> bool:
        """The library stores the product, and a further stage does whatever else there is."""
        result: Any = code.reduction
        users = [x for x in code.expressions if result in kernel.children(x)]
        is_rounded = (
            len(users) == 1 and isinstance(users[0], kernel.Apply) and users[0].op == "Cast"
        )
        is_stored = any(store.value is result for store in code.stores)
        if is_rounded and not is_stored and users[0].dtype is product.loads[0].dtype:
            result = users[0]
        (target, value), *others = ((store.target, store.value) for store in code.stores)
        is_whole = value is result and not (others or code.fails or target.offset or target.guard)
        if not is_whole:
            target = Load(result.dtype, len(self.buffers), _position(code))
        gemm = as_gemm(product, target)
        if gemm is None:
            return False
        self.stages.append(gemm)
        if not is_whole:
            self.new_buffer(result.dtype, kernel.volume(code.axes))
            self._nest(_with(code, result, target))
        return True

    def _one_thread_each(self, f: Function, count: Size) -> tuple[Size, Size]:
        """The number of groups for that many threads, and each thread's number."""
        groups = ceil_divide(count, f.threads)
        return groups, f.axis("GROUP", groups) * f.threads + f.thread

    def _sort(self, buffers: Sequence[int], rows: Size, length: Size) -> None:
        f = self._origin().function
        groups, position = self._one_thread_each(f, rows * length)
        sorting.sort_pass(f, position, [f"b{number}" for number in buffers], rows, length)
        self.stages.append(Launch(f, groups, lambda n: sorting.sort_turns(evaluate(length, n))))

    def _scatter(self, code: Kernel) -> None:
        serial = tuple(axis for axis in code.axes if axis in code.serial)
        count, target = kernel.volume(serial), code.stores[0].target
        kinds = (dtypes.uint64, dtypes.int64, dtypes.int64)
        keys, order, spare = (self.new_buffer(dtype, count) for dtype in kinds)
        assert target.offset is not None
        # An update that is skipped must not come between those of a real place.
        offset = kernel.select(target.guard, target.offset, kernel.constant(-1, dtypes.int64))
        key = Load(dtypes.uint64, keys, _position(Kernel(serial, ())))
        self._nest(Kernel(serial, (Store(key, kernel.cast(offset, dtypes.uint64)),)))
        self._sort((keys, order, spare), 1, count)
        origin = self._origin()
        groups, position = self._one_thread_each(origin.function, kernel.volume(code.axes))
        sorting.scatter_in_order(code, origin, position, f"b{keys}", f"b{order}")
        self.stages.append(Launch(origin.function, groups))

    def _sweep(self, code: SweepKernel) -> None:
        """What passes between the parts stays in local memory, if it fits."""
        slices = kernel.extent(code.slice)
        if all(isinstance(length, int) for _, length in code.local):
            f = sweeps.in_local_memory(code, self._hardware)
            if f.local_bytes <= self._hardware.local_bytes:
                self.stages.append(Launch(f, slices))
                return
        f, groups = sweeps.in_global_memory(code, self._hardware, self.new_buffer)
        self.stages.append(Launch(f, groups))

    @property
    def functions(self) -> list[Function]:
        return [stage.function for stage in self.stages if isinstance(stage, Launch)]

    def source(self, index_bits: int) -> str:
        """Function `k0` is the first stage that is generated, and so on."""
        dialect = self._hardware.dialect
        vectors = sorted({vector for f in self.functions for vector in f.vectors})
        text = [
            dialect.prelude,
            f"typedef i{index_bits} idx; typedef u{index_bits} uidx;\n",
            COMMON,
        ]
        text += [vector_type(*vector) for vector in vectors]
        pointers = [(f"b{n}", arithmetic.memory_type(x)) for n, x in enumerate(self.buffers)]
        parameters, opening = [], []
        for name, kind in [*pointers, ("status", "i32")]:
            if dialect.takes_offsets:
                parameters.append(f"GLOBAL u8* {name}_block, i64 {name}_at")
                opening.append(
                    f"  GLOBAL {kind}* {name} = (GLOBAL {kind}*)({name}_block + {name}_at);"
                )
            else:
                parameters.append(f"{kind}* {name}")
        for name in [*map(str, self.sizes), "turn"]:
            parameters.append(f"i64 {name}_given")
            opening.append(f"  const idx {name} = {name}_given;")
        for number, f in enumerate(self.functions):
            header = f"KERNEL({f.threads}) k{number}({', '.join(parameters)}) {{"
            text.append("\n".join([header, *opening, *f.body, "}\n"]))
        return "".join(text)


def _position(code: Kernel) -> Size:
    return kernel.flatten([axis.value for axis in code.axes], list(map(kernel.extent, code.axes)))


def _with(code: Kernel, old: Expr, new: Expr) -> Kernel:
    """A copy of the kernel that has `new` in place of `old`."""
    return code.rewritten(lambda expr: new if expr is old else expr)
