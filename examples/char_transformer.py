"""Trains a small transformer to predict the next character of a text, and samples from it.

    thalweg run examples/char_transformer.py [FILE] [--steps N] [--width N] [--layers N]

By default it learns from the parts of the language reference that ship with Python for `help()`.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

layers = tf.keras.layers


def read_text(path):
    if path is None:
        from pydoc_data.topics import topics

        # Topics repeat each other, and a repeated paragraph would not be held out.
        paragraphs = "\n\n".join(topics.values()).split("\n\n")
        return "\n".join(dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs))
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}.")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        sys.exit(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.")


def random_passages(ids, context, batch_size):
    """Endless batches of passages, each with the same passage moved on by one character."""

    def passages_at(numbers):
        starts = numbers % (len(ids) - context)
        passages = tf.gather(ids, starts[:, None] + tf.range(context + 1, dtype=tf.int64))
        return passages[:, :-1], passages[:, 1:]

    return tf.data.Dataset.random(seed=0).batch(batch_size, drop_remainder=True).map(passages_at)


class PositionEmbedding(layers.Layer):
    def build(self, shape):
        self.positions = self.add_weight(shape=shape[1:], initializer="random_normal")

    def call(self, x):
        return x + self.positions


def build_model(vocabulary_size, context, width, depth, heads):
    ids = tf.keras.Input([context], dtype="int64")
    x = PositionEmbedding()(layers.Embedding(vocabulary_size, width)(ids))
    for _ in range(depth):
        y = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(heads, width // heads)(y, y, use_causal_mask=True)
        y = layers.Dense(4 * width, activation="gelu")(layers.LayerNormalization()(x))
        x += layers.Dense(width)(y)
    return tf.keras.Model(ids, layers.Dense(vocabulary_size)(layers.LayerNormalization()(x)))


def sample(model, start, length, temperature):
    """The ids that follow `start`, which fills the model's context."""

    @tf.function
    def continued(window):
        drawn = tf.TensorArray(tf.int64, size=length)
        for at in tf.range(length):
            logits = model(window[None])[:, -1] / temperature
            choice = tf.random.categorical(logits, 1)[0]
            drawn = drawn.write(at, choice[0])
            window = tf.concat([window[1:], choice], 0)
        return drawn.stack()

    return continued(start)


def frequency_entropy(ids):
    """The least loss for a model that knows only how common each character is."""
    shares = np.unique(ids, return_counts=True)[1] / len(ids)
    return -np.sum(shares * np.log(shares))


def positive(kind):
    def number(text):
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return kind(text)

    return number


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a UTF-8 text file")
    for name, default, meaning in [
        ("steps", 2000, "batches to train on"),
        ("batch-size", 32, "passages in a batch"),
        ("context", 64, "characters that the model sees"),
        ("width", 128, "features for each character"),
        ("layers", 2, "transformer blocks"),
        ("heads", 4, "attention heads"),
        ("learning-rate", 3e-3, "at its peak"),
        ("sample-length", 400, "characters to generate"),
        ("temperature", 0.7, "higher gives bolder samples"),
    ]:
        kind = positive(type(default))
        parser.add_argument(f"--{name}", type=kind, default=default, help=f"{meaning} ({default})")
    options = parser.parse_args()
    if options.width % options.heads:
        parser.error("--width must be a multiple of --heads")
    return options


def main():
    options = parse_options()
    context = options.context
    characters = tf.strings.unicode_split(read_text(options.file), "UTF-8")
    if len(characters) < 10 * (context + 1):
        sys.exit(f"The text has {len(characters)} characters, and needs {10 * (context + 1)}.")
    vocabulary, ids = tf.unique(characters, out_idx=tf.int64)
    train, held_out = ids[: -len(ids) // 10], ids[-len(ids) // 10 :]
    print(f"{len(ids)} characters, {len(vocabulary)} different ones")

    tf.keras.utils.set_random_seed(0)
    model = build_model(len(vocabulary), context, options.width, options.layers, options.heads)
    warmup = options.steps // 20
    rate = tf.keras.optimizers.schedules.CosineDecay(
        0.0, options.steps - warmup, warmup_target=options.learning_rate, warmup_steps=warmup
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.AdamW(rate), loss)
    batches = random_passages(train, context, options.batch_size)
    model.fit(batches.take(options.steps), shuffle=False, verbose=int(sys.stdout.isatty()))

    batches = random_passages(held_out, context, options.batch_size)
    bits = model.evaluate(batches.take(20), verbose=0) / math.log(2)
    baseline = frequency_entropy(held_out) / math.log(2)
    print(f"Held-out bits per character: {bits:.3f} ({baseline:.3f} from frequencies alone)")

    drawn = sample(model, held_out[:context], options.sample_length, options.temperature)
    print(
        "Sample:", tf.strings.reduce_join(tf.gather(vocabulary, drawn)).numpy().decode(), sep="\n"
    )


if __name__ == "__main__":
    main()
