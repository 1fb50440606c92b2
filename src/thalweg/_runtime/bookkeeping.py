"""The ops that only rearrange a tensor list, in a loop that the host runs trip by trip.

They take less time than dispatching them does, and far less than starting another cluster.
"""

from __future__ import annotations

from collections.abc import Sequence

from thalweg._core.errors import OpError
from thalweg._core.graph import Node, Values, has_effects, replay_node
from thalweg._ops import lists


def is_bookkeeping(node: Node) -> bool:
    return node._op in (lists.length, lists.push, lists.set_item) and node._task is None


def keep_books(node: Node, values: Values) -> None:
    """Tracing has checked the types. An error is left to the long way, which locates it."""
    try:
        result = node._op.function(*[values[id(x)] for x in node.inputs], **node._attrs)
    except OpError:
        replay_node(node, values)
    else:
        values[id(node.outputs[0])] = result


def with_books_deferred(nodes: Sequence[Node]) -> list[Node]:
    """Each such op waits for its first user or the next effect, so that it splits no cluster."""
    ordered: list[Node] = []
    waiting: dict[int, Node] = {}
    for node in nodes:
        if is_bookkeeping(node):
            waiting[id(node.outputs[0])] = node
            continue
        if has_effects(node._op, node._attrs) or any(id(x) in waiting for x in node.inputs):
            ordered += waiting.values()
            waiting.clear()
        ordered.append(node)
    return [*ordered, *waiting.values()]
