"""What the passes do, that each can be switched off, and that updates in place are safe."""

import numpy as np
import pytest
from helpers import assert_close, counting, random, with_unknown_sizes

import thalweg as tf
from thalweg._core.settings import PASSES


def training_step():
    w, b = tf.Variable(random(40, 24)), tf.Variable(random(24))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax(tf.nn.relu(x @ w + b) * 1) ** 2)
        for variable, gradient in zip((w, b), tape.gradient(loss, (w, b)), strict=True):
            variable.assign_sub(0.5 * gradient)
        return loss

    return step, w


@pytest.mark.parametrize("disabled", [*([name] for name in PASSES), PASSES[1:]], ids=" ".join)
def test_a_pass_can_be_switched_off(disabled):
    (eager, wanted), (step, w), x = training_step(), training_step(), tf.constant(random(9, 40))
    traced = tf.function(step)
    with tf.options(compile="always", disable=disabled):
        assert_close([traced(x), traced(x), w], [eager(x), eager(x), wanted])


def test_an_unknown_pass_is_refused():
    with pytest.raises(ValueError, match=r"'fusion'.*fuse"), tf.options(disable=["fusion"]):
        pass


def test_explain_shows_every_stage_and_changes_nothing():
    step, w = training_step()
    before = w.numpy()
    explanation = tf.explain(step, random(9, 40))
    assert "MatMul" in explanation.graph and "_Contract" in explanation.primitives
    assert "[Contract AddV2 Maximum]" in explanation.kernels
    assert "define i32 @kernel" in explanation.code and "x float>" in explanation.code
    assert explanation.kernels in repr(explanation)
    assert_close(w, before)


def test_explain_marks_what_stays_on_the_host():
    kernels = tf.explain(lambda x: tf.where(x * 2 > 1) + 1, tf.range(5.0)).kernels
    assert kernels.index("Mul") < kernels.index("on the host: Where") < kernels.index("AddV2")


def launches(function, *arguments, disable=()):
    with tf.options(disable=disable):
        lines = tf.explain(function, *arguments).kernels.splitlines()
    return [line for line in lines if ": kernel " in line]


def test_a_chain_of_elementwise_ops_is_one_kernel():
    def chain(x):
        return tf.nn.gelu(tf.transpose(x) * 2 + 1)

    assert len(launches(chain, random(30, 20))) == 1
    assert len(launches(chain, random(30, 20), disable=["fuse"])) > 5


def test_a_variable_is_updated_without_a_copy():
    step, _ = training_step()
    assert "copy" not in "".join(launches(step, random(9, 40)))
    assert "copy" in "".join(launches(step, random(9, 40), disable=["in_place"]))


def test_what_does_not_change_leaves_the_loop():
    def repeated(x, n):
        return tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y + tf.exp(x)), (0, x))[1]

    primitives = tf.explain(repeated, random(50), tf.constant(3)).primitives
    assert primitives.index("Exp") < primitives.index("loop over")


def test_an_update_never_changes_what_was_taken_earlier(tier):
    start = np.ones(2000, "float32")
    v = tf.Variable(start)
    bump = tf.function(lambda: (v.read_value(), v.assign_add(tf.ones(2000)))[0])
    takers = [v.read_value, v.numpy, bump, lambda: np.asarray(v.value()), lambda: v[::-1]]
    takers += [tf.function(lambda: tf.reshape(v, [2, -1])), lambda: tf.Variable(v)]
    for take in takers:
        bump(), bump()
        wanted = float(v[0])
        bump()
        taken = take()
        bump(), bump()
        assert np.all(np.asarray(taken) == wanted + 1)
    assert np.all(start == 1)


def test_an_update_never_changes_a_tapes_value(tier):
    v = tf.Variable(tf.fill([2000], 2.0))
    double, cube = tf.function(lambda: v.assign(v * 2)[0]), tf.function(lambda: v * v * v)
    double()
    with tf.GradientTape() as tape:
        y = v * v + cube()
        double()
    assert np.all(tape.gradient(y, v) == 2 * 4 + 3 * 16)


def test_a_tensor_assigned_to_a_variable_is_never_written(tier):
    v, x = tf.Variable(tf.zeros(2000)), tf.ones(2000)
    take, bump = tf.function(lambda x: v.assign(x)[0]), tf.function(lambda: v.assign_add(v)[0])
    for assign in (v.assign, take):
        assign(x), bump(), bump()
        assert np.all(x == 1) and np.all(v == 4)


def test_new_sizes_need_no_new_code(compiled):
    function = with_unknown_sizes(lambda x: tf.nn.softmax(x @ tf.transpose(x)), random(1, 1))
    with counting() as counts:
        for rows in range(2, 60):
            x = random(rows, 7)
            assert_close(function(x), tf.nn.softmax(x @ x.T))
    assert counts["compiles"] <= 3


def test_long_sums_stay_accurate(compiled):
    x = np.full(3_000_001, 0.1, "float32")
    assert float(tf.function(tf.reduce_sum)(x)) == pytest.approx(300_000.1, rel=2e-6)
    columns = tf.function(tf.reduce_mean)(x[1:].reshape(-1, 3), 0)
    assert_close(columns, np.float32([0.1] * 3))


def test_large_eager_ops_use_generated_kernels():
    a, b = random(300, 200), random(200, 260)
    with counting() as small:
        tf.matmul(a[:8, :8], b[:8, :8])
    with counting() as large:
        assert_close(tf.matmul(a, b), a @ b, 10)
    assert (small["kernels_run"], large["kernels_run"]) == (0, 1)


def test_loops_keep_their_order_when_the_kernels_around_them_merge(compiled):
    def doubled(x):
        return tf.while_loop(lambda v: v < 10.0, lambda v: (v * 2,), [x])[0]

    def both(x, y):
        return doubled(tf.sin(tf.cumsum(tf.cumsum(x))[0]) + 2), tf.cos(doubled(y))

    arguments = tf.ones(3), tf.constant(1.0)
    assert_close(tf.function(both)(*arguments), both(*arguments))


def test_a_sweep_runs_merged_kernels_before_their_readers(compiled):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.math.l2_normalize(x, -1)
            total = tf.reduce_sum(y * tf.range(257.0))
        return y, tape.gradient(total, x)

    x = tf.constant(random(300, 257))
    assert_close(tf.function(gradient)(x), gradient(x), 10)
