"""How a process learns of its cluster, and of its own place there."""

from __future__ import annotations

import json
import os
from collections import Counter
from typing import Any

from thalweg._cluster.spec import ClusterSpec
from thalweg._devices import machine

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class ClusterResolver:
    """A subclass supplies `cluster_spec`, and sets `task_type` and `task_id`."""

    task_type: str | None = None
    task_id: int | None = None
    environment: str | None = ""
    rpc_layer: str | None = None

    def cluster_spec(self) -> ClusterSpec:
        raise NotImplementedError(f"{type(self).__name__} must define `cluster_spec`.")

    def _url(self, address: str, rpc_layer: str | None) -> str:
        layer = rpc_layer or self.rpc_layer
        return f"{layer}://{address}" if layer and address else address

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        """A task's address, by default this one's. It is empty if there is just one task."""
        cluster, job = self.cluster_spec(), task_type or self.task_type
        index = self.task_id if task_id is None else task_id
        if job is None or index is None or sum(map(cluster.num_tasks, cluster.jobs)) < 2:
            return ""
        return self._url(cluster.task_address(job, index), rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        """Every task is taken to have what this machine has."""
        return dict(Counter(x.type for x in machine.logical().values() if x.backend is not None))


class SimpleClusterResolver(ClusterResolver):
    def __init__(
        self,
        cluster_spec: ClusterSpec,
        master: str = "",
        task_type: str | None = None,
        task_id: int | None = None,
        environment: str = "",
        num_accelerators: dict[str, int] | None = None,
        rpc_layer: str | None = None,
    ) -> None:
        if not isinstance(cluster_spec, ClusterSpec):
            raise TypeError("`cluster_spec` must be a tf.train.ClusterSpec.")
        self._cluster, self._master, self._accelerators = cluster_spec, master, num_accelerators
        self.task_type, self.task_id = task_type, task_id
        self.environment, self.rpc_layer = environment, rpc_layer

    def cluster_spec(self) -> ClusterSpec:
        return self._cluster

    def master(
        self, task_type: str | None = None, task_id: int | None = None, rpc_layer: str | None = None
    ) -> str:
        if task_type is None or task_id is None:
            return self._url(self._master, rpc_layer)
        return self._url(self._cluster.task_address(task_type, task_id), rpc_layer)

    def num_accelerators(
        self, task_type: str | None = None, task_id: int | None = None, config_proto: Any = None
    ) -> dict[str, int]:
        return self._accelerators or {}


def _task_in(task: Any) -> tuple[str | None, int | None]:
    if not isinstance(task, dict):
        raise ValueError(f'"task" must be an object, but is {task!r:.100}.')
    job, index = task.get("type"), task.get("index")
    if not isinstance(job, str | None) or not (index is None or str(index).isdecimal()):
        raise ValueError(f'"task" needs a name as "type" and a number as "index": {task!r:.100}.')
    return job, None if index is None else int(index)


def _tf_config() -> tuple[ClusterSpec, str | None, int | None, str | None]:
    text = os.environ.get("TF_CONFIG", "").removeprefix("\ufeff").strip() or "{}"
    try:
        config = json.loads(text)
        if not isinstance(config, dict):
            raise ValueError("It must be a JSON object.")
        if "task" in config and "cluster" not in config:
            raise ValueError(f'It has a "task" but no "cluster", only {list(config)!r:.100}.')
        cluster = ClusterSpec(config.get("cluster", {}))
        cluster._addresses()
        job, index = _task_in(config.get("task", {}))
        if cluster and job not in (None, "evaluator") and index is not None:
            cluster.task_address(job, index)
    except (ValueError, TypeError, RecursionError) as error:
        reason = f"It is not JSON: {error}." if isinstance(error, json.JSONDecodeError) else error
        raise ValueError(f"TF_CONFIG is malformed. {reason} A good one is {_EXAMPLE}") from None
    return cluster, job, index, config.get("rpc_layer")


class TFConfigClusterResolver(ClusterResolver):
    """Reads the environment's TF_CONFIG. Arguments take the place of what that says."""

    def __init__(
        self,
        task_type: str | None = None,
        task_id: int | None = None,
        rpc_layer: str | None = None,
        environment: str | None = None,
    ) -> None:
        _, job, index, layer = _tf_config()
        self.task_type = task_type or job
        self.task_id = index if task_id is None else int(task_id)
        self.rpc_layer, self.environment = rpc_layer or layer, environment

    def cluster_spec(self) -> ClusterSpec:
        return _tf_config()[0]


def cluster_of(source: Any) -> ClusterSpec:
    return ClusterSpec(source.cluster_spec() if hasattr(source, "cluster_spec") else source)
