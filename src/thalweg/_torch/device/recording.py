"""The one queue in which the device's ops wait."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from thalweg._core.errors import OpError
from thalweg._core.graph import Graph
from thalweg._runtime.executor import Executor
from thalweg._runtime.lazy.batch import Batch, Outcome
from thalweg._runtime.lazy.queue import Queue
from thalweg._runtime.lazy.runner import Runner
from thalweg._torch.errors import as_pytorch_error
from thalweg._torch.report import ReportingExecutor
from thalweg._torch.threads import on_pytorchs_threads

# More than the training step of a large model has.
_MAX_OPS = 1 << 14


class _Runner(Runner):
    def run(self, batch: Batch, wanted: Collection[int], after_failure: Collection[int]) -> Outcome:
        with on_pytorchs_threads():
            return super().run(batch, wanted, after_failure)

    def executor(self, graph: Graph, *, sizes_vary: bool) -> Executor:
        reason = "again with other sizes" if sizes_vary else "a second time"
        return ReportingExecutor(graph, f"a run of lazy ops came {reason}", sizes_vary=sizes_vary)


queue = Queue(_MAX_OPS, _Runner())


@contextmanager
def raising_once() -> Iterator[None]:
    """After a recorded op has failed, the program hears of it once and can then go on."""
    try:
        yield
    except OpError as error:
        queue.error = None
        raise as_pytorch_error(error) from None


def sync() -> None:
    """Runs all the ops that are recorded, and raises the error of the first that fails."""
    with raising_once():
        queue.wait(clears=True)
