"""Learns which sizes differ between batches that are otherwise alike, so one graph serves all."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Sized(NamedTuple):
    """A kind of call whose function also takes `sizes=`, in which any may be a scalar tensor."""

    family: Hashable
    sizes: tuple[int, ...]


class Pattern(NamedTuple):
    """
    Attributes:
        first: The sizes that were seen first.
        leaders: For each size, None if it has never changed. Otherwise the place of the earliest
            size that has always been equal to it.
    """

    first: tuple[int, ...]
    leaders: tuple[int | None, ...]

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Pattern:
        return cls(tuple(sizes), (None,) * len(sizes))

    def widened(self, sizes: Sequence[int]) -> Pattern:
        """The narrowest pattern that also fits `sizes`."""
        found: dict[Hashable, int] = {}
        leaders = (
            None if leader is None and now == then else found.setdefault((leader, then, now), at)
            for at, (leader, then, now) in enumerate(zip(self.leaders, self.first, sizes, strict=True))
        )
        return Pattern(self.first, tuple(leaders))
