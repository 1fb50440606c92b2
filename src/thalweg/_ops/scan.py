"""Running sums and products, and sums in the log domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core import kernel
from thalweg._core.convert import convert
from thalweg._core.dtypes import FLOATS, NUMBERS, bool_, int32
from thalweg._core.registry import Call, Op, composite, primitive, raw
from thalweg._core.sizes import Dim, axis_index
from thalweg._core.symbolic import symbols
from thalweg._core.tensor import Array, Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._ops.elementwise import conjugate
from thalweg._ops.shape import same_as_first

_UFUNCS = {"AddV2": np.add, "Mul": np.multiply, "LogAddExp": np.logaddexp}


@primitive("_Scan", types=NUMBERS)
def scan(x: Array, *, axis: int, combine: str) -> Any:
    return _UFUNCS[combine].accumulate(x, axis, x.dtype)


scan.shape(lambda x, axis, combine: dims(x))


def _combined(combine: str, x: kernel.Expr, y: kernel.Expr) -> kernel.Expr:
    if combine != "LogAddExp":
        return kernel.compute(combine, x, y)
    high, low = kernel.compute("Maximum", x, y), kernel.compute("Minimum", x, y)
    # Two equal infinities have no difference.
    is_tie = kernel.compute("Equal", x, y, dtype=bool_)
    gap = kernel.select(is_tie, kernel.constant(0, x.dtype), kernel.compute("Sub", low, high))
    return kernel.compute("AddV2", high, kernel.compute("Log1p", kernel.compute("Exp", gap)))


@scan.lowering
def _lower_scan(at: kernel.Element, x: kernel.Operand, *, axis: int, combine: str) -> kernel.Update:
    def build(result: Callable[..., kernel.Load]) -> kernel.Kernel:
        axes, index = kernel.new_axes(at.dims)
        has_earlier = kernel.within(index[axis] - 1, at.dims[axis])
        earlier = [*index[:axis], index[axis] - 1, *index[axis + 1 :]]
        so_far = result(kernel.flatten(earlier, at.dims), None, has_earlier)
        value = kernel.select(has_earlier, _combined(combine, so_far, x(index)), x(index))
        store = kernel.Store(result(kernel.flatten(index, at.dims)), value)
        return kernel.Kernel(axes, (store,), symbols(index[axis]).intersection(axes))

    return kernel.Update(build)


def _cumulative(name: str, combine: str, initial: float, types: Any = NUMBERS) -> Op:
    @composite(name, static=("axis",), types=types)
    def op(x: Tensor, axis: Dim, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        at = axis_index(axis, rank(x))
        values = widen(raw.ReverseV2(x, [at]) if reverse else x)
        if exclusive:
            first = convert(initial, values.dtype)
            starts = tuple(int(other == at) for other in range(rank(x)))
            values = raw._Pad(values, first, starts=starts, steps=(1,) * rank(x), sizes=dims(x))
        result = cast(scan(values, axis=at, combine=combine), x.dtype)
        return raw.ReverseV2(result, [at]) if reverse else result

    op.partial_shape(same_as_first)
    return op


cumsum = _cumulative("Cumsum", "AddV2", 0)
cumprod = _cumulative("Cumprod", "Mul", 1)
cumulative_logsumexp = _cumulative("CumulativeLogsumexp", "LogAddExp", -np.inf, FLOATS)


def _sum_backwards(call: Call, values: Tensor, total: Op = cumsum) -> Tensor:
    """For each element, the sum of `values` over the results that it takes part in."""
    return total(values, call.inputs[1], **call.attrs | {"reverse": not call.attrs["reverse"]})


cumsum.gradient(lambda call, g: [_sum_backwards(call, g)])


@cumprod.gradient
def _cumprod_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Dividing by an element fails at the first zero, so there it is replaced by one."""
    x, axis = conjugate(call.inputs[0]), call.inputs[1]
    is_zero = raw.Equal(x, 0)
    zeros_so_far = cumsum(cast(is_zero, int32), axis, reverse=call.attrs["reverse"])
    is_first_zero = is_zero & raw.Equal(zeros_so_far, 1)
    without_first = cumprod(raw.SelectV2(is_first_zero, 1, x), axis, **call.attrs)
    divided = _sum_backwards(call, g * conjugate(call.output)) / raw.SelectV2(is_zero, 1, x)
    return [raw.SelectV2(is_first_zero, _sum_backwards(call, g * without_first), divided)]


@cumulative_logsumexp.gradient
def _cumulative_logsumexp_gradient(call: Call, g: Tensor) -> list[Tensor]:
    """Sums `g * exp(x - result)` in the log domain, one sign at a time, so nothing overflows."""
    x, result, upstream = widen(call.inputs[0]), widen(call.output), widen(g)

    def positive_part(weights: Tensor) -> Tensor:
        is_absent = (weights <= 0) | raw.Equal(result, -np.inf)
        logarithms = raw.Log(raw.SelectV2(is_absent, 1, weights)) - result
        terms = raw.SelectV2(is_absent, -np.inf, logarithms)
        return raw.Exp(x + _sum_backwards(call, terms, cumulative_logsumexp))

    return [cast(positive_part(upstream) - positive_part(-upstream), g.dtype)]
