"""C's types, memory and statuses, as Python sees them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cffi

from thalweg._capi import declarations
from thalweg._core import errors
from thalweg._core.errors import OpError, invalid
from thalweg._formats import messages

Pointer = Any
ffi: Any = cffi.FFI()
ffi.cdef(
    "typedef struct { size_t words[3]; } TF_TString; typedef int TF_TString_Type;"
    + declarations.types()
    + "".join(f"{declarations.functions()[x].declaration};" for x in declarations.written_in_c())
)
_ERRORS = {kind.error_code: kind for kind in OpError.__subclasses__()}
_CODES: dict[type[BaseException], type[OpError]] = {
    NotImplementedError: errors.UnimplementedError,
    MemoryError: errors.ResourceExhaustedError,
    KeyboardInterrupt: errors.CancelledError,
    OSError: errors.NotFoundError,
    IndexError: errors.OutOfRangeError,
    # These come from arguments that do not fit, NULL among them.
    **dict.fromkeys(
        (ValueError, TypeError, KeyError, OverflowError, RuntimeError), errors.InvalidArgumentError
    ),
}


class _Native:
    """Calling it gives the functions that are written in C."""

    library: Any = None

    def open(self, library: Any) -> Any:
        opened = ffi.dlopen(library)
        self.library = self.library or opened
        return opened

    def __call__(self) -> Any:
        return self.library


native = _Native()


def code_of(error: BaseException) -> int:
    kinds = (like for kind, like in _CODES.items() if isinstance(error, kind))
    return (error if isinstance(error, OpError) else next(kinds, errors.InternalError)).error_code


def error_in(status: Pointer, prefix: str = "") -> OpError | None:
    code = native().TF_GetCode(status)
    message = ffi.string(native().TF_Message(status)).decode(errors="replace")
    return _ERRORS.get(code, errors.UnknownError)(None, None, prefix + message) if code else None


@contextmanager
def checking(what: str) -> Iterator[Pointer]:
    """A status for a call into C. It is raised if the call sets it."""
    status = native().TF_NewStatus()
    try:
        yield status
        if error := error_in(status, f"{what} failed: "):
            raise error
    finally:
        native().TF_DeleteStatus(status)


def items(pointer: Pointer, count: int) -> list[Any]:
    if count < 0 or (count and not pointer):
        raise invalid(f"an array of {count} elements is NULL, or its count is negative.")
    return [pointer[at] for at in range(count)]


def fill(pointer: Pointer, values: Iterable[Any], room: int) -> int:
    """Writes as many of the values as there is room for."""
    fitting = list(values)[: max(room, 0)]
    for at, value in enumerate(fitting):
        pointer[at] = value
    return len(fitting)


def read_bytes(pointer: Pointer, size: int) -> bytes:
    return ffi.unpack(ffi.cast("char*", pointer), size) if size else b""


def fill_texts(
    texts: Sequence[bytes], starts: Pointer, lengths: Pointer, storage: Pointer, room: int
) -> None:
    """Lays the texts end to end in `storage`."""
    joined, place = b"".join(texts), ffi.cast("char*", storage)
    if len(joined) > (room if storage else 0):
        raise invalid(f"the strings need {len(joined)} bytes of storage, but there are {room}.")
    ffi.memmove(storage or ffi.NULL, joined, len(joined))
    for at, text in enumerate(texts):
        starts[at], lengths[at] = place, len(text)
        place += len(text)


def parsed(kind: Any, data: bytes) -> Any:
    try:
        return messages.parse(kind, data, "")
    except errors.DataLossError:
        raise invalid(f"the bytes are not a {kind.__name__}.") from None


def read_buffer(kind: Any, buffer: Pointer | None) -> Any:
    return parsed(kind, read_bytes(buffer.data, buffer.length) if buffer else b"")


def new_buffer(content: Any) -> Pointer:
    """Holds bytes or a message, and is the caller's to delete."""
    data = content if isinstance(content, bytes) else messages.serialize(content)
    if not (buffer := native().TF_NewBufferFromString(data, len(data))):
        raise MemoryError
    return buffer


def fill_buffer(buffer: Pointer, content: Any) -> None:
    if buffer.data:
        raise invalid("the buffer for the result must be empty.")
    made = new_buffer(content)
    buffer[0], made.data_deallocator = made[0], ffi.NULL
    native().TF_DeleteBuffer(made)
