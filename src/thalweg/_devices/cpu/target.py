"""The few facts about a processor from which the emitter takes its tile sizes."""

from __future__ import annotations

import os
from typing import NamedTuple

import llvmlite.binding as llvm


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    # The second-level cache of one core, in the smaller processors of this kind.
    cache_bytes: int
    has_fma: bool
    # Without instructions for it, LLVM converts float16 by calling helpers that may be absent.
    has_float16: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(("x86_64", "i686"))


_X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "avx512": Target(_X86, "x86-64-v4", "", 64, 32, 1 << 20, has_fma=True, has_float16=True),
    "avx2": Target(_X86, "x86-64-v3", "", 32, 16, 1 << 19, has_fma=True, has_float16=True),
    "sse": Target(_X86, "x86-64-v2", "", 16, 16, 1 << 18, has_fma=False, has_float16=False),
    "neon": Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, 1 << 19, True, True),
}


def host_target() -> Target:
    """This processor, or the narrower instruction set that THALWEG_CPU names."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith("x86_64"):
        needs = {"avx512": ("avx512vl", "avx512bw"), "avx2": ("avx2", "fma", "f16c"), "sse": ()}
        usable = [name for name, flags in needs.items() if all(map(features.get, flags))]
    else:
        usable = ["neon"]
    chosen = os.environ.get("THALWEG_CPU", usable[0])
    if chosen not in usable:
        raise ValueError(f"THALWEG_CPU is {chosen!r}, but this processor has: {', '.join(usable)}.")
    target = TARGETS[chosen]._replace(triple=triple)
    if chosen != usable[0]:
        return target
    return target._replace(cpu=llvm.get_host_cpu_name(), features=features.flatten())
