"""The processors and systems for which a library can be built."""

from __future__ import annotations

import re

import llvmlite.binding as llvm

from thalweg._devices.cpu.target import TARGETS, Target, host_target

_LINUX_ARM64 = TARGETS["neon"]
_PLAIN = TARGETS["sse"]
# Each has only the instructions that the NDK promises for all devices of its ABI.
ANDROID = {
    "arm64-v8a": _LINUX_ARM64._replace(triple="aarch64-unknown-linux-android21"),
    "armeabi-v7a": _PLAIN._replace(
        triple="thumbv7a-unknown-linux-androideabi21", cpu="generic", features="+neon"
    ),
    "x86": _PLAIN._replace(
        triple="i686-unknown-linux-android21", cpu="i686", features="+ssse3", registers=8
    ),
    "x86_64": _PLAIN._replace(
        triple="x86_64-unknown-linux-android21", cpu="x86-64", features="+sse4.2,+popcnt"
    ),
}
_X86_LEVELS = ("avx512", "avx2", "sse")
# It may end in an API level from 21 on, for all of which the code is the same.
_TRIPLE = re.compile(
    r"(?P<processor>\w+)(-(unknown|none|pc))?-linux-(?P<system>gnu|android(eabi)?)"
    r"(2[1-9]|[3-9][0-9])?"
)
_NAMES = {
    ("aarch64", "gnu"): "aarch64-linux-gnu",
    ("x86_64", "gnu"): "x86_64-linux-gnu",
    ("aarch64", "android"): "arm64-v8a",
    **{(arm, "androideabi"): "armeabi-v7a" for arm in ("arm", "armv7", "armv7a", "thumbv7a")},
    ("i686", "android"): "x86",
    ("x86_64", "android"): "x86_64",
}


def _usual_name(text: str) -> str:
    if text == "host":
        text = llvm.get_process_triple().replace("musl", "gnu")
    if text in ANDROID:
        return text
    triple = _TRIPLE.fullmatch(text)
    key = triple and (triple["processor"].replace("arm64", "aarch64"), triple["system"])
    if not key or key not in _NAMES:
        raise ValueError(
            f"There is no target {text!r}. Choose from: host, "
            f"{', '.join(dict.fromkeys(_NAMES.values()))}, or the triple of one of those ABIs, "
            "from API level 21."
        )
    return _NAMES[key]


def target_named(text: str, cpu: str | None = None) -> Target:
    """Without `cpu`, this machine's own triple stands for its own processor, as in the JIT."""
    name = _usual_name(text)
    if cpu is not None:
        if name != "x86_64-linux-gnu" or cpu not in _X86_LEVELS:
            raise ValueError(
                f"`cpu` cannot be {cpu!r} for {name}. Only x86_64-linux-gnu has a choice, of "
                f"{', '.join(_X86_LEVELS)}."
            )
        return TARGETS[cpu]
    if name in ANDROID:
        return ANDROID[name]
    if name == "aarch64-linux-gnu":
        return host_target() if text == "host" else _LINUX_ARM64
    return host_target() if llvm.get_process_triple().startswith("x86_64") else _PLAIN


def address_bits(target: Target) -> int:
    return 64 if target.triple.startswith(("x86_64", "aarch64")) else 32
