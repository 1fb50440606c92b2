"""Divides a device's memory among tensors.

All work on a device's memory is ordered by one stream, so a block that Python has let go can be
given out again at once. It goes back to the device only when that stream is done with it.
"""

from __future__ import annotations

import bisect
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thalweg._devices.interface import Device, Event, Span

ALIGNMENT = 256
_FIRST_CHUNK = 2 << 20
_LARGEST_GROWTH = 1 << 30


@dataclass(eq=False)
class _Piece:
    memory: Any
    offset: int
    size: int
    # Tells apart all the places that there have ever been.
    address: int
    is_free: bool = False
    before: _Piece | None = None
    after: _Piece | None = None


class Block:
    """Memory that returns to its allocator when the last reference to it goes."""

    __slots__ = ("__weakref__", "_piece", "_returns", "address", "size")

    def __init__(self, piece: _Piece, returns: deque[_Piece]) -> None:
        self._piece, self._returns = piece, returns
        self.address, self.size = piece.address, piece.size

    def span(self, offset: int, size: int) -> Span:
        return Span(self._piece.memory, self._piece.offset + offset, size)

    def __del__(self) -> None:
        # This can run at any moment, in the middle of an allocation too, so it only leaves a note.
        self._returns.append(self._piece)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Allocator(ABC):
    """
    Args:
        limit: The most bytes to take from the device.
        record: Gives an event after the work that has been queued so far.
    """

    def __init__(self, device: Device, limit: int | None, record: Callable[[], Event | None]):
        self._device, self.limit, self._record = device, limit, record
        self._returns: deque[_Piece] = deque()
        self._next_address = 0
        self._used = self.peak = self.reserved = 0

    @property
    def used(self) -> int:
        while self._returns:
            piece = self._returns.popleft()
            self._used -= piece.size
            self._take_back(piece)
        return self._used

    def allocate(self, size: int) -> Block:
        used = self.used
        piece = self._find(aligned(max(size, 1)))
        self._used = used + piece.size
        self.peak = max(self.peak, self._used)
        return Block(piece, self._returns)

    def _reserve(self, size: int) -> _Piece:
        if self.limit is not None and self.reserved + size > self.limit:
            raise MemoryError
        piece = _Piece(self._device.allocate(size), 0, size, self._next_address)
        self._next_address += size
        self.reserved += size
        return piece

    def _release(self, piece: _Piece) -> None:
        self._device.free(piece.memory)
        self.reserved -= piece.size

    @abstractmethod
    def _find(self, size: int) -> _Piece: ...

    @abstractmethod
    def _take_back(self, piece: _Piece) -> None: ...

    @abstractmethod
    def trim(self) -> None:
        """Gives the device back all that is not in use. The stream must be idle."""


def _rank(piece: _Piece) -> tuple[int, int]:
    return piece.size, piece.address


class Pool(Allocator):
    """Best fit within large chunks. Free neighbours are joined."""

    def __init__(self, device: Device, limit: int | None, record: Callable[[], Event | None]):
        super().__init__(device, limit, record)
        self._free: list[_Piece] = []

    def reserve(self, size: int) -> None:
        self._take_back(self._reserve(size // ALIGNMENT * ALIGNMENT))

    def _find(self, size: int) -> _Piece:
        at = bisect.bisect_left(self._free, (size, 0), key=_rank)
        piece = self._free.pop(at) if at < len(self._free) else self._new_chunk(size)
        piece.is_free = False
        if piece.size > size:
            rest = _Piece(
                piece.memory, piece.offset + size, piece.size - size, piece.address + size
            )
            _link(piece, rest, piece.after)
            piece.size = size
            self._take_back(rest)
        return piece

    def _new_chunk(self, size: int) -> _Piece:
        usual = min(max(self.reserved, _FIRST_CHUNK), _LARGEST_GROWTH)
        if self.limit is not None:
            usual = min(usual, (self.limit - self.reserved) // ALIGNMENT * ALIGNMENT)
        try:
            return self._reserve(max(size, usual))
        except MemoryError:
            return self._reserve(size)

    def _take_back(self, piece: _Piece) -> None:
        if piece.after is not None and piece.after.is_free:
            self._unlist(piece.after)
            piece.size += piece.after.size
            _link(piece, piece.after.after)
        if piece.before is not None and piece.before.is_free:
            self._unlist(piece.before)
            piece.before.size += piece.size
            _link(piece.before, piece.after)
            piece = piece.before
        piece.is_free = True
        bisect.insort(self._free, piece, key=_rank)

    def _unlist(self, piece: _Piece) -> None:
        del self._free[bisect.bisect_left(self._free, _rank(piece), key=_rank)]

    def trim(self) -> None:
        if self.used < self.reserved:
            for chunk in [x for x in self._free if x.before is None and x.after is None]:
                self._unlist(chunk)
                self._release(chunk)


def _link(*pieces: _Piece | None) -> None:
    for first, second in itertools.pairwise(pieces):
        assert first is not None
        first.after = second
        if second is not None:
            second.before = first


class Direct(Allocator):
    """Asks the plugin's own allocator for each block."""

    def __init__(self, device: Device, limit: int | None, record: Callable[[], Event | None]):
        super().__init__(device, limit, record)
        self._waiting: deque[tuple[_Piece, Event | None]] = deque()

    def _find(self, size: int) -> _Piece:
        self._release_finished()
        return self._reserve(size)

    def _take_back(self, piece: _Piece) -> None:
        self._waiting.append((piece, self._record()))

    def _release_finished(self) -> None:
        while self._waiting and (self._waiting[0][1] is None or self._waiting[0][1].is_done()):
            self._release(self._waiting.popleft()[0])

    def trim(self) -> None:
        if self.used < self.reserved:
            while self._waiting:
                self._release(self._waiting.popleft()[0])
