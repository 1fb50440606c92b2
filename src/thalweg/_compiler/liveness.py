"""Which buffers hold a value that is still needed, at each instruction. Sets are bit masks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from thalweg._compiler.flatten import Copy, Goto, Instruction, Label
from thalweg._compiler.tasks import Task
from thalweg._core.program import Buffer


class Liveness:
    """Variables count as read wherever the program can stop early, by a failed check or Ctrl-C.

    A call that stops therefore leaves them as they were.
    """

    def __init__(
        self, code: Sequence[Instruction], variables: Sequence[Buffer], outputs: Sequence[Buffer]
    ) -> None:
        self.bits: dict[Buffer, int] = {}
        protected = self.mask(variables)
        self.reads = [self.mask(_reads(x)) | (protected if _can_stop(x) else 0) for x in code]
        self.writes = [self.mask(writes(instruction)) for instruction in code]
        places = {x: at for at, x in enumerate(code) if isinstance(x, Label)}
        self.after = [0] * len(code)
        before = [0] * len(code) + [protected | self.mask(outputs)]
        is_stable = False
        while not is_stable:
            is_stable = True
            for at in reversed(range(len(code))):
                instruction, live = code[at], before[at + 1]
                if isinstance(instruction, Goto):
                    live = before[places[instruction.label]] | (live if instruction.unless else 0)
                is_stable &= live == self.after[at]
                self.after[at] = live
                before[at] = live & ~self.writes[at] | self.reads[at]

    def mask(self, buffers: Iterable[Buffer]) -> int:
        total = 0
        for buffer in buffers:
            total |= self.bits.setdefault(buffer, 1 << len(self.bits))
        return total

    def in_use(self, at: int) -> int:
        return self.after[at] | self.reads[at] | self.writes[at]


def writes(instruction: Instruction) -> list[Buffer]:
    if isinstance(instruction, Label | Goto):
        return []
    return [instruction.target] if isinstance(instruction, Copy) else instruction.writes


def _reads(instruction: Instruction) -> list[Buffer]:
    match instruction:
        case Label():
            return []
        case Goto(unless=condition):
            return [condition] if condition else []
        case Copy(source=source):
            return [source]
        case Task(starts_from=kept):
            # The copy before it has read the source. What the kernel keeps is its own result.
            return (
                [*kept, *(load.buffer for load in instruction.kernel.loads)]
                if kept
                else instruction.reads
            )
    return instruction.reads


def _can_stop(instruction: Instruction) -> bool:
    if isinstance(instruction, Task):
        return instruction.kernel.fails is not None
    return isinstance(instruction, Goto) and instruction.goes_back
