"""Objects that are saved by one implementation and loaded by the other.

    python tests/saved_programs.py (write | read) FOLDER [NAME ...]

runs under Thalweg or TensorFlow. Each program has a function that saves it, and one that gives the
results of a loaded model. The writer stores what its own loading gave.
"""

import os
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

PROGRAMS = {}


def numbers(*shape):
    return np.random.RandomState(len(shape)).uniform(-1, 1, shape).astype("float32")


def program(use):
    def register(save):
        PROGRAMS[save.__name__] = save, use
        return save

    return register


def with_gradients(function, x, variables):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = tf.reduce_sum(y * y)
    return [y, *map(tf.convert_to_tensor, tape.gradient(loss, [x, *variables]))]


def keras_program(*shape):
    def use(model):
        x = numbers(3, *shape)
        (name,) = model.signatures["serving_default"].structured_input_signature[1]
        served = model.signatures["serving_default"](**{name: tf.constant(x[:1])})
        return [served, with_gradients(model.serve, x, model.trainable_variables)]

    def register(layers):
        def save(folder):
            tf.keras.utils.set_random_seed(0)
            inputs = tf.keras.Input(shape, name="x")
            tf.keras.Model(inputs, layers(tf.keras.layers, inputs)).export(folder, verbose=False)

        PROGRAMS[layers.__name__] = save, use

    return register


@keras_program(8, 8, 2)
def convolutional(layers, x):
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, activation="relu")(x))
    x = layers.MaxPooling2D()(layers.DepthwiseConv2D(3, padding="same")(x))
    return layers.Dense(3, activation="softmax")(layers.Dropout(0.5)(layers.Flatten()(x)))


@keras_program(5, 3)
def recurrent(layers, x):
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    return layers.GRU(3)(x)


@keras_program(5, 4)
def attention(layers, x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True))
    return layers.Dense(2, activation="gelu")(layers.GlobalAveragePooling1D()(x))


class Counter(tf.Module):
    def __init__(self, vocabulary):
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            vocabulary, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.ids = tf.lookup.StaticVocabularyTable(lines, 2)
        entries = tf.lookup.KeyValueTensorInitializer(["ebb", "silt"], [0.5, 2.0])
        self.weights = tf.lookup.StaticHashTable(entries, 1.0)
        self.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.seen.insert(["ebb"], tf.constant([10], tf.int64))
        self.file = tf.saved_model.Asset(vocabulary)
        self.total = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="words")])
    def __call__(self, words):
        sums = tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for at in tf.range(tf.size(words)):
            self.seen.insert(words[at], self.seen.lookup(words[at]) + 1)
            if self.ids.lookup(words[at]) < 3:
                self.total.assign_add(self.weights.lookup(words[at]))
            sums = sums.write(at, self.total)
        return {
            "ids": self.ids.lookup(words),
            "sums": sums.stack(),
            "seen": self.seen.lookup(words),
        }

    @tf.function(input_signature=[])
    def text(self):
        return tf.io.read_file(self.file)


def count(model):
    words = tf.constant(["ebb", "reed", "flow", "ebb"])
    return [model(words), model.signatures["serving_default"](words=words[:2]), model.text()]


@program(count)
def loop_and_table(folder):
    vocabulary = Path(f"{folder}.txt")
    vocabulary.write_text("flow\nebb\nsilt\n")
    counter = Counter(str(vocabulary))
    tf.saved_model.save(counter, folder, signatures=counter.__call__)
    vocabulary.unlink()


class Trainer(tf.Module):
    def __init__(self):
        self.weights = [tf.Variable(numbers(3, 3)), tf.Variable(numbers(3))]
        self.steps = {"taken": tf.Variable(0, trainable=False)}

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3])])
    def predict(self, x):
        state = tf.zeros_like(x[:, 0])
        for at in tf.range(tf.shape(x)[1]):
            state = tf.tanh((state + x[:, at]) @ self.weights[0] + self.weights[1])
        return state if tf.reduce_sum(state) > 0 else -2 * state

    @tf.function(input_signature=[tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, 3])])
    def train(self, x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.predict(x) - y) ** 2)
        for weight, gradient in zip(self.weights, tape.gradient(loss, self.weights), strict=True):
            weight.assign_sub(0.1 * gradient)
        self.steps["taken"].assign_add(1)
        return loss


def train(model):
    losses = [model.train(numbers(size, size + 1, 3), numbers(size, 3)) for size in (2, 5, 2, 1)]
    gradients = with_gradients(model.predict, numbers(2, 4, 3), model.weights)
    return [losses, gradients, list(model.weights), model.steps["taken"]]


@program(train)
def training_step(folder):
    tf.saved_model.save(Trainer(), folder)


def call_every_way(model):
    x = tf.constant([1.0, -2.0])
    rows = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    return [
        model.scale(x),
        model.scale(x, training=True),
        model.scale({"a": x, "b": [x, x]}, factor=3),
        model.doubled(rows).to_tensor(),
        model.fixed(x),
        with_gradients(model.clipped, x, [model.w]),
        [model.noise(), model.noise()],
    ]


@program(call_every_way)
def polymorphic(folder):
    module, x = tf.Module(), tf.TensorSpec([None])
    module.w, offset = tf.Variable(3.0), tf.constant([0.5, 0.25])

    def scale(x, training=False, *, factor=2):
        return tf.nest.map_structure(lambda v: v * factor + (module.w if training else offset), x)

    @tf.custom_gradient
    def clip(x):
        bound = tf.abs(x) / 4
        return x * x, lambda g: tf.clip_by_value(g, -bound, bound)

    module.scale = tf.function(scale)
    module.scale.get_concrete_function(x)
    module.scale.get_concrete_function(x, True)
    module.scale.get_concrete_function({"a": x, "b": [x, x]}, factor=3)
    module.fixed = module.scale.get_concrete_function(x, True, factor=5)
    module.doubled = tf.function(lambda r: r * 2, [tf.RaggedTensorSpec([None, None])])
    module.clipped = tf.function(lambda x: clip(x * module.w) + x, [x])
    tf.random.set_seed(3)
    module.noise = tf.function(lambda: tf.random.normal([3], seed=4), [])
    tf.saved_model.save(module, folder)


def results_of(name, folder):
    found = tf.nest.flatten(PROGRAMS[name][1](tf.saved_model.load(os.fspath(folder))))
    arrays = [np.asarray(x.numpy()) for x in found]
    return [x.astype(bytes) if x.dtype == object else x for x in arrays]


def write(name, folder):
    PROGRAMS[name][0](os.fspath(folder))
    np.savez_compressed(f"{folder}.npz", *results_of(name, folder))


def read(name, folder):
    with np.load(f"{folder}.npz") as expected:
        for ours, theirs in zip(results_of(name, folder), expected.values(), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
            else:
                np.testing.assert_array_equal(ours, theirs)


if __name__ == "__main__":
    verb, location, *names = sys.argv[1:]
    Path(location).mkdir(parents=True, exist_ok=True)
    for name in names or PROGRAMS:
        {"write": write, "read": read}[verb](name, Path(location, name))
        print(f"{verb} {name}: ok", flush=True)
