"""Devices for tests, made from the sample plugin's."""

import functools
from collections import deque

import numpy as np
from thalweg_sample import Card, Queue, Sample, contents

from thalweg import plugin

# As a float of any size this is NaN, and as an integer it is -1.
GARBAGE = 0xFF


class Dirty(Card):
    """Its new and its freed memory hold garbage, and it knows which blocks are out."""

    def __init__(self, **attributes):
        super().__init__()
        self.blocks = {}
        vars(self).update(attributes)

    def allocate(self, size):
        block = np.full(size, GARBAGE, np.uint8)
        self.blocks[id(block)] = block
        return block

    def free(self, memory):
        self.blocks.pop(id(memory))[:] = GARBAGE

    @property
    def taken(self):
        return sum(map(len, self.blocks.values()))


class Mark(plugin.Event):
    def __init__(self, stream):
        self.stream, self.position = stream, stream.done + len(stream.pending)

    def is_done(self):
        return self.stream.done >= self.position

    def wait(self):
        while not self.is_done():
            self.stream.pending.popleft()()
            self.stream.done += 1

    def nanoseconds_since(self, earlier):
        """Each piece of work takes a microsecond."""
        assert self.is_done() and earlier.is_done()
        return 1000 * (self.position - earlier.position)


class LazyQueue(Queue):
    """Does nothing until something waits for it, so a missing wait gives a wrong result."""

    def __init__(self, device):
        self.device, self.pending, self.done = device, deque(), 0
        self.pinned_uploads = self.replays = 0

    def defer(self, function, *arguments):
        self.pending.append(functools.partial(function, *arguments))

    def upload(self, target, data):
        is_pinned = any(np.shares_memory(data, each) for each in self.device.pinned)
        self.pinned_uploads += is_pinned
        self.defer(super().upload, target, data if is_pinned else data.copy())

    def download(self, data, source):
        self.record().wait()
        super().download(data, source)

    def copy(self, target, source):
        self.defer(super().copy, target, source)

    def record(self):
        return Mark(self)

    def wait_for(self, event):
        self.defer(event.wait)

    def capture(self, launches):
        """As a CUDA graph does, it keeps the addresses that the launches had."""
        earlier, self.pending = self.pending, deque()
        launches()
        captured, self.pending = self.pending, earlier

        def replay():
            self.replays += 1
            self.pending.extend(captured)

        return replay


class Deferred(plugin.Compiled):
    def __init__(self, compiled):
        self.compiled = compiled

    def launch(self, stream, arguments):
        stream.defer(self.compiled.launch, stream, arguments)


class Lazy(Dirty):
    def __init__(self, **attributes):
        super().__init__(**attributes)
        self.streams, self.pinned = [], []

    def new_stream(self):
        self.streams.append(LazyQueue(self))
        return self.streams[-1]

    def allocate_pinned(self, size):
        self.pinned.append(np.empty(size, np.uint8))
        return self.pinned[-1]

    def compile(self, kernel):
        return Deferred(super().compile(kernel))


class Routine(plugin.Compiled):
    """A vendor's kernel, from a function of NumPy arrays."""

    def __init__(self, kernel, function):
        self.kernel, self.function = kernel, function

    def launch(self, stream, arguments):
        shapes = self.kernel.shapes(arguments.sizes)
        parts = zip(arguments.buffers, self.kernel.buffers, shapes, strict=True)
        *operands, result = (contents(x, dtype.as_numpy_dtype).reshape(s) for x, dtype, s in parts)
        result[...] = self.function(*operands, **self.kernel.attrs)


class Npu(Sample):
    type = "NPU"


class Rival(Sample):
    subtype = "Rival"


class TooNew(Sample):
    version = plugin.VERSION + 1


class Misnamed(Sample):
    type = "CPU"


class Crashing(Npu):
    def devices(self):
        raise OSError("the driver is too old")


class Unplugged(Npu):
    def devices(self):
        raise plugin.Unavailable("no card is plugged in.")
