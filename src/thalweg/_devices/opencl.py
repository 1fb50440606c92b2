"""Any OpenCL device, through PyOpenCL."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.tensor import Array
from thalweg._devices.gpu.device import Entry, Gpu
from thalweg._devices.gpu.dialects import OPENCL, Hardware
from thalweg._devices.interface import Event, Plugin, Span, Stream, Unavailable

_MOST_LOCAL_BYTES = 48 << 10


class _Event(Event):
    def __init__(self, cl: Any, marker: Any) -> None:
        self._cl, self.marker = cl, marker

    def is_done(self) -> bool:
        return self.marker.command_execution_status == self._cl.command_execution_status.COMPLETE

    def wait(self) -> None:
        self.marker.wait()

    def nanoseconds_since(self, earlier: _Event) -> int:
        return self.marker.profile.end - earlier.marker.profile.end


class _Queue(Stream):
    def __init__(self, cl: Any, context: Any) -> None:
        self._cl = cl
        self.queue = cl.CommandQueue(context, None, cl.command_queue_properties.PROFILING_ENABLE)

    def upload(self, target: Span, data: Array) -> None:
        self._cl.enqueue_copy(self.queue, target.memory, data, dst_offset=target.offset)

    def download(self, data: Array, source: Span) -> None:
        self._cl.enqueue_copy(self.queue, data, source.memory, src_offset=source.offset)

    def copy(self, target: Span, source: Span) -> None:
        where = {"dst_offset": target.offset, "src_offset": source.offset}
        self._cl.enqueue_copy(
            self.queue, target.memory, source.memory, byte_count=source.size, **where
        )

    def record(self) -> Event:
        marker = self._cl.enqueue_marker(self.queue)
        self.queue.flush()
        return _Event(self._cl, marker)

    def wait_for(self, event: _Event) -> None:
        self._cl.enqueue_barrier(self.queue, [event.marker])


class _Device(Gpu):
    def __init__(self, cl: Any, device: Any) -> None:
        self._cl, self._device = cl, device
        self.details = {"device_name": device.name.strip(), "platform": device.platform.name}
        self.capacity = device.global_mem_size
        self.is_accelerator = not device.type & cl.device_type.CPU
        local_bytes = min(device.local_mem_size, _MOST_LOCAL_BYTES)
        # A kernel that needs many registers cannot have the largest groups.
        self.hardware = Hardware(OPENCL, min(device.max_work_group_size, 256), local_bytes)

    @cached_property
    def _context(self) -> Any:
        return self._cl.Context([self._device])

    def supports(self, dtype: DType) -> bool:
        if dtype is dtypes.float64:
            return "cl_khr_fp64" in self._device.extensions
        return super().supports(dtype)

    def new_stream(self) -> Stream:
        return _Queue(self._cl, self._context)

    @contextmanager
    def _allocating(self) -> Iterator[None]:
        """A driver has three ways to say that memory is short, and none is Python's error."""
        status = self._cl.status_code
        shortages = (
            status.MEM_OBJECT_ALLOCATION_FAILURE,
            status.OUT_OF_RESOURCES,
            status.OUT_OF_HOST_MEMORY,
        )
        try:
            yield
        except self._cl.Error as error:
            if error.code in shortages:
                raise MemoryError from None
            raise

    def allocate(self, size: int) -> Any:
        cl = self._cl
        if size > self._device.max_mem_alloc_size:
            raise MemoryError
        with self._allocating():
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
            # A driver may find no memory for a buffer until its first use.
            cl.enqueue_copy(self._own_queue, buffer, np.zeros(1, np.uint8))
        return buffer

    @cached_property
    def _own_queue(self) -> Any:
        return self._cl.CommandQueue(self._context)

    def free(self, memory: Any) -> None:
        memory.release()

    def allocate_pinned(self, size: int) -> Array:
        cl = self._cl
        with self._allocating():
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, size)
            mapped = cl.enqueue_map_buffer(
                self._own_queue, buffer, cl.map_flags.WRITE, 0, size, "u1"
            )
        return mapped[0]

    def compile(self, kernel: Any) -> Any:
        # The threads that build must all find the same context.
        assert self._context
        return super().compile(kernel)

    def build(self, source: str) -> Any:
        options = ["-w"]
        if self._device.single_fp_config & self._cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        return self._cl.Program(self._context, source).build(options)

    def load(self, built: Any, threads: Sequence[int]) -> Sequence[Entry]:
        kernels = (self._cl.Kernel(built, f"k{number}") for number in range(len(threads)))
        return [partial(self._launch, *pair) for pair in zip(kernels, threads, strict=True)]

    def _launch(
        self,
        kernel: Any,
        threads: int,
        stream: _Queue,
        groups: int,
        buffers: Sequence[Span],
        sizes: Sequence[int],
    ) -> None:
        places = (word for span in buffers for word in (span.memory, np.int64(span.offset)))
        for number, word in enumerate([*places, *map(np.int64, sizes)]):
            kernel.set_arg(number, word)
        self._cl.enqueue_nd_range_kernel(stream.queue, kernel, (groups * threads,), (threads,))


class OpenCl(Plugin):
    version = 1
    type = "OPENCL"
    subtype = "OpenCL"

    def devices(self) -> list[_Device]:
        try:
            cl = importlib.import_module("pyopencl")
        except ModuleNotFoundError:
            raise Unavailable("PyOpenCL is not installed. Install thalweg[opencl].") from None
        try:
            found = [
                _Device(cl, x) for platform in cl.get_platforms() for x in platform.get_devices()
            ]
        except cl.Error as error:
            raise Unavailable(f"no OpenCL driver is installed ({error}).") from None
        return sorted(found, key=lambda device: not device.is_accelerator)


PLUGIN = OpenCl
