"""Finds the line of the user's program that asked for an op."""

from __future__ import annotations

import linecache
import sys
from types import FrameType
from typing import NamedTuple

_LIBRARIES = frozenset("thalweg keras torch optree contextlib functools runpy threading".split())


class Source(NamedTuple):
    file: str
    line: int
    # The name of the node, if the op is from a loaded graph.
    node: str = ""

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        place = f'File "{self.file}", line {self.line}' + (f": {text}" if text else "")
        return f"{place}\n  in the loaded node {self.node!r}" if self.node else place


def user_source() -> Source | None:
    """The innermost calling frame that belongs to none of Thalweg, Keras and PyTorch."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return Source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None
