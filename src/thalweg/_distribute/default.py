"""The default strategy: one replica, on which every call runs as it is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from thalweg._core import nest
from thalweg._core.context import state
from thalweg._distribute.options import InputContext
from thalweg._distribute.replica_context import ReplicaContext
from thalweg._distribute.scopes import Role, Scope
from thalweg._distribute.strategy import Strategy, StrategyExtended


class _Extended(StrategyExtended):
    def variable_created_in_scope(self, v: Any) -> bool:
        return not hasattr(v, "_distribute_strategy")

    def call_for_each_replica(
        self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._traceable(fn)(*args, **kwargs or {})

    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        group: bool = True,
    ) -> Any:
        result = fn(var, *args, **kwargs or {})
        return result if group else nest.map_structure(lambda value: (value,), result)


class _DefaultStrategy(Strategy):
    def scope(self) -> Any:
        return contextlib.nullcontext(self)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        return dataset_fn(InputContext())

    def __reduce__(self) -> str:
        return "DEFAULT_STRATEGY"


class _DefaultReplica(ReplicaContext):
    replica_id_in_sync_group = 0

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        return merge_fn(self.strategy, *args, **kwargs or {})


DEFAULT_STRATEGY = _DefaultStrategy(_Extended([""]))
_DEFAULT_REPLICA = _DefaultReplica(DEFAULT_STRATEGY, 0)


def get_strategy() -> Strategy:
    return state.scope.strategy if state.scope else DEFAULT_STRATEGY


def has_strategy() -> bool:
    return get_strategy() is not DEFAULT_STRATEGY


def get_replica_context() -> ReplicaContext | None:
    """None inside a strategy's scope, but outside its `run`."""
    if not has_strategy():
        return _DEFAULT_REPLICA
    is_replica = state.scope.role is Role.REPLICA
    return state.scope.strategy._replica(state.scope.number) if is_replica else None


def in_cross_replica_context() -> bool:
    return get_replica_context() is None


def set_strategy(strategy: Strategy | None) -> None:
    """As if the rest of this thread's program were in the strategy's scope."""
    state.scope = None if strategy in (None, DEFAULT_STRATEGY) else Scope(strategy)


def needs_no_merge_call() -> bool:
    return len(get_strategy().extended.worker_devices) == 1
