"""Makes a failing program smaller, and finds what is at fault."""

import re
from dataclasses import replace
from functools import partial

from fuzz import running
from fuzz.generation import REFUSALS
from fuzz.routes import ROUTES, compared, run_traced
from fuzz.slopes import Inapplicable
from thalweg._core.settings import PASSES

_DEVICES = {"reference": "reference", "compiled": "cpu", "opencl": "OPENCL"}


def _without(items, item):
    return tuple(each for each in items if each != item)


def _resized(program, old, new):
    def resized(value):
        return replace(value, shape=tuple(new if size == old else size for size in value.shape))

    steps = [replace(step, results=tuple(map(resized, step.results))) for step in program.steps]
    inputs, outputs = (tuple(map(resized, each)) for each in (program.inputs, program.outputs))
    return replace(program, inputs=inputs, steps=tuple(steps), outputs=outputs)


def _simpler(program):
    for at, step in enumerate(program.steps[:-1], 1):
        yield replace(program, steps=program.steps[:at], outputs=step.results)
    for step in program.steps:
        outputs = tuple(value for value in program.outputs if value not in step.results)
        inputs, steps = program.inputs + step.results, _without(program.steps, step)
        if outputs:
            yield replace(program, inputs=inputs, steps=steps, outputs=outputs)
    if program.order:
        yield replace(program, order=program.order - 1)
    for value in program.outputs if len(program.outputs) > 1 else ():
        yield replace(program, outputs=_without(program.outputs, value))
    if program.varying is not None:
        yield replace(program, varying=None)
    if len(program.sizes) > 1:
        yield replace(program, sizes=program.sizes[:-1])
    for old in {size for value in program.inputs for size in value.shape} - {program.varying}:
        yield from (_resized(program, old, new) for new in (2, 3, old // 2) if 1 < new < old)


def verdict(route, program):
    """A program that does not run eagerly shows nothing."""
    try:
        return route(program, running.run_eagerly(program.text))
    except (Inapplicable, *REFUSALS):
        return None


def shrink(route, program):
    while True:
        candidates = (each.pruned() for each in _simpler(program))
        smaller = next((each for each in candidates if verdict(route, each)), None)
        if smaller is None:
            return program
        program = smaller


def _fails(program, **options):
    return verdict(compared(partial(run_traced, **options)), program) is not None


def _guilty_pass(program, device):
    """The last pass without which all is well. Some earlier ones take later ones with them."""
    cures = (name for name in PASSES[:0:-1] if not _fails(program, device=device, disable=name))
    return next(cures, None)


def blame(name, route, program):
    """What is at fault, given that the route of this name fails on a shrunk program."""
    calls = re.findall(r"tf\.([\w.]+)\(", " ".join(x for s in program.steps for x in s.statements))
    ops = ", ".join(dict.fromkeys(calls)) or "an operator"
    if name in ("slopes", "tensorflow"):
        return f"the {'gradient' if program.order else 'definition'} of {ops}"
    if verdict(ROUTES["traced"], program):
        return "tracing"
    if name != "saved" and _fails(program, device="reference"):
        guilty = _guilty_pass(program, "reference")
        return f"the pass `{guilty}`" if guilty else f"specialising or lowering {ops}"
    if name in _DEVICES:
        guilty = _guilty_pass(program, _DEVICES[name])
        cure = f", or what the pass `{guilty}` does for that device" if guilty else ""
        return f"a kernel of the device {_DEVICES[name]}{cure}"
    return f"the route `{name}`"


def report(name, route, program):
    program = shrink(route, program)
    lines = [f"{name}: {verdict(route, program)}", f"At fault: {blame(name, route, program)}"]
    return "\n".join([*lines, "", program.script])
