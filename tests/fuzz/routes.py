"""The ways to run a program. Each gives, in words, how it differs from eager execution, or None."""

import tempfile
from functools import partial
from random import Random

import thalweg as tf
from fuzz import guards, running
from fuzz.comparison import difference
from fuzz.slopes import slope_difference
from thalweg._core.settings import PASSES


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
