"""Jacobians, as the gradients of all of a tensor's elements at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._autodiff.tape import Tape, or_zeros
from thalweg._core import dtypes
from thalweg._core.graph import Graph
from thalweg._core.registry import raw
from thalweg._core.shapes import TensorShape
from thalweg._core.tensor import Spec, Tensor
from thalweg._ops.casting import cast
from thalweg._ops.elementwise import reshape_like
from thalweg._transforms.vectorise import map_rows


def jacobians(
    tape: Tape,
    target: Tensor,
    sources: Sequence[Tensor],
    *,
    batch_rank: int = 0,
    wants_zeros: bool = False,
    at_once: int | None = None,
) -> list[Tensor | None]:
    """Each has the shape of the target, then that of its source without the shared batch axes.

    Args:
        batch_rank: 0, or 1 if the rows of the target and the sources correspond.
        at_once: How many of the target's elements to differentiate together, to bound memory.
    """
    shape = raw.Shape(target)
    row_shape = shape[batch_rank:]
    count = raw.Prod(row_shape, 0)
    positions = raw.Range(0, count, 1)
    gradients: list[Any] = []

    def of_element(position: Tensor) -> list[Tensor]:
        is_chosen = raw.Reshape(raw.Equal(positions, position), row_shape)
        seed = reshape_like(raw.BroadcastTo(cast(is_chosen, target.dtype), shape), target)
        found = tape.gradients([target], [seed], sources)
        gradients[:] = or_zeros(found, sources) if wants_zeros else found
        return [g for g in gradients if g is not None]

    graph = Graph.trace("jacobian", of_element, [Spec(dtypes.int32, ())])
    if not graph.outputs:
        return gradients
    stacks = iter(_in_groups(graph, positions, at_once))

    def arranged(stack: Tensor, like: Tensor) -> Tensor:
        if batch_rank:
            stack = raw.Transpose(
                stack, raw.ConcatV2([[1, 0], raw.Range(2, raw.Rank(stack), 1)], 0)
            )
        result = raw.Reshape(stack, raw.ConcatV2([shape, raw.Shape(stack)[1 + batch_rank :]], 0))
        result.set_shape(target.shape + TensorShape(like.shape[batch_rank:]))
        return result

    return [None if g is None else arranged(next(stacks), g) for g in gradients]


def _in_groups(graph: Graph, positions: Tensor, size: int | None) -> list[Tensor]:
    if size is None or size == 1:
        return map_rows(graph, [positions], vectorise=size is None)
    if size < 1:
        raise ValueError(f"`parallel_iterations` must be None or positive, but is {size}.")
    # The last group is filled up with positions past the end, whose results are dropped.
    count = raw.Size(positions)
    groups = raw.Reshape(raw.Range(0, (count + size - 1) // size * size, 1), [-1, size])
    of_group = Graph.trace(
        "group", lambda row: map_rows(graph, [row]), [Spec(dtypes.int32, (size,))]
    )
    stacks = map_rows(of_group, [groups], vectorise=False)
    shapes = [raw.ConcatV2([[raw.Size(groups)], raw.Shape(stack)[2:]], 0) for stack in stacks]
    return [raw.Reshape(*pair)[:count] for pair in zip(stacks, shapes, strict=True)]
