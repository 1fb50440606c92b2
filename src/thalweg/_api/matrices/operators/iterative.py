"""Solving with an operator by products alone."""

from __future__ import annotations

from typing import Any, NamedTuple

from thalweg._api.exports import export
from thalweg._api.matrices.operators.base import LinearOperator, with_batch
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.elementwise import conjugate
from thalweg._tracing.control_flow import while_loop


class CGState(NamedTuple):
    """The steps taken, the solution, its residual, the next direction and the residual's energy."""

    i: Tensor
    x: Tensor
    r: Tensor
    p: Tensor
    gamma: Tensor


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return raw.Sum(conjugate(x) * y, -1)


@export("linalg.experimental.conjugate_gradient")
def conjugate_gradient(
    operator: LinearOperator,
    rhs: Any,
    preconditioner: LinearOperator | None = None,
    x: Any = None,
    tol: Any = 1e-5,
    max_iter: Any = 20,
    name: Any = None,
) -> CGState:
    """Stops when every residual has shrunk by the factor `tol`."""
    if not (operator.is_self_adjoint and operator.is_positive_definite):
        raise ValueError("`operator` must have is_self_adjoint and is_positive_definite set.")

    def preconditioned(residual: Tensor) -> Any:
        return residual if preconditioner is None else preconditioner.matvec(residual)

    def step(i: Tensor, x: Tensor, r: Tensor, p: Tensor, gamma: Tensor) -> CGState:
        # A system of the batch that is already solved divides zero by zero.
        image = operator.matvec(p)
        distance = raw.DivNoNan(gamma, _dot(p, image))[..., None]
        residual = r - distance * image
        steepest = preconditioned(residual)
        energy = _dot(residual, steepest)
        direction = steepest + raw.DivNoNan(energy, gamma)[..., None] * p
        return CGState(i + 1, x + distance * p, residual, direction, energy)

    def is_unfinished(i: Tensor, x: Tensor, r: Tensor, *rest: Tensor) -> Tensor:
        return (i < max_iter) & raw.Any(raw.Reshape(abs(_dot(r, r)) > goal, [-1]), 0)

    target = convert(rhs, operator.dtype)
    guess = raw.ZerosLike(target) if x is None else convert(x, operator.dtype)
    residual = target - operator.matvec(guess)
    direction = preconditioned(residual)
    guess, residual = (with_batch(y, raw.Shape(direction)[:-1], 1) for y in (guess, residual))
    goal = abs(_dot(residual, residual)) * tol**2
    start = CGState(convert(0), guess, residual, direction, _dot(residual, direction))
    return CGState(*while_loop(is_unfinished, step, start))
