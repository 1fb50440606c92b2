"""The ways to run a program. Each gives, in words, how it differs from eager execution, or None."""

import os
import pickle
import re
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np

import thalweg as tf
from fuzz import guards, running
from fuzz.comparison import difference
from fuzz.slopes import Inapplicable, slope_difference
from thalweg._core.settings import PASSES

_FIRST_ORDER_ONLY = "softmax_cross|fake_quant|[rR]esize"


def _traced(names):
    return tf.function(names["program"], input_signature=names["signature"], autograph=False)


def run_traced(program, **options):
    names = running.load(program.text)
    with tf.options(**{"compile": "always"} | options):
        return running.call_each(_traced(names), names["calls"])


def _run_with_passes_off(program):
    return run_traced(program, device="cpu", disable=Random(program.seed).sample(PASSES[1:], 2))


def _run_lazily(program):
    """A batch of ops is compiled when it is met again."""
    tf.config.experimental.set_synchronous_execution(False)
    try:
        running.run_eagerly(program.text)
        return running.run_eagerly(program.text)
    finally:
        tf.experimental.async_clear_error()
        tf.config.experimental.set_synchronous_execution(True)


def _run_reloaded(program):
    names = running.load(program.text)
    module = tf.Module()
    module.state, module.run = names["variables"], _traced(names)
    with tempfile.TemporaryDirectory() as folder, tf.options(compile="never"):
        tf.saved_model.save(module, folder, signatures={})
        loaded = tf.saved_model.load(folder)
        return running.call_each(loaded.run, names["calls"])


def _run_guarded(name, program):
    with guards.guarded(name):
        return run_traced(program, device="cpu")


def compared(run):
    """The route that takes its results from `run(program)`."""

    def route(program, expected):
        try:
            found = run(program)
        except Exception as error:
            return f"it raises {type(error).__name__}: {error}"
        return difference(program, found, expected)

    return route


def _has_doubtful_gradient(program):
    """Whether TensorFlow's own gradient is known to be off."""
    text, values = program.text, [x for step in program.steps for x in step.results]
    may_be_empty = program.varying is not None or any(0 in x.shape for x in values)
    doubts = {
        "it sums in half precision": "float16" in text,
        "with no windows it is not written": may_be_empty and re.search(r"(conv|pool)\dd", text),
        "it does not conjugate a determinant": "complex" in text and "linalg.det" in text,
        "it gives the whole to each of tied maxima": "max_pool3d" in text,
        "its second one drops terms": program.order == 2 and re.search(_FIRST_ORDER_ONLY, text),
    }
    return program.order > 0 and any(doubts.values())


class Peer:
    """The route through real TensorFlow, which runs eagerly in one process of another Python."""

    def __init__(self, python):
        self._python, self._process = python, None

    def _ask(self, text):
        if self._process is None:
            quiet = {"PYTHONPATH": "", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [self._python, "-P", running.__file__]
            self._process = subprocess.Popen(
                command, env=os.environ | quiet, stderr=subprocess.DEVNULL, **pipes
            )
        try:
            pickle.dump(text, self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self._process.wait()
            self._process = None
            return "TensorFlow's process ended"

    def __call__(self, program, expected):
        """TensorFlow's kernels disagree among themselves about NaN, and its GELU's √2 is a float32."""
        has_short_constant = "gelu" in program.text and "float64" in program.text
        if program.style == "edges" or has_short_constant:
            raise Inapplicable
        found = "skipped" if _has_doubtful_gradient(program) else self._ask(program.text)
        if isinstance(found, str) and program.order:
            # Where it lacks a gradient, the values can still be compared.
            plain = replace(program, order=0)
            return self(plain, running.run_eagerly(plain.text))
        if isinstance(found, str):
            raise Inapplicable(found)
        if not all(np.isfinite(x).all() for call in found for x in call):
            raise Inapplicable
        return difference(program, found, expected)


ROUTES = {
    "traced": compared(partial(run_traced, compile="never")),
    "reference": compared(partial(run_traced, device="reference")),
    "compiled": compared(partial(run_traced, device="cpu")),
    "passes-off": compared(_run_with_passes_off),
    "lazy": compared(_run_lazily),
    "opencl": compared(partial(run_traced, device="OPENCL")),
    "saved": compared(_run_reloaded),
    "slopes": lambda program, expected: slope_difference(program),
    **{name: compared(partial(_run_guarded, name)) for name in guards.instruction_sets()},
}
