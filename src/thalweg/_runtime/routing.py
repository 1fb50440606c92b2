"""Where work leaves the runtime's own path: for a cluster's other tasks, or for a C plugin."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from thalweg._core.graph import Graph
from thalweg._core.registry import Op
from thalweg._core.tensor import EagerTensor, Tensor


class Router(Protocol):
    """Its methods give None for work that is wholly this process's own."""

    own_name: str | None

    @property
    def task_names(self) -> Collection[str]: ...

    def execute(
        self, op: Op, inputs: Sequence[Any], attrs: dict[str, Any]
    ) -> list[Tensor] | None: ...

    def run(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor] | None: ...

    def new_storage(self, value: EagerTensor, variable: Any, *, trainable: bool) -> Any:
        """Stands for a `Storage` on the current task."""


# Until the program connects to a cluster, there is none.
router: Router | None = None
# Takes the work of devices that have only kernels of their own. See `whole_ops.py`.
diversion: Any = None
