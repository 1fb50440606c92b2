"""Libraries for other processors: what their objects say, and what they compute under qemu."""

import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest
from aot_helpers import ANDROID, TOOLS, built, jit, need, tool
from helpers import assert_close, random

import thalweg as tf
from thalweg._aot import helpers

ROOT = Path(__file__).parents[1]


def script(path):
    found = importlib.util.spec_from_file_location(path, ROOT / path)
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


@pytest.mark.parametrize("target", TOOLS)
def test_the_demos_model_matches_the_jit(target, tmp_path):
    model, images = script("examples/digits.py").build_model(), 100 * abs(random(3, 28, 28, 1))
    program = built(model, [images], tmp_path, target)
    for guard_starts in (False, True):
        assert_close(program(images, guard_starts=guard_starts), jit(model, images))
    assert program.library.code_bytes < 500_000


def test_mobilenet_matches_the_jit_on_the_host_and_with_neon(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    model, _ = script("benchmarks/keras_models.py").build("MobileNetV2", 1)
    function, image = tf.function(model, jit_compile=True), random(1, 224, 224, 3)
    expected = function(image)
    # Weights that lost the signal on its way would hide any fault.
    assert not np.allclose(expected, function(-image), rtol=1e-3, atol=0)
    for target in ("host", "aarch64-linux-gnu"):
        program = built(function, [image], tmp_path, target)
        np.testing.assert_allclose(program(image)[0], expected, rtol=1e-5)
        assert program.library.code_bytes < 500_000
    assert re.search(
        rb"fmla\sv\d+\.4s", tool("aarch64-linux-gnu-objdump", "-d", program.library.archive)
    )


def arithmetic(x, y):
    """All that a small processor has no instruction for, on each pair of int64 values."""
    results = []
    for dtype in (tf.int64, tf.uint64, tf.int32, tf.uint32, tf.int8):
        a, b = tf.cast(x, dtype), tf.cast(y, dtype)
        b = tf.where(b == 0, tf.ones_like(b), b)
        results += [a // b, a % b]
    for dtype in (tf.int64, tf.uint64):
        for real in (tf.float32, tf.float64):
            value = tf.cast(tf.cast(x, dtype), real)
            results += [value, tf.cast(value * 0.75, dtype)]
    return results


@pytest.mark.parametrize("target", ["armeabi-v7a", "x86"])
def test_division_and_conversion_are_exact_in_32_bits(target, tmp_path):
    generator = np.random.default_rng(0)
    values = generator.integers(-(2**63), 2**63, 200) >> generator.integers(0, 64, 200)
    # The last two would be rounded wrongly to float32 by way of float64.
    edges = [
        0,
        1,
        -1,
        2**32 - 1,
        2**32,
        2**63 - 1,
        -(2**63),
        2**60 + 2**36 + 1,
        -(2**60 + 2**36 + 1),
    ]
    x, y = np.meshgrid(*[np.append(values, edges)] * 2)
    found = built(arithmetic, [x, y], tmp_path, target)(x, y)
    for ours, theirs in zip(found, jit(arithmetic, x, y), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("target", ["armeabi-v7a", "x86", "x86_64"])
def test_every_float16_converts_exactly_without_instructions_for_it(target, tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = (wide[:-1] + wide[1:]) / 2
        floats = np.concatenate(
            [wide, wide * 7, ties, *(np.nextafter(ties, x) for x in (-9e9, 9e9))]
        )
        expected = wide, floats.astype(np.float16)

    def convert(x, y):
        return tf.cast(x, tf.float32), tf.cast(y, tf.float16)

    found = built(convert, [halves, floats], tmp_path, target)(halves, floats)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def mixed(x, n):
    y = tf.sin(x) + tf.floor(x) + tf.cast(tf.cast(x, tf.int64) // n, tf.float32)
    return tf.nn.softmax(y @ tf.constant(random(20, 40))), tf.exp(tf.cast(y, tf.float64))


FACTS = {
    "arm64-v8a": ["ELF64", "AArch64"],
    "armeabi-v7a": ["ELF32", "Version5 EABI", "Tag_CPU_arch: v7", "Thumb-2", "NEONv1"],
    "x86": ["ELF32", "Intel 80386"],
    "x86_64": ["ELF64", "X86-64"],
}


@pytest.mark.parametrize("abi", ANDROID)
def test_an_android_object_fits_into_an_app(abi, tmp_path):
    arguments = random(7, 20), np.int64(3)
    program = built(mixed, arguments, tmp_path, abi)
    assert_close(program(*arguments), jit(mixed, *arguments))

    archive, compiler = program.library.archive, TOOLS[abi][0]
    binutils = compiler.removesuffix("gcc")
    described = tool(binutils + "readelf", "-hAS", "--wide", archive).decode()
    assert all(fact in described for fact in FACTS[abi])
    assert "VFP_args" not in described, "armeabi-v7a passes floats in integer registers"
    assert ".note.GNU-stack" in described and not re.search(r"\.(data|bss)", described)

    def symbols(*options):
        listed = tool(binutils + "nm", "--just-symbols", *options, archive).decode().split()
        return set(listed) - {"_GLOBAL_OFFSET_TABLE_"}

    assert {"exp", "sinf"} <= symbols("-u") <= {"exp", "sinf", "floorf"}
    assert symbols("-g", "--defined-only") == {"model_init", "model_run"}
    # This fails if the code must be patched as it is loaded, or needs the compiler's runtime.
    link = "-shared", "-nostdlib", "-Wl,-z,text,-z,defs,-u,model_run", archive, "-lm"
    tool(compiler, *link, "-o", tmp_path / "app.so")
    if abi == "arm64-v8a":
        code = tool(binutils + "objdump", "-d", archive)
        assert not re.search(rb"\b[xw]18\b", code), "Android reserves x18"


def test_the_manuals_cmake_lines_link_an_app(tmp_path):
    (lines,) = re.findall(r"```cmake\n(.*?)```", (ROOT / "docs/aot.md").read_text(), re.DOTALL)
    start = "cmake_minimum_required(VERSION 3.18)\nproject(app C)\nadd_library(app SHARED app.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + lines)
    (tmp_path / "app.c").write_text("""
        #include "digits.h"
        int classify(float *x, float *y, void *arena) { return digits_run(x, y, 0, arena); }
    """)
    abi, folder = "arm64-v8a", tmp_path / "build"
    tf.aot(tf.sin, [random(9)], name="digits", out=tmp_path / "digits" / abi, target=abi)
    settings = f"-DANDROID_ABI={abi}", f"-DCMAKE_C_COMPILER={need(TOOLS[abi][0])}"
    tool("cmake", "-S", tmp_path, "-B", folder, "-DCMAKE_SYSTEM_NAME=Linux", *settings)
    tool("cmake", "--build", folder)
    assert b"T digits_run" in tool("aarch64-linux-gnu-nm", folder / "libapp.so")


@pytest.mark.parametrize(
    ("abi", "triple"),
    [
        ("arm64-v8a", "aarch64-none-linux-android24"),
        ("armeabi-v7a", "armv7a-linux-androideabi"),
        ("x86", "i686-linux-android"),
        ("x86_64", "x86_64-linux-android21"),
    ],
)
def test_an_abi_and_its_triple_are_one_target(abi, triple, tmp_path):
    one, other = (
        tf.aot(tf.abs, [random(3)], name="f", out=tmp_path / x, target=x) for x in (abi, triple)
    )
    assert one.archive.read_bytes() == other.archive.read_bytes()


def test_cpu_chooses_the_instructions(tmp_path):
    options = {"name": "f", "out": tmp_path, "target": "x86_64-linux-gnu"}
    for cpu, widest in {"sse": b"%xmm", "avx2": b"%ymm", "avx512": b"%zmm"}.items():
        archive = tf.aot(tf.abs, [random(256)], cpu=cpu, **options).archive
        assert (
            max(re.findall(rb"%[xyz]mm", tool("x86_64-linux-gnu-objdump", "-d", archive))) == widest
        )


def test_a_build_fails_before_it_would_import_a_helper(tmp_path, monkeypatch):
    monkeypatch.setattr(helpers, "needed_on", lambda target: [])
    with pytest.raises(tf.errors.InternalError, match="__divdi3"):
        tf.aot(lambda x, y: x // y, [np.int64(1)] * 2, name="f", out=tmp_path, target="x86")


def test_32_bits_cannot_reach_a_huge_input(tmp_path):
    with pytest.raises(tf.errors.ResourceExhaustedError, match="4,294,967,296 bytes"):
        tf.aot(tf.abs, [tf.TensorSpec([2**30])], name="f", out=tmp_path, target="x86")
