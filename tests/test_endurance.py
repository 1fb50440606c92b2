"""Long and concurrent use: the same bits, flat memory, threads, processes and the shared cache."""

import errno
import os
import pickle
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from c_programs import THALWEG, output_of
from helpers import assert_close, random, run_python

import thalweg as tf
from thalweg._api.exports import EXPORTS
from thalweg._devices import disk_cache

HERE = Path(__file__).parent


def test_training_gives_the_same_bits_for_any_threads_and_any_cache(tmp_path):
    def trained(threads):
        settings = {"THALWEG_THREADS": threads, "THALWEG_CACHE": str(tmp_path)}
        return output_of(*THALWEG, "run", HERE / "same_bits.py", **settings, PYTHONHASHSEED=threads)

    # The first two race to fill one cold cache.
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(trained, "1234"))) == 1
    assert not list(tmp_path.glob("*.part"))


@pytest.mark.parametrize(("job", "count"), [("steps", "4000"), ("shapes", "1000")])
def test_memory_stays_flat(job, count):
    assert output_of(*THALWEG, "run", HERE / "soak.py", job, count).startswith(job)


def test_the_kernels_of_a_dropped_function_are_unloaded():
    run_python("""
        import gc, thalweg as tf
        from thalweg._devices.cpu import device
        device._SPARE_KERNELS = 3
        kept = tf.function(tf.sin, jit_compile=True)
        kept(tf.ones(5))
        for size in range(10, 80):
            tf.function(tf.cos, jit_compile=True)(tf.ones(size))
        gc.collect()
        assert sum(type(each) is device._NativeKernel for each in gc.get_objects()) == 4
        assert abs(float(kept(tf.ones(5))[0]) - 0.84147) < 1e-4
    """)


@pytest.fixture
def switching_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_eight_threads_call_one_function_from_its_first_trace_on(switching_often):
    weights, calls = tf.Variable(random(24, 24)), tf.Variable(0)

    @tf.function(reduce_retracing=True)
    def layer(x):
        calls.assign_add(1)
        return tf.nn.relu(x @ weights)

    inputs = [random(1 + seed % 7, 24, seed=seed) for seed in range(800)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(layer, inputs))
    assert_close(results, [np.maximum(x @ weights.numpy(), 0) for x in inputs])
    assert int(calls) == len(inputs)


@pytest.mark.parametrize(
    "update",
    [
        lambda v: v.assign_add([1.0]),
        lambda v: v.scatter_add(tf.IndexedSlices(tf.ones([1]), tf.constant([0]))),
        lambda v: tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=1.0, delta=[-1.0]),
    ],
)
def test_no_thread_loses_another_ones_update(update, switching_often):
    total = tf.Variable([0.0])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(update, [total] * 2000))
    assert total.numpy() == [2000]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_processes_take_functions_and_tensors(method, tmp_path):
    (tmp_path / "pool.py").write_text(f"""
import multiprocessing
import tensorflow as tf

class Scale(tf.Module):
    def __init__(self):
        self.factor = tf.Variable(3.0)

    @tf.function(jit_compile=True)
    def __call__(self, x):
        return self.factor * tf.reduce_sum(x @ x)

def piped(x):
    return sum(tf.data.Dataset.from_tensors(x).repeat(2).map(Scale().__call__, 2).prefetch(1))

if __name__ == "__main__":
    x, scale = tf.ones((200, 200)), Scale()
    busy = iter(tf.data.Dataset.range(10**6).map(tf.square, 2).prefetch(10**4))
    next(busy), scale(x), piped(x)
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        jobs = [scale, scale.__call__, piped, tf.reduce_sum, tf.function(tf.reduce_max)]
        print(*(int(pool.apply(job, [x])) for job in jobs))
""")
    said = output_of(*THALWEG, "run", tmp_path / "pool.py", THALWEG_THREADS="2")
    assert said == "24000000 24000000 48000000 40000 1\n"


def test_every_public_function_is_pickled_by_name():
    dir(tf)
    functions = {k: x for k, x in EXPORTS.items() if isinstance(x, FunctionType)}
    public = {k: x for k, x in functions.items() if not k.startswith(("python.", "_"))}
    assert len(public) > 1000
    lost = []
    for name, function in public.items():
        try:
            assert pickle.loads(pickle.dumps(function)) is function
        except (pickle.PicklingError, AttributeError):
            lost.append(name)
    assert not lost


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("THALWEG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_the_cache_is_private_and_trusts_only_its_user(cache, monkeypatch):
    disk_cache.write("a" * 64, b"code")
    assert [stat.S_IMODE(x.stat().st_mode) for x in (cache, *cache.iterdir())] == [0o700, 0o600]
    assert disk_cache.read("a" * 64) == b"code"
    monkeypatch.setattr(os, "getuid", lambda own=os.getuid(): own + 1)  # noqa: B008
    assert disk_cache.read("a" * 64) is None


def test_the_cache_drops_its_oldest_entries_and_nothing_else(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 3500)
    cache.mkdir()
    for name in ("notes.txt", "kernel-abc.part"):
        (cache / name).write_bytes(bytes(5000))
        os.utime(cache / name, (0, 0))
    keys = [f"{number:064x}" for number in range(10)]
    for number, key in enumerate(keys, 1):
        disk_cache.write(key, bytes(1000))
        os.utime(cache / f"{key}.o", (number, number))
    assert sorted(x.stem for x in cache.iterdir()) == [*keys[-3:], "notes"]


@pytest.mark.parametrize("step", ["tempfile.mkstemp", "os.replace"])
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_cache_costs_only_time(cache, monkeypatch, step, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(step, fail)
    x = random(3, number + len(step))
    assert_close(tf.function(tf.sinh, jit_compile=True)(x), np.sinh(x))
    assert not list(cache.iterdir())
