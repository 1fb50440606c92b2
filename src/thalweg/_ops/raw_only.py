"""Dense ops that no `tf.*` function makes here, for `tf.raw_ops`. Most are older forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from thalweg._core import dtypes
from thalweg._core.dtypes import BOOLEAN, INEXACT, INTEGERS, NUMBERS, REALS, DType, int32
from thalweg._core.errors import invalid
from thalweg._core.registry import Call, composite, host, raw
from thalweg._core.sizes import UNKNOWN, Dim, Dims, less, merge, show
from thalweg._core.tensor import EagerTensor, Tensor, dims, rank
from thalweg._ops.arguments import as_stored
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import conjugate, dim_of
from thalweg._ops.index_math import aligned

composite("Add", types=NUMBERS | {dtypes.string})(lambda x, y: x + y)
composite("Mod", types=REALS)(lambda x, y: raw.TruncateMod(x, y))
composite("Inv", types=INEXACT)(lambda x: raw.Reciprocal(x))


@composite("Div", types=NUMBERS)
def divide(x: Tensor, y: Tensor) -> Tensor:
    return raw.TruncateDiv(x, y) if x.dtype.is_integer else x / y


@composite("Select", own={"condition": BOOLEAN})
def select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Nothing broadcasts, but a scalar chooses a whole tensor and a vector whole rows."""
    shape = merge(dims(x), dims(y), "the shapes of `x` and `y`")
    covered = shape[: rank(condition)] if rank(condition) < 2 else shape
    merge(dims(condition), covered, "the shapes of the condition and of what it chooses")
    return raw.SelectV2(aligned(condition, x), x, y)


@composite("Concat", many="values", static=("concat_dim",))
def concat(concat_dim: Dim, values: list[Tensor]) -> Tensor:
    return raw.ConcatV2(values, concat_dim)


@composite("ConjugateTranspose", static=("perm",))
def conjugate_transpose(x: Tensor, perm: Dims) -> Tensor:
    return raw.Transpose(conjugate(x), perm)


@composite("ClipByValue", types=REALS)
def clip_by_value(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    clipped = raw.Maximum(raw.Minimum(t, clip_value_max), clip_value_min)
    merge(dims(clipped), dims(t), "the shapes of the bounds and of `t`")
    return clipped


@composite("ApproximateEqual", types=INEXACT, returns=dtypes.bool_)
def approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    merge(dims(x), dims(y), "the shapes of `x` and `y`")
    return abs(x - y) <= as_stored(tolerance)


@composite("ShapeN", many="input", returns="out_type", count=lambda attrs: attrs["N"])
def shapes(input: list[Tensor], *, N: int, out_type: DType = int32) -> list[Tensor]:
    return [raw.Shape(tensor, out_type=out_type) for tensor in input]


@composite("Bincount", own={"arr": {int32}}, static=("size",), types=NUMBERS)
def bincount(arr: Tensor, size: Dim, weights: Tensor) -> Tensor:
    values, amounts = (raw.Reshape(x, [-1]) for x in (arr, weights))
    return raw.DenseBincount(values, size, amounts)


@composite("PopulationCount", types=INTEGERS, returns=dtypes.uint8)
def population_count(x: Tensor) -> Tensor:
    bits = raw.RightShift(raw.ExpandDims(x, -1), raw._Iota(size=8 * x.dtype.size, dtype=x.dtype))
    return cast(raw.Sum(bits & 1, -1), dtypes.uint8)


@composite("NthElement", static=("n",), types=REALS)
def nth_element(input: Tensor, n: Dim, *, reverse: bool = False) -> Tensor:
    if not rank(input) or isinstance(n, tuple) or less(n, 0) or less(dims(input)[-1] - 1, n):
        raise invalid(f"the last axis of {show(dims(input))} has no element {n}.")
    count = n + 1 if reverse else dim_of(input, -1) - n
    return raw.TopKV2(input, count)[0][..., -1]


@nth_element.gradient
def _nth_element_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Elements that tie share the gradient equally."""
    is_chosen = cast(raw.Equal(call.inputs[0], raw.ExpandDims(call.output, -1)), g.dtype)
    return [is_chosen * raw.ExpandDims(g / raw.Sum(is_chosen, -1), -1)]


@composite("BatchNormWithGlobalNormalization", types=INEXACT)
def normalise_globally(
    t: Tensor,
    m: Tensor,
    v: Tensor,
    beta: Tensor,
    gamma: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    factor = raw.Rsqrt(v + as_stored(variance_epsilon))
    return (t - m) * (factor * gamma if scale_after_normalization else factor) + beta


@host("ListDiff", returns=(None, "out_idx"))
def list_difference(x: EagerTensor, y: EagerTensor, *, out_idx: DType = int32) -> list[Tensor]:
    """The elements of `x` that `y` lacks, and their places."""
    _difference_shapes(x, y)
    # On strings, `np.isin` would compare every pair.
    unwanted = set(y._value.tolist())
    places = np.flatnonzero([each not in unwanted for each in x._value.tolist()])
    kept = EagerTensor(x._value[places], x.dtype)
    return [kept, EagerTensor(places.astype(out_idx._numpy), out_idx)]


@list_difference.shape
def _difference_shapes(x: Tensor, y: Tensor, **_: Any) -> list[Dims]:
    if not {x.ndim, y.ndim} <= {None, 1}:
        raise invalid(f"expected vectors, but got the shapes {x.shape} and {y.shape}.")
    return [(UNKNOWN,), (UNKNOWN,)]
