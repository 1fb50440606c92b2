"""Views that must be PyTorch's own, because something can tell what they share a storage with."""

from __future__ import annotations

import operator

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten
# These may reach outside of their input, into what that is a view of.
ON_STORAGE = (
    aten.as_strided.default,
    aten.as_strided_copy.default,
    aten.as_strided_scatter.default,
)


def _maker(node: Node) -> Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _is_view(node: Node) -> bool:
    return getattr(_maker(node).target, "is_view", False)


def views_behind(node: Node) -> list[Node]:
    """The node, and so on back to the one that owns the storage, with all parts of any split."""
    if not _is_view(node):
        return []
    maker = _maker(node)
    parts = [] if maker is node else list(maker.users)
    return [maker, *parts, *views_behind(maker.all_input_nodes[0])]


def with_base(node: Node | None) -> list[Node | None]:
    """The node, and the one that owns its storage."""
    views = views_behind(node) if isinstance(node, Node) else []
    return [node, *(view.all_input_nodes[0] for view in views[-1:])]


def set_results_apart(graph: Graph, count: int) -> list[Node]:
    """Gives the first `count` results their own copies of any views that make them.

    PyTorch can then take those last, and the ops that read the same views stay in one stage.
    """
    output, copies = graph.output_node(), dict[Node, Node]()

    def copied(node: Node) -> Node:
        if not isinstance(node, Node) or not _is_view(node):
            return node
        if node not in copies:
            source = node.all_input_nodes[0]
            own = copied(source)
            copies[node] = graph.node_copy(node, lambda each: own if each is source else each)
        return copies[node]

    results = output.args[0]
    with graph.inserting_before(output):
        output.args = ((*map(copied, results[:count]), *results[count:]),)
    for node in reversed(graph.nodes):
        if node in copies and not node.users:
            graph.erase_node(node)
    return list(copies.values())
