"""The check for machines without a card must notice what is wrong, and what is missing."""

import importlib
import shutil
from pathlib import Path

import pytest
from gpu_helpers import lacks

from thalweg._devices.gpu.dialects import COMMON, CUDA
from thalweg._devices.interface import Unavailable

HEADER = """
enum Status { FINE, BUSY = 7 };
Status launch(void* stream, unsigned count, long size);
#define renamed launch
"""


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    return importlib.import_module


@pytest.fixture
def headers(tool, tmp_path):
    if shutil.which("c++") is None:
        lacks("There is no C++ compiler.", "Debian's g++")
    (tmp_path / "vendor.h").write_text(HEADER)
    return tool("gpu_headers")


@pytest.mark.parametrize(
    ("function", "busy", "agrees"),
    [
        (("launch", "pul"), 7, True),
        (("launch", "pul"), 8, False),
        (("launch", "pu"), 7, False),
        (("launch", "puu"), 7, False),
        (("launch", "lul"), 7, False),
        (("absent", "pul"), 7, False),
        (("renamed", "pul"), 7, False),
    ],
)
def test_a_table_is_held_against_its_header(function, busy, agrees, headers, tmp_path):
    table = headers.Table("vendor.h", "the vendor's kit", {"launch": function}, {"BUSY": busy})
    assert (headers.disagreements(table, [tmp_path]) == []) == agrees


@pytest.mark.parametrize(("is_required", "verdict"), [(True, "FAILED"), (False, "NOT CHECKED")])
def test_a_missing_header_is_reported(is_required, verdict, headers, monkeypatch, capsys):
    table = headers.Table("absent.h", "the vendor's kit", {}, {}, is_required=is_required)
    monkeypatch.setattr(headers, "TABLES", {"Kit": table})
    monkeypatch.setattr(headers, "header_folders", list)
    assert headers.check_all([]) != is_required
    assert f"Kit: {verdict}, for want of absent.h" in capsys.readouterr().out


def test_a_batch_names_the_module_that_does_not_compile(tool):
    gpu_compile = tool("gpu_compile")
    try:
        gpu_compile.require_compiler("sm_80")
    except SystemExit:
        lacks("NVRTC is not installed.", "the wheel nvidia-cuda-nvrtc")
    opening = f"{CUDA.prelude}typedef i32 idx; typedef u32 uidx;\n{COMMON}"
    sources = [f"{opening}KERNEL(64) k0(i32* x) {{ *x = {x}; }}\n" for x in ("1", "oops", "2")]
    failures = gpu_compile.failures("sm_80", sources)
    assert list(failures) == [sources[1]]
    assert '"oops" is undefined' in failures[sources[1]]


def test_a_missing_compiler_stops_the_check(tool, monkeypatch):
    def build(source, architecture):
        raise Unavailable("it is not installed")

    gpu_compile = tool("gpu_compile")
    target = gpu_compile.TARGETS["gfx90a"]._replace(build=build)
    monkeypatch.setitem(gpu_compile.TARGETS, "gfx90a", target)
    with pytest.raises(SystemExit, match="no compiler for gfx90a"):
        gpu_compile.require_compiler("gfx90a")
