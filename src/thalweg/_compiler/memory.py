"""Plans one arena for all temporary buffers."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Mapping

from thalweg._compiler.liveness import Liveness
from thalweg._core.program import Buffer

_ALIGNMENT = 64


def live_ranges(liveness: Liveness) -> dict[Buffer, tuple[int, int]]:
    """The first and last instruction during which each buffer is in use."""
    buffers = list(liveness.bits)

    def first_uses(places: Iterable[int]) -> dict[Buffer, int]:
        found, seen = {}, 0
        for at in places:
            new = liveness.in_use(at) & ~seen
            seen |= new
            while new:
                bit = new.bit_length() - 1
                found[buffers[bit]] = at
                new ^= 1 << bit
        return found

    everywhere = range(len(liveness.after))
    firsts, lasts = first_uses(everywhere), first_uses(reversed(everywhere))
    return {buffer: (first, lasts[buffer]) for buffer, first in firsts.items()}


def place(
    lifetimes: Mapping[Buffer, tuple[int, int]], sizes: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, and the arena's size. Each takes the tightest gap that fits."""
    offsets = {}
    taken: list[tuple[int, int]] = []
    expiry: list[tuple[int, tuple[int, int]]] = []
    total = 0
    for buffer in sorted(lifetimes, key=lambda buffer: (lifetimes[buffer][0], -sizes[buffer])):
        first, last = lifetimes[buffer]
        while expiry and expiry[0][0] < first:
            del taken[bisect.bisect_left(taken, heapq.heappop(expiry)[1])]
        size = max(-(-sizes[buffer] // _ALIGNMENT), 1) * _ALIGNMENT
        starts = [0, *(end for _, end in taken)]
        gaps = [(span[0] - start, start) for start, span in zip(starts, taken, strict=False)]
        _, start = min((gap for gap in gaps if gap[0] >= size), default=(0, starts[-1]))
        offsets[buffer] = start
        bisect.insort(taken, (start, start + size))
        heapq.heappush(expiry, (last, (start, start + size)))
        total = max(total, start + size)
    return offsets, total
