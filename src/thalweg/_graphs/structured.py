"""Makes an `If` or a `While` of steps whose shapes and results are known only once traced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from thalweg._core.dtypes import variant
from thalweg._core.errors import invalid
from thalweg._core.graph import Graph
from thalweg._core.registry import apply
from thalweg._core.tensor import EagerTensor, Spec, SymbolicTensor, Tensor, constant_value, spec_of
from thalweg._graphs.definitions import Edge
from thalweg._graphs.resources import as_tensor
from thalweg._ops import control, lists
from thalweg._ops.state import content
from thalweg._tracing.control_flow import Branches


class Escaped:
    """A value of one branch that a later one needs. It is in a list, which may be empty."""

    def __init__(self, holder: Tensor) -> None:
        self.holder = holder

    def read(self) -> Tensor:
        return lists.pop(self.holder)[1]


def _is_made_in(graph: Graph, value: Any) -> bool:
    tensor = value.holder if isinstance(value, Escaped) else value
    return isinstance(tensor, SymbolicTensor) and tensor.graph is graph


def holders(branches: Branches, side: int, value: Any) -> list[Tensor]:
    """A list for each branch. That of `side` holds the value, and the other is empty."""
    with branches.graphs[side].as_default():
        is_held = isinstance(value, Escaped)
        full = value.holder if is_held else lists.push(lists.empty(element=spec_of(value)), value)
    with branches.graphs[1 - side].as_default():
        empty = lists.empty(element=content(full))
    return [empty, full] if side else [full, empty]


def joined(
    branches: Branches, condition: Tensor, found: Mapping[Edge, list[Any]]
) -> dict[Edge, Any]:
    """Applies the `If`. `found` has each edge's value in each branch, or None for none."""
    passed: dict[Edge, Any] = {}
    pairs: dict[Edge, Any] = {}
    for edge, (first, second) in found.items():
        side, value = (1, second) if first is None else (0, first)
        if first is not None and second is not None and first is not second:
            pairs[edge] = []
            for graph, own in zip(branches.graphs, (first, second), strict=True):
                with graph.as_default():
                    pairs[edge].append(as_tensor(own))
        elif not _is_made_in(branches.graphs[side], value):
            passed[edge] = value
        elif isinstance(value, Tensor) and (array := constant_value(value)) is not None:
            passed[edge] = EagerTensor(array, value.dtype)
        else:
            pairs[edge] = holders(branches, side, value)
    branches.join(pairs.values(), "The branches' results")
    for edge, output in zip(pairs, branches.run(condition), strict=True):
        passed[edge] = Escaped(output) if any(x is None for x in found[edge]) else output
    return {edge: value for edge, value in passed.items() if value is not None}


def _lacks_type(spec: Spec | None) -> bool:
    """Whether a list's elements are, at some depth, lists of which nothing is known."""
    return (
        spec is not None
        and spec.dtype is variant
        and (not spec.content or _lacks_type(spec.content))
    )


def learn_elements(handle: Tensor, element: Spec | None) -> bool:
    """A file does not say what the lists in a list hold, so that is learnt from the first."""
    if not _lacks_type(handle._content) or element is None or _lacks_type(element):
        return False
    handle._content = element
    if isinstance(handle, SymbolicTensor) and "element" in handle.op._attrs:
        handle.op._attrs["element"] = element
    return True


def relaxing_loop(test: control.Body, body: control.Body, first: Sequence[Tensor]) -> list[Tensor]:
    """A loop whose variables keep as much of their first shapes as the body allows."""
    specs, before = list(map(spec_of, first)), None
    while specs != before:
        graph = Graph.trace("while_body", body, specs)
        if [x.dtype for x in graph.outputs] != [x.dtype for x in first]:
            raise invalid("the loop's body changes the number or the dtypes of its variables.")
        specs, before = list(map(control.either, specs, map(spec_of, graph.outputs))), specs
        for at, (start, result) in enumerate(zip(first, graph.outputs, strict=True)):
            if learn_elements(start, result._content):
                specs[at] = spec_of(start)
    arguments = control.loop_arguments(first, Graph.trace("while_cond", test, specs), graph)
    return apply(control.loop, *arguments)
