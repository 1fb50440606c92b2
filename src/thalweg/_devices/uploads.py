"""Copies from the host that overlap the device's work.

A large array goes piece by piece through pinned memory, on a stream of its own, to a landing place
on the device. The main stream takes it from there in its turn, so the copy waits for no kernel.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from thalweg._core.tensor import Array
from thalweg._devices.interface import Device, Event, Span, Stream

_PIECE = 4 << 20
_LANDINGS = 8
_SMALL = 1 << 16


@dataclass
class _Landing:
    pinned: Array
    memory: object
    # When the main stream has taken the last piece from here.
    emptied: Event | None = None


class Uploads:
    def __init__(self, device: Device, main: Stream) -> None:
        self._device, self._main = device, main
        self._side: Stream | None = None
        self._landings: deque[_Landing] = deque()
        self._can_grow = True

    def send(self, target: Span, data: Array) -> None:
        if len(data) <= _SMALL:
            self._main.upload(target, data)
            return
        for start in range(0, len(data), _PIECE):
            landing = self._next_landing()
            piece = data[start : start + _PIECE if landing else None]
            span = Span(target.memory, target.offset + start, len(piece))
            if landing is None:
                self._main.upload(span, piece)
                return
            self._send_piece(span, piece, landing)

    def _send_piece(self, target: Span, data: Array, landing: _Landing) -> None:
        side = self._side = self._side or self._device.new_stream()
        staged, landed = landing.pinned[: len(data)], Span(landing.memory, 0, len(data))
        staged[:] = data
        side.upload(landed, staged)
        if (arrival := side.record()) is not None:
            self._main.wait_for(arrival)
        self._main.copy(target, landed)
        landing.emptied = self._main.record()
        self._landings.append(landing)

    def _next_landing(self) -> _Landing | None:
        oldest = self._landings[0].emptied if self._landings else None
        is_busy = not self._landings or (oldest is not None and not oldest.is_done())
        if is_busy and self._can_grow and len(self._landings) < _LANDINGS:
            try:
                if (pinned := self._device.allocate_pinned(_PIECE)) is not None:
                    return _Landing(pinned, self._device.allocate(_PIECE))
            except MemoryError:
                pass
            self._can_grow = False
        if oldest is not None:
            oldest.wait()
        return self._landings.popleft() if self._landings else None
