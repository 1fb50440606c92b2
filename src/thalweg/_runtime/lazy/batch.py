"""A run of recorded calls. It has no state, so it can be run again to find which call failed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from thalweg._core.context import attributed_to, placed_on
from thalweg._core.source import Source
from thalweg._core.tensor import Spec, Tensor

Function = Callable[..., Sequence[Tensor]]


@dataclass(eq=False)
class Form:
    """A pure function of tensors, for operands of given dtypes and shapes, on one device."""

    kind: Hashable
    function: Function
    device: str | None
    results: list[Spec]
    # That of its results, or None if their shapes depend on the data.
    home: Any


class Entry(NamedTuple):
    form: Form
    # The results of all entries are numbered from 0, and the batch's inputs down from -1.
    operands: tuple[int, ...]


class Outcome(NamedTuple):
    values: dict[int, Tensor]
    # How many entries ran, and the error of the next.
    completed: int
    error: Exception | None = None


class Batch:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.sources: list[Source | None] = []
        self.inputs: list[Tensor] = []

    def with_loose_ends(self, wanted: Collection[int]) -> tuple[int, ...]:
        """A call whose results were all dropped still runs, since it may have an error to raise."""
        used = {place for entry in self.entries for place in entry.operands}.union(wanted)
        found, start = set(wanted), 0
        for form, _ in self.entries:
            own = range(start, start + len(form.results))
            if used.isdisjoint(own):
                found.update(own)
            start = own.stop
        return tuple(sorted(found))

    def one_by_one(self, inputs: Sequence[Tensor], wanted: Collection[int]) -> Outcome:
        """Applies the entries in the current context, up to the first that fails."""
        values = {~at: tensor for at, tensor in enumerate(inputs)}
        last_use = {place: at for at, entry in enumerate(self.entries) for place in entry.operands}
        last_use |= dict.fromkeys(wanted, len(self.entries))
        start = 0
        for at, (form, operands) in enumerate(self.entries):
            try:
                with placed_on(form.device), attributed_to(self.sources[at]):
                    results = form.function(*map(values.__getitem__, operands))
            except Exception as error:
                return Outcome(values, at, error)
            values.update(enumerate(results, start))
            for place in (*operands, *range(start, start + len(results))):
                if last_use.get(place, at) == at:
                    values.pop(place, None)
            start += len(results)
        return Outcome(values, len(self.entries))
