"""Turning lazy mode on and off, for the calling thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from thalweg._api.exports import export
from thalweg._core.context import state


@export("config.experimental.get_synchronous_execution")
def get_synchronous_execution() -> bool:
    return state.queue is None


@export("config.experimental.set_synchronous_execution")
def set_synchronous_execution(enable: bool | None) -> None:
    """With False, eager ops are recorded, and run together when a value is read."""
    from thalweg._runtime.lazy.asynchronous import AsynchronousExecutor

    if enable is not None and not enable:
        state.queue = state.queue or AsynchronousExecutor()
        return
    try:
        async_wait()
    finally:
        state.queue = None


@export("python.eager.context.async_wait")
def async_wait() -> None:
    """Runs what is pending. If an op failed, this raises its error and clears it."""
    if state.queue is not None:
        state.queue.wait(clears=True)


@export("experimental.async_clear_error")
def async_clear_error() -> None:
    """Lets ops run again after one has failed. Those between it and now never run."""
    if state.queue is not None:
        state.queue.run()
        state.queue.error = None


@export("experimental.async_scope")
@contextmanager
def async_scope() -> Iterator[None]:
    """Ops in the block are lazy. At its end they have run, and any error is raised."""
    was_synchronous = get_synchronous_execution()
    set_synchronous_execution(False)
    try:
        yield
        async_wait()
    except BaseException:
        async_clear_error()
        raise
    finally:
        set_synchronous_execution(was_synchronous)
