"""The workloads as Keras programs. `scale` multiplies every size."""

import keras
import numpy as np
from keras import layers
from workloads import TRAINING, sizes


def mlp(inputs, width):
    hidden = [layers.Dense(width, activation="relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, layers.Dense(10, "softmax")])


def cnn(side, filters, width):
    return keras.Sequential(
        [
            keras.Input((side, side, 1)),
            layers.Conv2D(filters, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(2 * filters, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(width, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ]
    )


def transformer(length, head, hidden):
    x = inputs = keras.Input((length, 4 * head))
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, head)(x, x))
        wide = layers.Dense(hidden, activation="relu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(4 * head)(wide))
    return keras.Model(inputs, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x)))


def lstm(length, inputs, width):
    recurrent = [keras.Input((length, inputs)), layers.LSTM(width)]
    return keras.Sequential([*recurrent, layers.Dense(10, activation="softmax")])


def gelu_softmax(width):
    return keras.Sequential([keras.Input((width,)), layers.Activation("gelu"), layers.Softmax()])


def build(name, scale):
    """The model and its batch size. Every engine gets the same weights."""
    batch, size = sizes(name, scale)
    if name in TRAINING or name == "gelu_softmax":
        model = globals()[name](**size)
    else:
        shape = (size["side"], size["side"], 3)
        model = getattr(keras.applications, name)(weights=None, input_shape=shape)
    random = np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) > 1:
            is_depthwise = len(weight.shape) == 4 and weight.shape[-1] == 1
            fan_in = np.prod(weight.shape[: 2 if is_depthwise else -1])
            weight.assign(
                random.standard_normal(weight.shape, np.float32) / np.float32(fan_in**0.5)
            )
        elif weight.name == "beta":
            weight.assign(random.random(weight.shape, np.float32) / 4)
    return model, batch


def direct_flops(model, batch, is_training):
    """The arithmetic in the model's products, done directly. The data gets no gradient."""
    total = 0
    for layer in model.layers:
        matrices = sum(np.prod(w.shape) for w in layer.weights if len(w.shape) > 1)
        if not matrices:
            continue
        source = keras.tree.flatten(layer.input)[0]
        places = np.prod((source if isinstance(layer, layers.LSTM) else layer.output).shape[1:-1])
        products = places * matrices
        if isinstance(layer, layers.MultiHeadAttention):
            products += 2 * places**2 * source.shape[-1]
        total += products * (3 if is_training else 1)
        if is_training and total == 3 * products:
            first = [w for w in layer.weights if len(w.shape) > 1][:-1] or [layer.kernel]
            total -= places * sum(np.prod(w.shape) for w in first)
    return int(2 * batch * total)
