"""A device that interprets kernels with NumPy. It is slow, and it checks every access."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import DType
from thalweg._core.inference import apply_elementwise
from thalweg._core.kernel import Expr
from thalweg._core.program import PlainKernel
from thalweg._core.symbolic import Symbol, evaluate
from thalweg._core.tensor import Array
from thalweg._devices.backend import (
    AnyCommand,
    HostBackend,
    JumpCommand,
    LaunchCommand,
    Outcome,
    Place,
    SweepCommand,
    Timeline,
    bytes_of,
)

_REDUCERS = {
    "AddV2": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}
_MAX_GRID = 1 << 20
_PANEL_WIDTH = 8


class _Grid:
    """Evaluates expressions at many points at once. Each loop axis is an array axis."""

    def __init__(self, buffers: Sequence[Array], indices: dict[Symbol, Any]) -> None:
        self.buffers = buffers
        self.indices = indices
        self.values: dict[Expr, Array] = {}

    def extent(self, axis: Symbol) -> int:
        return int(evaluate(kernel.extent(axis), self.indices))

    def over(self, axes: Sequence[Symbol], fixed: dict[Symbol, int]) -> _Grid:
        """A grid with further axes, which come first."""
        depth = max(map(np.ndim, self.indices.values()), default=0)
        indices = self.indices | fixed
        for later, axis in enumerate(reversed(axes)):
            indices[axis] = np.arange(self.extent(axis)).reshape(-1, *[1] * (depth + later))
        return _Grid(self.buffers, indices)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*map(np.shape, self.indices.values()))

    def __getitem__(self, expr: Expr) -> Array:
        if expr not in self.values:
            self.values[expr] = np.asarray(self._compute(expr), expr.dtype._numpy)
        return self.values[expr]

    def _compute(self, expr: Expr) -> Any:
        match expr:
            case kernel.Constant(value=value):
                return value
            case kernel.Index(index=index):
                return evaluate(index, self.indices)
            case kernel.Within(index=index, extent=extent):
                place = evaluate(index, self.indices)
                return (place >= 0) & (place < evaluate(extent, self.indices))
            case kernel.Load():
                places, is_active = self.places(expr)
                result = np.zeros(places.shape, expr.dtype._numpy)
                result[is_active] = self.buffers[expr.buffer][places[is_active]]
                return result
            case kernel.Apply(op=name, operands=operands):
                return apply_elementwise(name, [self[each] for each in operands], expr.dtype)
        assert isinstance(expr, kernel.Reduce)
        return self._reduce(expr)

    def places(self, load: kernel.Load) -> tuple[Array, Array]:
        offset = 0 if load.offset is None else self[load.offset]
        guard = True if load.guard is None else self[load.guard]
        places = np.broadcast_to(evaluate(load.index, self.indices) + offset, self.shape)
        is_active = np.broadcast_to(guard, self.shape)
        if (is_active & ((places < 0) | (places >= len(self.buffers[load.buffer])))).any():
            raise IndexError(f"A kernel reached outside its buffer b{load.buffer}.")
        return places, is_active

    def _reduce(self, expr: kernel.Reduce) -> Array:
        combine = _REDUCERS[expr.op]
        total = np.full(self.shape, kernel.identity(expr.op, expr.dtype), expr.dtype._numpy)
        looped = 0
        while looped < len(expr.axes) and (
            total.size * math.prod(map(self.extent, expr.axes[looped:])) > _MAX_GRID
        ):
            looped += 1
        outer, inner = expr.axes[:looped], expr.axes[looped:]
        for point in itertools.product(*(range(self.extent(axis)) for axis in outer)):
            grid = self.over(inner, dict(zip(outer, point, strict=True)))
            terms = np.broadcast_to(grid[expr.body], grid.shape).reshape(-1, *total.shape)
            total = combine.reduce([total, *terms], 0, total.dtype)
        return total


class _Interpreted(NamedTuple):
    kernel: PlainKernel

    @property
    def source(self) -> str:
        return str(self.kernel)

    def launch(self, buffers: Sequence[Array], sizes: Sequence[int]) -> bool:
        """Returns whether the kernel failed."""
        code = self.kernel
        if isinstance(code, kernel.SortKernel):
            buffers[1][:] = np.argsort(buffers[0].reshape(sizes), -1, kind="stable").reshape(-1)
            return False
        origin = _Grid(buffers, dict(zip(code.sizes, sizes, strict=True)))
        has_failed = False
        serial = [axis for axis in code.axes if axis in code.serial]
        parallel = [axis for axis in code.axes if axis not in code.serial]
        for point in itertools.product(*(range(origin.extent(axis)) for axis in serial)):
            grid = origin.over(parallel, dict(zip(serial, point, strict=True)))
            if code.fails is not None:
                has_failed |= bool(np.broadcast_to(grid[code.fails], grid.shape).any())
            pending = [
                (store, grid[store.value], *grid.places(store.target)) for store in code.stores
            ]
            for store, value, places, is_active in pending:
                written = np.broadcast_to(value, grid.shape)[is_active]
                buffers[store.target.buffer][places[is_active]] = written
        return has_failed


def _view(regions: Sequence[Array], place: Place, dtype: DType = dtypes.uint8) -> Array:
    raw_bytes = bytes_of(regions[place.region])
    return raw_bytes[place.offset : place.offset + place.size].view(dtype._numpy)


def _fails(command: LaunchCommand | SweepCommand, regions: Sequence[Array], number: int) -> bool:
    if isinstance(command, SweepCommand):
        # The scratch region's number is -1.
        regions = [*regions, _view(regions, command.scratch)]
        turns = itertools.product(range(command.slices), command.launches)
        return any(_fails(launch, regions, number) for number, launch in turns)
    buffers = list(map(partial(_view, regions), command.buffers, command.kernel.kernel.buffers))
    with np.errstate(all="ignore"):
        return command.kernel.launch(buffers, [number if n is None else n for n in command.sizes])


class _Script(NamedTuple):
    commands: Sequence[AnyCommand]
    workspace: int = 0

    def run(
        self, regions: Sequence[Array], start: int, timeline: Timeline | None
    ) -> tuple[Outcome, int]:
        at = start
        while True:
            if timeline is not None:
                timeline.append((at, time.monotonic_ns()))
            if at == len(self.commands):
                return Outcome.DONE, at
            command = self.commands[at]
            if isinstance(command, JumpCommand):
                stays = command.unless is not None and _view(regions, command.unless)[0]
                at = at + 1 if stays else command.target
            elif _fails(command, regions, 0):
                return Outcome.FAILED, at
            else:
                at += 1


class ReferenceDevice(HostBackend):
    def panel_width(self, dtype: DType, columns: int) -> int:
        return _PANEL_WIDTH

    def compile(self, kernel: PlainKernel) -> _Interpreted:
        return _Interpreted(kernel)

    def link(self, commands: Sequence[AnyCommand]) -> _Script:
        return _Script(commands)


def create() -> ReferenceDevice:
    return ReferenceDevice()
