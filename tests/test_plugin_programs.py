"""Whole programs on the sample plugin: Keras's training, and the conformance suite."""

import keras
import numpy as np
import pytest
from gpu_helpers import opencl_device
from helpers import assert_close, counting, random
from plugins import Dirty, Lazy

import thalweg as tf
from thalweg._conformance.suite import cases
from thalweg._conformance.trial import run_case
from thalweg._core.registry import Op

SLICE = [*cases(["recurrent.unknown", "InTopK", "host."]), *list(cases())[7::29]]


@pytest.fixture(params=[Lazy, opencl_device], ids=["sample", "opencl"])
def default_device(request, plug):
    plug(request.param())
    with tf.options(device="GPU", compile="always"):
        yield


def model_of(shape, *layers):
    model = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(4, "softmax")])
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def test_a_warm_step_uploads_its_batch_and_downloads_its_metrics(default_device):
    keras.utils.set_random_seed(0)
    x, y = random(32, 8), np.arange(32, dtype=np.int32) % 4
    layers = keras.layers
    model = model_of([8], layers.Dense(8, "relu"), layers.BatchNormalization(), layers.Dropout(0.1))
    steps = []

    class Counting(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            assert np.isfinite([float(logs["loss"]), float(logs["acc"])]).all()
            steps.append(tf.statistics())

    # Otherwise Keras may read the metrics in another thread, during the next step.
    Counting.async_safe = False
    model.fit(x, y, batch_size=4, callbacks=[Counting()], verbose=0)
    step = steps[-1] - steps[-2]
    assert (step["uploads"], step["bytes_uploaded"]) == (2, x[:4].nbytes + y[:4].nbytes)
    assert (step["downloads"], step["bytes_downloaded"]) == (2, 8)
    assert not step["fallbacks"] and not step["compiles"]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_train_on_a_gpu_as_on_the_cpu(plug, kind, monkeypatch):
    x = random(16, 5, 3)
    y = (x[:, -1, 0] > 0).astype(np.int32)
    ops, check_types = set(), Op.check_types
    monkeypatch.setattr(Op, "check_types", lambda op, xs: ops.add(op.name) or check_types(op, xs))

    def losses(**options):
        keras.utils.set_random_seed(0)
        model = model_of([5, 3], getattr(keras.layers, kind)(6, **options))
        return np.float32([model.train_on_batch(x, y)[0] for _ in range(10)])

    with tf.options(compile="never"):
        expected = losses(use_cudnn=False)
    assert "CudnnRNNV3" not in ops
    plug(Dirty())
    with counting() as counts, tf.options(compile="always"):
        found = losses()
    assert "CudnnRNNV3" in ops and counts["uploads"] and not counts["fallbacks"]
    assert found[-1] < 0.9 * found[0]
    assert_close(found, expected, 10)


@pytest.mark.parametrize("case", SLICE, ids=lambda case: case.name)
def test_a_slice_of_the_suite_passes_on_the_sample(plug, case):
    plug(Lazy())
    outcome = run_case(case, "GPU")
    assert outcome.is_acceptable, outcome.detail


def test_conformance_names_the_op_that_a_device_cannot_run(plug):
    plug(Dirty(supports=lambda dtype: dtype != tf.float64))
    outcome = run_case(next(cases(["/Exp/float64"])), "GPU")
    assert (outcome.verdict, outcome.is_acceptable) == ("fell back", False)
    assert "Exp" in outcome.detail and "soft placement is off" in outcome.detail
    assert tf.config.get_soft_device_placement()
