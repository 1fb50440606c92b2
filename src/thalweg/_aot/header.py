"""The C header. Names from a model reach it only as identifiers that are made here."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from thalweg._aot.code import Status
from thalweg._core import dtypes
from thalweg._core.dtypes import DType
from thalweg._core.program import Buffer
from thalweg._core.sizes import exact
from thalweg._devices.cpu.target import Target

_LONGEST_NAME = 48
_MEANINGS = {
    Status.OK: "The outputs and the state are written.",
    Status.CHECK_FAILED: "An index was out of range, say. The state is as it was.",
    Status.NULL_ARGUMENT: "Nothing is written.",
}


class Array(NamedTuple):
    """An input, an output or a variable, under the name that it has in C."""

    name: str
    dtype: DType
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.size

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype.name} of shape {self.shape}"


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(
            f"`name` starts C's identifiers, so it must be a letter and then letters, digits or "
            f"underscores, but is {name!r}."
        )


def arrays(prefix: str, names: Sequence[str], buffers: Sequence[Buffer]) -> list[Array]:
    """The prefix keeps names apart from C's keywords and from a system's macros."""
    found: dict[str, Array] = {}
    for name, buffer in zip(names, buffers, strict=True):
        words = re.findall(r"[a-z0-9]+", name.lower()[-_LONGEST_NAME:])
        unique = stem = "_".join(words if words[:1] == [prefix] else [prefix, *words])
        number = 0
        while unique in found:
            number += 1
            unique = f"{stem}_{number}"
        found[unique] = Array(unique, buffer.dtype, tuple(map(exact, buffer.dims)))
    return list(found.values())


def _element(dtype: DType) -> str:
    """A complex number is two reals, and a float that C lacks is its bits."""
    stored = dtype.real_dtype
    if stored in (dtypes.float32, dtypes.float64):
        return "float" if stored is dtypes.float32 else "double"
    if stored.is_floating:
        return f"uint{8 * stored.size}_t"
    return "bool" if stored.is_bool else f"{stored.name}_t"


def _count(array: Array) -> int:
    return array.bytes // array.dtype.real_dtype.size


def _sizes(prefix: str, array: Array) -> Iterator[str]:
    start = f"#define {prefix}_{array.name.upper()}"
    yield f"/* {array} */"
    yield f"{start}_COUNT {_count(array)}"
    yield f"{start}_BYTES {array.bytes}"
    yield f"{start}_RANK {len(array.shape)}"
    if array.shape:
        yield f"{start}_SHAPE {{{', '.join(map(str, array.shape))}}}"
    yield ""


def _state(name: str, variables: Sequence[Array], state_bytes: int) -> Iterator[str]:
    if not state_bytes:
        yield "/* The model writes no variable, so its state may be NULL. */"
        yield f"typedef struct {name}_state {name}_state;"
        return
    yield "/* The variables that the model writes. They may be read, set and copied. */"
    yield f"typedef struct {name}_state {{"
    for each in variables:
        if each.bytes:
            member = f"{_element(each.dtype)} {each.name}[{_count(each)}];"
            yield f"  {member} /* {each.dtype.name} of shape {each.shape} */"
    if padding := state_bytes - sum(each.bytes for each in variables):
        yield f"  uint8_t padding[{padding}];"
    yield f"}} {name}_state;"


class Interface(NamedTuple):
    name: str
    target: Target
    inputs: list[Array]
    outputs: list[Array]
    state: list[Array]
    state_bytes: int
    arena_bytes: int

    def _parameters(self) -> Iterator[str]:
        yield from (f"const {_element(x.dtype)} *{x.name}" for x in self.inputs)
        yield from (f"{_element(x.dtype)} *{x.name}" for x in self.outputs)
        # A parameter such as `input_state` could hide the typedef, but not the struct's tag.
        yield from (f"struct {self.name}_state *state", "void *arena")

    def header(self) -> str:
        name, prefix = self.name, self.name.upper()
        sizes = (line for x in (*self.inputs, *self.outputs) for line in _sizes(prefix, x))
        statuses = (f"#define {prefix}_{x.name} {x.value} /* {_MEANINGS[x]} */" for x in Status)
        return _TEMPLATE.format(
            name=name,
            prefix=prefix,
            target=self.target,
            sizes="\n".join(sizes),
            state_bytes=self.state_bytes,
            arena_bytes=self.arena_bytes,
            statuses="\n".join(statuses),
            state="\n".join(_state(name, self.state, self.state_bytes)),
            parameters=",\n    ".join(self._parameters()),
        )


_TEMPLATE = """\
/* Built by Thalweg for {target.triple}, processor {target.cpu}.
 * Link with the lib{name}.a that was built with this header, and with -lm. */

#ifndef THALWEG_{prefix}_H
#define THALWEG_{prefix}_H

#include <stdbool.h>
#include <stdint.h>

{sizes}
#define {prefix}_STATE_BYTES {state_bytes}
#define {prefix}_ARENA_BYTES {arena_bytes}

{statuses}

#ifdef __cplusplus
extern "C" {{
#endif

{state}

/* Gives the state the values that the variables had when the library was built. */
int {name}_init({name}_state *state);

/* Runs the model on this thread, and returns one of the statuses above.
 *
 * Arrays are dense and row-major, and no two arguments may overlap, except inputs. The arena is
 * {prefix}_ARENA_BYTES of scratch memory, at any address and with any contents.
 * Calls may run at once if each has its own outputs, state and arena. */
int {name}_run(
    {parameters});

#ifdef __cplusplus
}}
#endif

#endif
"""
