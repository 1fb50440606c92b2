"""Stands in for CUDA's driver and HIP's runtime, and refuses the calls that they would refuse.

Calls come through real C function pointers. Memory is the host's. Kernels are checked, not run.
"""

import ctypes
import itertools
import re
import traceback
from collections import Counter
from types import SimpleNamespace

import numpy as np

from thalweg._devices.gpu.foreign import TYPES

CAPACITY = 1 << 30
OUT_OF_MEMORY, NOT_READY, FAULT = 2, 600, 999
ELF_MACHINES = {"cuda": 190, "hip": 224}
# HIP's names for what CUDA calls otherwise.
ALIASES = {
    "GetDeviceCount": "DeviceGetCount",
    "Malloc": "MemAlloc",
    "Free": "MemFree",
    "HostMalloc": "MemHostAlloc",
    "StreamCreateWithFlags": "StreamCreate",
    "EventCreateWithFlags": "EventCreate",
    "DeviceSynchronize": "CtxSynchronize",
    "ModuleLaunchKernel": "LaunchKernel",
}


def put(place, value, kind=ctypes.c_void_p):
    kind.from_address(place).value = value


def words(place, count, kind=ctypes.c_int64):
    return list((kind * count).from_address(place))


class MockLibrary:
    """What `ctypes.CDLL` would give. Each symbol is the method that `method_for` names."""

    def __init__(self, functions):
        self.signatures = dict(functions.values())
        self.calls, self.faults = Counter(), []

    def method_for(self, symbol):
        return symbol

    def __getitem__(self, symbol):
        name = self.method_for(symbol)

        def call(*arguments):
            self.calls[name] += 1
            try:
                return getattr(self, name)(*arguments) or 0
            except Exception:
                # An exception cannot cross C.
                self.faults.append(traceback.format_exc())
                return FAULT

        return ctypes.CFUNCTYPE(ctypes.c_int, *map(TYPES.get, self.signatures[symbol]))(call)

    def __getattr__(self, name):
        if name.endswith(("String", "_to_string")):
            return lambda *_: "".join(self.faults).encode()
        raise AttributeError(name)


class MockDriver(MockLibrary):
    """
    Args:
        cards: The compute capability of each, or its architecture.
        sources: The source of each module that has been built.
    """

    def __init__(self, vendor, functions, cards, sources):
        super().__init__(functions)
        self.vendor, self.cards, self.sources = vendor, cards, sources
        self.version, self.initial_status, self.architecture_at = 13000, 0, 396
        self.current = None
        self.objects, self.blocks, self.pinned = {}, {}, []
        self._handles = itertools.count(1 << 40, 16)

    def method_for(self, symbol):
        name = re.sub(r"^(cu|hip)|_v2$", "", symbol)
        return ALIASES.get(name, name)

    def new(self, place, kind, **fields):
        assert self.current is not None, "no device is current"
        handle = next(self._handles)
        self.objects[handle] = SimpleNamespace(kind=kind, card=self.current, **fields)
        put(place, handle)

    def find(self, handle, kind):
        found = self.objects[handle]
        assert (found.kind, found.card) == (kind, self.current)
        return found

    def destroy(self, handle, kind):
        self.find(handle, kind)
        del self.objects[handle]

    def memory(self, address, size=0):
        """The bytes from there to the end of the block, which must hold at least `size`."""
        for start, (card, block) in self.blocks.items():
            if start <= address <= start + len(block) - size:
                assert card == self.current, "the memory is another card's"
                return block[address - start :]
        raise AssertionError(f"{size} bytes at {address:#x} are not allocated")

    def enqueue(self, stream, work):
        captured = self.find(stream, "stream").captured
        work() if captured is None else captured.append(work)

    def assert_not_capturing(self):
        assert all(getattr(each, "captured", None) is None for each in self.objects.values())

    def Init(self, flags):
        assert flags == 0
        return self.initial_status

    def DriverGetVersion(self, result):
        put(result, self.version, ctypes.c_int)

    def DeviceGetCount(self, result):
        put(result, len(self.cards), ctypes.c_int)

    def DeviceGet(self, result, ordinal):
        assert 0 <= ordinal < len(self.cards)
        put(result, ordinal, ctypes.c_int)

    def DeviceGetName(self, result, length, card):
        put(result, b"Mock %d" % card, ctypes.c_char * length)

    def DeviceTotalMem(self, result, card):
        put(result, CAPACITY, ctypes.c_size_t)

    def DeviceGetAttribute(self, result, attribute, card):
        put(result, dict(zip((75, 76), self.cards[card], strict=True))[attribute], ctypes.c_int)

    def GetDeviceProperties(self, result, card):
        put(result, b"Mock gfx000", ctypes.c_char * 256)
        put(result + self.architecture_at, self.cards[card].encode(), ctypes.c_char * 256)

    def DevicePrimaryCtxRetain(self, result, card):
        put(result, card + 1)

    def CtxSetCurrent(self, context):
        self.SetDevice(context - 1)

    def SetDevice(self, card):
        assert 0 <= card < len(self.cards)
        self.current = card

    def CtxSynchronize(self):
        self.assert_not_capturing()

    def MemAlloc(self, result, size):
        self.assert_not_capturing()
        assert size > 0 and self.current is not None
        if size > CAPACITY:
            return OUT_OF_MEMORY
        room = np.zeros(size + 256, np.uint8)
        block = room[-room.ctypes.data % 256 :][:size]
        self.blocks[block.ctypes.data] = self.current, block
        put(result, block.ctypes.data)

    def MemFree(self, address):
        self.assert_not_capturing()
        del self.blocks[address]

    def MemHostAlloc(self, result, size, flags):
        assert size > 0 and flags == 0
        self.pinned.append(np.zeros(size, np.uint8))
        put(result, self.pinned[-1].ctypes.data)

    def MemcpyHtoDAsync(self, target, source, size, stream):
        self.memory(target, size)
        self.assert_not_capturing()
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def MemcpyDtoHAsync(self, target, source, size, stream):
        self.memory(source, size)
        self.assert_not_capturing()
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def MemcpyDtoDAsync(self, target, source, size, stream):
        self.memory(target, size)
        self.memory(source, size)
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def StreamCreate(self, result, flags):
        assert flags == 1, "a blocking stream would wait for other libraries' work"
        self.new(result, "stream", captured=None)

    def StreamSynchronize(self, stream):
        assert self.find(stream, "stream").captured is None

    def StreamWaitEvent(self, stream, event, flags):
        self.find(stream, "stream")
        assert self.find(event, "event").state != "new" and flags == 0

    def EventCreate(self, result, flags):
        assert flags == 0
        self.new(result, "event", state="new")

    def EventRecord(self, event, stream):
        assert self.find(stream, "stream").captured is None
        self.find(event, "event").state = "pending"

    def EventQuery(self, event):
        """The work is done by the second time that anyone asks."""
        found = self.find(event, "event")
        state, found.state = found.state, "done"
        return NOT_READY if state == "pending" else 0

    def EventSynchronize(self, event):
        self.find(event, "event").state = "done"

    def EventElapsedTime(self, result, start, end):
        assert self.find(start, "event").state != "new" and self.find(end, "event").state == "done"
        put(result, 0.25, ctypes.c_float)

    def ModuleLoadData(self, result, image):
        self.assert_not_capturing()
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        assert words(image + 18, 1, ctypes.c_uint16) == [ELF_MACHINES[self.vendor]]
        # The header is compared first, so as not to read past the end of a shorter image.
        alike = (code for code in self.sources if code.startswith(ctypes.string_at(image, 64)))
        (code,) = (code for code in alike if code == ctypes.string_at(image, len(code)))
        card = self.cards[self.current]
        assert (card if self.vendor == "hip" else "sm_{}{}".format(*card)).encode() in code
        self.new(result, "module", code=code)

    def ModuleUnload(self, module):
        self.destroy(module, "module")

    def ModuleGetFunction(self, result, module, name):
        code, symbol = self.find(module, "module").code, ctypes.string_at(name)
        assert symbol + b"\0" in code
        header = re.search(rf"KERNEL\((\d+)\) {symbol.decode()}\((.*)\)", self.sources[code])
        parameters = header[2].split(", ")
        self.new(result, "function", module=module, threads=int(header[1]), parameters=parameters)

    def LaunchKernel(self, handle, groups, *rest):
        *shape, shared_bytes, stream, pointers, extra = rest
        function = self.find(handle, "function")
        self.find(function.module, "module")
        assert 0 < groups < 2**31 and shape == [1, 1, function.threads, 1, 1]
        assert shared_bytes == 0 and extra is None
        places = words(pointers, len(function.parameters))
        for parameter, place in zip(function.parameters, places, strict=True):
            (value,) = words(place, 1)
            if "*" in parameter:
                assert value % 16 == 0, "kernels read 16 bytes at once"
                self.memory(value)
            else:
                assert 0 <= value < 2**31
        self.enqueue(stream, lambda: self.find(function.module, "module"))

    def StreamBeginCapture(self, stream, mode):
        self.assert_not_capturing()
        assert mode == 2
        self.find(stream, "stream").captured = []

    def StreamEndCapture(self, stream, result):
        found = self.find(stream, "stream")
        self.new(result, "graph", work=list(found.captured))
        found.captured = None

    def GraphInstantiateWithFlags(self, result, graph, flags):
        assert flags == 0
        self.new(result, "executable", work=self.find(graph, "graph").work)

    def GraphDestroy(self, graph):
        self.destroy(graph, "graph")

    def GraphLaunch(self, executable, stream):
        for work in self.find(executable, "executable").work:
            self.enqueue(stream, work)

    def GraphExecDestroy(self, executable):
        self.destroy(executable, "executable")
