"""Which strategy is in force on this thread, and for which of its replicas."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from thalweg._core.context import state
from thalweg._core.dtypes import resource
from thalweg._core.tensor import EagerTensor, Tensor, unwrap

if TYPE_CHECKING:
    from thalweg._distribute.strategy import Strategy


class Role(enum.Enum):
    # What TensorFlow calls the cross-replica context.
    ACROSS = enum.auto()
    REPLICA = enum.auto()
    # One copy of each variable stands for it, and nothing is aggregated.
    ONE_COPY = enum.auto()


class Scope(NamedTuple):
    """The value of `state.scope`. `number` counts this process's replicas only."""

    strategy: Strategy
    role: Role = Role.ACROSS
    number: int = 0

    @property
    def shares_a_graph(self) -> bool:
        is_traced = self.role is Role.REPLICA and not state.context.is_eager
        return is_traced and len(self.strategy.extended.worker_devices) > 1

    def new_variable(self, create: Callable[..., Any], **arguments: Any) -> Any:
        with in_scope(None):
            variable = self.strategy.extended._new_variable(create, arguments)
        variable._distribute_strategy = self.strategy
        return variable

    def localised(self, captured: Sequence[Tensor]) -> list[Tensor]:
        """For a function that was traced elsewhere, this replica's copies of its variables."""
        if strategy_of_copies(captured) is not None:
            return list(captured)
        pairs = zip(map(_variable_of, captured), captured, strict=True)
        return [x.handle if hasattr(x, "_primary") else tensor for x, tensor in pairs]


def _variable_of(tensor: Tensor) -> Any:
    is_handle = isinstance(tensor, EagerTensor) and tensor.dtype is resource
    return unwrap(tensor).variable() if is_handle else None


def strategy_of_copies(tensors: Sequence[Tensor]) -> Strategy | None:
    """The strategy, if any of these is the handle of a variable's second copy, or a later one."""
    for tensor, variable in zip(tensors, map(_variable_of, tensors), strict=True):
        if hasattr(variable, "_primary") and variable._primary._storage is not unwrap(tensor):
            return variable.distribute_strategy
    return None


@contextmanager
def in_scope(scope: Scope | None) -> Iterator[None]:
    saved, state.scope = state.scope, scope
    try:
        yield
    finally:
        state.scope = saved


def scope_of(strategy: Strategy) -> Scope:
    """Outside all scopes, a strategy's methods and variables act as they do in its own."""
    scope: Scope = state.scope or Scope(strategy)
    if scope.strategy is not strategy and scope.role is not Role.ONE_COPY:
        raise RuntimeError(
            f"Mixing different tf.distribute.Strategy objects: {scope.strategy} is not {strategy}. "
            "Create variables, and run functions, under one strategy."
        )
    return scope


def require_across(strategy: Strategy, what: str) -> None:
    if scope_of(strategy).role is Role.REPLICA:
        raise RuntimeError(
            f"`{what}` requires being in cross-replica context. Call it outside `strategy.run`, or "
            "use get_replica_context().merge_call()."
        )
