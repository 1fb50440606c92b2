"""Banded systems as compiled loops, which take one row a trip and touch only its neighbours.

In `bands`, entry `[j, k]` is the weight in equation `k` of the unknown `k - j * direction`.
"""

from __future__ import annotations

import math

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, dims
from thalweg._ops.checks import in_range
from thalweg._ops.elementwise import conjugate
from thalweg._ops.iteration import repeat
from thalweg._ops.logic import where
from thalweg._ops.matrices.common import transposed
from thalweg._ops.matrices.lines import column, column_numbers, row, row_numbers, with_row


def adjoint_bands(bands: Tensor, direction: int) -> Tensor:
    """Those of the adjoint matrix, whose direction is the opposite."""
    *batch, count, size = dims(bands)
    sources = (column_numbers(bands) + row_numbers(bands) * direction) % size
    flat = raw.Reshape(conjugate(bands), (*batch, count * size))
    return raw.GatherV2(flat, row_numbers(bands) * size + sources, -1)


def band_substituted(bands: Tensor, rhs: Tensor, direction: int) -> Tensor:
    """Solves from the first row down, or from the last up. `rhs` has the result's shape."""
    distances, size = row_numbers(bands), dims(bands)[-1]

    def step(trip: Tensor, x: Tensor) -> list[Tensor]:
        at = trip if direction == 1 else -trip + (size - 1)
        weights, places = column(bands, at), at - distances * direction
        is_known = (distances > 0) & in_range(places, size)
        neighbours = raw.GatherV2(x, where(is_known, places, at)[:, 0], -2)
        known = raw.Sum(where(is_known, weights * neighbours, 0), -2, keep_dims=True)
        return [with_row(x, at, (row(x, at) - known) / weights[..., :1, :])]

    return repeat(size, step, rhs)[0]


def _shifted(equation: Tensor) -> Tensor:
    """Drops the first of three coefficients, which has been eliminated."""
    parts = [equation[..., 1:3], raw.ZerosLike(equation[..., :1]), equation[..., 3:]]
    return raw.ConcatV2(parts, -1)


def tridiagonal_solution(diagonals: Tensor, rhs: Tensor, *, pivoting: bool) -> Tensor:
    """For at least one equation, each of which is three coefficients and its right-hand side."""
    size = dims(rhs)[-2]
    coefficients = transposed(raw.ReverseV2(diagonals, [-2]))
    equations = raw.ConcatV2([coefficients, rhs], -1)

    def step(at: Tensor, finished: Tensor, current: Tensor) -> list[Tensor]:
        below = row(equations, at + 1)
        if pivoting:
            swaps = abs(below[..., :1]) > abs(current[..., :1])
            current, below = where(swaps, below, current), where(swaps, current, below)
        rest = below - below[..., :1] / current[..., :1] * current
        return [with_row(finished, at, current), _shifted(rest)]

    finished, last = repeat(size - 1, step, equations, _shifted(equations[..., :1, :]))
    finished = where(row_numbers(finished) < size - 1, finished, last)
    solution = band_substituted(transposed(finished[..., :3]), finished[..., 3:], -1)
    is_singular = raw.Any(raw.Equal(finished[..., :1], 0), -2, keep_dims=True)
    return where(is_singular, math.nan, solution)
