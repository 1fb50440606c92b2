"""Products of tensors."""

from __future__ import annotations

import itertools
import math
import re
import string
from typing import Any

import numpy as np

from thalweg._api.exports import export, same_as
from thalweg._core.convert import convert, first_tensor
from thalweg._core.dtypes import as_dtype, int32
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, constant_value
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import conjugate
from thalweg._ops.operators import pair

# Stands for an unknown dimension when products are put in order.
_TYPICAL_SIZE = 32


@export("linalg.matmul", "matmul")
@same_as(raw.MatMul)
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
        if as_dtype(output_type).is_integer and not a.dtype.is_integer:
            raise TypeError(f"An integer `output_type` needs integer factors, not {a.dtype.name}.")
        a, b = cast(a, as_dtype(output_type)), cast(b, as_dtype(output_type))
    flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    if a.ndim == b.ndim == 2:
        a, b = conjugate(a) if adjoint_a else a, conjugate(b) if adjoint_b else b
        return raw.MatMul(a, b, transpose_a=flip_a, transpose_b=flip_b)
    a, b = conjugate(a) if transpose_a else a, conjugate(b) if transpose_b else b
    return raw.BatchMatMulV2(a, b, adj_x=flip_a, adj_y=flip_b)


def _equation_parts(equation: str, count: int) -> tuple[list[str], str]:
    """The labels of each operand and of the result."""
    given, arrow, result = re.sub(r"\s", "", equation).partition("->")
    terms = given.split(",")
    if len(terms) != count:
        raise ValueError(f"The equation '{equation}' needs {len(terms)} operands, not {count}.")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, result)):
        raise ValueError(f"Each term of '{equation}' must be letters, with at most one ellipsis.")
    if not arrow:
        once = sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        result = ("..." if "..." in given else "") + "".join(once)
    if any(label not in given or result.count(label) > 1 for label in result.replace(".", "")):
        raise ValueError(f"The result of '{equation}' must use labels of the inputs, once each.")
    return terms, result


def _label_sizes(terms: list[str], operands: list[Tensor]) -> dict[str, int]:
    """The sizes that are known."""
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        head, _, tail = term.partition("...")
        shape = operand._dims or ()
        ends = [*zip(head, shape, strict=False), *zip(tail[::-1], shape[::-1], strict=False)]
        sizes |= {label: size for label, size in ends if isinstance(size, int)}
    return sizes


def _best_pair(terms: list[str], result: str, sizes: dict[str, int]) -> tuple[int, int, str]:
    """The two operands with the smallest product, and the labels that it keeps."""
    choices = []
    for first, second in itertools.combinations(range(len(terms)), 2):
        both = terms[first] + terms[second]
        later = "".join(term for at, term in enumerate(terms) if at not in (first, second)) + result
        labels = dict.fromkeys(label for label in both if label.isalpha() and label in later)
        size = math.prod(sizes.get(label, _TYPICAL_SIZE) for label in labels)
        choices.append((size, first, second, ("..." if "..." in both else "") + "".join(labels)))
    return min(choices)[1:]


def _with_rank(x: Tensor, term: str) -> Tensor:
    if x.ndim is None and "..." not in term:
        return raw.EnsureShape(x, shape=[None] * len(term))
    return x


@export("linalg.einsum", "einsum")
def einsum(equation: str, *inputs: Any, optimize: Any = None, name: Any = None) -> Tensor:
    """More than two operands are paired greedily. `optimize` is a hint, and has no effect."""
    terms, result = _equation_parts(equation, len(inputs))
    leader = first_tensor(inputs)
    dtype = convert(inputs[0] if leader is None else leader).dtype
    operands = [_with_rank(convert(x, hint=dtype), t) for x, t in zip(inputs, terms, strict=True)]
    while len(operands) > 2:
        first, second, kept = _best_pair(terms, result, _label_sizes(terms, operands))
        step = f"{terms[first]},{terms.pop(second)}->{kept}"
        operands[first] = raw.Einsum([operands[first], operands.pop(second)], equation=step)
        terms[first] = kept
    return raw.Einsum(operands, equation=f"{','.join(terms)}->{result}")


def _as_matrix(x: Tensor, summed: Any) -> tuple[Tensor, Tensor]:
    """Folds the `summed` axes into columns and the others into rows, whose shape is also given."""
    rank = raw.Rank(x)
    summed = cast(raw.Reshape(summed, [-1]), int32)
    summed = raw.SelectV2(summed < 0, summed + rank, summed)
    is_summed = raw.Any(raw.Equal(raw.Range(0, rank, 1)[:, None], summed), 1)
    free = raw.TopKV2(cast(~is_summed, int32), rank - raw.Size(summed))[1]
    rows, columns = (raw.GatherV2(raw.Shape(x), axes, 0) for axes in (free, summed))
    ordered = raw.Transpose(x, raw.ConcatV2([free, summed], 0))
    return raw.Reshape(ordered, [raw.Prod(rows, 0), raw.Prod(columns, 0)]), rows


def _labelled_dot(a: Tensor, b: Tensor, summed_a: list[int], summed_b: list[int]) -> Tensor:
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for labels, summed in ((left, summed_a), (right, summed_b)):
        distinct = {labels[axis] for axis in summed if -len(labels) <= axis < len(labels)}
        if not len(distinct) == len(summed_a) == len(summed_b):
            raise ValueError(
                f"Cannot pair the axes {summed_a} of {a.shape} with {summed_b} of {b.shape}."
            )
    for axis_a, axis_b in zip(summed_a, summed_b, strict=True):
        right[axis_b] = left[axis_a]
    free = [label for label in (*left, *right) if (label in left) != (label in right)]
    return raw.Einsum([a, b], equation=f"{left},{''.join(right)}->{''.join(free)}")


@export("linalg.tensordot", "tensordot")
def tensordot(a: Any, b: Any, axes: Any, name: Any = None) -> Tensor:
    """`axes` is a list of axes for each operand, or a number of `a`'s last and `b`'s first ones."""
    a, b = pair(a, b)
    if isinstance(axes, int | np.integer) and axes >= 0:
        axes = range(-axes, 0), range(axes)
    is_pair = isinstance(axes, Tensor) or (hasattr(axes, "__len__") and len(axes) == 2)
    if not is_pair:
        raise ValueError(f"`axes` must be a count, or the axes of each operand, but is {axes}.")
    sides = [convert(axes[side], hint=int32) for side in (0, 1)]
    values: list[Any] = [constant_value(side) for side in sides]
    if a.ndim is not None and b.ndim is not None and all(x is not None for x in values):
        return _labelled_dot(a, b, *(np.ravel(x).tolist() for x in values))
    (left, rows), (right, columns) = _as_matrix(a, sides[0]), _as_matrix(b, sides[1])
    return raw.Reshape(raw.MatMul(left, right, transpose_b=True), raw.ConcatV2([rows, columns], 0))


@export("linalg.band_part")
def band_part(input: Any, num_lower: Any, num_upper: Any, name: Any = None) -> Tensor:
    """Zeroes what lies outside a band around the diagonal. A negative width keeps that side."""
    return raw.MatrixBandPart(input, num_lower, num_upper)
