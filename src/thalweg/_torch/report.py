"""What the bridge has compiled and why, and what it has left to PyTorch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from thalweg._core.graph import Graph
from thalweg._core.settings import counters
from thalweg._core.tensor import Tensor
from thalweg._runtime.executor import Executor


@dataclass
class Report:
    """
    Attributes:
        compiles: How many graphs were compiled, by reason.
        fallbacks: How many times each op ran in PyTorch on the CPU.
        reasons: For each of those ops, why it last did.
        draws: How many times each op drew from PyTorch's random generator.
    """

    compiles: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[str] = field(default_factory=Counter)
    reasons: dict[str, str] = field(default_factory=dict)
    draws: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        explained = Counter({f"{op}: {self.reasons[op]}": n for op, n in self.fallbacks.items()})
        sections = {"Compiles": self.compiles, "Fallbacks": explained, "Random draws": self.draws}
        lines = []
        for title, counts in sections.items():
            lines.append(f"{title}: {counts.total()}")
            lines += [f"{count:>7}  {entry}" for entry, count in counts.most_common()]
        return "\n".join(lines)


_current = Report()


def report(*, clear: bool = False) -> Report:
    """What has happened in this process. With `clear`, the next report starts from here."""
    parts = vars(_current).values()
    found = Report(*(part.copy() for part in parts))
    if clear:
        for part in parts:
            part.clear()
    return found


def note_fallback(op: Any, reason: str) -> None:
    _current.fallbacks[str(op)] += 1
    _current.reasons[str(op)] = reason


def note_draw(op: Any) -> None:
    _current.draws[str(op)] += 1


class ReportingExecutor(Executor):
    """The first compile has the given `reason`. Any later one is the engine's own decision."""

    def __init__(self, graph: Graph, reason: str, *, sizes_vary: bool) -> None:
        super().__init__(graph, always_compile=True, sizes_vary=sizes_vary)
        self._reason = reason

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        before = counters["compiles"]
        outputs = super().run(inputs)
        if counters["compiles"] != before:
            _current.compiles[self._reason] += 1
            self._reason = "a known graph met other sizes or settings, or its weights kept changing"
        return outputs
