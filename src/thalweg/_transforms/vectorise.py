"""`tf.vectorized_map`: a function of one row becomes ops on all the rows."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from thalweg._core import nest
from thalweg._core.context import attributed_to, state
from thalweg._core.convert import convert
from thalweg._core.errors import NotStatic
from thalweg._core.graph import Closure, Graph, Node, replay_node, writes_state
from thalweg._core.registry import apply, raw
from thalweg._core.shapes import TensorShape, as_dims
from thalweg._core.tensor import Spec, Tensor
from thalweg._ops import control
from thalweg._ops.elementwise import dim_of
from thalweg._tracing.autograph.conversion import converted
from thalweg._tracing.rows import Rows, stacked_loop
from thalweg._transforms.batching_rules import RULES, SHARED_RULES, Batch, if_elementwise, repeated

# Hears of each op that has no rule for its inputs, before a loop is made for it.
OnLoop = Callable[[Node], None]


class _RowByRow(Exception):
    """The whole function has to run in a loop."""


def _looped(function: Callable[[list[Tensor]], Sequence[Tensor]], stacks: list[Tensor]) -> Any:
    return stacked_loop(lambda _, rows: ((), list(function(rows))), (), Rows(stacks))[1]


def _can_be_stacked(batch: Batch) -> bool:
    """Whether the node's results are dense, and have one shape for all rows."""
    outputs = batch.node.outputs
    if not all(output.dtype.is_numpy_compatible for output in outputs):
        return False
    varying = compress(batch.inputs, batch.is_stacked)
    follows_data = batch.node._op.kind == "host" or any(x.dtype.is_integer for x in varying)
    return not follows_data or all(output.shape.is_fully_defined() for output in outputs)


def _applied(batch: Batch, on_loop: OnLoop) -> Sequence[Tensor]:
    """The node's results for all rows: by its rule, or else by a loop around it alone."""
    with contextlib.suppress(NotStatic):
        return RULES.get(batch.node.type, if_elementwise)(batch)
    on_loop(batch.node)
    if not _can_be_stacked(batch):
        raise _RowByRow

    def for_one(rows: list[Tensor]) -> list[Tensor]:
        own = iter(rows)
        pairs = zip(batch.inputs, batch.is_stacked, strict=True)
        return batch.run([next(own) if is_stacked else x for x, is_stacked in pairs])

    return _looped(for_one, list(compress(batch.inputs, batch.is_stacked)))


def _vectorised(
    graph: Graph, inputs: list[Tensor], is_stacked: list[bool], count: Any, on_loop: OnLoop
) -> list[Tensor]:
    """Applies the graph to all rows. Nodes that depend on no row are applied once, as they are."""
    values = graph.bind(inputs)
    stacked = set(compress(map(id, graph.inputs), is_stacked))
    for node in graph.live_nodes:
        # Effects happen once for each row, and a custom gradient is written for one row.
        has_closure = any(isinstance(attr, Closure) for attr in node._attrs.values())
        if has_closure or writes_state(node._op, node._attrs):
            raise _RowByRow
        marks = [id(x) in stacked for x in node.inputs]
        if not any(marks):
            replay_node(node, values)
            continue
        batch = Batch(node, [values[id(x)] for x in node.inputs], marks, count)
        with attributed_to(node._source):
            if node.type in SHARED_RULES:
                values[id(node.outputs[0])] = SHARED_RULES[node.type](batch)[0]
                continue
            if node._op is control.call:
                outputs: Any = _vectorised(node._attrs["f"], batch.inputs, marks, count, on_loop)
            else:
                outputs = _applied(batch, on_loop)
        for row, output in zip(node.outputs, outputs, strict=True):
            output.set_shape(TensorShape([count if isinstance(count, int) else None]) + row.shape)
            values[id(row)] = output
            stacked.add(id(row))
    if not all(output.dtype.is_numpy_compatible for output in graph.outputs):
        raise _RowByRow
    return [
        values[id(y)] if id(y) in stacked else repeated(values[id(y)], count) for y in graph.outputs
    ]


def map_rows(
    graph: Graph,
    stacks: list[Tensor],
    *,
    vectorise: bool = True,
    on_loop: OnLoop = lambda node: None,
) -> list[Tensor]:
    """The graph's outputs for each row of `stacks`, stacked."""

    def for_all() -> list[Tensor]:
        marks = [True] * len(stacks) + [False] * len(graph.captured)
        return _vectorised(graph, stacks + graph.captured, marks, Rows(stacks).count, on_loop)

    def for_one(rows: list[Tensor]) -> list[Tensor]:
        if state.context.is_eager:
            return apply(control.call, rows + graph.captured, {"f": graph})
        return graph.replay(rows + graph.captured)

    # Nothing runs until it is clear that the whole function can be vectorised.
    try:
        whole = Graph.trace(f"{graph.name}_vectorised", for_all, []) if vectorise else None
    except _RowByRow:
        whole = None
    return _looped(for_one, stacks) if whole is None else whole.replay(whole.captured)


def _broadcast_rows(leaves: list[Tensor]) -> list[Tensor]:
    """A tensor with one row is repeated to match the others."""
    if not leaves or any(leaf.ndim == 0 for leaf in leaves):
        raise ValueError("`elems` must hold tensors that have at least one dimension.")
    sizes = {leaf.shape[0] for leaf in leaves}
    if len(leaves) == 1 or (None not in sizes and (1 not in sizes or len(sizes) == 1)):
        return leaves
    count = [dim_of(leaves[0], 0)]
    for leaf in leaves[1:]:
        count = raw.BroadcastArgs(count, [dim_of(leaf, 0)])
    return [raw.BroadcastTo(x, raw.ConcatV2([count, raw.Shape(x)[1:]], 0)) for x in leaves]


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True, warn: bool = True
) -> Any:
    """Stacks the results of `fn` on each row, like `tf.map_fn`, but computes all rows at once.

    >>> tf.vectorized_map(lambda row: tf.reduce_sum(row * row), tf.eye(2) * 3).numpy().tolist()
    [9.0, 9.0]
    """

    def on_loop(node: Node) -> None:
        reason = f"tf.vectorized_map cannot vectorise {node.type} with these inputs"
        if not fallback_to_while_loop:
            raise ValueError(f"{reason}. Pass fallback_to_while_loop=True.")
        if warn:
            logging.getLogger("tensorflow").warning("%s, and uses a loop.", reason)

    stacks = _broadcast_rows(list(map(convert, nest.flatten(elems))))
    returned: list[Any] = []

    def for_one(*rows: Tensor) -> list[Tensor]:
        returned.append(converted(fn)(nest.pack_sequence_as(elems, rows)))
        return [convert(leaf) for leaf in nest.flatten(returned[0]) if leaf is not None]

    specs = [Spec(stack.dtype, as_dims(stack.shape[1:])) for stack in stacks]
    outputs = iter(map_rows(Graph.trace("vectorized_map", for_one, specs), stacks, on_loop=on_loop))
    return nest.map_structure(lambda leaf: None if leaf is None else next(outputs), returned[0])
