"""Lazy mode: eager ops that are recorded, and run together when a value is read."""

import threading

import numpy as np
import pytest
from helpers import assert_close, counting, random
from op_cases import values_and_gradients
from test_ops import CASES, expected
from thalweg_sample import Card

import thalweg as tf
from thalweg._core.context import state
from thalweg._runtime.lazy import queue


@pytest.fixture(autouse=True)
def lazily():
    tf.config.experimental.set_synchronous_execution(False)
    yield
    tf.experimental.async_clear_error()
    tf.config.experimental.set_synchronous_execution(True)


def pending():
    return len(state.queue._batch.entries)


@pytest.mark.parametrize("mode", ["auto", "always"])
@pytest.mark.parametrize("name", list(CASES)[::7])
def test_ops_and_gradients_match_tensorflow(name, mode):
    function, *arrays = CASES[name]
    with tf.options(compile=mode):
        assert_close(values_and_gradients(function, *map(tf.constant, arrays)), expected(name))


def test_ops_wait_until_a_value_is_read_and_shapes_do_not():
    x = random(200, 100)
    y = tf.reshape(tf.tanh(tf.constant(x) * 2), [tf.shape(x)[0] * 2, -1]) + 1
    assert (y.shape, y.dtype, tf.shape(y).numpy().tolist()) == ((400, 50), tf.float32, [400, 50])
    assert pending() == 4
    assert_close(y, np.tanh(x * 2).reshape(400, 50) + 1)
    assert pending() == 0


def train(rates, device=None):
    with tf.device(device):
        x, w = tf.constant(random(300, 64)), tf.Variable(random(64, 8))
        for rate in rates:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.nn.relu(x @ w) ** 2)
            w.assign_sub(rate * tape.gradient(loss, w))
            yield float(loss)


def test_a_step_is_one_compiled_call_whatever_its_scalars():
    rates = np.linspace(0.01, 0.1, 12).tolist()
    steps = train(rates)
    losses = [next(steps) for _ in range(3)]
    with counting() as counts:
        losses += steps
    assert (counts["compiles"], counts["device_calls"]) == (0, 9)
    tf.config.experimental.set_synchronous_execution(True)
    np.testing.assert_allclose(losses, list(train(rates)), 1e-5)


def test_a_step_on_a_device_keeps_its_variables_there(plug):
    plug(Card())
    steps = train([0.1] * 5, "GPU:0")
    losses = [next(steps) for _ in range(3)]
    with counting() as counts:
        losses += steps
    assert counts["bytes_downloaded"] < 200 and counts["bytes_uploaded"] < 1000
    np.testing.assert_allclose(losses, list(train([0.1] * 5, "CPU:0")), 1e-5)


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_an_error_comes_at_the_read_and_undoes_the_writes_after_it(mode):
    table, early, late = tf.constant([1.0, 2.0]), tf.Variable([0.0]), tf.Variable([0.0])
    with tf.options(compile=mode):
        good = tf.gather(table, [1])
        early.assign(good)
        early.assign_add(good)
        bad = tf.gather(table, [7])
        early.assign_add(good)
        late.assign([5.0])
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)GatherV2.*bad = tf.gather"):
            bad.numpy()
    with pytest.raises(tf.errors.InvalidArgumentError, match="GatherV2"):
        tf.gather(table, [0])
    tf.experimental.async_clear_error()
    assert [x.numpy().item() for x in (good, early, late, tf.gather(table, [0]))] == [2, 4, 0, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="GatherV2"):
        bad.numpy()


def test_a_result_that_was_dropped_still_fails_at_the_wait(compiled):
    with pytest.raises(tf.errors.InvalidArgumentError), tf.experimental.async_scope():
        tf.gather([1.0], [3])
    assert tf.gather([1.0], [0]).numpy() == 1


def test_type_and_shape_errors_come_at_once():
    x = tf.nn.softmax(tf.ones([2, 3]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32"):
        x + tf.constant(1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)MatMul.*x @ x"):
        x @ x
    assert x.numpy().sum() == pytest.approx(2)


def test_no_effect_follows_a_failed_op(tmp_path):
    tf.gather([1.0], [3])
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.io.write_file(str(tmp_path / "late"), "text")
    assert not (tmp_path / "late").exists()


def test_functions_checkpoints_and_other_threads_see_pending_writes(tmp_path):
    v, seen = tf.Variable([1.0, 2.0]), []
    double = tf.function(lambda: v.assign(v * 2))
    v.assign_add(tf.reverse(v, [0]))
    double()
    v.assign_add(tf.cumsum(v))
    thread = threading.Thread(target=lambda: seen.append((v + 0).numpy().tolist()))
    thread.start()
    thread.join()
    v.assign_sub(tf.cumsum(v))
    path = tf.train.Checkpoint(v=v).save(tmp_path / "state")
    stored = tf.train.load_variable(path, "v/.ATTRIBUTES/VARIABLE_VALUE")
    assert (seen, stored.tolist()) == ([[12, 18]], [0, -12])


def test_the_queue_is_bounded_in_ops_and_in_the_bytes_that_it_keeps(monkeypatch):
    total = tf.cumsum([1.0])
    for _ in range(queue.MAX_ENTRIES + 9):
        total += 1
    assert pending() == 10 and float(total) == queue.MAX_ENTRIES + 10
    monkeypatch.setattr(queue, "_MAX_KEPT_BYTES", 1 << 20)
    for _ in range(50):
        total += tf.reduce_sum(tf.constant(np.ones(1 << 16, np.float32)))
        assert pending() < 20


def test_other_threads_stay_synchronous():
    modes = [tf.config.experimental.get_synchronous_execution()]
    thread = threading.Thread(
        target=lambda: modes.append(tf.config.experimental.get_synchronous_execution())
    )
    thread.start()
    thread.join()
    assert modes == [False, True]


def test_keras_trains_eagerly_to_the_same_weights():
    import keras

    def weights():
        keras.utils.set_random_seed(1)
        layers = keras.layers
        model = keras.Sequential([layers.Dense(16, "relu"), layers.Dropout(0.2), layers.Dense(1)])
        model.compile("adam", "mse", run_eagerly=True)
        model.fit(random(64, 5), random(64, 1), batch_size=16, shuffle=False, verbose=0)
        return model.get_weights()

    lazy = weights()
    tf.config.experimental.set_synchronous_execution(True)
    assert_close(lazy, weights())
