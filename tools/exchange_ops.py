"""Passes every case of tests/cases through a SavedModel, between Thalweg and TensorFlow.

    thalweg run tools/exchange_ops.py write FOLDER [PATTERN]
    $PEER tools/exchange_ops.py read FOLDER [PATTERN]

and the other way round. The writer stores its own values and gradients beside each model.
"""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from op_cases import FAMILIES, table, values_and_gradients

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-6}


def write(folder, function, arrays):
    def results(*tensors):
        found = values_and_gradients(function, *tensors)
        return [x for x in found if x is not None]

    module = tf.Module()
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in map(tf.constant, arrays)]
    module.run = tf.function(results, input_signature=specs)
    expected = [x.numpy() for x in results(*map(tf.constant, arrays))]
    tf.saved_model.save(module, folder, signatures={})
    (folder / "expected.pickle").write_bytes(pickle.dumps(expected))


def read(folder, function, arrays):
    expected = pickle.loads((folder / "expected.pickle").read_bytes())
    found = tf.saved_model.load(str(folder)).run(*map(tf.constant, arrays))
    for ours, theirs in zip(
        (np.asarray(x.numpy()) for x in found), map(np.asarray, expected), strict=True
    ):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (ours, theirs)
        if ours.dtype.kind in "fcV":
            tolerance = TOLERANCES.get(ours.dtype.name, 1e-3)
            np.testing.assert_allclose(
                ours.astype(complex), theirs.astype(complex), tolerance, tolerance
            )
        else:
            np.testing.assert_array_equal(ours, theirs)


def main(verb, location, pattern=""):
    cases = {}
    for family in FAMILIES:
        cases |= table(family, "SMOOTH") | table(family, "KINKS")
    passed = failed = 0
    for name, (function, *arrays) in cases.items():
        folder = Path(location, name)
        is_absent = verb == "read" and not (folder / "expected.pickle").exists()
        if is_absent or not re.search(pattern, name):
            continue
        try:
            {"write": write, "read": read}[verb](folder, function, arrays)
            passed += 1
        except Exception as error:
            failed += 1
            text = " ".join(str(error).split())
            print(
                f"FAIL {name}: {type(error).__name__}: {text[:160]} ... {text[160:][-160:]}",
                flush=True,
            )
    print(f"{verb}: {passed} of {passed + failed} cases")


if __name__ == "__main__":
    main(*sys.argv[1:])
