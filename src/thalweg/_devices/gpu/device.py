"""What CUDA, ROCm and OpenCL have in common: they build C, and launch groups of threads."""

from __future__ import annotations

import math
import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

from thalweg._core.cache import BoundedCache
from thalweg._core.dtypes import DType
from thalweg._core.symbolic import Atom, Quotient, Size, Symbol, evaluate, terms
from thalweg._devices.allocators import aligned
from thalweg._devices.gpu.dialects import Hardware
from thalweg._devices.gpu.plan import Launch, Plan, Sizes
from thalweg._devices.interface import Arguments, Compiled, Device, Span
from thalweg._devices.processors import processor_count

_REMEMBERED_SIZES = 256
# Adding two indices below this cannot overflow 32 bits.
_NARROW = 1 << 30

# Takes a stream, the number of groups, the buffers and the sizes.
Entry = Callable[[Any, int, Sequence[Span], Sequence[int]], None]


class Call(NamedTuple):
    """A stage for given sizes. `run` takes a stream, the buffers and a workspace of its own."""

    run: Callable[[Any, Sequence[Span], Span], None]
    workspace: int = 0


class Gpu(Device):
    is_wide = True
    hardware: Hardware
    has_library = False

    def supports(self, dtype: DType) -> bool:
        return True

    @abstractmethod
    def build(self, source: str) -> Any:
        """Compiles a module. Several threads call this at once."""

    @abstractmethod
    def load(self, built: Any, threads: Sequence[int]) -> Sequence[Entry]:
        """The module's functions, given the size of each one's groups."""

    def library_call(self, stage: Any, sizes: Sizes) -> Call:
        """For a stage that is not generated, such as a `Gemm`."""
        raise NotImplementedError

    def plan(self, kernel: Any) -> Plan:
        plan = Plan(kernel.buffers, kernel.sizes, self.hardware, self.has_library)
        plan.add(kernel)
        return plan

    def compile(self, kernel: Any) -> Compiled:
        return _Staged(self, self.plan(kernel))


@cache
def _builders(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(processor_count(), "thalweg-build")


class _Prepared(NamedTuple):
    calls: list[Call]
    # Where each temporary buffer starts in the workspace, and then the calls' own part.
    offsets: list[int]
    workspace: int


class _Staged(Compiled):
    def __init__(self, gpu: Gpu, plan: Plan) -> None:
        self._gpu, self._plan = gpu, plan
        self.source = plan.source(32)
        self._prepared: BoundedCache[_Prepared] = BoundedCache(_REMEMBERED_SIZES)
        self._entries: dict[int, Sequence[Entry]] = {}
        self._building: Future[Any] | None = None
        if plan.functions:
            # A program's kernels are all asked for before any is needed, so they build at once.
            self._building = _builders(os.getpid()).submit(gpu.build, self.source)

    def _loaded(self, bits: int) -> Sequence[Entry]:
        if self._building is not None and bits not in self._entries:
            is_usual = bits == 32
            built = (
                self._building.result() if is_usual else self._gpu.build(self._plan.source(bits))
            )
            self._entries[bits] = self._gpu.load(built, [f.threads for f in self._plan.functions])
        return self._entries.get(bits, ())

    def prepare(self, sizes: tuple[int, ...]) -> int:
        return self._for(sizes).workspace

    def _for(self, sizes: tuple[int, ...]) -> _Prepared:
        return self._prepared.get(sizes) or self._prepared.put(sizes, self._prepare(sizes))

    def _prepare(self, sizes: tuple[int, ...]) -> _Prepared:
        plan = self._plan
        values = dict(zip(plan.sizes, sizes, strict=True))
        indices = (index for f in plan.functions for index in f.indices)
        is_narrow = all(_magnitude(index, values) < _NARROW for index in indices)
        entries = iter(self._loaded(32 if is_narrow else 64))
        calls = []
        for stage in plan.stages:
            if not isinstance(stage, Launch):
                calls.append(self._gpu.library_call(stage, values))
                continue
            entry, groups = next(entries), evaluate(stage.groups, values)
            turns = stage.turns(values) if groups > 0 else ()
            calls += [Call(partial(_enter, entry, groups, (*sizes, turn))) for turn in turns]
        offsets = [0]
        kinds = plan.buffers[len(plan.buffers) - len(plan.temporary) :]
        for dtype, length in zip(kinds, plan.temporary, strict=True):
            offsets.append(offsets[-1] + aligned(evaluate(length, values) * dtype.size))
        return _Prepared(calls, offsets, offsets[-1] + max((x.workspace for x in calls), default=0))

    def launch(self, stream: Any, arguments: Arguments) -> None:
        calls, offsets, _ = self._for(arguments.sizes)
        memory, start, size = arguments.workspace
        *temporary, rest = (Span(memory, start + offset, size - offset) for offset in offsets)
        buffers = [*arguments.buffers, *temporary, arguments.status]
        for call in calls:
            call.run(stream, buffers, rest)


def _enter(
    entry: Entry, groups: int, sizes: Sequence[int], stream: Any, buffers: Sequence[Span], _: Span
) -> None:
    entry(stream, groups, buffers, sizes)


def _magnitude(size: Size, values: Mapping[Symbol, int]) -> int:
    """No less than the absolute value, anywhere in the loops."""

    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Quotient):
            least = atom.denominator if isinstance(atom.denominator, int) else 1
            return _magnitude(atom.numerator, values) // least + 1
        assert isinstance(atom, Symbol)
        return values[atom] if atom.extent is None else _magnitude(atom.extent, values)

    return sum(abs(factor) * math.prod(map(of_atom, term)) for term, factor in terms(size).items())
