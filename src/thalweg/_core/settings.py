"""The compiler's switches, and counters of what it did."""

from __future__ import annotations

import os
import re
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
# The `device` option takes these, and the name of any device.
DEVICES = ("auto", "cpu", "reference")
_DEVICE_NAME = re.compile(r"/?(device:)?(?P<type>[A-Z][A-Z_]*)(:(?P<index>\d+))?")


class Settings(NamedTuple):
    compile: str
    device: str
    disable: frozenset[str]
    allow_writes: bool


def _checked(compile: str, device: str, disable: Iterable[str], allow_writes: bool) -> Settings:
    passes = frozenset([disable] if isinstance(disable, str) else disable)
    choices: list[tuple[str, str, tuple[str, ...]]] = [("compile", compile, MODES)]
    if name := _DEVICE_NAME.fullmatch(device):
        device = f"{name['type']}:{int(name['index'] or 0)}"
    else:
        choices.append(("device", device, (*DEVICES, "GPU:0")))
    for option, value, allowed in [*choices, *(("disable", each, PASSES) for each in passes)]:
        if value not in allowed:
            raise ValueError(f"`{option}` cannot be {value!r}. Choose from: {', '.join(allowed)}.")
    return Settings(compile, device, passes, allow_writes)


_current = _checked(
    os.environ.get("THALWEG_COMPILE", "auto"),
    os.environ.get("THALWEG_DEVICE", "auto"),
    os.environ.get("THALWEG_DISABLE", "").replace(",", " ").split(),
    os.environ.get("THALWEG_ALLOW_WRITES") == "1",
)
counters: Counter[str] = Counter()


class _Precision:
    # Whether products of float32 may round their factors to TensorFloat-32, where that is faster.
    allows_tensor_float = True


precision = _Precision()


def current() -> Settings:
    return _current


@contextmanager
def options(
    *,
    compile: str | None = None,
    device: str | None = None,
    disable: Iterable[str] | None = None,
    allow_writes: bool | None = None,
) -> Iterator[None]:
    """Changes how functions run, for the whole process, until the block ends.

    Args:
        compile: "auto" compiles what is hot or large; "always" and "never" force one tier.
        device: Where ops run that ask for no device: "auto", a name such as "GPU:0", "cpu", or
            "reference" to run the CPU's kernels in NumPy.
        disable: Names of compiler passes to switch off.
        allow_writes: Whether a graph that was loaded from a file may write files.
    """
    global _current
    saved = _current
    passes = saved.disable if disable is None else disable
    writes = saved.allow_writes if allow_writes is None else bool(allow_writes)
    _current = _checked(compile or saved.compile, device or saved.device, passes, writes)
    try:
        yield
    finally:
        _current = saved


def statistics() -> Counter[str]:
    """Running totals for this process. Subtract two of them to see what a call did."""
    return Counter(counters)


def stop_compiling() -> None:
    """For a process that is ending."""
    global _current
    _current = _current._replace(compile="never")
