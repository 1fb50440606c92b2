"""The compiler's switches, and counters of what it did."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

PASSES = (
    "specialise",
    "decompose",
    "simplify",
    "sequence",
    "lay_out",
    "fuse",
    "sweep",
    "schedule",
    "in_place",
    "plan_memory",
)
MODES = ("auto", "always", "never")
DEVICES = ("cpu", "reference")


class Settings(NamedTuple):
    compile: str
    device: str
    disable: frozenset[str]


def _checked(compile: str, device: str, disable: Iterable[str]) -> Settings:
    passes = frozenset([disable] if isinstance(disable, str) else disable)
    choices = [("compile", compile, MODES), ("device", device, DEVICES)]
    for option, value, allowed in [*choices, *(("disable", name, PASSES) for name in passes)]:
        if value not in allowed:
            raise ValueError(f"`{option}` cannot be {value!r}. Choose from: {', '.join(allowed)}.")
    return Settings(compile, device, passes)


_current = _checked(
    os.environ.get("THALWEG_COMPILE", "auto"),
    os.environ.get("THALWEG_DEVICE", "cpu"),
    os.environ.get("THALWEG_DISABLE", "").replace(",", " ").split(),
)
counters: Counter[str] = Counter()


def current() -> Settings:
    return _current


@contextmanager
def options(
    *, compile: str | None = None, device: str | None = None, disable: Iterable[str] | None = None
) -> Iterator[None]:
    """Changes how functions run, for the whole process, until the block ends.

    Args:
        compile: "auto" compiles what is hot or large; "always" and "never" force one tier.
        device: "cpu" for machine code, or "reference" to run the same kernels in NumPy.
        disable: Names of compiler passes to switch off.
    """
    global _current
    saved = _current
    passes = saved.disable if disable is None else disable
    _current = _checked(compile or saved.compile, device or saved.device, passes)
    try:
        yield
    finally:
        _current = saved


def statistics() -> Counter[str]:
    """Running totals for this process. Subtract two of them to see what a call did."""
    return Counter(counters)
