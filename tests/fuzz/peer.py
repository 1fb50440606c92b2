"""The route through real TensorFlow, and where its answers are known to be off."""

import os
import pickle
import re
import subprocess
from dataclasses import replace

import numpy as np

from fuzz import running
from fuzz.comparison import difference
from fuzz.slopes import Inapplicable


def _has_doubtful_values(program):
    text = program.text
    doubts = {
        "its kernels disagree among themselves about NaN": program.style == "edges",
        "it sums in half precision": "float16" in text and re.search("sum|mean|moments", text),
        "its GELU has a float32 constant": "float64" in text and "gelu" in text,
    }
    return any(doubts.values())


def _has_doubtful_gradient(program):
    text, values = program.text, [x for step in program.steps for x in step.results]
    may_be_empty = program.varying is not None or any(0 in x.shape for x in values)
    is_scattered = re.search(r"(conv|pool)\dd|sparse\.segment", text)
    is_first_order = re.search(r"softmax_cross|fake_quant|[rR]esize|sparse\.", text)
    doubts = {
        "it sums in half precision": "float16" in text,
        "with nothing to sum it is not written": may_be_empty and is_scattered,
        "it does not conjugate a determinant": "complex" in text and "linalg.det" in text,
        "it gives the whole to each of tied maxima": "max_pool3d" in text,
        "its second one drops terms": program.order == 2 and is_first_order,
    }
    return program.order > 0 and any(doubts.values())


class Peer:
    """Runs programs eagerly, in one long-lived process of another Python."""

    def __init__(self, python):
        self._python, self._process = python, None

    def _ask(self, text):
        if self._process is None:
            settings = {"PYTHONPATH": "", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
            # On several threads, its categorical draws depend on how the rows are shared out.
            settings |= {"TF_NUM_INTRAOP_THREADS": "1"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [self._python, "-P", running.__file__]
            self._process = subprocess.Popen(
                command, env=os.environ | settings, stderr=subprocess.DEVNULL, **pipes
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
        if _has_doubtful_values(program):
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
