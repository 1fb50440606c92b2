"""What a replica can ask about itself, and do together with the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from thalweg._autodiff.custom import with_gradient
from thalweg._autodiff.slices import keeps_slices
from thalweg._core import nest
from thalweg._core.context import state
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._distribute import replicas
from thalweg._distribute.options import CommunicationOptions, ReduceOp, as_reduce_op
from thalweg._distribute.reductions import as_summand
from thalweg._distribute.scopes import Role, Scope
from thalweg._distribute.values import part_of, regrouped

if TYPE_CHECKING:
    from thalweg._distribute.strategy import Strategy


@keeps_slices
def _distinct(value: Tensor) -> Tensor:
    """Each replica has a result of its own, on its own device."""
    return raw.Identity(value)


class ReplicaContext:
    def __init__(self, strategy: Strategy, replica_id_in_sync_group: int) -> None:
        self.strategy = strategy
        self._id = replica_id_in_sync_group
        self._number = self._id % len(strategy.extended._devices)

    @property
    def num_replicas_in_sync(self) -> int:
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Any:
        return convert(self._id)

    @property
    def devices(self) -> tuple[str, ...]:
        return (self.strategy.extended.worker_devices[self._number],)

    @property
    def _team(self) -> replicas.Team:
        is_own = state.scope == Scope(self.strategy, Role.REPLICA, self._number)
        if not is_own or replicas.current.team is None:
            raise RuntimeError("A replica context may be used only by its replica, during `run`.")
        return replicas.current.team

    def merge_call(self, merge_fn: Callable[..., Any], args: Any = (), kwargs: Any = None) -> Any:
        """Waits for the other replicas of this process, and calls `merge_fn` once for them all."""

        def merge(offers: Sequence[Any]) -> Any:
            merged_args, merged_kwargs = regrouped(offers)
            return self.strategy.extended._traceable(merge_fn)(
                self.strategy, *merged_args, **merged_kwargs
            )

        return part_of(self._team.meet(merge, (tuple(args), kwargs or {})), self._number)

    def _together(self, combine: Callable[[list[Any]], list[Any]], leaves: list[Any]) -> list[Any]:
        def by_column(offers: Sequence[list[Any]]) -> list[Any]:
            if len(set(map(len, offers))) > 1:
                raise ValueError(f"The replicas gave {list(map(len, offers))} values to combine.")
            return combine(list(zip(*offers, strict=True)))

        return list(map(_distinct, self._team.meet(by_column, leaves)))

    def _is_recorded(self) -> bool:
        """A replica's tape does not see the others, so a collective needs a gradient of its own."""
        return any(tape not in self._team.tapes for tape in state.tapes)

    def all_reduce(
        self, reduce_op: ReduceOp | str, value: Any, options: CommunicationOptions | None = None
    ) -> Any:
        op, exchange = as_reduce_op(reduce_op), self.strategy.extended._exchange.using(options)
        leaves = list(map(as_summand, nest.flatten(value)))
        if self.num_replicas_in_sync == 1:
            return nest.pack_sequence_as(value, leaves)
        totals = self._together(lambda columns: exchange.reduced(op, columns), leaves)
        if self._is_recorded() and all(isinstance(leaf, Tensor) for leaf in leaves):
            totals = with_gradient(
                totals, leaves, lambda seeds: self.all_reduce(op, seeds, options)
            )
        return nest.pack_sequence_as(value, totals)

    def all_gather(self, value: Any, axis: int, options: CommunicationOptions | None = None) -> Any:
        exchange = self.strategy.extended._exchange.using(options)
        leaves = list(map(as_summand, nest.flatten(value)))

        def own_part(whole: Tensor, leaf: Tensor) -> Tensor:
            lengths = self.all_gather(raw.Shape(leaf)[axis][None], 0, options)
            start = raw.Sum(lengths[: self._id], 0)
            return raw.GatherV2(whole, raw.Range(start, start + lengths[self._id], 1), axis)

        def gradient(seeds: list[Tensor]) -> list[Any]:
            return list(map(own_part, self.all_reduce(ReduceOp.SUM, seeds, options), leaves))

        if self.num_replicas_in_sync == 1:
            return nest.pack_sequence_as(value, leaves)
        wholes = self._together(lambda xs: [exchange.gathered(x, axis) for x in xs], leaves)
        if self._is_recorded():
            wholes = with_gradient(wholes, leaves, gradient)
        return nest.pack_sequence_as(value, wholes)
