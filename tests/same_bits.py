"""Prints a digest of a seeded training run, with all that could race or depend on the cache."""

import hashlib

import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(3)
generator = np.random.default_rng(0)
images = generator.normal(size=(200, 16, 16, 3)).astype("float32")
words, labels = generator.integers(0, 50, (200, 12)), generator.integers(0, 5, 200)


def augmented(inputs, label):
    image = tf.image.random_flip_left_right(inputs[0]) + tf.random.normal([16, 16, 3], 0, 0.1)
    return (image, inputs[1]), label


data = tf.data.Dataset.from_tensor_slices(((images, words), labels)).shuffle(64)
data = data.map(augmented, num_parallel_calls=tf.data.AUTOTUNE).batch(64).prefetch(2)

image, text = keras.Input((16, 16, 3)), keras.Input((12,), dtype="int32")
seen = layers.BatchNormalization()(layers.Conv2D(32, 3, activation="relu")(image))
read = layers.LSTM(32)(layers.Embedding(50, 32)(text))
both = layers.Dropout(0.2)(layers.concatenate([layers.Flatten()(seen), read]))
model = keras.Model((image, text), layers.Dense(5)(both))
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
losses = model.fit(data, epochs=3, verbose=0, shuffle=False).history["loss"]
print(losses, hashlib.sha256(b"".join(x.tobytes() for x in model.get_weights())).hexdigest())
