"""`tf.distribute.Server`."""

from __future__ import annotations

import threading
from typing import Any

from thalweg._cluster import remote, router
from thalweg._cluster.member import Member, member_for
from thalweg._cluster.resolvers import SimpleClusterResolver
from thalweg._cluster.spec import ClusterSpec


def require_grpc(protocol: str | None) -> None:
    if protocol not in (None, "grpc"):
        raise ValueError(f"`protocol` must be 'grpc', but is {protocol!r}.")


def _only(choices: list[Any], argument: str) -> Any:
    if len(choices) != 1:
        raise ValueError(f"`{argument}` must be given, as one of {choices}.")
    return choices[0]


class Server:
    """Makes this process a task that holds variables and runs ops for others.

    `config` sets TensorFlow's threads, and is a hint.
    """

    def __init__(
        self,
        server_or_cluster_def: Any,
        job_name: str | None = None,
        task_index: int | None = None,
        protocol: str | None = None,
        config: Any = None,
        start: bool = True,
    ) -> None:
        require_grpc(protocol)
        cluster = ClusterSpec(server_or_cluster_def)
        job = job_name or _only(cluster.jobs, "job_name")
        index = _only(cluster.task_indices(job), "task_index") if task_index is None else task_index
        self._address = cluster.task_address(job, index)
        self._resolver = SimpleClusterResolver(cluster, task_type=job, task_id=index)
        self._member: Member | None = None
        if start:
            self.start()

    @staticmethod
    def create_local_server(config: Any = None, start: bool = True) -> Server:
        return Server({"localhost": ["localhost:0"]}, config=config, start=start)

    @property
    def target(self) -> str:
        return f"grpc://{self._address}"

    def start(self) -> None:
        if self._member is None:
            router.connect(self._resolver.cluster_spec())
            self._member = member_for(self._resolver, {"apply": remote.serve})
            self._address = self._member.addresses[self._member.name]
            self._member.report["only_serves"] = True

    def join(self) -> None:
        """Serves until the process is ended."""
        self.start()
        threading.Event().wait()
