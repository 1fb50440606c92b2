"""Functions of square matrices."""

from __future__ import annotations

import math
from typing import Any

from thalweg._api.exports import export
from thalweg._api.matrices.solving import identity_like
from thalweg._core.convert import convert
from thalweg._core.dtypes import float32, float64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast, widen
from thalweg._ops.matrices.common import times
from thalweg._tracing.control_flow import while_loop

# From Higham (2005): a Padé approximant's degree, and the norm up to which it is exact.
_PADE = {float32: (7, 3.92), float64: (13, 5.37)}


def _pade(x: Tensor, degree: int) -> Tensor:
    square, power = times(x, x), identity_like(x)
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    even, odd = weights[0] * power, weights[1] * power
    for k in range(2, degree, 2):
        power = square if k == 2 else times(power, square)
        even, odd = even + weights[k] * power, odd + weights[k + 1] * power
    odd = times(x, odd)
    return raw.MatrixSolve(even - odd, even + odd)


@export("linalg.expm")
def expm(input: Any, name: Any = None) -> Tensor:
    """Halves each matrix until it is small, and squares its exponential as many times."""
    given = convert(input)
    x = widen(given)
    degree, reach = _PADE.get(x.dtype.real_dtype, _PADE[float64])
    norm = raw.Max(raw.Sum(abs(raw.StopGradient(x)), -2, keep_dims=True), -1, keep_dims=True)
    halvings = raw.Ceil(raw.Log(norm / reach) / math.log(2))
    is_finite = raw.IsFinite(norm)
    halvings = raw.SelectV2(is_finite & (halvings > 0), halvings, 0)
    most = raw.Max(raw.Reshape(halvings, [-1]), 0)
    start = _pade(raw.SelectV2(is_finite, x, 0) * cast(2**-halvings, x.dtype), degree)

    def square(done: Tensor, y: Tensor) -> list[Tensor]:
        # Finished matrices sit out, as squaring them could overflow and spoil their gradient.
        active = raw.SelectV2(done < halvings, y, 0)
        squared = raw.SelectV2(done < halvings, times(active, active), y)
        return [done + 1, raw.EnsureShape(squared, shape=start.shape)]

    result = while_loop(lambda done, y: done < most, square, [raw.ZerosLike(most), start])[1]
    return cast(raw.SelectV2(is_finite, result, math.nan), given.dtype)


@export("linalg.sqrtm", "matrix_square_root")
def sqrtm(input: Any, name: Any = None) -> Tensor:
    return raw.MatrixSquareRoot(input)


@export("linalg.logm")
def logm(input: Any, name: Any = None) -> Tensor:
    return raw.MatrixLogarithm(input)
