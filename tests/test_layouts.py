"""Packed weights, Winograd, sweeps and counted loops give the plain results, and do take effect."""

import json
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import assert_close, counting, random, with_unknown_sizes

import thalweg as tf


def eagerly(function, *arguments):
    with tf.options(compile="never"):
        return function(*map(tf.constant, arguments))


@pytest.fixture(params=["cpu", "reference"])
def device(request):
    with tf.options(compile="always", device=request.param):
        yield


@pytest.mark.parametrize(
    ("equation", "shape", "weights"),
    [
        ("ik,kj->ij", (7, 33), (33, 70)),
        ("ik,jk->ij", (1, 600), (45, 600)),
        ("kj,ik->ji", (40, 3), (50, 40)),
        ("btc,chd->bthd", (2, 5, 20), (20, 3, 11)),
        ("bthd,hdc->btc", (2, 5, 3, 11), (3, 11, 20)),
        ("gik,gkj->gij", (3, 4, 9), (3, 9, 40)),
        ("ik,hkj->hij", (4, 9), (3, 9, 40)),
    ],
)
def test_weights_are_packed_once_and_a_write_is_seen(equation, shape, weights, device):
    w, x = tf.Variable(random(*weights)), random(*shape)
    layer = tf.function(lambda x: tf.einsum(equation, x, w))
    double = tf.function(lambda: w.assign(w * 2)[0])
    assert "in panels of" in tf.explain(layer, x).kernels
    for write in (lambda: None, double, double, lambda: w.assign(-w), lambda: w[0].assign(w[1])):
        write()
        assert_close(layer(x), np.einsum(equation, x, w.numpy()), 50)
        with counting() as counts:
            layer(x), layer(x + 1)
        assert counts["conversions"] == counts["compiles"] == 0


def test_functions_share_a_packed_form(compiled):
    w = tf.Variable(random(64, 64))
    with counting() as counts:
        tf.function(lambda x: x @ w)(random(3, 64))
        keep = tf.function(lambda x: x @ w + 1)
        keep(random(9, 64))
    with counting() as later:
        tf.function(lambda x: tf.tanh(x @ w))(random(5, 64))
    assert counts["conversions"] >= 1 and later["conversions"] == 0


def test_large_packed_weights_are_held_once(compiled):
    x = random(3, 500)
    tf.function(lambda x: x @ tf.ones((500, 500)))(x)
    tracemalloc.start()
    try:
        weights = [tf.Variable(random(500, 500, seed=seed)) for seed in range(16)]
        before, _ = tracemalloc.get_traced_memory()
        layer = tf.function(lambda x: sum(x @ w for w in weights))
        layer(x), layer(x[:2]), layer(x[:1])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * before
    assert_close(layer(x), x @ sum(random(500, 500, seed=seed) for seed in range(16)), 50)


@pytest.mark.parametrize("equation", ["ik,khj->ihj", "ik,hjk->ijh", "hk,hkj->hj"])
@pytest.mark.parametrize(
    "use",
    [
        lambda w: w,
        lambda w: w.assign_add(tf.ones(w.shape)),
        lambda w: w.assign(tf.ones(w.shape)),
        lambda w: w.scatter_nd_update([[0, 1, 2]], [7.0]),
        lambda w: tf.function(lambda: w[1] * 2)(),
        lambda w: tf.function(lambda: w.assign(w * 2))(),
        lambda w: tf.function(lambda x: tf.einsum("ia,abc->ibc", x, w))(tf.ones((2, 43))),
    ],
)
def test_weights_that_are_held_only_packed_serve_every_other_use(equation, use, device):
    x, values = random(43, 43), random(43, 43, 43)
    w, twin = tf.Variable(values), tf.Variable(values)
    layer = tf.function(lambda x: tf.einsum(equation, x, w))
    assert_close(layer(x), np.einsum(equation, x, values), 50)
    assert_close(tf.identity(use(w)), tf.identity(use(twin)))
    assert_close(layer(x), np.einsum(equation, x, twin.numpy()), 50)
    with counting() as counts:
        np.testing.assert_array_equal(w.numpy(), twin.numpy())
        layer(x), w.numpy()
    assert counts["conversions"] <= 2


def test_weights_that_always_change_stop_being_packed(compiled):
    w, x = tf.Variable(random(64, 64)), random(3, 64)
    layer = tf.function(lambda x: x @ w)
    with counting() as counts:
        for _ in range(30):
            w.assign(w * 0.9)
            assert_close(layer(x), x @ w.numpy(), 10)
    assert counts["conversions"] <= 10 and counts["compiles"] == 2


def test_an_argument_that_keeps_coming_is_packed(compiled):
    w, other, x = (
        tf.constant(random(256, 256)),
        tf.constant(random(256, 256, seed=1)),
        random(3, 256),
    )
    layer = tf.function(tf.matmul)
    with counting() as counts:
        for _ in range(20):
            assert_close(layer(x, w), x @ w.numpy(), 10)
    assert counts["conversions"] == 1
    assert_close(layer(x, other), x @ other.numpy(), 10)


def test_a_numpy_argument_may_be_written_after_the_call(tier):
    x, v = random(300, 300), tf.Variable(tf.zeros((300, 300)))
    wanted = x.copy()

    @tf.function
    def keep(x):
        v.assign(x)
        return x, tf.reshape(x, [-1])[::2], tf.numpy_function(lambda a: a, [x], x.dtype)

    kept = [keep(x) for _ in range(2)][-1]
    x[...] = 0
    assert_close([*kept, v], [wanted, wanted.reshape(-1)[::2], wanted, wanted])


def test_a_large_result_is_not_overwritten_by_the_next(compiled):
    fill = tf.function(lambda x: tf.fill([600, 600], x))
    kept = [(fill(tf.constant(float(n)))[1:], fill(tf.constant(-1.0)).numpy()) for n in range(9)]
    assert all(np.all(x == n) and np.all(y == -1) for n, (x, y) in enumerate(kept))


@pytest.mark.parametrize(("side", "padding"), [((12, 12), "SAME"), ((15, 14), "VALID")])
def test_winograd_is_as_precise_and_keeps_nan_and_infinity(side, padding, device):
    w, x = tf.Variable(random(3, 3, 48, 50) / 20), random(1, *side, 48)

    def convolve(x, w=w):
        return tf.nn.relu(tf.nn.conv2d(x, w, 1, padding) + 1)

    traced = tf.function(convolve)
    assert "Mix" in tf.explain(traced, x).kernels
    exact = eagerly(convolve, x.astype("float64"), w.numpy().astype("float64")).numpy()
    assert abs(traced(x).numpy() - exact).max() < 6e-6
    for odd in (np.nan, np.inf):
        x[0, 4, 5, 6] = odd
        assert_close(traced(x), eagerly(convolve, x))


def attention(q, k, v):
    scores = tf.einsum("bthd,bshd->bhts", q, k) / 4
    return tf.einsum("bhts,bshd->bthd", tf.nn.softmax(scores), v)


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3), mean


def with_gradients(function):
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = tf.nest.flatten(function(*inputs))[0]
        return y, tape.gradient(y, inputs, tf.sin(y))

    return both


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (attention, [(2, 101, 2, 8), (2, 190, 2, 8), (2, 190, 2, 8)]),
        (attention, [(1, 521, 1, 8)] * 3),
        (layer_norm, [(3, 211, 130)]),
        (tf.nn.softmax, [(1031, 70)]),
        (lambda x: tf.nn.softmax(x) - tf.reverse(x * tf.reduce_max(x, 1, True), [0]), [(300, 300)]),
        (lambda x: tf.linalg.diag_part(tf.nn.softmax(x)), [(300, 300)]),
    ],
)
def test_sweeps_give_the_plain_results(function, shapes, device):
    inputs = [random(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert "slices" in tf.explain(function, *inputs).kernels
    for each in (function, with_gradients(function)):
        assert_close(tf.function(each)(*inputs), eagerly(each, *inputs), 5)


def test_attention_never_holds_all_its_scores(compiled):
    traced = with_unknown_sizes(attention, *[random(1, 1, 1, 1)] * 3)
    with counting() as counts:
        for length in (*range(2, 300, 23), 1500):
            inputs = [random(2, length, 3, 8, seed=seed) for seed in range(3)]
            assert_close(traced(*inputs), eagerly(attention, *inputs), 5)
    assert counts["compiles"] <= 3
    kernels = tf.explain(attention, *inputs).kernels
    assert kernels.startswith("0: for each of") and "tmp" not in kernels


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_is_trained_without_all_its_scores(is_causal, device, monkeypatch):
    def masked(q, k, v):
        scores = tf.einsum("bihd,bjhd->bhij", q, k)
        is_seen = tf.range(tf.shape(q)[1])[:, None] >= tf.range(tf.shape(k)[1])
        return tf.einsum("bhij,bjhd->bihd", tf.nn.softmax(tf.where(is_seen, scores, -1e9)), v)

    monkeypatch.setattr("thalweg._compiler.recompute._HUGE", 1 << 16)
    function = with_gradients(masked if is_causal else attention)
    traced = with_unknown_sizes(function, *[random(1, 1, 1, 1)] * 3)
    for length in (130, 131, 7, 150):
        inputs = [random(2, length, 3, 8, seed=seed) for seed in range(3)]
        assert_close(traced(*inputs), eagerly(function, *inputs), 10)
    commands = re.findall(r"^\d+: (.*)", tf.explain(function, *inputs).kernels, re.MULTILINE)
    assert any(command.startswith("for each of") for command in commands)
    assert not any("Exp" in command or "Contract" in command for command in commands)


def test_scores_that_are_returned_are_stored(device, monkeypatch):
    def weights_and_mix(q, v):
        weights = tf.nn.softmax(tf.matmul(q, q, transpose_b=True))
        return weights @ v, weights, tf.reduce_sum(weights, 0)

    monkeypatch.setattr("thalweg._compiler.recompute._HUGE", 1 << 16)
    inputs = random(6, 130, 8), random(6, 130, 5)
    assert_close(tf.function(weights_and_mix)(*inputs), eagerly(weights_and_mix, *inputs), 5)


def recurrent(x, w, u, backwards=False):
    rows = tf.TensorArray(x.dtype, tf.shape(x)[0]).unstack(x)

    def step(t, h):
        at = tf.shape(x)[0] - 1 - t if backwards else t
        return t + 1, tf.tanh(rows.read(at) @ w + h @ u)

    start = tf.zeros((tf.shape(x)[1], 24))
    return tf.while_loop(lambda t, h: t < tf.shape(x)[0], step, (0, start))[1]


@pytest.mark.parametrize("backwards", [False, True])
def test_a_recurrent_loop_keeps_one_product_each_way(backwards, device):
    function = with_gradients(lambda *inputs: recurrent(*inputs, backwards))
    w, u = random(20, 24) / 5, random(24, 24) / 5
    traced = tf.function(function, reduce_retracing=True)
    for length in (5, 1, 2, 9, 0, 4):
        x = random(length, 3, 20)
        wanted = tf.function(function)
        assert_close(traced(x, w, u), eagerly(wanted, x, w, u), 5)
    lines = tf.explain(function, x, w, u).primitives.splitlines()
    inside = [line for line in lines if line.startswith("    ")]
    # The third is the gradient of the input.
    assert sum("_Contract" in line for line in inside) == 3
    assert not any("_Check" in line or "_Reserve" in line for line in inside)


def test_a_counted_loop_still_checks_its_indices(device):
    @tf.function
    def total(x):
        return tf.while_loop(lambda i, y: i <= 4, lambda i, y: (i + 1, y + x[i]), (0, 0.0))

    assert_close(total(tf.ones(5)), [np.int32(5), np.float32(5)])
    with pytest.raises(tf.errors.InvalidArgumentError):
        total(tf.ones(4))


def test_the_profiler_names_kernels_and_lines(tmp_path, compiled):
    square = tf.function(lambda x: tf.where(tf.nn.relu(x @ x) > 0))
    with tf.profiler.experimental.Profile(tmp_path), tf.profiler.experimental.Trace("step", n=7):
        square(random(50, 50))
    (table,), (trace,) = tmp_path.rglob("kernels.txt"), tmp_path.rglob("trace.json")
    row = next(line for line in table.read_text().splitlines() if "Contract" in line)
    assert "test_layouts.py:" in row and "on the host: Where" in table.read_text()
    events = {event["name"]: event for event in json.loads(trace.read_text())["traceEvents"]}
    (kernel,) = (event for name, event in events.items() if "Contract" in name)
    assert int(kernel["args"]["flops"]) == pytest.approx(2 * 50**3, rel=0.02)
    assert events["step"]["ts"] < kernel["ts"] < events["step"]["ts"] + events["step"]["dur"]
    with pytest.raises(tf.errors.UnavailableError):
        tf.profiler.experimental.stop()


def test_the_command_profiles_a_whole_program(tmp_path):
    script, trace = tmp_path / "a.py", tmp_path / "trace ü.json"
    script.write_text(
        "import tensorflow as tf\nx = tf.ones((300, 300))\nx @ x\nraise SystemExit(3)"
    )
    command = [sys.executable, "-m", "thalweg", "run", "--profile", trace, script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 3 and "GFLOP/s" in result.stderr and "a.py:3" in result.stderr
    assert json.loads(trace.read_text())["traceEvents"]
