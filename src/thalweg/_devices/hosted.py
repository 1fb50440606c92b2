"""What Thalweg gives every plugin's device: a pool, transfers, and a way to run programs."""

from __future__ import annotations

import gc
import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from thalweg._core import dtypes
from thalweg._core.cache import BoundedCache
from thalweg._core.dtypes import DType
from thalweg._core.graph import Node
from thalweg._core.kernel import Kernel, SweepKernel
from thalweg._core.memory import aligned_bytes
from thalweg._core.program import AnyKernel
from thalweg._core.resident import Resident, on_host
from thalweg._core.settings import counters, precision
from thalweg._core.tensor import Array, Spec, Tensor
from thalweg._core.tiles import Tiles
from thalweg._devices.allocators import Allocator, Block, Direct, Pool
from thalweg._devices.backend import AnyCommand, Backend, bytes_of
from thalweg._devices.interface import Compiled, Device, Span, Stream
from thalweg._devices.script import Script
from thalweg._devices.uploads import Uploads

_LOADED_KERNELS = 4096
# The driver and the vendor's libraries need the rest.
_RESERVED_SHARE = 0.9


class _Loaded(NamedTuple):
    compiled: Compiled
    can_fail: bool

    @property
    def source(self) -> str:
        return self.compiled.source


def _can_fail(code: AnyKernel) -> bool:
    if isinstance(code, SweepKernel):
        return any(_can_fail(part.kernel) for part in code.parts)
    return isinstance(code, Kernel) and code.fails is not None


def _in_mebibytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB"


class Hosted(Backend):
    """
    Args:
        limit: The most bytes that this logical device may take.
        grows: Whether it takes them as needed, or all at once.
    """

    is_remote = True

    def __init__(
        self, name: str, device: Device, lock: threading.RLock, limit: int | None, *, grows: bool
    ) -> None:
        super().__init__()
        # One stream orders the work of all threads, so they can take turns in one arena.
        self.spare = SimpleNamespace()
        self.name, self.device = name, device
        self.is_wide, self.vendor_ops = device.is_wide, device.vendor_ops
        self.skipped_passes = frozenset({"lay_out"} if self.is_wide else {"lay_out", "sweep"})
        self.lock = lock
        # Some drivers promise more memory than there is, and fail only when it is used.
        self._limit = min(filter(None, (limit, device.capacity)), default=None)
        self._reserved = 0 if grows else limit or int((device.capacity or 0) * _RESERVED_SHARE)
        self._kernels: BoundedCache[_Loaded] = BoundedCache(_LOADED_KERNELS)
        # Copies of arrays on the host, by their ids, for as long as those arrays last.
        self._mirrors: dict[int, tuple[Any, Block]] = {}
        self._is_status_clear = False

    @cached_property
    def stream(self) -> Stream:
        return self.device.new_stream()

    @cached_property
    def allocator(self) -> Allocator:
        record = self.stream.record
        if self.device.has_own_pool:
            return Direct(self.device, self._limit, record)
        pool = Pool(self.device, self._limit, record)
        if self._reserved:
            # If another process holds some of that, the pool grows as needed after all.
            with suppress(MemoryError):
                pool.reserve(self._reserved)
        return pool

    @cached_property
    def _uploads(self) -> Uploads:
        return Uploads(self.device, self.stream)

    @cached_property
    def status(self) -> Span:
        return Span(self.device.allocate(4), 0, 4)

    def clear_status(self) -> None:
        if not self._is_status_clear:
            self.stream.upload(self.status, np.zeros(4, np.uint8))
        self._is_status_clear = False

    def has_failed(self) -> bool:
        word = np.empty(4, np.uint8)
        self.stream.download(word, self.status)
        self._is_status_clear = not word.any()
        return not self._is_status_clear

    def synchronise(self) -> None:
        with self.lock:
            if "stream" in vars(self) and (event := self.stream.record()) is not None:
                event.wait()

    def supports(self, dtype: DType) -> bool:
        return super().supports(dtype) and self.device.supports(dtype)

    def representation(self, dtype: DType, rank: int) -> Tiles | None:
        tiles = self.device.representation(dtype, rank) if self.supports(dtype) else None
        return tiles if tiles is not None and 0 < len(tiles.shape) <= rank else None

    def takes(self, op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
        is_offered = buffers[0].dtype.name in self.vendor_ops[op]
        return is_offered and self.device.takes(op, buffers, attrs)

    def rewrite(self, node: Node, value_of: Callable[[Tensor], Tensor]) -> Any:
        results = self.device.rewrite(node, value_of)
        if results is None:
            return None
        found, wanted = ([x.dtype.name for x in each] for each in (results, node.outputs))
        if found != wanted:
            raise TypeError(f"The graph pass of {self.name} gave {found} for {node}, not {wanted}.")
        return results

    def allocate(self, size: int) -> Block:
        with self.lock:
            try:
                return self.allocator.allocate(size)
            except MemoryError:
                self._free_spare_memory()
            try:
                return self.allocator.allocate(size)
            except MemoryError:
                raise MemoryError(self._shortage(size)) from None

    def _free_spare_memory(self) -> None:
        self._mirrors.clear()
        vars(self.spare).clear()
        gc.collect()
        self.synchronise()
        self.allocator.trim()

    def _shortage(self, size: int) -> str:
        most = self._limit
        return (
            f"{self.name} cannot allocate {_in_mebibytes(size)}: "
            f"{_in_mebibytes(self.allocator.used)} are in use"
            f"{f', of {_in_mebibytes(most)}' if most else ''}. Use a smaller batch, or let go of "
            "tensors that are no longer needed."
        )

    def memory_of(self, array: Array | Resident) -> Block:
        if isinstance(array, Resident):
            return self.moved_here(array).memory
        key, mirrors = id(array), self._mirrors
        mirror = mirrors.get(key)
        if mirror is None:
            watch = weakref.ref(array, lambda _: mirrors.pop(key, None))
            mirror = mirrors[key] = watch, self.moved_here(array).memory
        return mirror[1]

    def array_in(self, memory: Block, dtype: DType, shape: tuple[int, ...]) -> Resident:
        return Resident(self, memory, dtype, shape)

    def moved_here(self, array: Array | Resident) -> Resident:
        if isinstance(array, Resident) and array.home is self:
            return array
        plain = on_host(array)
        dtype = dtypes.as_dtype(plain.dtype)
        tiles = self.representation(dtype, plain.ndim)
        counters["conversions"] += tiles is not None
        stored = plain if tiles is None else tiles.arrange(plain)
        memory = self.allocate(stored.nbytes)
        self.write(memory, 0, stored)
        return Resident(self, memory, dtype, plain.shape)

    def private_copy(self, array: Array | Resident) -> Resident:
        here = self.moved_here(array)
        if here is not array:
            return here
        size = here.memory.size
        memory = self.allocate(size)
        with self.lock:
            self.stream.copy(memory.span(0, size), here.memory.span(0, size))
        return Resident(self, memory, here.dtype, here.shape)

    def fetch(self, array: Resident) -> Array:
        tiles = self.representation(array.dtype, array.ndim)
        counters["conversions"] += tiles is not None
        count = math.prod(array.shape if tiles is None else tiles.stored_shape(array.shape))
        stored = aligned_bytes(count * array.dtype.size).view(array.dtype._numpy)
        self.read(array.memory, 0, stored)
        return stored.reshape(array.shape) if tiles is None else tiles.restore(stored, array.shape)

    def read(self, memory: Block, offset: int, into: Array) -> None:
        if into.nbytes:
            counters.update(downloads=1, bytes_downloaded=into.nbytes)
            with self.lock:
                self.stream.download(bytes_of(into), memory.span(offset, into.nbytes))

    def write(self, memory: Block, offset: int, array: Array) -> None:
        if array.nbytes:
            counters.update(uploads=1, bytes_uploaded=array.nbytes)
            data = bytes_of(np.ascontiguousarray(array))
            with self.lock:
                self._uploads.send(memory.span(offset, array.nbytes), data)

    def compile(self, kernel: AnyKernel) -> _Loaded:
        key = str(kernel), precision.allows_tensor_float
        with self.lock:
            return self._kernels.get(key) or self._kernels.put(
                key, _Loaded(self.device.compile(kernel), _can_fail(kernel))
            )

    def link(self, commands: Sequence[AnyCommand]) -> Script:
        with self.lock:
            return Script(self, commands)
