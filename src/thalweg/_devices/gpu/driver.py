"""A GPU behind CUDA's driver or HIP's runtime, which differ only in their names."""

from __future__ import annotations

import ctypes
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg._core.tensor import Array
from thalweg._devices.gpu.device import Entry, Gpu
from thalweg._devices.gpu.foreign import Failure, Functions, Library
from thalweg._devices.interface import Event, Span, Stream

# The signature, CUDA's symbol and HIP's.
_FUNCTIONS = {
    "initialise": ("u", "cuInit", "hipInit"),
    "device_count": ("p", "cuDeviceGetCount", "hipGetDeviceCount"),
    "device": ("pi", "cuDeviceGet", "hipDeviceGet"),
    "device_name": ("pii", "cuDeviceGetName", "hipDeviceGetName"),
    "capacity": ("pi", "cuDeviceTotalMem_v2", "hipDeviceTotalMem"),
    "allocate": ("pz", "cuMemAlloc_v2", "hipMalloc"),
    "free": ("p", "cuMemFree_v2", "hipFree"),
    "allocate_pinned": ("pzu", "cuMemHostAlloc", "hipHostMalloc"),
    "new_stream": ("pu", "cuStreamCreate", "hipStreamCreateWithFlags"),
    "upload": ("ppzp", "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"),
    "download": ("ppzp", "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"),
    "copy": ("ppzp", "cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync"),
    "finish": ("p", "cuStreamSynchronize", "hipStreamSynchronize"),
    "finish_all": ("", "cuCtxSynchronize", "hipDeviceSynchronize"),
    "stream_wait": ("ppu", "cuStreamWaitEvent", "hipStreamWaitEvent"),
    "new_event": ("pu", "cuEventCreate", "hipEventCreateWithFlags"),
    "record": ("pp", "cuEventRecord", "hipEventRecord"),
    "query": ("p", "cuEventQuery", "hipEventQuery"),
    "wait": ("p", "cuEventSynchronize", "hipEventSynchronize"),
    "elapsed": ("ppp", "cuEventElapsedTime_v2", "hipEventElapsedTime"),
    "load_module": ("pp", "cuModuleLoadData", "hipModuleLoadData"),
    "unload_module": ("p", "cuModuleUnload", "hipModuleUnload"),
    "function": ("ppp", "cuModuleGetFunction", "hipModuleGetFunction"),
    "launch": ("puuuuuuuppp", "cuLaunchKernel", "hipModuleLaunchKernel"),
    "begin_capture": ("pi", "cuStreamBeginCapture_v2", "hipStreamBeginCapture"),
    "end_capture": ("pp", "cuStreamEndCapture", "hipStreamEndCapture"),
    "instantiate": ("ppl", "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"),
    "destroy_graph": ("p", "cuGraphDestroy", "hipGraphDestroy"),
    "replay": ("pp", "cuGraphLaunch", "hipGraphLaunch"),
    "destroy_replay": ("p", "cuGraphExecDestroy", "hipGraphExecDestroy"),
}
CUDA_FUNCTIONS: Functions = {name: (row[1], row[0]) for name, row in _FUNCTIONS.items()}
HIP_FUNCTIONS: Functions = {name: (row[2], row[0]) for name, row in _FUNCTIONS.items()}
OUT_OF_MEMORY, NOT_READY = 2, 600
NON_BLOCKING, RELAXED_CAPTURE = 1, 2


def address(span: Span) -> int:
    return span.memory + span.offset


class _Event(Event):
    def __init__(self, gpu: DrivenGpu) -> None:
        self._gpu = gpu
        self.handle = gpu.spare_events.pop() if gpu.spare_events else gpu.driver.get("new_event", 0)
        weakref.finalize(self, gpu.spare_events.append, self.handle)

    def is_done(self) -> bool:
        try:
            self._gpu.entered().query(self.handle)
        except Failure as failure:
            if failure.status != NOT_READY:
                raise
            return False
        return True

    def wait(self) -> None:
        self._gpu.entered().wait(self.handle)

    def nanoseconds_since(self, earlier: _Event) -> int:
        driver = self._gpu.entered()
        return round(driver.get("elapsed", earlier.handle, self.handle, kind=ctypes.c_float) * 1e6)


class DrivenStream(Stream):
    def __init__(self, gpu: DrivenGpu) -> None:
        self._gpu = gpu
        self.handle = gpu.entered().get("new_stream", NON_BLOCKING)

    def upload(self, target: Span, data: Array) -> None:
        self._gpu.entered().upload(address(target), data.ctypes.data, len(data), self.handle)

    def download(self, data: Array, source: Span) -> None:
        driver = self._gpu.entered()
        driver.download(data.ctypes.data, address(source), len(data), self.handle)
        driver.finish(self.handle)

    def copy(self, target: Span, source: Span) -> None:
        self._gpu.entered().copy(address(target), address(source), source.size, self.handle)

    def record(self) -> Event:
        driver, event = self._gpu.entered(), _Event(self._gpu)
        driver.record(event.handle, self.handle)
        return event

    def wait_for(self, event: _Event) -> None:
        self._gpu.entered().stream_wait(self.handle, event.handle, 0)

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        gpu, graph = self._gpu, ctypes.c_void_p()
        gpu.discard_dead()
        driver = gpu.entered()
        driver.begin_capture(self.handle, RELAXED_CAPTURE)
        try:
            launches()
        finally:
            driver.end_capture(self.handle, ctypes.byref(graph))
        executable = driver.get("instantiate", graph, 0)
        driver.destroy_graph(graph)

        def replay() -> None:
            gpu.entered().replay(executable, self.handle)

        weakref.finalize(replay, gpu.dead.append, ("destroy_replay", executable))
        return replay


class _Module:
    def __init__(self, gpu: DrivenGpu, code: bytes) -> None:
        self.gpu, self.handle = gpu, gpu.entered().get("load_module", code)
        weakref.finalize(self, gpu.dead.append, ("unload_module", self.handle))


class _Function:
    def __init__(self, module: _Module, number: int, threads: int) -> None:
        self._module, self._threads = module, threads
        self._handle = module.gpu.entered().get("function", module.handle, b"k%d" % number)
        self._words: Any = None

    def __call__(
        self, stream: DrivenStream, groups: int, buffers: Sequence[Span], sizes: Sequence[int]
    ) -> None:
        values = [*map(address, buffers), *sizes]
        if self._words is None:
            kind = ctypes.c_int64 * len(values)
            self._words = kind()
            first = ctypes.addressof(self._words)
            self._pointers = kind(*range(first, first + 8 * len(values), 8))
        self._words[:] = values
        shape = groups, 1, 1, self._threads, 1, 1
        self._module.gpu.entered().launch(
            self._handle, *shape, 0, stream.handle, self._pointers, None
        )


class DrivenGpu(Gpu):
    def __init__(self, driver: Library, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal
        self.handle = driver.get("device", ordinal, kind=ctypes.c_int)
        name = driver.get("device_name", 256, self.handle, kind=ctypes.c_char * 256)
        self.details = {"device_name": name.decode(errors="replace")}
        self.capacity = driver.get("capacity", self.handle, kind=ctypes.c_size_t)
        self.spare_events: deque[int] = deque()
        # Python may drop these at any moment, even during a capture, so they are destroyed later.
        self.dead: deque[tuple[str, int]] = deque()

    @abstractmethod
    def entered(self) -> Library:
        """The driver, with this device as the calling thread's current one."""

    def discard_dead(self) -> None:
        if self.dead:
            self.entered().finish_all()
        while self.dead:
            destroy, handle = self.dead.popleft()
            getattr(self.driver, destroy)(handle)

    def new_stream(self) -> Stream:
        return DrivenStream(self)

    def _allocated(self, name: str, *arguments: int) -> int:
        try:
            return self.entered().get(name, *arguments)
        except Failure as failure:
            raise MemoryError if failure.status == OUT_OF_MEMORY else failure from None

    def allocate(self, size: int) -> int:
        return self._allocated("allocate", size)

    def free(self, memory: int) -> None:
        self.entered().free(memory)

    def allocate_pinned(self, size: int) -> Array:
        start = self._allocated("allocate_pinned", size, 0)
        return np.asarray((ctypes.c_uint8 * size).from_address(start))

    def load(self, built: bytes, threads: Sequence[int]) -> Sequence[Entry]:
        self.discard_dead()
        module = _Module(self, built)
        return [_Function(module, number, count) for number, count in enumerate(threads)]
