"""Leaving a trace in order to create state, which must outlive it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from thalweg._core.context import Context, entered, state
from thalweg._core.graph import Graph, Values, replay_node
from thalweg._core.tensor import SymbolicTensor, Tensor
from thalweg._runtime.borrowing import owned
from thalweg._runtime.eager import EagerContext


class _Outside(EagerContext):
    """Eager execution that remembers what it has interrupted."""

    def __init__(self, parent: Context) -> None:
        super().__init__()
        self.parent = parent


@contextmanager
def init_scope() -> Iterator[None]:
    """Runs the block eagerly, even while a function is traced, and unseen by any tape."""
    with entered(_Outside(state.context)):
        yield


def note_new_variable() -> None:
    """A trace that creates state may differ from later ones, so its function is traced again."""
    context: Context | None = state.context
    while isinstance(context, Graph | _Outside):
        if isinstance(context, Graph):
            context.variables_created += 1
        context = context.parent


def lifted(tensor: Tensor) -> Tensor:
    """The value that a traced tensor has in the call being traced."""
    if not isinstance(tensor, SymbolicTensor):
        return tensor
    graph = tensor.graph
    nodes = graph.nodes_behind([tensor], with_effects=False)
    outer = graph.examples | dict(
        zip(map(id, graph.inputs[len(graph.parameters) :]), graph.captured, strict=True)
    )
    needed = {id(x) for node in nodes for x in node.inputs} | {id(tensor)}
    needed -= {id(x) for node in nodes for x in node.outputs}
    if not needed <= outer.keys():
        raise ValueError(
            f"A variable's initial value depends on {tensor!r}, which has no value yet. Create "
            "the variable outside the function, or give it a function as its initial value."
        )
    values: Values = {key: lifted(owned(outer[key])) for key in needed}
    for node in nodes:
        replay_node(node, values)
    return values[id(tensor)]
