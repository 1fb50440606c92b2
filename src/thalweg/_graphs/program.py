"""A graph together with the state of its variables, which runs whatever part is asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from thalweg._core.context import eagerly
from thalweg._core.tensor import Tensor
from thalweg._graphs.definitions import Body, Edge
from thalweg._graphs.evaluation import Run
from thalweg._graphs.functions import LoadedFunction
from thalweg._graphs.resources import Resources


class Program:
    """
    Attributes:
        fixed: Values that stand for some edges in every run, such as the paths of assets.
    """

    def __init__(self, body: Body) -> None:
        self.body = body
        self.resources = Resources()
        self.fixed: dict[Edge, Tensor] = {}

    def run_once(
        self, feeds: Mapping[Edge, Tensor], edges: Sequence[Edge], names: Sequence[str]
    ) -> list[Tensor]:
        """Runs op by op. Initializing and restoring would never repay compiling."""
        with eagerly():
            run = Run(self.resources)
            values = run.fetch(self.body, {**self.fixed, **feeds}, edges, names)
        self.resources.mark_set(run.assigned)
        return values

    def function(
        self,
        name: str,
        feeds: Sequence[Edge],
        edges: Sequence[Edge],
        names: Sequence[str],
        inputs: tuple[Any, Any],
        outputs: Any,
        keywords: Sequence[str] = (),
    ) -> LoadedFunction:
        """`inputs` and `outputs` are structures of specs, for the tensors on those edges."""

        def body(arguments: list[Tensor]) -> list[Tensor]:
            run = Run(self.resources)
            given = self.fixed | dict(zip(feeds, arguments, strict=True))
            values = run.fetch(self.body, given, edges, names)
            traced.after_call = lambda: self.resources.mark_set(run.assigned)
            return values

        traced = _Assigning(name, body, inputs, outputs, keywords=keywords)
        return traced


class _Assigning(LoadedFunction):
    """The variables that it gives their first values count as set only once it has run."""

    after_call: Any

    def _run(self, tensors: list[Tensor]) -> Any:
        results = super()._run(tensors)
        self.after_call()
        return results
