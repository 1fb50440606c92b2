"""The plain records that strategies take and give."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from thalweg._core.errors import refuse


class ReduceOp(enum.Enum):
    SUM = "SUM"
    MEAN = "MEAN"


def as_reduce_op(value: ReduceOp | str) -> ReduceOp:
    return ReduceOp(value.upper() if isinstance(value, str) else value)


class CommunicationImplementation(enum.Enum):
    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclass(frozen=True)
class CommunicationOptions:
    """
    Args:
        bytes_per_pack: The size of a bucket of gradients. With 0, it is 16 MiB between
            machines, and workers on one machine use a single bucket.
        timeout_seconds: How long a collective waits for a worker that is alive.
        implementation: A hint.
    """

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO

    def __post_init__(self) -> None:
        if self.bytes_per_pack < 0:
            raise ValueError(f"`bytes_per_pack` must not be negative: {self.bytes_per_pack}.")
        CommunicationImplementation(self.implementation)

    def merge(self, options: CommunicationOptions | None) -> CommunicationOptions:
        """The size and the time limit that `options` sets take precedence."""
        if options is None:
            return self
        return CommunicationOptions(
            options.bytes_per_pack or self.bytes_per_pack,
            options.timeout_seconds or self.timeout_seconds,
            self.implementation,
        )


class CrossDeviceOps:
    """How devices exchange their values. The choice is a hint, as every one gives the same sum."""


class ReductionToOneDevice(CrossDeviceOps):
    def __init__(self, reduce_to_device: Any = None, accumulation_fn: Any = None) -> None:
        refuse("ReductionToOneDevice", accumulation_fn=accumulation_fn)


@dataclass
class NcclAllReduce(CrossDeviceOps):
    num_packs: int = 1


@dataclass
class HierarchicalCopyAllReduce(CrossDeviceOps):
    num_packs: int = 1


@dataclass(frozen=True)
class RunOptions:
    """These are hints for TPUs."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


class InputReplicationMode(enum.Enum):
    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


@dataclass(frozen=True)
class InputOptions:
    """All but the mode are hints."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1

    def __post_init__(self) -> None:
        if self.experimental_replication_mode is not InputReplicationMode.PER_WORKER:
            refuse("InputOptions", experimental_replication_mode=True)


@dataclass(frozen=True)
class InputContext:
    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        if global_batch_size % self.num_replicas_in_sync:
            raise ValueError(
                f"The `global_batch_size` {global_batch_size} is not divisible by "
                f"`num_replicas_in_sync` {self.num_replicas_in_sync}."
            )
        return global_batch_size // self.num_replicas_in_sync


@dataclass(frozen=True)
class ValueContext:
    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1
