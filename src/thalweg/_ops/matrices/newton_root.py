"""The square root of a matrix by Newton's iteration, in Iannazzo's stable form (2003)."""

from __future__ import annotations

import cmath
import math

from thalweg._core.convert import convert
from thalweg._core.dtypes import complex128, float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.iteration import everywhere, until
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import square_dims, times
from thalweg._ops.matrices.elimination import lu_factors
from thalweg._ops.matrices.lines import divided, epsilon, identities, largest, scaled

_MAX_STEPS = 100
# The iteration finds the roots on the side of its start. This start sends a negative eigenvalue
# to the positive imaginary axis, and is not 1, which would take -1 straight to 0.
_COMPLEX_START = cmath.rect(1.1, 1e-7)


def newton_root(input: Tensor) -> Tensor:
    """NaN where the iteration does not settle, as for a real matrix with no real root."""
    batch, size = square_dims(input)
    # Newton's method loses more digits than a Schur form does, so it works in double precision.
    matrix = cast(input, complex128 if input.dtype.is_complex else float64)
    scale = largest(matrix)
    # Rounding can leave a zero eigenvalue slightly negative. The steps then stall at this size.
    slack = raw.Sqrt(convert(size, float64) * epsilon(input.dtype))

    def step(_: Tensor, root: Tensor, change: Tensor, is_done: Tensor) -> list[Tensor]:
        closer = root + change
        following = -0.5 * times(change, lu_factors(closer).solve(change))
        before, after = largest(change), largest(following)
        has_stalled = (before < slack) & ~(after < before)
        is_settled = has_stalled | ~(before > epsilon(float64))
        return [where(is_done, root, closer), following, is_done | is_settled]

    first = _COMPLEX_START if input.dtype.is_complex else 1
    root = identities(batch, size, size, matrix.dtype) * first
    start = root, (divided(matrix, scale) / first - root) / 2, raw.Fill((*batch, 1, 1), False)
    root, _, is_done = until(lambda *values: everywhere(values[-1]), step, *start, limit=_MAX_STEPS)
    return cast(where(is_done, scaled(root, raw.Sqrt(scale)), math.nan), input.dtype)
