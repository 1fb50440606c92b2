"""The devices' conformance cases, built ahead of time for each target and compared with NumPy.

A sample runs by default. With AOT_CASES=all, as in `make aot-conformance`, they all do.
"""

import os

import numpy as np
import pytest
from aot_helpers import TOOLS, Program

import thalweg as tf
from thalweg._conformance import trial
from thalweg._conformance.suite import cases
from thalweg._conformance.tolerances import first_difference

# Linux on arm64 gets the same code as Android does.
TARGETS = [target for target in TOOLS if target != "aarch64-linux-gnu"]
PAIRS = [(case, target) for case in cases() for target in TARGETS]
CHOSEN = PAIRS if os.environ.get("AOT_CASES") == "all" else PAIRS[::251]
# These need a list without a bound, or a shape that depends on data, mostly for their gradients.
REFUSED = """
    While While.no_trips While.many_trips While.nested
    RaggedTensorToTensor RaggedTensorToSparse Slice.computed_start
    """.split()


@pytest.mark.parametrize(("case", "target"), CHOSEN, ids=lambda x: getattr(x, "name", x))
def test_a_library_agrees_with_numpy(case, target, tmp_path):
    calls = trial.draw_calls(case)[:1]
    with tf.options(compile="never"):
        (expected,) = trial.make_calls(case, calls)
    arguments = trial._placed(case, calls[0])
    traced = trial._trace(case, [arguments])
    try:
        library = tf.aot(traced, tuple(arguments), name="model", out=tmp_path, target=target)
    except tf.errors.UnimplementedError:
        assert case.name.split("/")[1] in REFUSED or trial.holds_host_op(case)
        return
    tensors = [x for x in tf.nest.flatten(arguments) if not isinstance(x, tf.Variable)]
    (result,) = Program(library, target).calls(tensors)
    assert result.status == 0
    for name, found in zip(sorted(traced.structured_outputs), result.outputs, strict=True):
        precision = "scaled" if "gradient" in name else case.row.precision
        wanted = np.asarray(expected[name])
        assert not first_difference(found, wanted, precision, case.row.slack), name
