"""How far a device's result may be from the reference's."""

from __future__ import annotations

import numpy as np

from thalweg._conformance.case import Precision
from thalweg._core import dtypes
from thalweg._core.tensor import Array

# For halves this is two units in the last place, since both sides compute in float32 and round
# after each primitive. The others allow for another order of summing, and for library functions,
# which OpenCL lets be 16 units out. TensorFloat-32 is a hundred times too coarse to pass.
TOLERANCES = {
    dtypes.float16: 2.0**-9,
    dtypes.bfloat16: 2.0**-6,
    dtypes.float32: 2.0**-18,
    dtypes.complex64: 2.0**-18,
    dtypes.float64: 2.0**-45,
    dtypes.complex128: 2.0**-45,
}


def _typical_size(array: Array) -> float:
    """A quantile, since a mean would let a few huge elements excuse all the others."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)])
    return float(np.quantile(sizes, 0.75, method="lower")) if sizes.size else 0.0


def matches(found: Array, expected: Array, precision: Precision, slack: float) -> Array:
    dtype = dtypes.as_dtype(expected.dtype)
    if dtype not in TOLERANCES:
        return found == expected
    wide = np.complex128 if dtype.is_complex else np.float64
    found, expected = found.astype(wide), expected.astype(wide)
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if precision == "exact":
        return is_same
    size = np.abs(expected) + (_typical_size(expected) if precision == "scaled" else 0)
    # A device may flush subnormal numbers to zero.
    smallest = np.finfo(np.float32 if dtype is dtypes.bfloat16 else dtype._numpy).smallest_normal
    allowed = slack * TOLERANCES[dtype] * size + float(smallest)
    return is_same | (np.isfinite(expected) & (np.abs(found - expected) <= allowed))


def first_difference(
    found: Array, expected: Array, precision: Precision = "scaled", slack: float = 1
) -> str | None:
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"expected {expected.dtype}{[*expected.shape]}, got {found.dtype}{[*found.shape]}"
    with np.errstate(all="ignore"):
        wrong = np.argwhere(~matches(found, expected, precision, slack))
    if not len(wrong):
        return None
    at = tuple(wrong[0].tolist())
    return (
        f"at {[*at]} expected {expected[at]!s}, got {found[at]!s} "
        f"({len(wrong)} of {expected.size} differ)"
    )
