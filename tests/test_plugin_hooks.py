"""What a plugin may provide: streams, captures, tiles, vendor kernels, a graph pass and timers."""

import json

import numpy as np
import pytest
from helpers import assert_close, counting, random
from plugins import Dirty, Lazy, LazyQueue, Routine

import thalweg as tf
from thalweg import plugin
from thalweg._devices import uploads

jit = tf.function(jit_compile=True)


def layers(x, weights):
    for _ in range(6):
        x = tf.tanh(x @ weights)
    return x


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(uploads, "_PIECE", 1 << 16)


def test_large_uploads_go_through_pinned_memory_on_a_second_stream(plug, small_pieces):
    device = plug(Lazy())
    arrays = [random(100_000, seed=seed) for seed in range(4)]
    tensors = [tf.constant(array).gpu() for array in arrays]
    main, side = device.streams
    assert main.pinned_uploads == 0 and side.pinned_uploads > len(device.pinned) > 1
    assert_close(tensors, arrays)


def test_the_lazy_device_shows_a_missing_wait(plug, small_pieces, monkeypatch):
    plug(Lazy())
    monkeypatch.setattr(LazyQueue, "wait_for", lambda self, event: None)
    assert np.isnan(tf.ones([100_000]).gpu()).all()


def test_the_host_waits_only_when_it_reads(plug):
    device = plug(Lazy())
    x, weights = random(5, 5), random(5, 5, seed=1)
    result = jit(layers)(x, weights)
    assert device.streams[0].done == 0
    tf.test.experimental.sync_devices()
    assert not device.streams[0].pending
    assert_close(result, layers(x, weights))


@pytest.mark.parametrize("has_own_pool", [False, True])
def test_captured_launches_follow_memory_that_moves(plug, has_own_pool):
    device = plug(Lazy(has_own_pool=has_own_pool))
    weights, function = tf.Variable(random(6, 6) / 3), jit(layers)
    results, expected = [], []
    for step in range(40):
        if step == 20:
            weights.assign(random(6, 6, seed=1) / 3)
        if step == 30:
            # This takes a larger arena, and the old one's memory goes to others.
            jit(layers)(random(64, 6), weights)
        x = random(5, 6, seed=step)
        results.append(function(x, weights))
        expected.append(layers(x, random(6, 6, seed=int(step >= 20)) / 3))
    assert device.streams[0].replays > 20
    assert_close(results, expected)


def test_a_failed_check_raises_and_writes_no_variable(plug):
    plug(Lazy())
    total = tf.Variable(0.0)
    step = jit(lambda at: total.assign_add(tf.gather([1.0, 2.0], at)))
    for _ in range(5):
        step(tf.constant(1))
        with pytest.raises(tf.errors.InvalidArgumentError):
            step(tf.constant(2))
    assert total == 10


def test_a_loop_that_depends_on_data_can_grow_a_list(plug):
    plug(Lazy())

    @tf.function
    def halvings(x):
        found = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        while tf.reduce_max(x) > 1:
            found, x = found.write(found.size(), x), x / 2
        return found.stack()

    x = np.full((3, 5), 100, np.float32)
    assert_close(halvings(x), np.stack([x / 2**n for n in range(7)]))


def test_results_feed_the_next_function_without_conversion(plug):
    plug(Dirty())
    x = random(3, 5, 7)
    first, second = jit(lambda x: tf.exp(x) + 1), jit(lambda y: tf.transpose(y) * tf.reduce_max(y))
    y = first(x)
    with counting() as counts:
        z = second(first(y))
    assert counts["conversions"] == counts["uploads"] == counts["downloads"] == 0
    with counting() as counts:
        found = z.numpy()
    assert (counts["conversions"], counts["bytes_downloaded"]) == (1, 4 * 7 * 8 * 4)
    expected = np.exp(np.exp(x) + 1) + 1
    assert_close(found, expected.T * expected.max(), 10)


class WithLibrary(Dirty):
    def __init__(self):
        super().__init__(vendor_ops={"MatMul": ["float32"], "Sum": ["float32"]}, calls=[])

    def takes(self, op, buffers, attrs):
        return not attrs.get("transpose_a")

    def compile(self, kernel):
        if not isinstance(kernel, plugin.VendorKernel):
            return super().compile(kernel)
        return Routine(kernel, self.multiply if kernel.op == "MatMul" else self.total)

    def multiply(self, a, b, **attrs):
        self.calls.append((a.shape, b.shape))
        return a @ (b.T if attrs["transpose_b"] else b)

    def total(self, x, axis, keep_dims):
        self.calls.append(tuple(axis))
        return x.sum(tuple(axis), keepdims=keep_dims)


@pytest.mark.parametrize(
    ("function", "dtype", "calls"),
    [
        (lambda x: tf.matmul(x, x, transpose_b=True), "float32", [((3, 5), (3, 5))]),
        (lambda x: tf.sin(tf.cos(x) @ tf.transpose(x)), "float32", [((3, 5), (5, 3))]),
        (lambda x: x + tf.ones([3, 2]) @ tf.ones([2, 5]), "float32", [((3, 2), (2, 5))]),
        (lambda x: tf.reduce_sum(x, [1]), "float32", [(1,)]),
        (lambda x: tf.matmul(x, x, transpose_b=True), "float64", []),
        (lambda x: tf.matmul(x, x, transpose_a=True), "float32", []),
    ],
)
def test_vendor_kernels_are_chosen_by_op_and_dtype(plug, function, dtype, calls):
    device, x = plug(WithLibrary()), random(3, 5, dtype=dtype)
    with counting() as counts:
        assert_close(jit(function)(x), function(x))
    assert device.calls == calls and not counts["fallbacks"]


class Cancelling(Dirty):
    def rewrite(self, node, value_of):
        if node.type == "Log" and node.inputs[0].op.type == "Exp":
            return [value_of(node.inputs[0].op.inputs[0])]
        return [tf.constant(1)] if node.type == "Tan" else None


def test_the_graph_pass_replaces_ops_on_its_own_device(plug):
    plug(Cancelling())
    function, x = jit(lambda x: tf.math.log(tf.exp(x)) + 1), tf.constant([1000.0])
    assert function(x) == 1001
    with tf.device("CPU"):
        assert function(x) == np.inf
    with pytest.raises(TypeError, match=r"gave \['int32'\] for .*Tan"):
        jit(tf.tan)(x)


def test_a_pattern_that_begins_on_another_device_is_left_alone(plug):
    plug(Cancelling())

    @jit
    def function(x):
        with tf.device("CPU"):
            y = tf.exp(x)
        return tf.math.log(y)

    assert function(tf.constant([1000.0])) == np.inf


def test_the_profiler_takes_its_times_from_the_devices_events(plug, tmp_path):
    plug(Lazy())
    function, x = jit(layers), random(5, 5)
    with tf.profiler.experimental.Profile(tmp_path):
        function(x, x)
    (trace,) = tmp_path.rglob("*.json")
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["dur"] for event in events if event["cat"] == "kernel"] == [1] * 6
