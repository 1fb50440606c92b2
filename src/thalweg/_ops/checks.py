"""Checks on values, which raise an error when the graph runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from thalweg._core.context import state
from thalweg._core.dtypes import BOOLEAN, FLOATS, int64
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import Call, composite, host, raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.sizes import Dim, Dims, merge
from thalweg._core.tensor import Tensor, dims


@host("_Check", types=BOOLEAN, returns=(), stateful="checks")
def check(condition: Tensor, *, reason: Callable[[], str]) -> None:
    if not np.all(condition._value):
        raise invalid(reason())


check.shape(lambda condition, reason: ())


def require(condition: Tensor, reason: Callable[[], str]) -> None:
    """For composites: fails unless all of `condition` holds. `reason` sees only eager tensors."""
    # A graph meets a composite's parts only in its gradient, when the op itself has checked.
    if not isinstance(state.context, Graph):
        check(condition, reason=reason)


def in_range(indices: Tensor, limit: Dim, least: Dim = 0) -> Tensor:
    wide = raw.Cast(indices, DstT=int64)
    return (wide >= least) & (wide < limit)


def range_message(name: str, indices: Any, limit: int, least: int = 0) -> str:
    """Names the first of the indices that is out of range."""
    values = np.asarray(indices)
    first = tuple(np.argwhere((values < least) | (values >= limit))[0].tolist())
    place = f"[{','.join(map(str, first))}]" if first else ""
    return f"{name}{place} = {values[first]} is not in [{max(least, 0)}, {limit})."


def require_in_range(name: str, indices: Tensor, limit: Dim, least: Dim = 0) -> None:
    require(in_range(indices, limit, least), lambda: range_message(name, indices, limit, least))


@composite("Assert", many="data", own={"data": None}, types=BOOLEAN, returns=(), stateful="checks")
def assert_op(condition: Tensor, data: list[Tensor], *, summarize: int = 3) -> None:
    def shown(tensor: Tensor) -> str:
        values = np.asarray(tensor).reshape(-1)
        kept = values if summarize < 0 else values[:summarize]
        words = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in kept]
        return f"[{' '.join(words)}{'...' if len(kept) < len(values) else ''}]"

    require(condition, lambda: f"assertion failed: {' '.join(map(shown, data))}")


@composite("CheckNumerics", types=FLOATS, stateful="checks")
def check_numerics(tensor: Tensor, *, message: str) -> Tensor:
    require(~raw.IsNan(tensor), lambda: f"{message} : Tensor had NaN values")
    require(~raw.IsInf(tensor), lambda: f"{message} : Tensor had Inf values")
    return tensor


@check_numerics.gradient
def _check_numerics_gradient(call: Call, g: Tensor) -> list[Tensor]:
    return [check_numerics(g, message=f"The gradient is not finite. {call.attrs['message']}")]


@composite("EnsureShape")
def ensure_shape(input: Tensor, *, shape: TensorShape) -> Tensor:
    _ensured_shape(input, shape=shape)
    return input


@ensure_shape.shape
def _ensured_shape(input: Tensor, *, shape: TensorShape) -> Dims:
    expected = as_dims(shape)
    if expected is None:
        return dims(input)
    if input._dims is None:
        return expected
    return merge(input._dims, expected, "the tensor's shape and the expected one")


ensure_shape.gradient(lambda call, g: [g])
