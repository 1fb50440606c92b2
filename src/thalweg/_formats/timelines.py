"""A profile in the form that TensorBoard's profile plugin reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._formats import messages

_PICOSECONDS = 1000


def timeline(spans: Sequence[tuple[str, int, int, int]]) -> bytes:
    """An XSpace with a line for each thread. A span is a name, two times in ns, and a thread."""
    space = messages.XSpace()
    plane = space.planes.add(name="/host:CPU")
    origin = min((start for _, start, _, _ in spans), default=0)
    lines: dict[int, Any] = {}
    numbers: dict[str, int] = {}
    for name, start, stop, thread in spans:
        if thread not in lines:
            lines[thread] = plane.lines.add(id=thread, name=f"thread {thread}")
        lines[thread].events.add(
            metadata_id=numbers.setdefault(name, len(numbers) + 1),
            offset_ps=(start - origin) * _PICOSECONDS,
            duration_ps=(stop - start) * _PICOSECONDS,
        )
    for name, number in numbers.items():
        plane.event_metadata[number].CopyFrom(messages.XEventMetadata(id=number, name=name))
    return messages.serialize(space)
