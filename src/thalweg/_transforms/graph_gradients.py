"""`tf.gradients` and `tf.hessians`, for which the graph being traced serves as the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._autodiff.functional import gradients_by_repeating
from thalweg._autodiff.tape import Gradient, Tape
from thalweg._core import dtypes, nest
from thalweg._core.context import state
from thalweg._core.graph import Graph, Node, writes_state
from thalweg._core.registry import Call, raw
from thalweg._core.tensor import Tensor
from thalweg._transforms.jacobian import jacobians
from thalweg._transforms.sources import (
    UnconnectedGradients,
    gradients_like,
    source_tensors,
    target_tensors,
    with_seeds,
)


def _current_graph(function: str) -> Graph:
    if not isinstance(state.context, Graph):
        raise RuntimeError(
            f"{function} is not supported when eager execution is enabled. Call it inside a "
            "tf.function, or use tf.GradientTape."
        )
    return state.context


def _repeatable(node: Node, later: Sequence[Node]) -> Call:
    """A branch or loop saved nothing for its gradient, which therefore runs it again."""
    call = Call(node._op, node.inputs, node._attrs, node.outputs)

    def gradient(_: Call, gradients: Sequence[Gradient]) -> list[Gradient]:
        handles = {id(x) for x in node.inputs if x.dtype is dtypes.resource}
        sharing = [other for other in later if not handles.isdisjoint(map(id, other.inputs))]
        if any(writes_state(other._op, other._attrs) for other in [node, *sharing]):
            raise ValueError(
                f"tf.gradients cannot repeat '{node.name}', because it or a later op changes "
                "state that it uses. Use tf.GradientTape."
            )
        return gradients_by_repeating(call, *gradients)

    return Call(raw.IdentityN, node.inputs, {"gradient": gradient}, node.outputs)


def _tape_of(graph: Graph, sources: Sequence[Tensor]) -> Tape:
    tape, nodes = Tape(), list(graph.nodes)
    for source in sources:
        tape.watch(source)
    for position, node in enumerate(nodes):
        if node._op.under_tape is None:
            tape.record(Call(node._op, node.inputs, node._attrs, node.outputs))
        else:
            tape.record(_repeatable(node, nodes[position + 1 :]))
    return tape


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: Any = "gradients",
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: UnconnectedGradients | str = UnconnectedGradients.NONE,
) -> list[Any]:
    """The gradient of the sum of `ys` for each of `xs`, inside a function that is being traced.

    `gate_gradients` and `aggregation_method` are hints, and have no effect.
    """
    graph, unconnected = _current_graph("tf.gradients"), UnconnectedGradients(unconnected_gradients)
    targets = list(map(graph.capture, target_tensors(ys)))
    sources = list(map(graph.capture, source_tensors(xs)))
    constants = [] if stop_gradients is None else source_tensors(stop_gradients)
    found = _tape_of(graph, sources).gradients(
        targets,
        with_seeds(targets, grad_ys),
        sources,
        keep_slices=True,
        stops={id(graph.capture(tensor)) for tensor in constants},
    )
    return gradients_like(nest.flatten(xs), found, unconnected)


def hessians(
    ys: Any,
    xs: Any,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    name: Any = "hessians",
) -> list[Tensor | None]:
    """For each of `xs`, the second derivatives of the sum of `ys`. It has the shape of x twice."""
    graph = _current_graph("tf.hessians")
    firsts = target_tensors(gradients(ys, xs, unconnected_gradients=UnconnectedGradients.ZERO))
    sources = list(map(graph.capture, source_tensors(xs)))
    tape = _tape_of(graph, sources)
    pairs = zip(firsts, sources, strict=True)
    return [jacobians(tape, first, [source], wants_zeros=True)[0] for first, source in pairs]
