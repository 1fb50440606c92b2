"""The steps from a traced function to the two files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from thalweg._aot import header
from thalweg._aot.code import WEIGHTS_SECTION, Code
from thalweg._aot.image import Image
from thalweg._aot.objects import ObjectFile, write_archive
from thalweg._aot.plan import make_plan
from thalweg._aot.targets import address_bits
from thalweg._core import nest
from thalweg._core.errors import InternalError, ResourceExhaustedError
from thalweg._core.tensor import Spec, Tensor
from thalweg._devices.cpu import jit
from thalweg._devices.cpu.target import Target
from thalweg._formats.files import accessing, replacing
from thalweg._tracing.function import ConcreteFunction
from thalweg._tracing.specs import TypeSpec, components

# By the bits of an address. On any target, code reaches its weights with 32.
_MAX_BYTES = {32: 2**31 - 2**26, 64: 2**47}
_MATH = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh erf erfc exp exp2 expm1 floor fma fmod
    ldexp log log1p log2 nearbyint pow rint sin sincos sinh sqrt tan tanh trunc
    """.split()
# All that a library may import: what glibc, musl and Android have, and what any linker defines.
_IMPORTS = {*_MATH, *(f"{name}f" for name in _MATH), "memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}


class Call(NamedTuple):
    """For each of a trace's parameters, a name, and an exact spec or a variable's handle."""

    trace: ConcreteFunction
    names: Sequence[str]
    inputs: Sequence[Spec | Tensor]


class Library(NamedTuple):
    """What a build wrote."""

    header: Path
    archive: Path
    inputs: list[header.Array]
    outputs: list[header.Array]
    state: list[header.Array]
    state_bytes: int
    arena_bytes: int
    weight_bytes: int
    # All of the object but the weights.
    code_bytes: int
    imports: list[str]

    def __str__(self) -> str:
        sizes = (
            f"Bytes: {self.code_bytes:,} of code, {self.weight_bytes:,} of weights, "
            f"{self.state_bytes:,} of state and {self.arena_bytes:,} of arena."
        )
        arrays = (f"  {array}" for array in (*self.inputs, *self.outputs))
        return "\n".join([f"Wrote {self.header} and {self.archive}.", *arrays, sizes])


def _output_names(outputs: Any) -> Iterator[str]:
    """A key of the results, or else a position, for each of their tensors."""
    if hasattr(outputs, "_fields"):
        named = list(zip(outputs._fields, outputs, strict=True))
    elif isinstance(outputs, Mapping):
        named = [(key, outputs[key]) for key in sorted(outputs)]
    else:
        named = list(enumerate(nest.flatten(outputs)))
    for name, value in named:
        for leaf in nest.flatten(value):
            parts = leaf._component_specs() if isinstance(leaf, TypeSpec) else components(leaf)
            yield from [str(name)] * len(parts)


def _check_size(what: str, size: int, most: int) -> None:
    if size > most:
        reason = f"{what} would take {size:,} bytes, but this target reaches only {most:,}."
        raise ResourceExhaustedError(None, None, f"{reason} Use smaller shapes or fewer weights.")


def _compiled(code: Code, image: Image, target: Target) -> ObjectFile:
    _check_size("The weights", image.size, _MAX_BYTES[32])
    _check_size("An argument or the arena", code.largest_argument, _MAX_BYTES[address_bits(target)])
    made = ObjectFile(jit.compiled(code.source, target))
    if lacking := sorted(set(made.imports) - _IMPORTS):
        reason = f"The code for {target.triple} calls {', '.join(lacking)}, which libm lacks."
        raise InternalError(None, None, f"{reason} This is a fault in Thalweg. Please report it.")
    # LLVM takes seconds to read some megabytes as text, so it is given only their size.
    image.copy_to(made.section(WEIGHTS_SECTION))
    return made


def build(call: Call, target: Target, name: str, out: Any) -> Library:
    header.check_name(name)
    plan = make_plan(call.trace.graph, call.inputs, target)
    image = Image(plan)
    code = Code(name, plan, image, target)
    made = _compiled(code, image, target)

    pairs = zip(call.names, call.inputs, strict=True)
    keywords = [keyword for keyword, given in pairs if isinstance(given, Spec)]
    results = list(_output_names(call.trace.structured_outputs))
    arrays = (
        header.arrays("input", keywords, plan.inputs),
        header.arrays("output", results, plan.program.outputs),
        header.arrays("variable", [x.name for x in image.state], [x.buffer for x in image.state]),
    )
    sizes = image.state_bytes, code.arena_bytes
    text = header.Interface(name, target, *arrays, *sizes).header()

    with accessing(out) as folder:
        os.makedirs(folder or ".", exist_ok=True)
    paths = Path(folder, f"{name}.h"), Path(folder, f"lib{name}.a")
    # Neither file is replaced until both are whole.
    with replacing(paths[0]) as header_file, replacing(paths[1]) as archive_file:
        header_file.write(text.encode())
        header_file.flush()
        write_archive(archive_file, made, [f"{name}_init", f"{name}_run"])
    return Library(*paths, *arrays, *sizes, image.size, len(made.data) - image.size, made.imports)
