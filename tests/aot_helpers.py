"""Links a library into a C program, and runs that on the host or under qemu."""

import io
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import thalweg as tf

ANDROID = ["arm64-v8a", "armeabi-v7a", "x86", "x86_64"]
# Android's objects follow the conventions of these Linux systems, so they link with their glibc.
# Each emulated processor has no more than its ABI promises, so any other instruction would trap.
TOOLS = {
    "host": ("gcc", ""),
    "aarch64-linux-gnu": ("aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53"),
    "arm64-v8a": ("aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53"),
    "armeabi-v7a": ("arm-linux-gnueabi-gcc", "qemu-arm -cpu cortex-a8"),
    "x86": ("i686-linux-gnu-gcc", "qemu-i386 -cpu Conroe,check=off"),
    "x86_64": ("x86_64-linux-gnu-gcc", "qemu-x86_64 -cpu Nehalem,check=off"),
}
STRICT = ["-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]


def need(program):
    """Skips the test, except where the tools are meant to be installed, as they are in CI."""
    if shutil.which(program) is None:
        cross = "gcc-" + program.removesuffix("-gcc").replace("_", "-")
        package = "qemu-user" if "qemu" in program else cross if "-gcc" in program else program
        stop = pytest.fail if os.environ.get("REQUIRE_AOT_TOOLS") else pytest.skip
        stop(f"{program} is missing. It is in Debian's {package}, which `make aot-tools` installs.")
    return program


def tool(program, *arguments, data=b""):
    command = [need(str(program)), *map(str, arguments)]
    result = subprocess.run(command, input=data, capture_output=True, timeout=600)
    assert result.returncode == 0, f"{command} gave {result.returncode}: {result.stderr.decode()}"
    return result.stdout


class Result(NamedTuple):
    status: int
    outputs: list
    state: dict


def _read(stream, array):
    return np.frombuffer(stream.read(array.bytes), array.dtype.as_numpy_dtype).reshape(array.shape)


class Program:
    """`aot_harness.c`, linked with a library whose name is "model"."""

    def __init__(self, library, target="host"):
        self.library, (compiler, emulator) = library, TOOLS[target]
        folder, arrays = library.header.parent, [*library.inputs, *library.outputs]
        self._command = [*emulator.split(), folder / "harness"]
        tool(
            compiler,
            *STRICT,
            *(["-static"] if emulator else []),
            f"-DINPUTS={len(library.inputs)}",
            "-DSIZES=" + "".join(f"MODEL_{array.name.upper()}_BYTES," for array in arrays),
            "-DARGUMENTS=" + "".join(f"at[{at}]," for at in range(len(arrays))),
            Path(__file__).with_name("aot_harness.c"),
            *(f"-I{folder}", library.archive, "-lm", "-o", folder / "harness"),
        )

    def calls(self, *argument_lists, guard_starts=False):
        """One result for each list. The state goes on from one call to the next."""
        data = b"".join(
            b"+" + b"".join(np.asarray(x).tobytes() for x in xs) for xs in argument_lists
        )
        stream = io.BytesIO(tool(*self._command, *["starts"] * guard_starts, data=data))
        results = []
        for _ in argument_lists:
            status = int.from_bytes(stream.read(4), "little")
            outputs = [_read(stream, array) for array in self.library.outputs]
            state = io.BytesIO(stream.read(self.library.state_bytes))
            variables = {array.name: _read(state, array) for array in self.library.state}
            results.append(Result(status, outputs, variables))
        assert not stream.read()
        return results

    def __call__(self, *arguments, guard_starts=False):
        (result,) = self.calls(arguments, guard_starts=guard_starts)
        assert result.status == 0
        return result.outputs


def built(function, arguments, folder, target="host", **options):
    library = tf.aot(function, arguments, name="model", out=folder, target=target, **options)
    return Program(library, target)


def jit(function, *arguments):
    with tf.options(compile="always"):
        return tf.nest.flatten(tf.function(function)(*arguments))
