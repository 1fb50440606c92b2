"""Times whole processes that load a ResNet-50 SavedModel and predict one image."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

EXPORT = """
import sys, keras
keras.applications.ResNet50(weights=None).export(sys.argv[1], verbose=False)
"""
PREDICT = """
import sys, time, numpy, {package} as tf
model = tf.saved_model.load(sys.argv[1])
model.serve(numpy.ones((1, 224, 224, 3), "float32")).numpy()
print(time.time())
"""
ROUNDS = 5


def seconds(python, package, model):
    with tempfile.TemporaryDirectory() as empty_cache:
        environment = os.environ | {"THALWEG_CACHE": empty_cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
        command, start = [python, "-c", PREDICT.format(package=package), model], time.time()
        printed = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    return float(printed) - start


def main(tensorflow):
    pythons = {"thalweg": sys.executable, "tensorflow": tensorflow}
    with tempfile.TemporaryDirectory() as model:
        subprocess.run([tensorflow, "-c", EXPORT, model], capture_output=True, check=True)
        rounds = [[seconds(pythons[name], name, model) for name in pythons] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"To the first prediction: Thalweg {ours:.1f} s, TensorFlow {theirs:.1f} s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
