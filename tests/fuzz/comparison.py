"""Decides whether two runs of a program differ by more than rounding can explain.

Most results agree within the conformance suite's tolerances. For the others, the program is run
again with noise the size of a rounding error in each op that rounds. An element is excused only as
far as that noise moves it, which allows for cancellation, near ties and ill-conditioning.
"""

import re

import numpy as np

from fuzz import running
from thalweg._conformance.tolerances import TOLERANCES, matches
from thalweg._core.context import entered
from thalweg._core.errors import OpError
from thalweg._core.inference import results
from thalweg._core.tensor import EagerTensor
from thalweg._runtime.eager import EagerContext, _distinct
from thalweg._runtime.executor import executor_of

_NOISY_RUNS = 40
# An element may be this many times further off than the noise has been seen to take it.
_MARGIN = 4
# These do not round numbers that have few bits, so ties among those must be broken alike.
_ARITHMETIC = {"AddV2", "Sub", "Mul", "Sum", "Prod", "_Contract", "_Scan", "_Scatter", "Cast"}
_NEVER_ROUNDED = {"Neg", "Abs", "Sign", "Floor", "Ceil", "Rint", "Maximum", "Minimum", "SelectV2"}
_NEVER_ROUNDED |= {"Complex", "Real", "Imag", "Identity", "StopGradient"}


def _is_inexact(value):
    return isinstance(value, EagerTensor) and value.dtype in TOLERANCES


def _has_few_bits(tensor):
    eighths = tensor._value.astype(complex) * 8
    limit = 2 / TOLERANCES[tensor.dtype]
    return bool(np.all((eighths == np.round(eighths)) & (np.abs(eighths) <= limit)))


def _rounds(op, inputs):
    if op.name in _ARITHMETIC:
        return not all(_has_few_bits(x) for x in inputs if _is_inexact(x))
    return op.elementwise and op.name not in _NEVER_ROUNDED


def _cancelled(noisy, plain):
    """What is smaller than its own error may come out as exactly zero elsewhere."""
    if not _is_inexact(noisy):
        return noisy
    is_lost = np.abs(plain._value) < np.abs(noisy._value - plain._value)
    return EagerTensor(np.where(is_lost, np.zeros_like(noisy._value), noisy._value), noisy.dtype)


class _Noisy(EagerContext):
    allows_shortcuts = False

    def __init__(self, run):
        super().__init__(may_compile=False)
        self._random = np.random.default_rng(run)
        self._flushes = run % 2

    def execute(self, op, inputs, attrs):
        if op.kind == "composite" and op.is_pure:
            op.check_types(inputs)
            # Another library has other formulas for these, which are as good as their arguments.
            if "._ops.special." in op.function.__module__:
                inputs = [self._shaken(x, is_whole=False) for x in inputs]
            outputs = op.function(*op.group(op.resolve(inputs)), **attrs)
            return [_distinct(x) for x in results(op, outputs)]
        # A factorisation or a transform errs in proportion to the largest element.
        is_whole = op.kind == "host" and bool(re.search("matrices|fourier", op.function.__module__))
        if not is_whole and not _rounds(op, inputs):
            return super().execute(op, inputs, attrs)
        outputs = super().execute(op, inputs, attrs)
        if op.elementwise:
            return [self._shaken(x, is_whole) for x in outputs]
        # The error of a sum is as if each term were a little off.
        moved = super().execute(op, [self._shaken(x, is_whole) for x in inputs], attrs)
        noisy = [self._shaken(x, is_whole) for x in moved]
        return list(map(_cancelled, noisy, outputs)) if self._flushes else noisy

    def call(self, graph, inputs):
        return executor_of(graph).run_op_by_op(inputs, self)

    def _shaken(self, tensor, is_whole):
        if not _is_inexact(tensor):
            return tensor
        array = tensor._value.astype(complex if tensor.dtype.is_complex else float)
        size = np.where(np.isfinite(array), np.abs(array), 0)
        noise, imaginary = self._random.uniform(-0.5, 0.5, (2, *array.shape))
        noise = noise + 1j * imaginary if tensor.dtype.is_complex else noise
        array = array + noise * TOLERANCES[tensor.dtype] * (
            size.max(initial=0) if is_whole else size
        )
        if self._flushes:
            # Compiled code takes subnormal numbers for zero.
            computed = np.float64 if tensor.dtype.real_dtype.name == "float64" else np.float32
            array = np.where(np.abs(array) < np.finfo(computed).tiny, 0 * array, array)
        return EagerTensor(np.asarray(array).astype(tensor._value.dtype), tensor.dtype)


def _distance(first, second):
    """Infinite where only one is a number."""
    distance = np.abs(first.astype(complex) - second.astype(complex))
    is_same = (first == second) | (np.isnan(first) & np.isnan(second))
    # Whole numbers may be too long for a float to tell apart.
    distance = np.maximum(distance, first.dtype.kind in "biu")
    return np.where(is_same, 0, np.where(np.isnan(distance), np.inf, distance))


def _excused(found, expected, noisy):
    if noisy.shape != expected.shape:
        return True
    if found.shape != expected.shape:
        return False
    moved = _distance(noisy, expected)
    if expected.dtype.kind in "biu":
        return moved > 0
    return _distance(found, expected) <= _MARGIN * moved


def difference(program, found, expected):
    """The first difference that rounding does not explain, in words, or None."""
    with np.errstate(all="ignore"):
        wrong = {}
        for call, pairs in enumerate(zip(found, expected, strict=True)):
            for at, (ours, theirs) in enumerate(zip(*pairs, strict=True)):
                if ours.dtype != theirs.dtype:
                    return _described(program, call, at, ours, theirs, None)
                is_alike = ours.shape == theirs.shape
                wrong[call, at] = ~matches(ours, theirs, "scaled", 1) if is_alike else np.True_
        for run in range(_NOISY_RUNS):
            wrong = {place: flags for place, flags in wrong.items() if flags.any()}
            if not wrong:
                return None
            try:
                with entered(_Noisy(run)):
                    noisy = running.run_eagerly(program.text)
            except OpError:
                continue
            for call, at in wrong:
                three = found[call][at], expected[call][at], noisy[call][at]
                wrong[call, at] &= np.logical_not(_excused(*three))
    for (call, at), flags in wrong.items():
        if flags.any():
            return _described(program, call, at, found[call][at], expected[call][at], flags)
    return None


def _described(program, call, at, found, expected, flags):
    where = f"{program.result_names[at]} in call {call + 1}"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        kinds = [f"{x.dtype}{list(x.shape)}" for x in (found, expected)]
        return f"{where} is {kinds[0]}, but eagerly {kinds[1]}"
    index = tuple(np.argwhere(flags)[0].tolist())
    count = f"{np.sum(flags)} of {expected.size} differ"
    return (
        f"{where} has {found[index]!s} at {list(index)}, but eagerly {expected[index]!s} ({count})"
    )
