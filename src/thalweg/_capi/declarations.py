"""Reads the table of declarations, `native/declarations.txt`."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

NATIVE = Path(__file__).with_name("native")
PRIVATE_HEADER = "private.h"
_FUNCTION = re.compile(r"(?!typedef)(\w[\w *]*) (\w+)\((.*)\);")
# A plugin defines these itself.
_OF_PLUGINS = frozenset({"SE_InitPlugin", "TF_InitKernel", "TF_InitGraph", "TF_InitProfiler"})


class Parameter(NamedTuple):
    name: str
    # Without `const`.
    type: str


class Function(NamedTuple):
    name: str
    result: str
    # As they are declared, between the brackets.
    listing: str

    @property
    def parameters(self) -> list[Parameter]:
        texts = [] if self.listing == "void" else re.split(r", (?![^()]*\))", self.listing)
        return list(map(_parameter, texts))

    @property
    def declaration(self) -> str:
        return f"{self.result} {self.name}({self.listing})"


def _parameter(text: str) -> Parameter:
    plain = re.sub(r"\bconst | const\b", "", text)
    if pointer := re.search(r"\(\*(\w+)\)", plain):
        return Parameter(pointer[1], plain.replace(pointer[0], "(*)", 1))
    kind, _, name = plain.rpartition(" ")
    return Parameter(name, kind)


class Header(NamedTuple):
    path: str
    includes: list[str]
    lines: list[str]


@cache
def headers() -> list[Header]:
    text = (NATIVE / "declarations.txt").read_text()
    parts = re.findall(r"^\[(.*)\](.*)\n((?:.+\n)*)", text, re.MULTILINE)
    return [Header(path, includes.split(), body.splitlines()) for path, includes, body in parts]


def function_in(line: str) -> Function | None:
    match = _FUNCTION.fullmatch(line)
    return match and Function(match[2], match[1], match[3])


@cache
def functions() -> dict[str, Function]:
    """Those that the library exports."""
    found = (function_in(line) for header in headers() for line in header.lines)
    return {each.name: each for each in found if each and each.name not in _OF_PLUGINS}


@cache
def written_in_c() -> frozenset[str]:
    sources = "".join(path.read_text() for path in NATIVE.glob("*.c"))
    return frozenset(re.findall(r"^\w[\w *]* (\w+)\(", sources, re.MULTILINE)).intersection(
        functions()
    )


def types() -> str:
    """All that is neither a function nor a macro."""
    lines = (line for header in headers() for line in header.lines)
    return "\n".join(line for line in lines if line[0] != "#" and not function_in(line))
