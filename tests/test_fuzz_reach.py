"""Which ops the differential tester's programs can reach, and why the others are beyond them."""

import contextlib
import re
from dataclasses import replace
from fnmatch import fnmatchcase

from fuzz import grammar
from fuzz.generation import REFUSALS, generate
from fuzz.routes import run_traced

import thalweg as tf
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op

BEYOND = {
    "They work on datasets, queues or tables, and a program passes on only tensors": """
        *Dataset* *Iterator* Optional* *Queue* *Table*""",
    "They use files, logs, the clock, the terminal or Python, which a saved copy cannot follow": """
        *File MatchingFiles MergeV2Checkpoints RestoreV2 SaveV2 ShardedFilename *Summary*
        ImportEvent Timestamp PrintV2 StringFormat *PyFunc*""",
    "They need other tasks": "_All* _NewVariable",
    "They read or write bytes in a format, which no other op gives": """
        *Wav *Jpeg* DecodeBmp DecodeGif DecodeWebP DecodeCompressed DecodeJSONExample Parse*Example*
        SerializeSparse DeserializeSparse RaggedTensor*Variant UnicodeTranscode""",
    "Their random numbers are not TensorFlow's, or follow from a generator's state": """
        Stateful[RSTU]* Rng* *RandomGamma* StatelessRandomPoisson StatelessRandomBinomial
        StatelessParameterized* StatelessSample* RandomIndexShuffle""",
    "They only make up graphs, and compute nothing": """
        Placeholder PreventGradient StatefulPartitionedCall VarHandleOp _Stored
        StatelessRandomGet*Alg""",
    "The compiler makes them out of other ops, which this test does not wait for": """
        _Blank _Iterate _Mix _MultiplyAdd _Pack _Reserve _Unpack _Vendor""",
    "It needs its weights in cuDNN's layout": "CudnnRNNV3",
    "It counts in an integer variable until it raises an error": "ResourceCountUpTo",
}


class _Nth:
    """Stands in for a random generator, and always makes the same choice."""

    def __init__(self, number):
        self.number = number

    def choice(self, choices):
        return choices[self.number % len(choices)]


def variants(template):
    """Enough forms of a template that each of its choices is made once."""
    most = max((each.count("|") for each in re.findall(r"\{[^{}]*\}", template)), default=0)
    return [grammar.choose(template, _Nth(number)) for number in range(most + 1)]


def traces(program):
    """With as many gradients as it has, since those and control flow bring ops of their own."""
    for order in (2, 1, 0):
        with contextlib.suppress(*REFUSALS):
            return run_traced(replace(program, order=order).pruned(), compile="never")


def test_every_template_works_and_every_op_is_reached_or_has_a_reason(monkeypatch):
    for package in ("_ops", "_data", "_cluster", "_distribute", "_compiler", "_graphs"):
        import_package(f"thalweg.{package}")
    reached, check_types = set(), Op.check_types

    def recording(op, inputs):
        reached.add(op.name)
        return check_types(op, inputs)

    monkeypatch.setattr(Op, "check_types", recording)
    for family, rows in grammar.FAMILIES.items():
        for kind, template in rows:
            for variant in variants(template):
                # Under a tape, no op takes a short cut.
                with tf.GradientTape():
                    program, _ = generate(0, (kind, variant))
                if family in ("control", "network") or re.search("pad|resize|conv|gamma", variant):
                    assert traces(program), variant
    patterns = [pattern for names in BEYOND.values() for pattern in names.split()]
    beyond = {name for name in OPS if any(fnmatchcase(name, each) for each in patterns)}
    assert set(OPS) - reached == beyond
