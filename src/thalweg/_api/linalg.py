"""Products of tensors."""

from __future__ import annotations

import re
import string
from typing import Any

import numpy as np

from thalweg._api.exports import export
from thalweg._core.dtypes import as_dtype
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import conjugate
from thalweg._ops.operators import pair


@export("linalg.matmul", "matmul")
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: Any = None,
) -> Tensor:
    """`a_is_sparse`, `b_is_sparse`, `grad_a` and `grad_b` are hints, and have no effect."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand can be transposed or adjoint, but not both.")
    a, b = pair(a, b)
    if output_type is not None:
        a, b = cast(a, as_dtype(output_type)), cast(b, as_dtype(output_type))
    flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    if a.ndim == b.ndim == 2:
        a, b = conjugate(a) if adjoint_a else a, conjugate(b) if adjoint_b else b
        return raw.MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b)
    a, b = conjugate(a) if transpose_a else a, conjugate(b) if transpose_b else b
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b)


@export("linalg.einsum", "einsum")
def einsum(equation: str, *inputs: Any, optimize: Any = None, name: Any = None) -> Tensor:
    """More than two operands are multiplied from left to right, whatever `optimize` says."""
    given, arrow, result = re.sub(r"\s", "", equation).partition("->")
    terms = given.split(",")
    if len(terms) != len(inputs):
        raise ValueError(
            f"The equation '{equation}' needs {len(terms)} operands, not {len(inputs)}."
        )
    if not arrow:
        once = sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        result = ("..." if "..." in given else "") + "".join(once)
    operands = list(inputs)
    while len(operands) > 2:
        both, later = terms[0] + terms[1], "".join(terms[2:]) + result
        labels = dict.fromkeys(label for label in both if label.isalpha() and label in later)
        kept = ("..." if "..." in both else "") + "".join(labels)
        operands[:2] = [raw.Einsum(operands[:2], equation=f"{terms[0]},{terms[1]}->{kept}")]
        terms[:2] = [kept]
    return raw.Einsum(operands, equation=f"{','.join(terms)}->{result}")


@export("linalg.tensordot", "tensordot")
def tensordot(a: Any, b: Any, axes: Any, name: Any = None) -> Tensor:
    a, b = pair(a, b)
    rank_a, rank_b = len(a.shape), len(b.shape)
    if isinstance(axes, int | np.integer):
        axes = range(rank_a - axes, rank_a), range(axes)
    summed_a, summed_b = (np.ravel(side).astype(int).tolist() for side in axes)
    if len(summed_a) != len(summed_b):
        raise ValueError(f"`axes` must pair up the operands' axes, but is {axes}.")
    left, right = string.ascii_lowercase[:rank_a], list(string.ascii_uppercase[:rank_b])
    for axis_a, axis_b in zip(summed_a, summed_b, strict=True):
        right[axis_b] = left[axis_a]
    free = [label for label in (*left, *right) if (label in left) != (label in right)]
    return raw.Einsum([a, b], equation=f"{left},{''.join(right)}->{''.join(free)}")


@export("linalg.band_part")
def band_part(input: Any, num_lower: Any, num_upper: Any, name: Any = None) -> Tensor:
    """Zeroes what lies outside a band around the diagonal. A negative width keeps that side."""
    return raw.MatrixBandPart(input, num_lower, num_upper)
