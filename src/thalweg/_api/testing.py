"""`tf.test.TestCase` and `tf.test.compute_gradient`."""

from __future__ import annotations

import contextlib
import random
import re
import tempfile
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from thalweg._api.exports import EXPORTS, export
from thalweg._core import dtypes, nest
from thalweg._core.convert import convert
from thalweg._core.errors import InvalidArgumentError, OpError
from thalweg._core.tensor import Array, Tensor, TensorLike
from thalweg._tracing.specs import components
from thalweg._transforms.gradient_tape import GradientTape

_SEED = 87654321


def _array(value: Any) -> Array:
    """Text compares as bytes, and bfloat16 as a type that NumPy can subtract."""
    array = np.asarray(nest.map_structure(lambda x: x.numpy() if hasattr(x, "numpy") else x, value))
    if array.dtype.kind in "US" or any(isinstance(item, str) for item in array.flat[:1]):
        return np.asarray(convert(array))
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _is_ragged(value: Any) -> bool:
    return hasattr(value, "flat_values")


def _array_pairs(a: Any, b: Any, path: str = "") -> Iterator[tuple[Array, Array, str]]:
    """The arrays that correspond in two structures, and where they are."""
    if _is_ragged(a) or _is_ragged(b):
        a, b = (x if _is_ragged(x) else EXPORTS["ragged.constant"](x) for x in (a, b))
        a, b = (dict(enumerate(components(x))) for x in (a, b))
    if not isinstance(a, Mapping) and not isinstance(b, Mapping):
        with contextlib.suppress(ValueError):
            first, second = _array(a), _array(b)
            if not any(nest.is_nested(item) for item in (*first.flat[:1], *second.flat[:1])):
                yield first, second, path
                return
        a, b = dict(enumerate(a)), dict(enumerate(b))
    if not isinstance(a, Mapping) or not isinstance(b, Mapping) or a.keys() != b.keys():
        raise AssertionError(f"The structures differ{path and ' at ' + path}: {a!r} and {b!r}.")
    for key in a:
        yield from _array_pairs(a[key], b[key], f"{path}[{key!r}]")


@export("test.TestCase")
class TestCase(unittest.TestCase):
    """A `unittest.TestCase` that seeds all random numbers, and compares tensors."""

    def setUp(self) -> None:
        super().setUp()
        random.seed(_SEED)
        np.random.seed(_SEED)
        EXPORTS["random.set_seed"](_SEED)

    def get_temp_dir(self) -> str:
        """A folder that lasts as long as this test."""
        if "_temp_dir" not in vars(self):
            self._temp_dir: str = self.enterContext(tempfile.TemporaryDirectory())
        return self._temp_dir

    def evaluate(self, tensors: Any) -> Any:
        def value_of(leaf: Any) -> Any:
            leaf = leaf() if callable(leaf) else leaf
            return leaf.numpy() if hasattr(leaf, "numpy") and not _is_ragged(leaf) else leaf

        return nest.map_structure(value_of, tensors)

    def _compare(self, a: Any, b: Any, msg: Any, check: Callable[..., None], **limits: Any) -> None:
        for first, second, path in _array_pairs(a, b):
            note = f"{path} {msg or ''}".strip()
            self.assertEqual(first.shape, second.shape, f"The shapes differ. {note}")
            check(first, second, err_msg=note, **limits)

    def assertAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        self._compare(a, b, msg, np.testing.assert_array_equal)

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        self._compare(a, b, msg, np.testing.assert_allclose, rtol=rtol, atol=atol)

    def assertAllCloseAccordingToType(
        self,
        a: Any,
        b: Any,
        rtol: float = 1e-6,
        atol: float = 1e-6,
        float_rtol: float = 1e-6,
        float_atol: float = 1e-6,
        half_rtol: float = 1e-3,
        half_atol: float = 1e-3,
        bfloat16_rtol: float = 1e-2,
        bfloat16_atol: float = 1e-2,
        msg: Any = None,
    ) -> None:
        by_type = {
            "float32": (float_rtol, float_atol),
            "complex64": (float_rtol, float_atol),
            "float16": (half_rtol, half_atol),
            "bfloat16": (bfloat16_rtol, bfloat16_atol),
        }
        limits = [(rtol, atol), *(by_type.get(np.asarray(x).dtype.name, (0, 0)) for x in (a, b))]
        rtol, atol = np.max(limits, 0)
        self.assertAllClose(a, b, rtol, atol, msg)

    def assertNotAllEqual(self, a: Any, b: Any, msg: Any = None) -> None:
        with self.assertRaises(AssertionError, msg=msg or "The values are equal."):
            self.assertAllEqual(a, b)

    def assertNotAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: Any = None
    ) -> None:
        with self.assertRaises(AssertionError, msg=msg or "The values are close."):
            self.assertAllClose(a, b, rtol, atol)

    def assertNear(self, f1: Any, f2: Any, err: float, msg: Any = None) -> None:
        is_near = f1 == f2 or abs(f1 - f2) <= err
        self.assertTrue(is_near, f"{f1} is not within {err} of {f2}. {msg or ''}")

    def assertArrayNear(self, farray1: Any, farray2: Any, err: float, msg: Any = None) -> None:
        self.assertEqual(len(farray1), len(farray2), msg)
        for first, second in zip(farray1, farray2, strict=True):
            self.assertNear(float(first), float(second), err, msg)

    def assertNDArrayNear(self, ndarray1: Any, ndarray2: Any, err: float, msg: Any = None) -> None:
        self.assertLess(np.linalg.norm(_array(ndarray1) - _array(ndarray2)), err, msg)

    def assertAllGreater(self, a: Any, comparison_target: Any) -> None:
        self.assertGreater(_array(a).min(), _array(comparison_target))

    def assertAllGreaterEqual(self, a: Any, comparison_target: Any) -> None:
        self.assertGreaterEqual(_array(a).min(), _array(comparison_target))

    def assertAllLess(self, a: Any, comparison_target: Any) -> None:
        self.assertLess(_array(a).max(), _array(comparison_target))

    def assertAllLessEqual(self, a: Any, comparison_target: Any) -> None:
        self.assertLessEqual(_array(a).max(), _array(comparison_target))

    def assertAllInRange(
        self,
        target: Any,
        lower_bound: Any,
        upper_bound: Any,
        open_lower_bound: bool = False,
        open_upper_bound: bool = False,
    ) -> None:
        values = _array(target)
        above = values > lower_bound if open_lower_bound else values >= lower_bound
        below = values < upper_bound if open_upper_bound else values <= upper_bound
        outside = values[~(above & below)]
        self.assertFalse(outside.size, f"Not between {lower_bound} and {upper_bound}: {outside}")

    def assertAllInSet(self, target: Any, expected_set: Any) -> None:
        others = np.setdiff1d(_array(target), _array(list(expected_set)))
        self.assertFalse(others.size, f"Not in {expected_set}: {others}")

    def assertDTypeEqual(self, target: Any, expected_dtype: Any) -> None:
        self.assertEqual(dtypes.as_dtype(np.asarray(target).dtype), expected_dtype)

    def assertShapeEqual(self, input_a: Any, input_b: Any, msg: Any = None) -> None:
        self.assertEqual(tuple(input_a.shape), tuple(input_b.shape), msg)

    def assertStartsWith(self, actual: str, expected_start: str, msg: Any = None) -> None:
        self.assertEqual(actual[: len(expected_start)], expected_start, msg)

    def assertLen(self, container: Any, expected_len: int, msg: Any = None) -> None:
        self.assertEqual(len(container), expected_len, msg)

    def assertEmpty(self, container: Any, msg: Any = None) -> None:
        self.assertLen(container, 0, msg)

    def assertNotEmpty(self, container: Any, msg: Any = None) -> None:
        self.assertGreater(len(container), 0, msg)

    @contextlib.contextmanager
    def assertRaisesWithPredicateMatch(
        self, exception_type: Any, expected_err_re_or_predicate: Any
    ) -> Iterator[None]:
        with self.assertRaises(exception_type) as caught:
            yield
        wanted, error = expected_err_re_or_predicate, caught.exception
        matches = wanted(error) if callable(wanted) else re.search(wanted, str(error))
        self.assertTrue(matches, f"{error!r} does not match {wanted!r}.")

    def assertRaisesOpError(self, expected_err_re_or_predicate: Any) -> Any:
        return self.assertRaisesWithPredicateMatch(OpError, expected_err_re_or_predicate)

    def assertRaisesIncompatibleShapesError(
        self, exception_type: Any = InvalidArgumentError
    ) -> Any:
        return self.assertRaisesWithPredicateMatch(exception_type, "Incompatible shapes")

    assertItemsEqual = unittest.TestCase.assertCountEqual
    assertRaisesRegexp = unittest.TestCase.assertRaisesRegex


@export("test.main")
def main(argv: list[str] | None = None) -> None:
    unittest.main(argv=argv)


def _as_reals(value: Any) -> Array:
    """A flat copy, in which a complex number is its two parts."""
    array = np.array(value).reshape(-1)
    return array.view(array.real.dtype)


def _from_reals(reals: Array, like: Tensor) -> Tensor:
    return convert(reals.view(like.dtype._numpy).reshape(like.shape))


@export("test.compute_gradient")
def compute_gradient(
    f: Callable[..., Any], x: Any, delta: float | None = None
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """The Jacobian for each argument by the gradient rules, and then by central differences.

    A Jacobian has a row for each real number in the result, and a column for each in the argument.
    """
    if not isinstance(x, list | tuple):
        raise ValueError(f"`x` must be a list or tuple of the arguments of `f`, but is {x!r}.")
    step, arguments = delta or 2.0**-10, list(map(convert, x))
    if any(argument.dtype not in dtypes.INEXACT for argument in arguments):
        raise ValueError("Every argument in `x` must be floating or complex.")
    with GradientTape(persistent=True) as tape:
        tape.watch(arguments)
        result = f(*arguments)
        y = convert(result) if isinstance(result, TensorLike) else result

    def by_rules(argument: Tensor) -> Array:
        seeds = np.eye(len(_as_reals(y)), dtype=_as_reals(y).dtype)
        rows = [tape.gradient(y, argument, _from_reals(seed, y), "zero") for seed in seeds]
        own = _as_reals(argument)
        return np.array(list(map(_as_reals, rows)), own.dtype).reshape(len(seeds), len(own))

    def by_differences(at: int) -> Array:
        def moved(position: int, amount: float) -> Array:
            reals = own.copy()
            reals[position] += amount
            changed = [*arguments[:at], _from_reals(reals, arguments[at]), *arguments[at + 1 :]]
            return _as_reals(f(*changed)).astype(np.float64)

        own = _as_reals(arguments[at])
        columns = [(moved(n, step) - moved(n, -step)) / (2 * step) for n in range(len(own))]
        return np.array(columns).astype(own.dtype).reshape(len(own), len(_as_reals(y))).T

    return tuple(map(by_rules, arguments)), tuple(map(by_differences, range(len(arguments))))
