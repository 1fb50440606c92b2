"""Checks a gradient against finite differences, since all of Thalweg's routes share its rules."""

import re
from dataclasses import replace

import numpy as np

from fuzz import running
from fuzz.generation import REFUSALS

_STEPS = (1e-5, 1e-6)
_TOLERANCE = 1e-5
# With these the gradient is not meant to be the slope.
_CONVENTIONS = re.compile(r"stop_gradient|moments|fake_quant|\.assign|\.scatter_|Resource|float16")


class Inapplicable(Exception):
    """A route cannot judge this program."""


def _loss(program, results):
    """What the last gradient is of. For a second gradient, that is the size of the first."""
    named = zip(program.outputs, results, strict=False)
    if program.order == 2:
        named = zip(program.sources, results[len(program.outputs) :], strict=False)
    return sum(np.sum(np.abs(y) ** 2) / 2 for value, y in named if value.is_inexact)


def slope_difference(program):
    """Compares in float64, along one direction, unless the program has a kink there."""
    if not program.order or program.style != "smooth":
        raise Inapplicable
    program = replace(program, sizes=program.sizes[:1])
    text = program.text.replace("float32", "float64").replace("complex64", "complex128")
    if _CONVENTIONS.search(text):
        raise Inapplicable
    directions = {}

    def results_at(step):
        def moved(seed, shape, dtype, style):
            drawn = running.draw(seed, shape, dtype, style)
            if not (dtype.is_floating or dtype.is_complex):
                return drawn
            directions[seed] = running.draw(seed + 5, shape, dtype, style)
            return drawn + step * directions[seed]

        try:
            return running.run_eagerly(text, moved)[0]
        except REFUSALS:
            raise Inapplicable from None

    results = results_at(0.0)
    # Some ops, such as a resize, give float32 whatever they take.
    if any(x.dtype in (np.float32, np.complex64) for x in results):
        raise Inapplicable
    start = len(program.outputs) + (program.order - 1) * len(program.sources)
    gradients = zip(program.sources, results[start:], strict=False)
    terms = [(g.conj() * directions[program.seed_of(x)].numpy()).real for x, g in gradients]
    claimed, size = sum(map(np.sum, terms)), sum(np.sum(np.abs(each)) for each in terms)
    middle = _loss(program, results)
    sides = [(_loss(program, results_at(h)) - middle) / h for s in _STEPS for h in (s, -s)]
    coarse, fine = np.mean(sides[:2]), np.mean(sides[2:])
    allowed = _TOLERANCE * (size + abs(fine)) + 1e-8 * (middle + 1)
    # The sides of a smooth function draw together as the step shrinks, and those of a kink do not.
    is_smooth = abs(sides[2] - sides[3]) <= abs(sides[0] - sides[1]) / 5 + allowed
    if not (is_smooth and abs(coarse - fine) <= allowed / 4):
        raise Inapplicable
    if abs(claimed - fine) <= allowed:
        return None
    return f"the gradient gives a slope of {claimed:.9g}, but finite differences give {fine:.9g}"
