"""The default strategy: one replica, on which every call runs as it is."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from typing import Any

from thalweg._core import nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.registry import raw


class ReduceOp(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


def _reduce_op(value: ReduceOp | str) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class StrategyExtended:
    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        return contextlib.nullcontext()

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


class Strategy:
    num_replicas_in_sync = 1
    extended = StrategyExtended()

    def scope(self) -> Any:
        return contextlib.nullcontext(self)

    def run(
        self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None
    ) -> Any:
        if not state.context.is_eager:
            from thalweg._tracing.autograph.conversion import converted

            fn = converted(fn)
        return fn(*args, **kwargs or {})

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: Any) -> Any:
        op = raw.Sum if _reduce_op(reduce_op) is ReduceOp.SUM else raw.Mean
        return nest.map_structure(lambda x: convert(x) if axis is None else op(x, axis), value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        return dataset


class ReplicaContext:
    num_replicas_in_sync = 1
    replica_id_in_sync_group = 0

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def all_reduce(self, reduce_op: ReduceOp | str, value: Any, options: Any = None) -> Any:
        _reduce_op(reduce_op)
        return value

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        return merge_fn(self.strategy, *args, **kwargs or {})


DEFAULT_STRATEGY = Strategy()
DEFAULT_REPLICA = ReplicaContext(DEFAULT_STRATEGY)
