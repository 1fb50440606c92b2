"""The thread pool, the disk cache and the choice of instruction set, each in a fresh process."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assert_close, random, run_python

import thalweg as tf
from thalweg._devices import processors

STEP = """
import hashlib, os, time, numpy as np, thalweg as tf
x = np.random.default_rng(0).standard_normal((300, 700)).astype("float32")

@tf.function(jit_compile=True)
def step(x):
    y = tf.nn.softmax(tf.matmul(x, x, transpose_a=True) / 300)
    return y, tf.reduce_sum(tf.tanh(x))

def digest():
    return hashlib.sha256(b"".join(part.numpy().tobytes() for part in step(x))).hexdigest()
"""
COUNTS = "print(digest(), *(tf.statistics()[f'kernels_{how}'] for how in ('built', 'from_disk')))"


def test_any_number_of_threads_gives_the_same_bits():
    digests = {run_python(STEP + "print(digest())", THALWEG_THREADS=n).stdout for n in "125"}
    assert len(digests) == 1


def test_an_idle_pool_sleeps_and_survives_a_fork():
    code = """
first = digest()
time.sleep(0.1)
before = time.process_time()
time.sleep(0.3)
assert time.process_time() - before < 0.05
if os.fork() == 0:
    os._exit(int(digest() != first))
assert os.wait()[1] == 0 and digest() == first
"""
    run_python(STEP + code, THALWEG_THREADS="3", OPENBLAS_NUM_THREADS="1")


def test_threads_can_share_one_function(compiled):
    square = tf.function(lambda x: x @ x)
    inputs = [random(90, 90, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(square, inputs)), [x @ x for x in inputs], 10)


def test_the_disk_cache_is_used_and_damage_costs_only_time(tmp_path):
    def run(folder=tmp_path / "kernel çache"):
        digest, *counts = run_python(STEP + COUNTS, THALWEG_CACHE=str(folder)).stdout.split()
        return digest, *map(int, counts)

    digest, built, from_disk = run()
    assert built > 2 and from_disk == 0
    assert run() == (digest, 0, built)
    cut, flipped, *_ = sorted((tmp_path / "kernel çache").iterdir())
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\xff")
    assert run() == (digest, 2, built - 2)
    assert run(folder=cut / "below a file") == (digest, built, 0)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instruction sets")
@pytest.mark.parametrize("target", ["sse", "avx2"])
def test_a_narrower_instruction_set_gives_the_same_results(target):
    code = """
with tf.options(compile="never"):
    wanted = step(x)
for ours, theirs in zip(step(x), wanted):
    np.testing.assert_allclose(ours, theirs, 1e-4)
"""
    run_python(STEP + code, THALWEG_CPU=target)


def test_a_small_program_loads_neither_llvm_nor_threads():
    code = """
        import sys, threading, thalweg as tf
        tf.matmul(tf.ones((8, 8)), tf.ones((8, 8)))
        assert not {"llvmlite", "ml_dtypes", "keras", "PIL", "thalweg._data"} & sys.modules.keys()
        dir(tf)
        assert "llvmlite" not in sys.modules and threading.active_count() == 1
    """
    run_python(code)


@pytest.mark.parametrize(("limit", "count"), [("max 100000", 8), ("250000 100000", 3), (None, 8)])
def test_a_containers_quota_limits_the_processors(limit, count, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(processors, "_CPU_QUOTA", tmp_path / "cpu.max")
    if limit is not None:
        (tmp_path / "cpu.max").write_text(f"{limit}\n")
    assert processors.processor_count() == count
