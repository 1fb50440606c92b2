"""Finding plugins by entry point, and `thalweg devices`."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
SAMPLE = TESTS.parent / "examples" / "sample_plugin"
PROJECT = tomllib.loads((SAMPLE / "pyproject.toml").read_text())["project"]
THE_SAMPLE = PROJECT["entry-points"]["thalweg.devices"]


@pytest.fixture
def devices(tmp_path):
    """Runs the command with a package installed for each entry point."""

    def run(points, **settings):
        for name, target in points.items():
            folder = tmp_path / f"{name}-1.dist-info"
            folder.mkdir(exist_ok=True)
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
            (folder / "entry_points.txt").write_text(f"[thalweg.devices]\n{name} = {target}\n")
        paths = [tmp_path, TESTS, SAMPLE, os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "THALWEG_PLUGINS": ",".join(points),
        }
        command = [sys.executable, "-W", "always", "-m", "thalweg", "devices"]
        result = subprocess.run(command, env=environment | settings, capture_output=True, text=True)
        result.lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
        return result

    return run


def test_types_coexist_and_a_gpu_replaces_the_built_in_one(devices):
    result = devices(THE_SAMPLE | {"tpu": "plugins:Npu"}, THALWEG_PLUGINS="sample tpu cuda")
    assert result.lines[1].startswith("CPU:0 LLVM")
    assert result.lines[2:4] == [
        "GPU:0 Sample An imaginary card 4.0 GiB default",
        "NPU:0 Sample An imaginary card 4.0 GiB",
    ]
    assert "cuda 'sample' takes its place as the GPU." in result.lines
    assert "opencl THALWEG_PLUGINS leaves it out." in result.lines
    assert result.stderr == ""


def test_two_plugins_of_one_type_need_a_choice(devices):
    both = THE_SAMPLE | {"rival": "plugins:Rival"}
    clash = devices(both)
    assert clash.returncode == 1
    assert "'rival' and 'sample' both have the type GPU" in clash.stderr
    assert "THALWEG_PLUGINS=rival" in clash.stderr and "Traceback" not in clash.stderr
    assert devices(both, THALWEG_PLUGINS="rival").lines[2].startswith("GPU:0 Rival")


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("no_such_module:Plugin", "loading it raised ModuleNotFoundError"),
        ("plugins:TooNew", "it needs version 2 of the plugin interface"),
        ("plugins:Misnamed", "its type must be in capitals, and not CPU"),
        ("plugins:Crashing", "listing its devices raised OSError: the driver is too old"),
    ],
)
def test_a_bad_plugin_is_skipped_with_one_warning(devices, target, reason):
    result = devices(THE_SAMPLE | {"bad": target})
    assert result.stderr.count("Warning") == 1
    assert f"The device plugin 'bad' is skipped: {reason}" in result.stderr
    assert result.lines[2].startswith("GPU:0 Sample")
    assert any(line.startswith(f"bad {reason}") for line in result.lines)


def test_a_plugin_without_hardware_says_why_and_does_not_warn(devices):
    result = devices({"idle": "plugins:Unplugged"})
    assert result.lines[1].endswith("default")
    assert "idle no card is plugged in." in result.lines
    assert result.stderr == ""


def test_the_setting_chooses_the_default(devices):
    assert devices(THE_SAMPLE, THALWEG_DEVICE="cpu").lines[1].endswith("default")
    missing = devices(THE_SAMPLE, THALWEG_DEVICE="NPU")
    assert missing.lines[-1] == "THALWEG_DEVICE asks for NPU:0, which is not among them."


def test_the_manual_quotes_the_sample():
    page = (TESTS.parent / "docs" / "devices.md").read_text()
    steps = page[page.index("## Write a plugin") : page.index("### The kernel IR")]
    blocks = re.findall(r"```python\n(.*?)```", steps, re.DOTALL)
    parts = [part for block in blocks for part in block.split("\n\n")]
    source = (SAMPLE / "thalweg_sample.py").read_text()
    assert parts and [part for part in parts if part.strip() not in source] == []


def test_the_sample_is_short_and_needs_only_the_public_interface():
    source = (SAMPLE / "thalweg_sample.py").read_text()
    assert len(source.splitlines()) <= 200
    imports = [x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Import | ast.ImportFrom)]
    names = [f"{getattr(x, 'module', '')}.{each.name}" for x in imports for each in x.names]
    assert all(name.startswith("thalweg.plugin") for name in names if "thalweg" in name)


def test_a_misspelt_plugin_is_named(devices):
    result = devices(THE_SAMPLE, THALWEG_PLUGINS="simple")
    assert result.stderr.count("'simple' is skipped") == 1
    assert "simple THALWEG_PLUGINS names it, but it is not installed." in result.lines
