"""Starts Ray, or joins a cluster of it, with nothing switched on that a job does not need."""

from __future__ import annotations

import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from thalweg._cluster import access
from thalweg._cluster.spec import is_loopback, split_address
from thalweg._commands.guard import guarding


def _set_environment(*, is_local: bool) -> None:
    """Ray reads these as it is imported."""
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=access.token())
    os.environ.update(RAY_USAGE_STATS_ENABLED="0")
    if is_local:
        # Whatever its name says, this is what keeps Ray's servers on loopback, on Linux too.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


def _start(ray: Any, tasks: int, folder: str, **options: Any) -> None:
    # Even with the dashboard and usage reports off, the process that serves them would ask three
    # clouds' metadata addresses where it is. Looking for TPUs would ask one of them again.
    with mock.patch.object(ray._private.node.Node, "start_api_server"):
        ray.init(
            "local",
            num_cpus=tasks,
            resources={"TPU": 0},
            object_store_memory=100 << 20,
            include_dashboard=False,
            _temp_dir=folder,
            **options,
        )


def _require_listener(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    try:
        socket.create_connection(split_address(address), access.silence_limit()).close()
    except OSError as error:
        raise RuntimeError(
            f"No Ray cluster answers at {address}: {error}. Start one there with `ray start "
            "--head`, or leave out --address to run on this machine."
        ) from None


@contextmanager
def connected(address: str | None, tasks: int) -> Iterator[Any]:
    """Gives the module `ray`. Without an address, the cluster is new and ends with the block."""
    _set_environment(is_local=address is None or is_loopback(address))
    ray = access.library("ray")
    options = {"logging_level": logging.ERROR, "log_to_driver": False}
    with ExitStack() as stack:
        if address is None:
            # The paths of Ray's sockets must stay short, which TMPDIR's may not be.
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
            stack.callback(ray.shutdown)
            _start(ray, tasks, folder, **options)
            family = access.library("psutil").Process().children(recursive=True)
            stack.enter_context(guarding([process.pid for process in family], folder))
        else:
            _require_listener(address)
            stack.callback(ray.shutdown)
            ray.init(address, **options)
        yield ray
