"""Assertions on values. In a graph they run in program order, and stop every later effect."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.operators import pair


@export("debugging.Assert", "Assert")
def assert_true(condition: Any, data: Any, summarize: int | None = None, name: Any = None) -> None:
    raw.Assert(condition, list(data), summarize=3 if summarize is None else summarize)


def _report(holds: Tensor, data: list[Any], message: Any, summarize: int | None) -> None:
    assert_true(holds, data if message is None else [message, *data], summarize)


def _compare(op: Any, symbol: str, x: Any, y: Any, message: Any, summarize: int | None) -> None:
    x, y = pair(x, y)
    data = [f"Condition x {symbol} y did not hold. x =", x, "y =", y]
    _report(op(x, y), data, message, summarize)


def _comparison(op: Any, symbol: str) -> Any:
    def function(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: Any = None
    ) -> None:
        _compare(op, symbol, x, y, message, summarize)

    return function


def _sign_check(op: Any, symbol: str) -> Any:
    def function(
        x: Any, message: Any = None, summarize: int | None = None, name: Any = None
    ) -> None:
        x = convert(x)
        _report(op(x, 0), [f"Condition x {symbol} 0 did not hold. x =", x], message, summarize)

    return function


export_function(_comparison(raw.Equal, "=="), "debugging.assert_equal", "assert_equal")
export_function(_comparison(raw.Less, "<"), "debugging.assert_less", "assert_less")
export_function(_comparison(raw.Greater, ">"), "debugging.assert_greater", "assert_greater")
export_function(_comparison(raw.LessEqual, "<="), "debugging.assert_less_equal")
export_function(_comparison(raw.GreaterEqual, ">="), "debugging.assert_greater_equal")
export_function(_sign_check(raw.Less, "<"), "debugging.assert_negative")
export_function(_sign_check(raw.Greater, ">"), "debugging.assert_positive")
export_function(_sign_check(raw.LessEqual, "<="), "debugging.assert_non_positive")
export_function(_sign_check(raw.GreaterEqual, ">="), "debugging.assert_non_negative")


@export("debugging.assert_none_equal")
def assert_none_equal(
    x: Any, y: Any, summarize: int | None = None, message: Any = None, name: Any = None
) -> None:
    _compare(raw.NotEqual, "!=", x, y, message, summarize)


@export("debugging.assert_near")
def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    message: Any = None,
    summarize: int | None = None,
    name: Any = None,
) -> None:
    """Each tolerance defaults to ten times the dtype's epsilon."""
    x, y = pair(x, y)
    real = x.dtype.real_dtype
    if not real.is_floating:
        raise ValueError(f"assert_near needs floats, not {real.name}. Use assert_equal.")
    default = 10 * float(real._range().eps)
    relative, absolute = (convert(default if t is None else t, real) for t in (rtol, atol))
    data = ["x and y not equal to tolerance rtol =", relative, "atol =", absolute]
    gap = abs(x - y)
    # An infinite `y` makes the tolerance infinite too.
    is_near = (gap <= absolute + relative * abs(y)) & raw.IsFinite(gap)
    _report(is_near, [*data, "x =", x, "y =", y], message, summarize)


@export("debugging.check_numerics")
def check_numerics(tensor: Any, message: str, name: Any = None) -> Tensor:
    return raw.CheckNumerics(tensor, message=message)


@export("debugging.assert_all_finite")
def assert_all_finite(x: Any, message: str, name: Any = None) -> Tensor:
    return check_numerics(x, message)


@export("math.is_non_decreasing")
def is_non_decreasing(x: Any, name: Any = None) -> Tensor:
    flat = raw.Reshape(x, [-1])
    return raw.All(flat[:-1] <= flat[1:], 0)


@export("math.is_strictly_increasing")
def is_strictly_increasing(x: Any, name: Any = None) -> Tensor:
    flat = raw.Reshape(x, [-1])
    return raw.All(flat[:-1] < flat[1:], 0)
