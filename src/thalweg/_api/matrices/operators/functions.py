"""Lets the functions of `tf.linalg` take operators."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import overload
from thalweg._api.matrices import diagonals, solving  # noqa: F401
from thalweg._api.matrices.operators.base import LinearOperator
from thalweg._core.errors import refuse
from thalweg._ops.matrices.common import adjoint_of

_METHODS = {
    "adjoint": "adjoint",
    "cholesky": "cholesky",
    "diag_part": "diag_part",
    "inv": "inverse",
    "logdet": "log_abs_determinant",
    "trace": "trace",
}


def _overload_with(function: str, method: str) -> None:
    @overload(f"linalg.{function}")
    def on_operator(operator: Any = None, *others: Any, name: Any = None, **options: Any) -> Any:
        if not isinstance(operator, LinearOperator) or others:
            return NotImplemented
        refuse(f"tf.linalg.{function} on an operator", **options)
        return getattr(operator, method)()


for _function, _method in _METHODS.items():
    _overload_with(_function, _method)


@overload("linalg.solve")
def _solve(matrix: Any, rhs: Any, adjoint: bool = False, name: Any = None) -> Any:
    return matrix.solve(rhs, adjoint) if isinstance(matrix, LinearOperator) else NotImplemented


@overload("linalg.matmul")
def _matmul(a: Any, b: Any, *flags: Any, name: Any = None, **options: Any) -> Any:
    if flags or not any(isinstance(x, LinearOperator) for x in (a, b)):
        return NotImplemented
    adjoint_a, adjoint_b = options.pop("adjoint_a", False), options.pop("adjoint_b", False)
    refuse("tf.linalg.matmul on an operator", **options)
    if isinstance(a, LinearOperator):
        return a.matmul(b, adjoint_a, adjoint_b)
    return adjoint_of(b.matmul(a, not adjoint_b, not adjoint_a))
