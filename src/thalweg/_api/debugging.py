"""Assertions. In a graph they run in program order, and stop every later effect."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_function
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.operators import pair


@export("debugging.Assert", "Assert")
def assert_true(condition: Any, data: Any, summarize: int | None = None, name: Any = None) -> None:
    raw.Assert(condition, list(data), summarize=3 if summarize is None else summarize)


def _comparison(op: Any, symbol: str) -> Any:
    def function(
        x: Any, y: Any, message: Any = None, summarize: int | None = None, name: Any = None
    ) -> None:
        x, y = pair(x, y)
        data = [f"Condition x {symbol} y did not hold. x =", x, "y =", y]
        assert_true(op(x, y), data if message is None else [message, *data], summarize)

    return function


for _name, _symbol in (("equal", "=="), ("less", "<"), ("greater", ">")):
    _function = _comparison(getattr(raw, _name.title()), _symbol)
    export_function(_function, f"debugging.assert_{_name}", f"assert_{_name}")
export_function(_comparison(raw.LessEqual, "<="), "debugging.assert_less_equal")
export_function(_comparison(raw.GreaterEqual, ">="), "debugging.assert_greater_equal")


@export("debugging.check_numerics")
def check_numerics(tensor: Any, message: str, name: Any = None) -> Tensor:
    return raw.CheckNumerics(tensor, message=message)
