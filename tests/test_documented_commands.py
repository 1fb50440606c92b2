"""Every shell command in the manual runs as it is written, or is listed here with the reason.

A page's commands run in order, in a folder of small stand-ins for the files that they name. What a
command has in brackets is left out, and its flags are looked up in the command's help.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from aot_helpers import need

import thalweg as tf

ROOT = Path(__file__).parents[1]
# By how each command starts.
NOT_RUN = {
    "pip install": "It installs packages. tools/package_test.sh does that from a wheel",
    "thalweg conformance GPU": "It needs a card. tools/package_test.sh runs it on the sample",
    "export RAY_": "It sets up a cluster of machines",
    "echo '{}' > ~/ray_": "It sets up a cluster of machines",
    "ray start": "It sets up a cluster of machines",
    "thalweg launch --address": "It needs a cluster of machines",
    "python tests/c_programs.py PEER": "It needs real TensorFlow",
    "python train.py": "It needs real TensorFlow",
    "thalweg run examples/aot": "It trains a model, so only test_aot_command.py runs it",
    "cmake ": "It needs that model, so only test_aot_command.py runs it",
    "cc main.c": "It needs the page's own code, so test_aot.py runs it",
}
SCRIPT = "import tensorflow as tf\nassert tf.function(tf.square)(3) == 9\n"
CLIENT = "#include \"tensorflow/c/c_api.h\"\nint main(void) { return *TF_Version() != '2'; }\n"


def commands_in(text):
    """Those in blocks, and those in sentences that are more than a subcommand's name."""
    found = []
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", text, re.DOTALL):
        prompt = re.escape("$ ") if kind == "console" else ""
        found += re.findall(rf"^{prompt}(.+(?:\n> .+)*)", block, re.MULTILINE)
    found += re.findall(r"`((?:make|pip|python|thalweg \w+) [^`]+)`", text)
    return [*dict.fromkeys(re.sub(r" +#.*|(?<=\n)> ", "", command) for command in found)]


PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
COMMANDS = {page: commands_in(text) for page, text in sorted(PAGES.items())}


def to_run(page):
    return [command for command in COMMANDS[page] if not command.startswith(("make ", *NOT_RUN))]


def output_of(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "timeout": 240}
    done = subprocess.run(["bash", "-ec", command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    for name, shape in {"MODEL": [3], "PATH": [3], "model": [None, 28, 28, 1]}.items():
        module = tf.Module()
        module.serve = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec(shape)])
        tf.saved_model.save(module, folder / name)
    for name in ("x.npy", "FILE.npy"):
        np.save(folder / name, np.ones(3, np.float32))
    for name, text in {"train.py": SCRIPT, "MODULE.py": SCRIPT, "predict.c": CLIENT}.items():
        (folder / name).write_text(text)
    (folder / "a-program-that-was-linked-against-tensorflow").symlink_to("a.out")
    return folder


@pytest.mark.parametrize("page", [*filter(to_run, COMMANDS)])
def test_a_pages_commands_run(page, stand_ins, tmp_path):
    shutil.copytree(stand_ins, tmp_path, symlinks=True, dirs_exist_ok=True)
    for command in to_run(page):
        for words, program in {"thalweg capi": "gcc", "pkg-config": "pkg-config"}.items():
            if words in command:
                need(program)
        output_of(re.sub(r" \[.*?\]", "", command), tmp_path)


def test_the_flags_of_thalwegs_commands_exist(tmp_path):
    used = {}
    for command in (each for commands in COMMANDS.values() for each in commands):
        if name := re.match(r"thalweg \w+", command):
            used.setdefault(name[0], set()).update(flags_in(command))
    for name, flags in used.items():
        assert flags <= flags_in(output_of(f"{name} --help", tmp_path)), name


def test_makes_targets_variables_and_flags_exist():
    makefile = (ROOT / "Makefile").read_text()
    pairs = [(page, x) for page in COMMANDS for x in COMMANDS[page] if x.startswith("make ")]
    for page, command in pairs:
        _, target, *settings = shlex.split(command)
        settings = dict(setting.split("=", 1) for setting in settings)
        recipe = output_of(f"make --dry-run {target} ARGS=--help", ROOT)
        assert all(f"$({name})" in makefile for name in settings), command
        if arguments := settings.get("ARGS"):
            # Dots stand for the flags in the page's table.
            table = " ".join(re.findall(r"^\| `(-\S+?)[ `]", PAGES[page], re.MULTILINE))
            (line,) = (line for line in recipe.splitlines() if line.endswith("--help"))
            line = line.replace(".venv/bin/", "").replace("PYTHONPATH=", "PYTHONPATH=src:")
            usage = output_of(line, ROOT)
            assert flags_in(arguments.replace("...", table)) <= flags_in(usage), command


def test_each_reason_not_to_run_a_command_is_still_needed():
    commands = [each for commands in COMMANDS.values() for each in commands]
    assert [start for start in NOT_RUN if not any(x.startswith(start) for x in commands)] == []
