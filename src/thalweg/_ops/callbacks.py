"""Ops that call back into Python when their graph runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from thalweg._core.context import eagerly
from thalweg._core.registry import Op, host
from thalweg._core.tensor import Spec, Tensor

Callback = Callable[[list[Tensor]], list[Tensor]]


def _callback(name: str, stateful: str | None) -> Op:
    options: dict[str, Any] = {"many": "input", "own": {"input": None}, "stateful": stateful}

    @host(name, count=lambda attrs: len(attrs["Tout"]), **options)
    def op(input: list[Tensor], *, token: Callback, Tout: tuple[Spec, ...]) -> list[Tensor]:
        with eagerly():
            return token(input)

    op.shape(lambda input, token, Tout: Tout)
    return op


eager_py_func = _callback("EagerPyFunc", "writes")
py_func = _callback("PyFunc", "writes").without_gradient()
py_func_stateless = _callback("PyFuncStateless", None).without_gradient()
