"""Real Keras, unpatched, trains, evaluates, predicts, saves and loads."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import assert_close, counting, random
from keras import layers

import thalweg as tf

DIGITS = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "digits.py"))


def test_fit_evaluate_predict_save_and_load(tmp_path):
    keras.utils.set_random_seed(0)
    x = random(200, 8)
    y = (x[:, 0] > x[:, 1]).astype(int)
    model = keras.Sequential([keras.Input((8,)), layers.Dense(16, "relu"), layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    history = model.fit(x, y, epochs=6, validation_split=0.2, verbose=0).history
    assert history["val_accuracy"][-1] > 0.85
    path = tmp_path / "my mödel.keras"
    model.save(path)
    loaded = keras.saving.load_model(path)
    assert_close(loaded.predict(x, verbose=0), model(x))
    assert loaded.evaluate(x, y, verbose=0) == pytest.approx(model.evaluate(x, y, verbose=0))
    assert loaded.train_on_batch(x, y)[0] == pytest.approx(model.train_on_batch(x, y)[0])


def attention(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.GlobalAveragePooling1D()(x)


def convolutions(x):
    x = layers.BatchNormalization()(layers.Conv1D(5, 3, strides=2, use_bias=False)(x))
    return layers.Flatten()(layers.AveragePooling1D(2)(layers.ReLU()(x)))


@pytest.mark.parametrize(
    "body",
    [attention, convolutions, lambda x: layers.LSTM(5)(x), lambda x: layers.GRU(5)(x)],
    ids=["attention", "convolutions", "lstm", "gru"],
)
def test_compiled_training_matches_eager_training(body):
    tokens = np.random.default_rng(0).integers(0, 11, (22, 7))

    def trained(**options):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((7,), dtype="int32")
        model = keras.Model(inputs, layers.Dense(1)(body(layers.Embedding(11, 6)(inputs))))
        model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mse", **options)
        model.fit(tokens, random(22), batch_size=8, shuffle=False, verbose=0)
        return model.get_weights()

    with tf.options(compile="always"), counting() as counts:
        compiled = trained(jit_compile=True, steps_per_execution=2)
    assert counts["kernels_run"]
    assert_close(compiled, trained(run_eagerly=True), 5)


def test_the_demos_step_is_one_native_call_whatever_the_batch_size():
    model = DIGITS["build_model"]()
    images, labels = random(64, 28, 28, 1), np.arange(64) % 10
    with tf.options(compile="always"), counting() as counts:
        for size in range(64, 4, -3):
            model.train_on_batch(images[:size], labels[:size])
    assert counts["compiles"] <= 3
    assert counts["device_calls"] == 20


def write_idx(path, array):
    sizes = b"".join(size.to_bytes(4, "big") for size in array.shape)
    path.write_bytes(bytes([0, 0, 8, array.ndim]) + sizes + array.astype("uint8").tobytes())


def test_the_demo_reads_idx_files_and_names_a_damaged_one(tmp_path):
    images, labels = np.arange(24).reshape(2, 3, 4), np.array([7, 1])
    for part in ("train", "t10k"):
        write_idx(tmp_path / f"{part}-images-idx3-ubyte", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte", labels)
    assert_close(DIGITS["idx_folder"](tmp_path), [images.astype("uint8"), labels.astype("u1")] * 2)
    damaged = tmp_path / "t10k-images-idx3-ubyte"
    damaged.write_bytes(damaged.read_bytes()[:-1])
    with pytest.raises(SystemExit, match="t10k-images-idx3-ubyte is not a whole IDX file"):
        DIGITS["idx_folder"](tmp_path)
