"""What a plugin provides. `thalweg.plugin` publishes it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from thalweg._core.dtypes import DType
from thalweg._core.graph import Node
from thalweg._core.tensor import Array, Spec, Tensor
from thalweg._core.tiles import Tiles

VERSION = 1


class Unavailable(Exception):
    """A plugin has no devices on this machine. `thalweg devices` shows the message."""


class Span(NamedTuple):
    """Some bytes of a block that `Device.allocate` gave."""

    memory: Any
    offset: int
    size: int


class Event(ABC):
    """A point in a stream."""

    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def nanoseconds_since(self, earlier: Any) -> int:
        """The time between two events of one stream, both of which are done."""


class Stream(ABC):
    """A queue of work that runs in order. Only one thread at a time uses a device's streams."""

    @abstractmethod
    def upload(self, target: Span, data: Array) -> None:
        """Copies bytes in. It may return before it has read them only if they are pinned."""

    @abstractmethod
    def download(self, data: Array, source: Span) -> None:
        """Copies bytes out, and waits for them."""

    @abstractmethod
    def copy(self, target: Span, source: Span) -> None: ...

    def record(self) -> Event | None:
        """An event after the work so far. None says that the stream does its work at once."""
        return None

    def wait_for(self, event: Any) -> None:
        """Holds back later work until an event of another of the device's streams is done."""
        event.wait()

    def capture(self, launches: Callable[[], None]) -> Callable[[], None]:
        """Given a function that launches kernels here, one that does so at less cost."""
        return launches


class Arguments(NamedTuple):
    """What one launch of a kernel works on."""

    buffers: Sequence[Span]
    sizes: tuple[int, ...]
    # An int32. A kernel that fails sets it to 1, and any other leaves it alone.
    status: Span
    # At least the bytes that `Compiled.prepare` asked for, holding any values.
    workspace: Span


class Compiled(ABC):
    """A kernel, ready for one device."""

    # The generated code, which `thalweg.explain` shows.
    source = ""

    def prepare(self, sizes: tuple[int, ...]) -> int:
        """Is called before launches with these sizes, and gives the bytes of workspace needed."""
        return 0

    @abstractmethod
    def launch(self, stream: Any, arguments: Arguments) -> None: ...


class Device(ABC):
    """One piece of hardware. It should take no resources until it is asked for a stream."""

    # What `tf.config.experimental.get_device_details` gives, such as "device_name".
    details: Mapping[str, Any] = {}
    # Its memory in bytes, if that is known.
    capacity: int | None = None
    # Whether programs should use it without being told to.
    is_accelerator = True
    # Whether `allocate` is fast. If not, Thalweg takes large blocks and divides them itself.
    has_own_pool = False
    # Whether it runs thousands of threads, in groups that share local memory. It is then handed
    # `SweepKernel`s, long scans in chunks, and products that read halves through a cast.
    is_wide = False
    # The ops that it wants as `VendorKernel`s, each with the names of the dtypes of their first
    # operands. Such an op must have one result and no state.
    vendor_ops: Mapping[str, Collection[str]] = {}

    @abstractmethod
    def supports(self, dtype: DType) -> bool:
        """Is asked of bool and the real dtypes. Ops on those that it lacks run on the CPU."""

    @abstractmethod
    def new_stream(self) -> Stream: ...

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """Any object that stands for `size` bytes, aligned to 256. It may raise MemoryError."""

    def free(self, memory: Any) -> None:  # noqa: B027
        """Is called once no stream uses the block any more."""

    def allocate_pinned(self, size: int) -> Array | None:
        """Bytes on the host that uploads can read while the host does something else."""
        return None

    @abstractmethod
    def compile(self, kernel: Any) -> Compiled:
        """Takes a `Kernel` or a `SortKernel`, and the other kinds if the device asks for them."""

    def representation(self, dtype: DType, rank: int) -> Tiles | None:
        """The form of tensors between functions. Kernels arrive with their indices in that form."""
        return None

    def takes(self, op: str, buffers: Sequence[Spec], attrs: Mapping[str, Any]) -> bool:
        """May decline one use of one of the `vendor_ops`. The last of `buffers` is the result."""
        return True

    def rewrite(self, node: Node, value_of: Callable[[Tensor], Tensor]) -> Sequence[Tensor] | None:
        """The graph pass: other results for a `tf.Operation`, or None to keep it.

        The results are built with TensorFlow's ops, from `value_of` any earlier tensor.
        """
        return None


class Plugin(ABC):
    """An entry point in the group `thalweg.devices` names a subclass of this."""

    # The `VERSION` that the plugin was written against, as a literal number.
    version: int
    # What programs call its devices, such as "GPU", and whose they are.
    type: str
    subtype: str

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """Raises `Unavailable` to say why there are none."""
