"""Compiles and runs the programs in `c/`. As a script, it compares real TensorFlow with Thalweg.

    python tests/c_programs.py PEER [--record]

Each program is compiled once, against real TensorFlow's headers and libraries, and run on both.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SOURCES = Path(__file__).with_name("c")
THALWEG = [sys.executable, "-m", "thalweg"]


def output_of(*command, **environment):
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source, target, *flags):
    compiler = ["cc", "-D_GNU_SOURCE"] if source.endswith(".c") else ["c++", "-std=c++17"]
    output_of(*compiler, "-pthread", SOURCES / source, "-o", target, *flags)
    return target


def exchange(peer, folder, *, records):
    site = output_of(peer, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    real = Path(site, "tensorflow")
    flags = [f"-I{real}/include", f"-L{real}", "-Wl,--allow-shlib-undefined"]
    flags += ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    client = build("client.cc", folder / "client", *flags)
    timer = build("speed.cc", folder / "speed", *flags)
    plugin = build("plugin.cc", folder / "plugin.so", "-shared", "-fPIC", *flags)
    output_of(*THALWEG, "capi", "--out", folder)
    output_of(*THALWEG, "run", SOURCES / "model.py", folder / "model")
    with_plugin = {"TF_PLUGGABLE_DEVICE_LIBRARY_PATH": str(plugin), "THALWEG_PLUGINS": "plugin"}
    libraries = {
        "TensorFlow": f"{real}:{sysconfig.get_config_var('LIBDIR')}",
        "Thalweg": f"{folder}/lib",
    }

    def on(library, program):
        path = libraries[library]
        return output_of(program, folder / "model", LD_LIBRARY_PATH=path, THALWEG_PLUGINS="")

    for library in libraries:
        print(f"{library}:", ", ".join(on(library, timer).splitlines()))
    outputs = {
        "client": [on(library, client) for library in libraries],
        "plugin_user": [
            output_of(*python, SOURCES / "plugin_user.py", **with_plugin)
            for python in ([peer], [*THALWEG, "run"])
        ],
    }
    for name, (theirs, ours) in outputs.items():
        lines = theirs.splitlines()
        same = sum(a == b for a, b in zip(lines, ours.splitlines(), strict=False))
        print(f"{name}: {same} of {len(lines)} lines are the same")
        if records:
            (SOURCES / f"{name}.txt").write_text(theirs)
    return all(theirs == ours for theirs, ours in outputs.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not exchange(sys.argv[1], Path(scratch), records="--record" in sys.argv))
