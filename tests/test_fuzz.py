"""A slice of the differential tester, and proof that it finds and blames planted faults."""

import contextlib
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fuzz import running
from fuzz.comparison import difference
from fuzz.generation import generate
from fuzz.program import Program, Step, Value
from fuzz.routes import ROUTES, compared, run_traced
from fuzz.shrinking import report, verdict
from fuzz.slopes import Inapplicable
from gpu_helpers import opencl_device, plug_in
from helpers import counting, run_python

from thalweg import _devices
from thalweg._compiler import pipeline, rules
from thalweg._core.cache import BoundedCache
from thalweg._core.registry import raw
from thalweg._devices.cpu import arithmetic

SLICE = {"traced": 100, "slopes": 100, "compiled": 20, "reference": 10, "saved": 10}
SLICE |= {"passes-off": 5, "lazy": 5}


@pytest.mark.parametrize("name", SLICE)
def test_a_route_agrees_with_eager_execution(name):
    judged = 0
    with counting() as counts:
        for seed in range(SLICE[name]):
            program, expected = generate(seed)
            with contextlib.suppress(Inapplicable):
                assert not ROUTES[name](program, expected), report(name, ROUTES[name], program)
                judged += 1
    assert judged >= SLICE[name] / 10
    assert bool(counts["kernels_run"]) == (name not in ("traced", "slopes", "saved"))


def test_opencl_agrees_with_eager_execution(monkeypatch):
    route = compared(partial(run_traced, device=plug_in(opencl_device(), monkeypatch)))
    with counting() as counts:
        assert not route(*generate(1))
    assert counts["kernels_run"] and counts["uploads"]


def first_report(name):
    programs = (generate(seed)[0] for seed in range(100))
    failing = next(program for program in programs if verdict(ROUTES[name], program))
    return report(name, ROUTES[name], failing)


def steps_in(text):
    return re.findall(r"^ +x\d+.* = .*", text, re.MULTILINE)


def test_it_blames_a_wrong_rule_of_the_simplifier(monkeypatch):
    def forget_the_sign(producers, op, x, y):
        return raw.AddV2(x, y)

    monkeypatch.setitem(rules.RULES, raw.Sub, [forget_the_sign])
    text = first_report("compiled")
    assert "At fault: the pass `simplify`" in text
    assert len(steps_in(text)) == 1


def test_it_blames_memory_that_is_reused_too_soon(monkeypatch):
    def too_short(liveness, right=pipeline.live_ranges):
        return {buffer: (first, first) for buffer, (first, _) in right(liveness).items()}

    monkeypatch.setattr(pipeline, "live_ranges", too_short)
    assert "At fault: the pass `plan_memory`" in first_report("reference")


def test_it_blames_a_kernel_that_is_off_by_a_ten_thousandth(monkeypatch):
    monkeypatch.setattr(_devices.load("cpu"), "_kernels", BoundedCache(1000))
    monkeypatch.setitem(
        arithmetic._ANY_TYPE, "Mul", lambda x, y: x * y * (1.0001 if x.is_float else 1)
    )
    text = first_report("compiled")
    assert "At fault: a kernel of the device cpu" in text
    assert len(steps_in(text)) == 1


def test_it_blames_a_gradient_that_is_off_by_a_thousandth(monkeypatch):
    def too_steep(call, g, right=raw.Sum.gradient_rule):
        return right(call, g * 1.001)

    monkeypatch.setattr(raw.Sum, "gradient_rule", too_steep)
    text = first_report("slopes")
    assert "At fault: the gradient of" in text
    assert len(steps_in(text)) == 1


def one_step(expression, style):
    x, y = Value("x0", (99,), "float32"), Value("x1", (99,), "float32")
    program = Program(0, style, (x,), (Step((expression,), (y,)),), (y,))
    return program, running.run_eagerly(program.text)


@pytest.mark.parametrize(
    ("ours", "theirs", "style", "is_excused"),
    [
        ("(x0 + 1000) - 1000", "x0", "smooth", True),
        ("(x0 + 1000) - 1000", "x0 + 0.1", "smooth", False),
        ("tf.floor(x0 / 0.1 * 0.1)", "x0 - tf.abs(tf.sign(x0))", "ties", True),
        ("tf.cast(x0 + 1 > 0, tf.float32)", "tf.cast(x0 + 1 >= 0, tf.float32)", "ties", False),
        ("tf.tanh(x0)", "tf.tanh(x0) * 1.00003", "smooth", False),
        ("tf.sqrt(x0)", "tf.sqrt(tf.nn.relu(x0))", "smooth", False),
    ],
)
def test_only_rounding_is_excused(ours, theirs, style, is_excused):
    program, expected = one_step(ours, style)
    _, found = one_step(theirs, style)
    assert not np.array_equal(found, expected)
    assert (difference(program, found, expected) is None) == is_excused


def test_the_command_runs_and_a_program_can_be_pasted():
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from fuzz.__main__ import generate, main

        exec(generate(3)[0].script, {{}})
        sys.argv[1:] = "--count", "4", "--only", "traced=2"
        sys.exit(main())
    """
    output = run_python(code).stdout
    assert "tf.Tensor" in output and "traced      every   2:      2 agreed" in output
