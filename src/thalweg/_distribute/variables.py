"""Variables with a copy for each of this process's replicas."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from thalweg._core.context import eagerly, state
from thalweg._core.convert import convert
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._distribute import replicas
from thalweg._distribute.options import ReduceOp
from thalweg._distribute.scopes import Role, scope_of
from thalweg._distribute.values import DistributedValues, Mirrored
from thalweg._ops import state as state_ops
from thalweg._runtime.device_scopes import DeviceScope
from thalweg._state.variables import Variable, VariableAggregation, plain_variables
from thalweg._transforms.indexed_slices import IndexedSlices

if TYPE_CHECKING:
    from thalweg._distribute.strategy import Strategy

# Applies an update, given its operand, to one copy.
Change = Callable[[Variable, Any], Any]
_OPS = {VariableAggregation.SUM: ReduceOp.SUM, VariableAggregation.MEAN: ReduceOp.MEAN}


class DistributedVariable(DistributedValues, Variable):
    """Inside a replica it is that replica's copy. Elsewhere its handle is the first copy's."""

    __hash__ = Variable.__hash__

    def __init__(self, strategy: Strategy, copies: Sequence[Variable]) -> None:
        super().__init__(copies)
        self._distribute_strategy, self._primary = strategy, copies[0]
        shared = "dtype constraint synchronization aggregation _shape _shared_name _unique_id"
        vars(self).update({name: getattr(copies[0], name) for name in shared.split()})
        if self.aggregation is VariableAggregation.MEAN and not self.dtype.is_floating:
            raise ValueError(f"A variable of {self.dtype.name} cannot have aggregation=MEAN.")
        for number, copy in enumerate(copies):
            copy._shared_name += f"/replica_{number}" if number else ""
            copy._storage.variable = copy._distributed_container = weakref.ref(self)  # type: ignore[attr-defined]

    @property
    def distribute_strategy(self) -> Strategy:
        return self._distribute_strategy

    @property
    def _own(self) -> Variable:
        is_ours = state.scope and state.scope.strategy is self._distribute_strategy
        return self.values[state.scope.number if is_ours else 0]

    @property
    def handle(self) -> Tensor:  # type: ignore[override]
        return self._own.handle

    @property
    def _storage(self) -> Any:
        return self._own._storage

    def set_shape(self, shape: Any) -> None:
        for copy in self.values:
            copy.set_shape(shape)
        self._shape = self._primary.shape

    def _update(self, op: Any, value: Any, read_value: bool) -> Variable | None:
        self._change(lambda copy, x: copy._update(op, x, False), convert(value, self.dtype), op)
        return self if read_value else None

    def _scatter(self, op_name: str, indices: Any, updates: Any) -> Variable:
        rows = IndexedSlices(convert(updates, self.dtype), indices)
        self._change(lambda copy, x: copy._scatter(op_name, x.indices, x.values), rows, op_name)
        return self

    def _change(self, change: Change, operand: Any, kind: Any) -> None:
        raise NotImplementedError

    def _change_all(self, change: Change, operand: Any) -> None:
        self._distribute_strategy.extended.update(self, change, (operand,))

    def _aggregated(self, parts: Sequence[Any]) -> Any:
        """The first replica is this process's own first, as in TensorFlow."""
        if self.aggregation is VariableAggregation.ONLY_FIRST_REPLICA:
            return parts[0]
        if self.aggregation not in _OPS:
            raise ValueError(
                f"The copies of {self.name!r} differ, and it has no aggregation. Create it with "
                "`aggregation=tf.VariableAggregation.SUM`, MEAN or ONLY_FIRST_REPLICA."
            )
        exchange = self._distribute_strategy.extended._exchange
        return exchange.reduced(_OPS[self.aggregation], [parts])[0]

    def __deepcopy__(self, memo: Any) -> DistributedVariable:
        with eagerly():
            copies = [shared_copy(copy, copy._storage.device) for copy in self.values]
        return type(self)(self._distribute_strategy, copies)

    def __reduce__(self) -> Any:
        """A strategy belongs to one process, so a plain variable is what can be pickled."""
        with eagerly():
            plain = shared_copy(self._primary, None, self.value())
        return object.__new__, (Variable,), plain.__getstate__()


def shared_copy(variable: Variable, device: str | None, value: Any = None) -> Variable:
    """A plain variable like this one, which shares its elements until either is written."""
    fields = "trainable constraint synchronization aggregation shape".split()
    given = variable.value() if value is None else value
    with DeviceScope(device), plain_variables():
        copy = Variable(given, **{field: getattr(variable, field) for field in fields})
    copy._shared_name = variable._shared_name.partition("/replica_")[0]
    return copy


class MirroredVariable(DistributedVariable):
    """The copies are kept equal. With no aggregation, a replica updates only its own."""

    def _change(self, change: Change, operand: Any, kind: Any) -> None:
        role = scope_of(self._distribute_strategy).role
        if role is Role.ACROSS:
            self._change_all(change, operand)
        elif role is Role.ONE_COPY or self.aggregation is VariableAggregation.NONE:
            change(self._own, operand)
        else:
            self._require_additive(kind)
            assert replicas.current.team is not None
            replicas.current.team.meet(
                lambda parts: self._change_all(change, self._aggregated(parts)), operand
            )

    def _require_additive(self, kind: Any) -> None:
        is_additive = not isinstance(kind, str) or kind.endswith(("ScatterAdd", "ScatterSub"))
        if self.aggregation in _OPS and not is_additive:
            raise NotImplementedError(
                f"{kind} on {self.name!r} inside a replica needs the aggregation NONE or "
                f"ONLY_FIRST_REPLICA, not {self.aggregation.name}."
            )


class SyncOnReadVariable(DistributedVariable):
    """Each replica updates its own copy, and they are combined when it is read from outside."""

    def value(self) -> Tensor:
        if scope_of(self._distribute_strategy).role is not Role.ACROSS:
            return self._own.value()
        return self._aggregated([copy.value() for copy in self.values])

    read_value = initialized_value = value

    def numpy(self) -> Any:
        if not state.context.is_eager:
            raise NotImplementedError("numpy() is only available when eager execution is enabled.")
        return self.value().numpy()  # type: ignore[attr-defined]

    def _change(self, change: Change, operand: Any, kind: Any) -> None:
        strategy = self._distribute_strategy
        if scope_of(strategy).role is not Role.ACROSS:
            change(self._own, operand)
        elif self.aggregation is not VariableAggregation.SUM:
            self._change_all(change, operand)
        elif kind is not state_ops.assign:
            raise ValueError(
                f"{self.name!r} is summed when it is read, so outside a replica it takes only "
                "`assign`. Add to it inside `strategy.run`."
            )
        else:
            # Dividing it among the replicas would round it.
            zeros = raw.ZerosLike(operand)
            first = zeros if strategy.extended._exchange.rank else operand
            self._change_all(change, Mirrored([first, *[zeros] * (len(self.values) - 1)]))
