"""`thalweg conformance`: what it covers, and that it notices a device that is wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import thalweg as tf
from thalweg._cli import main
from thalweg._conformance import suite, trial
from thalweg._conformance.case import Case, Row
from thalweg._conformance.host import HOST_OPS, REASONS
from thalweg._conformance.inputs import values
from thalweg._conformance.suite import cases, full_device_name
from thalweg._conformance.tolerances import first_difference
from thalweg._conformance.trial import run_case, traced_graph
from thalweg._core import settings
from thalweg._core.loading import import_package
from thalweg._core.registry import OPS, Op


def case_of(function, name="made_up"):
    return Case("trial", f"trial/{name}", Row(function, values(5)), (tf.float32,))


def is_reference():
    return settings.current().compile == "never"


def test_every_op_is_reached_by_a_case_or_stays_on_the_host(monkeypatch):
    for package in ("_ops", "_data", "_cluster", "_distribute"):
        import_package(f"thalweg.{package}")
    # Each case is itself a call. One inside it is inlined.
    reached = {"StatefulPartitionedCall"}
    # The loop inside a rule, such as Cholesky's, is met only when that is compiled.
    reached.add("_Iterate")
    # These never compute anything.
    reached |= {"_Stored", "PreventGradient"}
    check_types = Op.check_types

    def recording(op, inputs):
        reached.add(op.name)
        return check_types(op, inputs)

    monkeypatch.setattr(Op, "check_types", recording)
    for case in {case.row: case for case in reversed([*cases()])}.values():
        traced_graph(case)
    # The passes make their own primitives out of those that the cases reach.
    of_passes = {name for name, op in OPS.items() if "._compiler." in op.function.__module__}
    assert sorted(set(OPS) - of_passes - reached - HOST_OPS) == []
    assert HOST_OPS - set(OPS) == set()


def test_the_manual_lists_the_ops_that_stay_on_the_host():
    page = (Path(__file__).parents[1] / "docs" / "devices.md").read_text()
    for reason, names in REASONS.items():
        assert f"| {reason} | {', '.join(names.split())} |" in page


@pytest.mark.parametrize("case", [*cases()][::41], ids=lambda case: case.name)
def test_a_slice_of_the_suite_passes_on_the_cpu(case):
    assert run_case(case, "CPU").detail == ""


def test_a_wrong_value_fails_and_is_shown():
    outcome = run_case(case_of(lambda x: x * 0 + (1 if is_reference() else 1.0001)), "CPU")
    assert outcome.verdict == "failed"
    assert outcome.detail == "float32 result 0: at [0] expected 1.0, got 1.0001 (5 of 5 differ)"


def test_a_wrong_gradient_fails():
    def function(x):
        return x + x if is_reference() else x + tf.stop_gradient(x)

    assert run_case(case_of(function), "CPU").detail.startswith("float32 gradient 0: at [0]")


def test_an_exception_fails_and_names_the_side():
    outcome = run_case(case_of(lambda x: x if is_reference() else 1 / 0), "CPU")
    assert outcome.verdict == "failed"
    assert outcome.detail.startswith("CPU raised ZeroDivisionError")


@pytest.mark.parametrize(
    ("found", "expected", "precision", "is_same"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], "exact", True),
        ([1.0000001], [1], "exact", False),
        ([1.0000001], [1], "relative", True),
        ([np.nan], [1], "scaled", False),
        ([1e38], [np.inf], "scaled", False),
        ([-np.inf], [np.inf], "scaled", False),
        ([1e-7, 1, 1], [0, 1, 1], "scaled", True),
        ([1e-7, 1, 1], [0, 1, 1], "relative", False),
        ([1e30, 1, 1, 1, 2], [1e30, 1, 1, 1, 1], "scaled", False),
        ([1, 1], [1], "scaled", False),
    ],
)
def test_what_counts_as_the_same(found, expected, precision, is_same):
    difference = first_difference(np.float32(found), np.float32(expected), precision)
    assert (difference is None) == is_same


@pytest.mark.parametrize(("function", "status"), [(tf.exp, 1), (lambda x: tf.where(x > 0), 0)])
def test_falling_back_is_excused_only_for_host_ops(function, status, monkeypatch, capsys):
    counts = iter([0, 1])
    monkeypatch.setattr(trial.tf, "statistics", lambda: {"fallbacks": next(counts)})
    monkeypatch.setattr(suite, "cases", lambda patterns: [case_of(function)])
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(["conformance", "cpu"]) or 0)
    output = capsys.readouterr().out
    assert stop.value.code == status
    assert "trial 0 0 1" in " ".join(output.split())
    assert ("FELL BACK trial/made_up" in output) == bool(status)


def test_the_command_runs_a_shard_in_workers():
    arguments = ["conformance", "CPU:0", "--only", "/Neg/", "--shard", "1/2", "--jobs", "2"]
    command = [sys.executable, "-m", "thalweg", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert finished.stdout.splitlines()[-1].split() == ["total", "3", "0", "0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["TPU"], "there is no device 'TPU'. Choose from: CPU:0"),
        (["CPU:7"], "there is no device 'CPU:7'"),
        (["CPU", "--only", "no such case"], "no case matches"),
        (["CPU", "--shard", "0/2"], "expected I/N"),
        (["CPU", "--jobs", "0"], "expected a positive number"),
    ],
)
def test_bad_arguments_are_explained(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["conformance", *arguments])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_a_device_has_several_spellings():
    assert {*map(full_device_name, ["cpu", "CPU:0", "/cpu:0", "/device:CPU:0"])} == {
        "/device:CPU:0"
    }


@pytest.mark.parametrize("wrong", [[0, 1, 1], [0, 1, 3], [0, 1, -1]])
def test_a_compiled_inversion_refuses_what_is_no_permutation(wrong):
    invert = tf.function(tf.math.invert_permutation, jit_compile=True)
    assert invert(tf.constant([1, 2, 0])).numpy().tolist() == [2, 0, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a permutation"):
        invert(tf.constant(wrong))
