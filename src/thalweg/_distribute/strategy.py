"""What all strategies share. One is defined by its devices, its workers and its variables."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from thalweg._core import nest
from thalweg._core.context import state
from thalweg._distribute import inputs
from thalweg._distribute.options import (
    CommunicationOptions,
    InputContext,
    ReduceOp,
    ValueContext,
    as_reduce_op,
)
from thalweg._distribute.reductions import Exchange
from thalweg._distribute.replica_context import ReplicaContext
from thalweg._distribute.replicas import Team
from thalweg._distribute.scopes import Role, Scope, in_scope, require_across, scope_of
from thalweg._distribute.values import DistributedValues, Mirrored, part_of, regrouped
from thalweg._runtime.device_scopes import DeviceScope, parsed
from thalweg._tracing.function import BoundFunction, Function, function

LOCAL_TASK = "/job:localhost/replica:0/task:0"


def full_name(device: Any, task: str = LOCAL_TASK) -> str:
    name = parsed(device)
    return f"{task}/device:{name.type or 'CPU'}:{name.number or 0}"


class StrategyExtended:
    """
    Args:
        devices: One for each of this process's replicas. An empty name leaves the choice open.
    """

    def __init__(
        self, devices: Sequence[str], exchange: Exchange | None = None, task: str = LOCAL_TASK
    ) -> None:
        self._devices, self._exchange = tuple(devices), exchange or Exchange()
        self.worker_devices = self.parameter_devices = tuple(full_name(x, task) for x in devices)
        self.should_checkpoint = self.should_save_summary = self._exchange.rank == 0
        self._strategy: Strategy

    def _in_multi_worker_mode(self) -> bool:
        return self._exchange.workers > 1

    def _new_variable(self, create: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        with DeviceScope(self._devices[0]):
            return create(**arguments)

    def _traceable(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        from thalweg._tracing.autograph.conversion import converted

        is_function = isinstance(fn, Function | BoundFunction)
        return fn if state.context.is_eager or is_function else converted(fn)

    def colocate_vars_with(self, colocate_with_variable: Any) -> Any:
        return contextlib.nullcontext()

    def variable_created_in_scope(self, v: Any) -> bool:
        return getattr(v, "_distribute_strategy", None) is self._strategy

    def value_container(self, value: Any) -> Any:
        container = getattr(value, "_distributed_container", lambda: None)()
        return value if container is None else container

    def read_var(self, v: Any) -> Any:
        return v.value()

    def call_for_each_replica(
        self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None
    ) -> Any:
        require_across(self._strategy, "run")
        return regrouped(Team(self._strategy).run(self._traceable(fn), tuple(args), kwargs or {}))

    def _column(self, value: Any) -> Sequence[Any]:
        """What is not distributed counts once for each replica."""
        return (
            value.values if isinstance(value, DistributedValues) else [value] * len(self._devices)
        )

    def batch_reduce_to(
        self,
        reduce_op: ReduceOp | str,
        value_destination_pairs: Any,
        options: CommunicationOptions | None = None,
    ) -> list[Any]:
        """A result goes to each device when an op there needs it."""
        require_across(self._strategy, "reduce_to")
        pairs = list(value_destination_pairs)
        columns = [self._column(value) for value, _ in pairs]
        totals = self._exchange.using(options).reduced(as_reduce_op(reduce_op), columns)
        return [self.broadcast_to(x, place) for x, (_, place) in zip(totals, pairs, strict=True)]

    def reduce_to(
        self,
        reduce_op: ReduceOp | str,
        value: Any,
        destinations: Any,
        options: CommunicationOptions | None = None,
    ) -> Any:
        return self.batch_reduce_to(reduce_op, [(value, destinations)], options)[0]

    def broadcast_to(self, tensor: Any, destinations: Any) -> Any:
        count = len(destinations.values) if isinstance(destinations, DistributedValues) else 1
        return Mirrored([tensor] * count) if count > 1 else tensor

    def update(
        self,
        var: Any,
        fn: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        group: bool = True,
    ) -> Any:
        """Calls `fn` on each copy of `var`, where that copy lies."""
        scope = scope_of(self._strategy)
        if scope.role is Role.REPLICA and len(self._devices) > 1:

            def update(strategy: Strategy, *merged_args: Any, **merged_kwargs: Any) -> Any:
                return self.update(var, fn, merged_args, merged_kwargs, group)

            return self._strategy._replica(scope.number).merge_call(update, args, kwargs)
        results = []
        for number, copy in enumerate(var.values if isinstance(var, DistributedValues) else [var]):
            with self._beside(copy, number), in_scope(Scope(self._strategy, Role.ONE_COPY, number)):
                given = part_of((tuple(args), kwargs or {}), number)
                results.append(self._traceable(fn)(copy, *given[0], **given[1]))
        merged = regrouped(results)
        return merged if group else nest.map_structure(self._strategy._local_results, merged)

    def _beside(self, variable: Any, number: int) -> Any:
        return DeviceScope(self._devices[number])


class _Entered(threading.local):
    """May be entered again from within itself, and by several threads."""

    def __init__(self, strategy: Strategy) -> None:
        self._strategy = strategy
        self._outer: list[Scope | None] = []

    def __enter__(self) -> Strategy:
        scope = scope_of(self._strategy)
        self._outer.append(state.scope)
        state.scope = scope
        return self._strategy

    def __exit__(self, *error: object) -> None:
        state.scope = self._outer.pop()


class Strategy:
    cluster_resolver: Any = None

    def __init__(self, extended: StrategyExtended) -> None:
        self.extended, extended._strategy = extended, self
        self._whole_runs: weakref.WeakKeyDictionary[Function, Any] = weakref.WeakKeyDictionary()

    @property
    def num_replicas_in_sync(self) -> int:
        return len(self.extended._devices) * self.extended._exchange.workers

    def _replica_id(self, number: int) -> int:
        return self.extended._exchange.rank * len(self.extended._devices) + number

    def _replica(self, number: int) -> ReplicaContext:
        return ReplicaContext(self, self._replica_id(number))

    def scope(self) -> Any:
        return _Entered(self)

    def run(
        self, fn: Callable[..., Any], args: Any = (), kwargs: Any = None, options: Any = None
    ) -> Any:
        """Calls `fn` on each replica. Results that differ between them come as `PerReplica`."""
        if not isinstance(args, list | tuple):
            raise ValueError(f"`args` must be a list or a tuple, but is {args!r:.200}.")
        traced = fn._function if isinstance(fn, BoundFunction) else fn
        if (
            isinstance(traced, Function)
            and state.context.is_eager
            and self.num_replicas_in_sync > 1
        ):
            return self._whole_run(traced)(*args, **kwargs or {})
        return self.extended.call_for_each_replica(fn, args, kwargs)

    def _whole_run(self, traced: Function) -> Any:
        """The replicas can meet only if they are traced into one graph."""
        if traced not in self._whole_runs:
            reference = weakref.ref(traced)

            def run(*args: Any, **kwargs: Any) -> Any:
                return self.extended.call_for_each_replica(reference(), args, kwargs)  # type: ignore[arg-type]

            self._whole_runs[traced] = function(run, autograph=False)
        return self._whole_runs[traced]

    def reduce(self, reduce_op: ReduceOp | str, value: Any, axis: Any) -> Any:
        """Combines the parts of all replicas, and with an `axis` their entries along it too."""
        require_across(self, "reduce")
        op, exchange, leaves = as_reduce_op(reduce_op), self.extended._exchange, nest.flatten(value)
        columns = list(map(self.extended._column, leaves))
        if axis is not None:
            return nest.pack_sequence_as(value, exchange.reduced_along(op, columns, axis))
        is_plain = not all(isinstance(leaf, DistributedValues) for leaf in leaves)
        if op is ReduceOp.SUM and is_plain and len(self.extended._devices) > 1:
            raise ValueError(
                f"A non-DistributedValues value {value!r:.200} cannot be reduced with SUM. Pass a "
                "result of `strategy.run`."
            )
        return nest.pack_sequence_as(value, exchange.reduced(op, columns))

    def gather(self, value: Any, axis: int) -> Any:
        """Joins the parts of all replicas along `axis`."""
        require_across(self, "gather")
        gathered = self.extended._exchange.gathered
        return nest.map_structure(lambda x: gathered(self._local_results(x), axis), value)

    def _local_results(self, leaf: Any) -> tuple[Any, ...]:
        return leaf.values if isinstance(leaf, DistributedValues) else (leaf,)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        def part(leaf: Any, number: int) -> Any:
            return leaf.values[number] if isinstance(leaf, DistributedValues) else leaf

        count = max(map(len, map(self._local_results, nest.flatten(value))), default=1)
        return tuple(nest.map_structure(lambda x, at=at: part(x, at), value) for at in range(count))

    unwrap = experimental_local_results

    def experimental_distribute_values_from_function(self, value_fn: Callable[..., Any]) -> Any:
        ids = map(self._replica_id, range(len(self.extended._devices)))
        parts = [value_fn(ValueContext(each, self.num_replicas_in_sync)) for each in ids]
        return regrouped(parts, always=len(parts) > 1)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """Each of the dataset's batches is one step's, for all the replicas together."""
        return inputs.from_batches(dataset, len(self.extended._devices), self.extended._exchange)

    def distribute_datasets_from_function(
        self, dataset_fn: Callable[[InputContext], Any], options: Any = None
    ) -> Any:
        """Each worker calls `dataset_fn`, whose batches are each for one replica."""
        exchange = self.extended._exchange
        context = InputContext(exchange.workers, exchange.rank, self.num_replicas_in_sync)
        return inputs.from_elements(dataset_fn(context), len(self.extended._devices), exchange)

    experimental_distribute_datasets_from_function = distribute_datasets_from_function

    def __deepcopy__(self, memo: Any) -> Strategy:
        return self
