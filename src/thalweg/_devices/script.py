"""Runs a program's commands on a plugin's device, and waits for the device as seldom as it can."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thalweg._devices.allocators import Block, aligned
from thalweg._devices.backend import AnyCommand, JumpCommand, LaunchCommand, Outcome, Timeline
from thalweg._devices.interface import Arguments, Span

if TYPE_CHECKING:
    from thalweg._devices.hosted import Hosted

_LONGEST_UNROLLED = 20_000
# Launches are captured once they have run this often on the same memory.
_WARM_RUNS = 2
_FEWEST_CAPTURED = 3


class _Stretch(NamedTuple):
    """Launches that need no word from the device. Those after the last check come second."""

    checked: tuple[int, ...]
    rest: tuple[int, ...]
    # A jump that depends on data, a launch that may have to be resumed, or the end.
    stop: int


class Script:
    def __init__(self, backend: Hosted, commands: Sequence[AnyCommand]) -> None:
        self._backend = backend
        self._commands: Sequence[Any] = commands
        launches: list[Any] = [each for each in commands if isinstance(each, LaunchCommand)]
        needs = (launch.kernel.compiled.prepare(launch.sizes) for launch in launches)
        self.workspace = aligned(max(needs, default=0))
        self._stretches: dict[int, _Stretch] = {}
        self._regions: Sequence[Block] = ()
        self._addresses: list[int] = []
        self._calls = 0
        self._moves: Counter[int] = Counter()
        # The regions that differ from call to call, as a batch and the results do.
        self._moving: set[int] = set()
        self._runs: Counter[int] = Counter()
        self._captured: dict[int, list[Callable[[], None]]] = {}

    def run(
        self, regions: Sequence[Block], start: int, timeline: Timeline | None
    ) -> tuple[Outcome, int]:
        with self._backend.lock:
            self._note_addresses([*(block.address for block in regions), regions[0].size])
            self._regions = regions
            marks: list[tuple[int, Any]] | None = None if timeline is None else []
            try:
                result = self._run_from(start, marks)
            finally:
                self._regions = ()
            if marks and timeline is not None:
                timeline += _times([*marks, (result[1], self._mark())])
            return result

    def _run_from(self, at: int, marks: list[tuple[int, Any]] | None) -> tuple[Outcome, int]:
        while True:
            if at not in self._stretches:
                self._stretches[at] = self._stretch(at)
            checked, rest, stop = self._stretches[at]
            if checked and self._fails(checked, marks):
                return Outcome.FAILED, checked[-1]
            self._launch_all(rest, marks)
            if stop == len(self._commands):
                return Outcome.DONE, stop
            command = self._commands[stop]
            if isinstance(command, JumpCommand):
                at = stop + 1 if self._is_true(command) else command.target
            elif self._fails([stop], marks):
                return Outcome.FAILED, stop
            else:
                at = stop + 1

    def _is_true(self, jump: JumpCommand) -> bool:
        assert jump.unless is not None
        flag = np.empty(1, np.uint8)
        self._backend.stream.download(flag, self._span(*jump.unless))
        return bool(flag[0])

    def _fails(self, launches: Sequence[int], marks: list[tuple[int, Any]] | None) -> bool:
        self._backend.clear_status()
        self._launch_all(launches, marks)
        return self._backend.has_failed()

    def _stretch(self, start: int) -> _Stretch:
        launches, stop = self._straight(start, len(self._commands))
        checks = (n for n, at in enumerate(launches, 1) if self._commands[at].kernel.can_fail)
        cut = max(checks, default=0)
        return _Stretch(tuple(launches[:cut]), tuple(launches[cut:]), stop)

    def _straight(self, at: int, end: int) -> tuple[list[int], int]:
        """The launches from `at` on, with counted loops written out, and where they stop."""
        launches: list[int] = []
        while at != end:
            command = self._commands[at]
            if isinstance(command, LaunchCommand):
                if command.is_resumed:
                    break
                launches.append(at)
                at += 1
            elif command.unless is None:
                at = command.target
            elif (loop := self._unrolled(at)) is not None:
                launches += loop
                at = command.target
            else:
                break
        return launches, at

    def _unrolled(self, at: int) -> list[int] | None:
        trips = self._commands[at].trips
        if trips is None:
            return None
        trip, stop = self._straight(at + 1, at)
        return trip * trips if stop == at and len(trip) * trips <= _LONGEST_UNROLLED else None

    def _note_addresses(self, addresses: list[int]) -> None:
        self._calls += 1
        pairs = enumerate(zip(addresses, self._addresses, strict=False))
        moved = {at for at, (new, old) in pairs if new != old} - self._moving
        self._addresses = addresses
        if moved:
            self._moves.update(moved)
            often = max(2, self._calls // 16)
            # The arena, whose address and size come first and last, moves only as it grows.
            others = moved - {0, len(addresses) - 1}
            self._moving.update(at for at in others if self._moves[at] >= often)
            self._captured.clear()
            self._runs.clear()

    def _launch_all(self, launches: Sequence[int], marks: list[tuple[int, Any]] | None) -> None:
        key = id(launches)
        if marks is not None:
            for at in launches:
                marks.append((at, self._mark()))
                self._launch([at])
            return
        if key not in self._captured and len(launches) >= _FEWEST_CAPTURED:
            self._runs[key] += 1
            if self._runs[key] > _WARM_RUNS:
                self._captured[key] = list(self._pieces(launches))
        for piece in self._captured.get(key) or [partial(self._launch, launches)]:
            piece()

    def _pieces(self, launches: Sequence[int]) -> Iterator[Callable[[], None]]:
        def is_fixed(at: int) -> bool:
            return self._moving.isdisjoint(place.region for place in self._commands[at].buffers)

        for stays, group in itertools.groupby(launches, is_fixed):
            members = list(group)
            piece = partial(self._launch, members)
            is_worthwhile = stays and len(members) >= _FEWEST_CAPTURED
            yield self._backend.stream.capture(piece) if is_worthwhile else piece

    def _launch(self, launches: Sequence[int]) -> None:
        stream, status, arena = self._backend.stream, self._backend.status, self._regions[0]
        workspace = arena.span(arena.size - self.workspace, self.workspace)
        for at in launches:
            kernel, places, sizes, _ = self._commands[at]
            buffers = list(itertools.starmap(self._span, places))
            kernel.compiled.launch(stream, Arguments(buffers, sizes, status, workspace))

    def _span(self, region: int, offset: int, size: int) -> Span:
        return self._regions[region].span(offset, size)

    def _mark(self) -> Any:
        return self._backend.stream.record() or time.monotonic_ns()


def _times(marks: list[tuple[int, Any]]) -> Timeline:
    """Puts the device's events on the host's clock, by the last of them."""
    last = marks[-1][1]
    if isinstance(last, int):
        return marks
    last.wait()
    now = time.monotonic_ns()
    return [(at, now - last.nanoseconds_since(event)) for at, event in marks]
