"""Matrix products, and distances between rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import widen
from thalweg._torch.lowering.elementwise import scaled
from thalweg._torch.lowering.reductions import norm
from thalweg._torch.lowering.shapes import as_tensor, fixed, is_exactly, size, untransposed
from thalweg._torch.lowering.table import lowers


def _factor(x: Tensor) -> tuple[Tensor, bool]:
    """A product reads a transposed matrix in place, and so does a vendor's library."""
    source, order = untransposed(x)
    is_flipped = order == (*range(rank(x) - 2), rank(x) - 1, rank(x) - 2)
    return (source, True) if is_flipped else (x, False)


@lowers("mm bmm")
def product(a: Tensor, b: Tensor) -> Tensor:
    (a, flips_a), (b, flips_b) = _factor(a), _factor(b)
    if rank(a) == 2:
        return raw.MatMul(a, b, transpose_a=flips_a, transpose_b=flips_b)
    return raw.BatchMatMulV2(a, b, adj_x=flips_a, adj_y=flips_b)


@lowers("mv dot")
def product_with_vector(a: Tensor, vector: Tensor) -> Tensor:
    return raw.Sum(widen(a) * widen(vector), -1)


@lowers("addmm baddbmm", fixed=(0, 1))
def added_product(bias: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    if not (is_exactly(alpha, 1) and (is_exactly(beta, 0) or is_exactly(beta, 1))):
        # A product of halves may fit them only once it is scaled, as attention's scores do.
        bias, a, b = map(widen, (bias, a, b))
    result = scaled(product(a, b), as_tensor(alpha, a.dtype))
    # A factor of 0 also drops the bias's NaN.
    return result if is_exactly(beta, 0) else result + scaled(bias, as_tensor(beta, a.dtype))


@lowers("_cdist_forward")
def distances(a: Tensor, b: Tensor, order: float, method: int | None) -> Tensor:
    return norm(raw.ExpandDims(a, -2) - raw.ExpandDims(b, -3), order, -1, False, a.dtype)


@lowers("_pdist_forward")
def distances_of_pairs(x: Tensor, order: float) -> Tensor:
    first, second = (raw.GatherV2(x, rows, 0) for rows in np.triu_indices(fixed(size(x, 0)), 1))
    return norm(first - second, order, -1, False, x.dtype)
