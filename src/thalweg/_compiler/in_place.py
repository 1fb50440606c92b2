"""Removes copies by giving both ends one buffer, as a register allocator coalesces moves.

This one pass is what updates variables, loop state, lists and scatters in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from thalweg._compiler.flatten import Copy, Instruction
from thalweg._compiler.liveness import Liveness, writes
from thalweg._compiler.tasks import OpaqueTask, Task
from thalweg._core import kernel
from thalweg._core.program import Buffer
from thalweg._core.sizes import example


def coalesce(
    code: Sequence[Instruction],
    liveness: Liveness,
    external: Collection[Buffer],
    read_only: Collection[Buffer],
    tiled: Collection[Buffer],
) -> dict[Buffer, Buffer]:
    """The buffer in which each merged buffer now lives."""
    conflicts = _conflicts(code, liveness)
    for task in code if tiled else ():
        for buffer in (*task.reads, *task.writes) if isinstance(task, OpaqueTask) else ():
            conflicts[buffer] |= liveness.mask(tiled)
    members = dict(liveness.bits)
    homes: dict[Buffer, Buffer] = {}

    def home(buffer: Buffer) -> Buffer:
        while buffer in homes:
            buffer = homes[buffer]
        return buffer

    copies = [instruction for instruction in code if isinstance(instruction, Copy)]
    for copy in sorted(copies, key=lambda copy: (-copy.loop_depth, -example(copy.target.bytes))):
        kept, merged = home(copy.target), home(copy.source)
        if merged in external:
            kept, merged = merged, kept
        if kept is merged or merged in external or copy.source in read_only:
            continue
        if not (conflicts[kept] & members[merged] or conflicts[merged] & members[kept]):
            homes[merged] = kept
            members[kept] |= members[merged]
            conflicts[kept] |= conflicts[merged]
    return {buffer: home(buffer) for buffer in homes}


def _conflicts(code: Sequence[Instruction], liveness: Liveness) -> dict[Buffer, int]:
    """For each buffer, those whose values a write to it would destroy."""
    conflicts: dict[Buffer, int] = defaultdict(int)
    for at, instruction in enumerate(code):
        endangered = liveness.after[at] | liveness.writes[at]
        if isinstance(instruction, Copy):
            endangered &= ~liveness.mask([instruction.source])
        elif isinstance(instruction, Task) and instruction.is_dense:
            endangered |= liveness.mask(_read_elsewhere(instruction.kernel))
        else:
            endangered |= liveness.reads[at]
        for buffer in writes(instruction):
            conflicts[buffer] |= endangered & ~liveness.bits[buffer]
    return conflicts


def _read_elsewhere(code: kernel.Kernel) -> list[Buffer]:
    """The buffers of which a point reads any element but the one that it writes."""
    position = code.stores[0].target.index
    reduced = set(kernel.walk([code.reduction] if code.reduction else []))
    return [x.buffer for x in code.loads if x.index != position or x.offset or x in reduced]
