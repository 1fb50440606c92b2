"""`tf.distribute`, and the other names that concern clusters."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import export, export_all
from thalweg._cluster import resolvers, router
from thalweg._cluster.server import Server, require_grpc
from thalweg._cluster.spec import ClusterSpec, task_name
from thalweg._core.context import state
from thalweg._distribute import (
    coordinator,
    default,
    inputs,
    mirrored,
    options,
    partitioners,
    strategy,
    values,
)
from thalweg._distribute.parameter_server import ParameterServerStrategy
from thalweg._distribute.replica_context import ReplicaContext


def _export_from(module: Any, prefix: str, names: str) -> None:
    export_all({f"{prefix}.{name}": getattr(module, name) for name in names.split()})


_export_from(
    options,
    "distribute",
    """CrossDeviceOps HierarchicalCopyAllReduce InputContext InputOptions InputReplicationMode
    NcclAllReduce ReduceOp ReductionToOneDevice RunOptions""",
)
_export_from(
    options,
    "distribute.experimental",
    "CommunicationImplementation CommunicationOptions ValueContext",
)
_export_from(
    default, "distribute", "get_replica_context get_strategy has_strategy in_cross_replica_context"
)
_export_from(inputs, "distribute", "DistributedDataset DistributedIterator")
_export_from(strategy, "distribute", "Strategy StrategyExtended")
_export_from(
    mirrored, "distribute", "MirroredStrategy MultiWorkerMirroredStrategy OneDeviceStrategy"
)
_export_from(
    resolvers,
    "distribute.cluster_resolver",
    "ClusterResolver SimpleClusterResolver TFConfigClusterResolver",
)
_export_from(
    partitioners,
    "distribute.experimental.partitioners",
    "FixedShardsPartitioner MaxSizePartitioner MinSizePartitioner Partitioner",
)
_export_from(coordinator, "distribute.coordinator", "ClusterCoordinator RemoteValue")
_export_from(
    coordinator,
    "distribute.experimental.coordinator",
    "ClusterCoordinator PerWorkerValues RemoteValue",
)
_export_from(values, "types.experimental.distributed", "Mirrored PerReplica")
export_all(
    {
        "distribute.DistributedValues": values.DistributedValues,
        "distribute.ParameterServerStrategy": ParameterServerStrategy,
        "distribute.ReplicaContext": ReplicaContext,
        "distribute.Server": Server,
        "distribute.coordinator.PerWorkerValue": coordinator.PerWorkerValues,
        "distribute.experimental.CollectiveCommunication": options.CommunicationImplementation,
        "distribute.experimental.CollectiveHints": options.CommunicationOptions,
        "distribute.experimental.MultiWorkerMirroredStrategy": (
            mirrored.ExperimentalMultiWorkerMirroredStrategy
        ),
        "distribute.experimental.ParameterServerStrategy": ParameterServerStrategy,
        "distribute.experimental_set_strategy": default.set_strategy,
        "train.ClusterSpec": ClusterSpec,
    }
)


@export("config.experimental_connect_to_cluster")
def connect_to_cluster(
    cluster_spec_or_resolver: Any,
    job_name: str = "localhost",
    task_index: int = 0,
    protocol: str | None = None,
    make_master_device_default: bool = True,
    cluster_device_filters: Any = None,
) -> None:
    """Lets `tf.device` name the cluster's tasks. `job_name` and `task_index` name this process.

    A resolver's master becomes this thread's default device. The filters are a hint.
    """
    require_grpc(protocol)
    source = cluster_spec_or_resolver
    cluster, own = resolvers.cluster_of(source), task_name(job_name, task_index)
    router.connect(cluster, own)
    if make_master_device_default and isinstance(source, resolvers.ClusterResolver):
        master = source.master().rpartition("://")[2]
        for task, address in cluster._addresses().items():
            if address == master and task != own:
                state.task = task


@export("config.experimental_connect_to_host")
def connect_to_host(remote_host: Any = None, job_name: str = "worker") -> None:
    if not remote_host:
        raise ValueError("`remote_host` must be an address, or a list of them.")
    hosts = [remote_host] if isinstance(remote_host, str) else remote_host
    router.connect(ClusterSpec({job_name: [host.removeprefix("grpc://") for host in hosts]}))
