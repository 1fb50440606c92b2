"""Trains the demo's model, and saves it with a held-out image for `classify.c`.

thalweg run examples/aot/export.py FOLDER [--epochs N]
"""

import argparse
import sys
from pathlib import Path

import tensorflow as tf

sys.path.append(str(Path(__file__).parents[1]))
import digits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()
    (images, labels), (test_images, test_labels) = digits.packaged_digits()

    tf.keras.utils.set_random_seed(0)
    model = digits.build_model()
    model.fit(images[..., None], labels, batch_size=64, epochs=options.epochs, verbose=2)

    saved = tf.Module()
    saved.weights = [weight.value for weight in model.weights]
    saved.classify = tf.function(
        lambda image: {"scores": model(image)}, input_signature=[tf.TensorSpec([None, 28, 28, 1])]
    )
    tf.saved_model.save(saved, options.folder / "model")
    (options.folder / "image.bin").write_bytes(test_images[-1].tobytes())
    print(f"Saved the model, and an image of a {test_labels[-1]}, in {options.folder}.")


if __name__ == "__main__":
    main()
