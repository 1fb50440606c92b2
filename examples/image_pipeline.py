"""Trains a classifier on a folder of images, with a tf.data pipeline and a custom training loop.

    thalweg run examples/image_pipeline.py [FOLDER] [--epochs N] [--size N]

The folder holds a sub-folder of PNG, JPEG, GIF or BMP files for each class. By default, the MNIST
digits of digits.py are written into a temporary one. A fifth of the images is held out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from digits import packaged_images

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png"}
BATCH_SIZE = 32
# Training images are moved at random, by up to this many pixels each way.
MOST_SHIFT = 2


def write_images(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / str(label) / f"{number}.png"
        tf.io.write_file(str(path), tf.io.encode_png(image[..., None]))


def labelled_files(folder):
    """Pairs of a path and a class's number, and the names of the classes."""
    paths = sorted(
        path
        for path in folder.glob("*/*")
        if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
    )
    classes = sorted({path.parent.name for path in paths})
    if len(classes) < 2 or len(paths) < 5:
        sys.exit(f"{folder} must hold at least five images, in a sub-folder for each class.")
    labels = [classes.index(path.parent.name) for path in paths]
    return tf.data.Dataset.from_tensor_slices((list(map(str, paths)), labels)), classes


def pipelines(files, size):
    def load(path, label):
        image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
        return tf.image.resize(image, [size, size]) / 255, label

    def augment(image, label):
        larger = size + 2 * MOST_SHIFT
        padded = tf.image.resize_with_crop_or_pad(image, larger, larger)
        moved = tf.image.random_crop(padded, [size, size, 3])
        return tf.image.random_contrast(moved, 0.7, 1.3), label

    count = len(files)
    files = files.shuffle(count, reshuffle_each_iteration=False)
    training = (
        files.skip(count // 5)
        .shuffle(count)
        .map(load, num_parallel_calls=tf.data.AUTOTUNE)
        .map(augment, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(BATCH_SIZE)
        .prefetch(tf.data.AUTOTUNE)
    )
    held_out = files.take(count // 5).map(load, tf.data.AUTOTUNE).batch(BATCH_SIZE).cache()
    return training, held_out


def build_model(size, class_count):
    layers = tf.keras.layers
    return tf.keras.Sequential(
        [
            tf.keras.Input((size, size, 3)),
            layers.Conv2D(16, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, padding="same", activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(64, activation="relu"),
            layers.Dense(class_count),
        ]
    )


def train(folder, epochs, size):
    files, classes = labelled_files(folder)
    print(f"{len(files)} images of {len(classes)} classes")
    training, held_out = pipelines(files, size)
    model = build_model(size, len(classes))
    optimizer = tf.keras.optimizers.Adam(0.003)
    mean_loss, accuracy = tf.keras.metrics.Mean(), tf.keras.metrics.SparseCategoricalAccuracy()

    @tf.function(input_signature=training.element_spec)
    def train_step(images, labels):
        with tf.GradientTape() as tape:
            logits = model(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        mean_loss.update_state(loss)

    @tf.function
    def evaluate(dataset):
        for images, labels in dataset:
            accuracy.update_state(labels, model(images))

    for epoch in range(1, epochs + 1):
        mean_loss.reset_state()
        accuracy.reset_state()
        for images, labels in training:
            train_step(images, labels)
        evaluate(held_out)
        print(f"Epoch {epoch}: loss {mean_loss.result():.3f}, held-out {accuracy.result():.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?", help="a folder with one for each class")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--size", type=int, default=28, help="images are resized to this square")
    options = parser.parse_args()
    tf.keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            write_images(Path(scratch), *packaged_images())
        train(options.folder or Path(scratch), options.epochs, options.size)


if __name__ == "__main__":
    main()
