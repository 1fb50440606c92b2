"""Records real TensorFlow's results for the named families of cases, or for all."""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).parents[1]))
from op_cases import FAMILIES, table, values_and_gradients


def encoded(tensor):
    if tensor is None:
        return None
    array = np.asarray(tensor, object if tensor.dtype == tf.string else None)
    if tensor.dtype == tf.string:
        return ["string", array.shape, [text.decode("latin-1") for text in array.flat]]
    return [array.dtype.name, array.shape, " ".join(map(str, array.ravel()))]


def results_of(name, function, *arrays):
    try:
        return values_and_gradients(function, *map(tf.constant, arrays))
    except tf.errors.InvalidArgumentError:
        # A few gradients have no CPU kernel, and only XLA computes them.
        print(f"{name}: through XLA")
        return tf.function(values_and_gradients, jit_compile=True)(function, *arrays)


for family in sys.argv[1:] or FAMILIES:
    lines = [
        f"{json.dumps(name)}: {json.dumps(list(map(encoded, results_of(name, *case))))}"
        for name, case in (table(family, "SMOOTH") | table(family, "KINKS")).items()
    ]
    Path(__file__).with_name(f"{family}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"{family}: recorded {len(lines)} cases with TensorFlow {tf.__version__}.")
