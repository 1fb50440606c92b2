"""A plugin's StreamExecutor, as a device of Thalweg's own plugin interface."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from thalweg._capi.foreign import Pointer, ffi
from thalweg._capi.plugins import graph_pass, kernels
from thalweg._capi.plugins.structs import Struct
from thalweg._core.errors import InternalError
from thalweg._core.graph import Graph
from thalweg._core.registry import Op
from thalweg._core.tensor import Array
from thalweg._devices.interface import Event, Span, Stream
from thalweg._devices.whole_ops import WholeOp, WholeOpDevice
from thalweg._runtime import profiler

_PENDING, _COMPLETE = 2, 3
_NEEDED = """
    allocate deallocate create_stream destroy_stream create_event destroy_event get_event_status
    record_event wait_for_event block_host_for_event memcpy_dtoh memcpy_htod memcpy_dtod
""".split()


class Platform:
    def __init__(self, platform: Struct, functions: Struct) -> None:
        self.struct, self.functions = platform, functions
        platform.require("name", "type")
        functions.require("get_device_count", "create_device")
        self.type, self.name = platform.text("type"), platform.text("name")
        self.device_functions, self.executor = Struct("SP_DeviceFns"), Struct("SP_StreamExecutor")
        self.timers = Struct("SP_TimerFns")
        if functions.get("create_device_fns"):
            wish = Struct("SE_CreateDeviceFnsParams", device_fns=self.device_functions)
            functions.call("create_device_fns", platform, wish)
        wish = Struct("SE_CreateStreamExecutorParams", stream_executor=self.executor)
        functions.call("create_stream_executor", platform, wish)
        self.executor.require(*_NEEDED)
        if functions.get("create_timer_fns"):
            functions.call("create_timer_fns", platform, self.timers)

    def devices(self) -> list[Card]:
        count = ffi.new("int*")
        self.functions.call("get_device_count", self.struct, count)
        return [Card(self, ordinal) for ordinal in range(count[0])]


class Card(WholeOpDevice):
    def __init__(self, platform: Platform, ordinal: int) -> None:
        self.platform, self.type, self.struct = platform, platform.type, Struct("SP_Device")
        wish = Struct("SE_CreateDeviceParams", ordinal=ordinal, device=self.struct)
        platform.functions.call("create_device", platform.struct, wish)
        self.details = {"device_name": platform.name}
        # Only a plugin that asks for a pool lets its pointers be added to.
        self.has_own_pool = not platform.struct.get("use_bfc_allocator")
        usage, sizes = platform.executor.get("device_memory_usage"), ffi.new("int64_t[2]")
        if usage and usage(self.struct.pointer, sizes, sizes + 1) and sizes[1] > 0:
            self.capacity = sizes[1]

    def call(self, name: str, *arguments: Any) -> None:
        self.platform.executor.call(name, self.struct, *arguments)

    def ask(self, name: str, *arguments: Any) -> Any:
        """Calls a function that takes no status."""
        return self.platform.executor.get(name)(self.struct.pointer, *arguments)

    def create(self, kind: str, owner: Any) -> Pointer:
        """A stream, event or timer, which lasts as long as `owner`."""
        made = ffi.new(f"SP_{kind.title()}*")
        self.call(f"create_{kind}", made)
        weakref.finalize(owner, self.ask, f"destroy_{kind}", made[0]).atexit = False
        return made[0]

    def new_stream(self) -> Queue:
        return Queue(self)

    def allocate(self, size: int) -> Struct:
        memory = Struct("SP_DeviceMemoryBase")
        self.ask("allocate", size, 0, memory.pointer)
        if not memory.pointer.opaque:
            raise MemoryError
        return memory

    def free(self, memory: Struct) -> None:
        self.ask("deallocate", memory.pointer)

    def address(self, span: Span) -> Pointer:
        return ffi.cast("char*", span.memory.pointer.opaque) + span.offset

    def kernel_for(self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]) -> WholeOp | None:
        return kernels.kernel_for(self.type, op, inputs, attrs)

    def optimised(self, graph: Graph, name: str) -> Graph:
        return graph_pass.optimised(graph, self.type, name)


class Mark(Event):
    def __init__(self, card: Card, stream: Pointer) -> None:
        self._card, self.handle = card, card.create("event", self)
        card.call("record_event", stream, self.handle)

    def is_done(self) -> bool:
        state = self._card.ask("get_event_status", self.handle)
        if state not in (_PENDING, _COMPLETE):
            raise InternalError(None, None, f"An event of {self._card.platform.name} has failed.")
        return state == _COMPLETE

    def wait(self) -> None:
        self._card.call("block_host_for_event", self.handle)

    def nanoseconds_since(self, earlier: Any) -> int:
        raise NotImplementedError("These events have no times. `Queue.timing` uses timers.")


class _Timer:
    def __init__(self, card: Card) -> None:
        self.handle = card.create("timer", self)


class Queue(Stream):
    def __init__(self, card: Card) -> None:
        self._card, self.handle = card, card.create("stream", self)

    def _memory(self, span: Span) -> Struct:
        whole = span.memory.pointer
        own = {"opaque": self._card.address(span), "size": span.size}
        return Struct("SP_DeviceMemoryBase", ext=whole.ext, payload=whole.payload, **own)

    def _finish(self) -> None:
        if self._card.platform.executor.get("block_host_until_done"):
            self._card.call("block_host_until_done", self.handle)
        else:
            self.record().wait()
        if self._card.platform.executor.get("get_stream_status"):
            self._card.call("get_stream_status", self.handle)

    def upload(self, target: Span, data: Array) -> None:
        # The plugin may read both of these until the copy is done.
        memory, source = self._memory(target), ffi.from_buffer(data)
        self._card.call("memcpy_htod", self.handle, memory, source, target.size)
        self._finish()

    def download(self, data: Array, source: Span) -> None:
        memory, target = self._memory(source), ffi.from_buffer(data)
        self._card.call("memcpy_dtoh", self.handle, target, memory, source.size)
        self._finish()

    def copy(self, target: Span, source: Span) -> None:
        memories = self._memory(target), self._memory(source)
        if source.size:
            self._card.call("memcpy_dtod", self.handle, *memories, source.size)
            self._finish()

    def record(self) -> Mark:
        return Mark(self._card, self.handle)

    def wait_for(self, event: Mark) -> None:
        self._card.call("wait_for_event", self.handle, event.handle)

    @contextmanager
    def timing(self, profile: profiler.Profile, activity: profiler.Activity) -> Iterator[None]:
        """Notes how long the device takes over what the block queues."""
        read, start = self._card.platform.timers.get("nanoseconds"), time.monotonic_ns()
        timer = read and _Timer(self._card)
        if timer:
            self._card.call("start_timer", self.handle, timer.handle)
        yield
        if timer:
            self._card.call("stop_timer", self.handle, timer.handle)
        self._finish()
        profile.note(activity, start, start + read(timer.handle) if timer else time.monotonic_ns())
