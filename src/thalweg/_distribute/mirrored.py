"""The strategies whose replicas step together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import contextmanager
from typing import Any

from thalweg._cluster.group import group_of
from thalweg._cluster.member import member_for
from thalweg._cluster.resolvers import ClusterResolver, TFConfigClusterResolver, cluster_of
from thalweg._core.context import eagerly
from thalweg._core.errors import OpError, locate
from thalweg._core.source import user_source
from thalweg._devices import machine
from thalweg._distribute.collectives import first_workers_value
from thalweg._distribute.options import (
    CommunicationImplementation,
    CommunicationOptions,
    CrossDeviceOps,
)
from thalweg._distribute.reductions import Exchange
from thalweg._distribute.strategy import LOCAL_TASK, Strategy, StrategyExtended, full_name
from thalweg._distribute.variables import MirroredVariable, SyncOnReadVariable, shared_copy
from thalweg._runtime.device_scopes import DeviceScope, parsed
from thalweg._state.variables import VariableSynchronization


def _local_devices(kind: str) -> list[str]:
    return [each.name for each in machine.logical().values() if each.type == kind]


def _accelerators() -> list[str]:
    """All those of the type that ops would go to by themselves."""
    preferred = machine.preferred()
    return _local_devices(parsed(preferred.name).type or "") if preferred else []


def _checked(devices: Sequence[Any]) -> list[str]:
    if isinstance(devices, str) or not devices:
        raise ValueError(f"`devices` must be a list of at least one device, but is {devices!r}.")
    names = [full_name(device).removeprefix(LOCAL_TASK) for device in devices]
    if len(set(names)) < len(names):
        raise ValueError(f"No duplicates are allowed in `devices`: {names}.")
    if any(parsed(device).job not in (None, "localhost") for device in devices):
        raise ValueError(f"{devices} are not all in this process. Use MultiWorkerMirroredStrategy.")
    return names


class _MirroredExtended(StrategyExtended):
    def _new_variable(self, create: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        synchronization = VariableSynchronization(arguments.get("synchronization") or 0)
        if synchronization is VariableSynchronization.NONE:
            raise ValueError("A distributed variable cannot have synchronization=NONE.")
        if synchronization is VariableSynchronization.AUTO:
            arguments = arguments | {"synchronization": VariableSynchronization.ON_WRITE}
        first = super()._new_variable(create, arguments)
        with eagerly():
            if self._exchange.group is not None:
                self._agree_on(first)
            copies = [shared_copy(first, device) for device in self._devices[1:]]
        is_local = synchronization is VariableSynchronization.ON_READ
        return (SyncOnReadVariable if is_local else MirroredVariable)(
            self._strategy, [first, *copies]
        )

    def _agree_on(self, variable: Any) -> None:
        group, options = self._exchange
        assert group is not None
        try:
            variable.assign(first_workers_value(variable.value(), group, options.timeout_seconds))
        except OpError as error:
            locate(error, f"tf.Variable {variable.name!r}", user_source())
            raise


class MirroredStrategy(Strategy):
    """A replica on each of some devices: by default all accelerators, or else all logical CPUs.

    >>> strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    >>> numbers = strategy.experimental_distribute_dataset(tf.data.Dataset.range(4).batch(4))
    >>> squares = strategy.run(tf.square, (next(iter(numbers)),))
    >>> int(strategy.reduce("SUM", squares, axis=0))
    14
    """

    def __init__(
        self, devices: Sequence[Any] | None = None, cross_device_ops: CrossDeviceOps | None = None
    ) -> None:
        chosen = (_accelerators() or _local_devices("CPU")) if devices is None else devices
        super().__init__(_MirroredExtended(_checked(chosen)))


class MultiWorkerMirroredStrategy(Strategy):
    """Replicas in each chief and worker of the cluster. With no cluster, only in this process."""

    def __init__(
        self,
        cluster_resolver: ClusterResolver | None = None,
        communication_options: CommunicationOptions | None = None,
    ) -> None:
        resolver = self.cluster_resolver = cluster_resolver or TFConfigClusterResolver()
        cluster, devices = cluster_of(resolver), _accelerators() or ["CPU:0"]
        options, group, task = CommunicationOptions().merge(communication_options), None, LOCAL_TASK
        tasks = tuple(cluster._addresses("chief", "worker"))
        if cluster and resolver.task_type not in (None, "chief", "worker", "evaluator"):
            raise ValueError(
                f"A task of the job {resolver.task_type!r} cannot be one of "
                "MultiWorkerMirroredStrategy's, which are the chief and the workers."
            )
        if len(tasks) > 1 and resolver.task_type != "evaluator":
            member = member_for(resolver)
            group, task = group_of(member, tasks), member.name
            group.run(f"a strategy of {len(devices)} replicas for each worker", None, lambda: None)
        super().__init__(_MirroredExtended(devices, Exchange(group, options), task))


class ExperimentalMultiWorkerMirroredStrategy(MultiWorkerMirroredStrategy):
    def __init__(
        self,
        communication: CommunicationImplementation = CommunicationImplementation.AUTO,
        cluster_resolver: ClusterResolver | None = None,
    ) -> None:
        super().__init__(cluster_resolver, CommunicationOptions(implementation=communication))


class OneDeviceStrategy(Strategy):
    def __init__(self, device: Any) -> None:
        super().__init__(StrategyExtended([getattr(device, "name", device)]))

    @contextmanager
    def scope(self) -> Any:
        with DeviceScope(self.extended._devices[0]), super().scope():
            yield self
