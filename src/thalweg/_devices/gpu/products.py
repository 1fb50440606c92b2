"""Recognises a matrix product, and describes it as a BLAS library would take it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from thalweg._core import dtypes, kernel, sizes
from thalweg._core.dtypes import DType
from thalweg._core.kernel import Expr, Kernel, Load
from thalweg._core.settings import precision
from thalweg._core.symbolic import Size, Symbol, bounds, evaluate, stride, substitute, symbols
from thalweg._devices.gpu.nests import typical

# A library takes one batch axis. For any others it is called again and again.
_MOST_CALLS = 32


class Product(NamedTuple):
    """`left` depends on the rows and `right` on the columns, which hold the kernel's last axis."""

    left: Expr
    right: Expr
    batch: list[Symbol]
    rows: list[Symbol]
    columns: list[Symbol]
    depth: list[Symbol]

    @property
    def loads(self) -> tuple[Load, Load]:
        left, right = map(kernel.before_widening, (self.left, self.right))
        assert isinstance(left, Load) and isinstance(right, Load)
        return left, right

    @property
    def typical_sizes(self) -> list[int]:
        return [typical(kernel.volume(axes)) for axes in self[2:]]


def find_product(code: Kernel) -> Product | None:
    reduction = code.reduction
    if reduction is None or reduction.op != "AddV2" or not kernel.factors(reduction.body):
        return None
    left, right = kernel.factors(reduction.body)
    used = []
    for load in map(kernel.before_widening, (left, right)):
        if not isinstance(load, Load) or load.offset or load.guard:
            return None
        used.append(symbols(load.index))
    rows = [axis for axis in code.axes if axis in used[0] - used[1]]
    columns = [axis for axis in code.axes if axis in used[1] - used[0]]
    batch = [axis for axis in code.axes if axis not in (*rows, *columns)]
    if not rows or not columns or code.serial:
        return None
    if code.axes.index(rows[-1]) > code.axes.index(columns[-1]):
        left, right, rows, columns = right, left, columns, rows
    return Product(left, right, batch, rows, columns, list(reduction.axes))


class Matrix(NamedTuple):
    """Some of a buffer, in column-major order."""

    buffer: int
    dtype: DType
    offset: Size
    is_transposed: bool
    leading: Size
    # The step along each batch axis.
    strides: tuple[Size, ...]


class Gemm(NamedTuple):
    """`c = a @ b`, of `m` by `n` and over `k`, for each index of `batch`."""

    a: Matrix
    b: Matrix
    c: Matrix
    m: Size
    n: Size
    k: Size
    # The longest axis comes last.
    batch: tuple[Size, ...]
    allows_tensor_float: bool

    def for_sizes(self, sizes: Mapping[Symbol, int]) -> Any:
        """A copy with an int for every size, and with at least one batch axis."""

        def ints(*values: Size) -> tuple[int, ...]:
            return tuple(evaluate(value, sizes) for value in values)

        def bound(matrix: Matrix) -> Matrix:
            offset, leading = ints(matrix.offset, matrix.leading)
            strides = ints(*matrix.strides) or (0,)
            return matrix._replace(offset=offset, leading=leading, strides=strides)

        (a, b, c), (m, n, k) = map(bound, self[:3]), ints(self.m, self.n, self.k)
        return Gemm(a, b, c, m, n, k, ints(*self.batch) or (1,), self.allows_tensor_float)


def call_offsets(gemm: Any) -> list[list[int]]:
    """For each call that a `Gemm` of ints comes to, where its three matrices start, in bytes."""
    return [
        [(x.offset + sum(map(operator.mul, index, x.strides))) * x.dtype.size for x in gemm[:3]]
        for index in itertools.product(*map(range, gemm.batch[:-1]))
    ]


class _Run(NamedTuple):
    """Axes that all three matrices step through as if they were one."""

    extent: Size
    strides: tuple[Size, ...]


def _runs(axes: Sequence[Symbol], loads: Sequence[Load]) -> list[_Run] | None:
    runs: list[_Run] = []
    for axis in axes:
        steps = [stride(load.index, axis) for load in loads]
        strides = tuple(step for step in steps if step is not None and bounds(step)[0] >= 0)
        if len(strides) < len(loads):
            return None
        extent = kernel.extent(axis)
        if runs and runs[-1].strides == tuple(step * extent for step in strides):
            extent *= runs.pop().extent
        runs.append(_Run(extent, strides))
    return runs


def as_gemm(product: Product, result: Load) -> Gemm | None:
    # In column-major terms, the result's transpose is the right factor's times the left one's.
    loads = (*reversed(product.loads), result)
    groups = [_runs(axes, loads) for axes in product[2:]]
    batch, rows, columns, depth = groups
    if batch is None or not (rows and columns and depth) or len(depth) > 1:
        return None
    m, n, k = columns.pop(), rows.pop(), depth[0]
    batch = sorted([*batch, *rows, *columns], key=lambda run: typical(run.extent))
    calls = sizes.product(run.extent for run in batch[:-1])
    if not isinstance(calls, int) or calls > _MOST_CALLS or loads[0].dtype is not loads[1].dtype:
        return None
    origin = dict.fromkeys((axis for axes in product[2:] for axis in axes), 0)

    def matrix(at: int, down: _Run, across: _Run) -> Matrix | None:
        is_transposed = down.strides[at] != 1
        near, far = (across, down) if is_transposed else (down, across)
        if near.strides[at] != 1 or bounds(far.strides[at] - near.extent)[0] < 0:
            return None
        load, strides = loads[at], tuple(run.strides[at] for run in batch)
        offset = substitute(load.index, origin)
        return Matrix(load.buffer, load.dtype, offset, is_transposed, far.strides[at], strides)

    a, b, c = matrix(0, m, k), matrix(1, k, n), matrix(2, m, n)
    if a is None or b is None or c is None or c.is_transposed:
        return None
    if c.dtype not in (a.dtype, dtypes.working_type(a.dtype)):
        return None
    extents = tuple(run.extent for run in batch)
    return Gemm(a, b, c, m.extent, n.extent, k.extent, extents, precision.allows_tensor_float)
