"""Keras's training loop with sparse gradients, loss scaling and a custom step."""

import numpy as np
import pytest
from helpers import assert_close, random

import thalweg as tf

IDS, TARGETS = np.arange(36).reshape(12, 3) * 7 % 10, random(12, 2)


def trained(optimizer, *, policy="float32", kind=None, **options):
    keras = tf.keras
    ids = keras.Input((3,), dtype="int32")
    rows = keras.layers.Embedding(20, 4, dtype=policy)(ids)
    outputs = keras.layers.Dense(2, dtype=policy)(keras.layers.Flatten(dtype=policy)(rows))
    model = (kind or keras.Model)(ids, outputs)
    model.set_weights([random(*weight.shape) / 2 for weight in model.weights])
    model.compile(optimizer, "mse", **options)
    model.fit(IDS, TARGETS, batch_size=3, shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize("name", ["adam", "adagrad", "sgd"])
def test_compiled_sparse_updates_equal_eager_ones(name):
    model = trained(name, jit_compile=True)
    assert_close(model.get_weights(), trained(name, run_eagerly=True).get_weights())
    assert_close(model.get_weights()[0][10:], random(20, 4)[10:] / 2)


def test_a_loss_scale_that_overflows_is_lowered_and_then_divided_out():
    def with_scaling(**options):
        optimizer = tf.keras.optimizers.LossScaleOptimizer(tf.keras.optimizers.SGD(0.1), 2.0**17)
        return trained(optimizer, policy="mixed_float16", **options)

    model, eager = with_scaling(jit_compile=True), with_scaling(run_eagerly=True)
    assert 0 < int(model.optimizer.inner_optimizer.iterations) < 4
    assert_close(model.get_weights(), eager.get_weights(), 100)


def test_a_custom_train_step_can_differentiate_twice():
    class Penalised(tf.keras.Model):
        def train_step(self, data):
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    loss = self.compute_loss(y=data[1], y_pred=self(data[0]))
                slopes = inner.gradient(loss, self.trainable_weights)
                total = loss + sum(tf.reduce_sum(tf.square(slope)) for slope in slopes)
            gradients = outer.gradient(total, self.trainable_weights)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
            return {"loss": total}

    weights = trained("sgd", kind=Penalised, jit_compile=True).get_weights()
    assert_close(weights, trained("sgd", kind=Penalised, run_eagerly=True).get_weights())
    assert not np.allclose(weights[1], trained("sgd", run_eagerly=True).get_weights()[1])
