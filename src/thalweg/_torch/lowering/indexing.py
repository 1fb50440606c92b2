"""Reading at indices that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from thalweg._core import dtypes
from thalweg._core.convert import convert
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, rank
from thalweg._ops.casting import cast
from thalweg._torch.crossing import inverse
from thalweg._torch.lowering.shapes import (
    as_vector,
    broadcast,
    counting,
    fixed,
    moved,
    narrowed,
    reshaped,
    size,
    sizes,
    transposed,
)
from thalweg._torch.lowering.table import Unsupported, lowers

lowers("embedding")(lambda table, indices, *for_gradient: raw.GatherV2(table, indices, 0))
lowers("index_select")(lambda x, axis, indices: raw.GatherV2(*map(as_vector, (x, indices)), axis))


@lowers("gather")
def gather(x: Tensor, axis: int, indices: Tensor, sparse_gradient: bool = False) -> Tensor:
    x, indices = as_vector(x), as_vector(indices)
    last = rank(x) - 1
    for other in range(rank(x)):
        if other != axis % rank(x):
            x = narrowed(x, other, 0, size(indices, other))
    rows = raw.GatherV2(moved(x, axis, -1), moved(indices, axis, -1), last, batch_dims=last)
    return moved(rows, -1, axis)


def is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (dtypes.bool_, dtypes.uint8)


class Selection:
    """NumPy's advanced indexing, as coordinates into the tensor with its indexed axes first."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        if any(map(is_mask, indices)):
            raise Unsupported("how many elements a mask selects depends on the data")
        given = {axis: cast(at, int64) for axis, at in enumerate(indices) if at is not None}
        self.axes = list(given)
        self.columns = [raw.SelectV2(at < 0, at + size(x, axis), at) for axis, at in given.items()]
        self.order = [*given, *(axis for axis in range(rank(x)) if axis not in given)]
        count = max(map(rank, self.columns))
        # The indices' own axes take the place of neighbouring axes, and otherwise come first.
        are_neighbours = self.axes[-1] - self.axes[0] < len(self.axes)
        before = range(count, count + self.axes[0] * are_neighbours)
        rest = range(before.stop, count + rank(x) - len(self.axes))
        self.result_order = [*before, *range(count), *rest]

    def coordinates(self) -> Tensor:
        shape = sizes(reduce(raw.AddV2, self.columns))
        return raw.Pack([broadcast(column, shape) for column in self.columns], axis=-1)

    def arranged(self, part: Tensor) -> Tensor:
        """A tensor of the result's shape, with the indices' own axes first."""
        return transposed(part, inverse(self.result_order))


@lowers("index.Tensor _unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    selection = Selection(x, indices)
    if len(selection.axes) == 1:
        return raw.GatherV2(x, selection.columns[0], selection.axes[0])
    found = raw.GatherNd(transposed(x, selection.order), selection.coordinates())
    return transposed(found, selection.result_order)


@lowers("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = sizes(raw.SelectV2(mask, x, x))
    is_taken = raw.Reshape(broadcast(mask, shape), (-1,))
    # A place that takes nothing reads a spare element, which even an empty source then has.
    supply = raw.Pad(raw.Reshape(source, (-1,)), [[1, 0]])
    values = raw.GatherV2(supply, raw.Cumsum(cast(is_taken, int64), 0), 0)
    return raw.SelectV2(mask, reshaped(values, shape), x)


@lowers("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradient: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> list[Any]:
    """The modes are sum, mean and maximum. The other results are what the gradient needs."""
    bags, places = fixed(size(offsets, 0)) - has_last_offset, counting(size(indices, 0))
    # How many bags start at each place. An empty one may start just after the last.
    starts = cast(offsets, int64)
    room = convert([size(indices, 0) + 1], int64)
    begun = raw.ScatterNd(raw.ExpandDims(starts, 1), raw.OnesLike(starts), room)
    owners = raw.Minimum(raw.Cumsum(begun, 0)[:-1], bags) - 1
    # A segment of -1 is left out.
    segments = raw.SelectV2(raw.Equal(indices, padding), -1, owners)
    counts = raw.UnsortedSegmentSum(raw.OnesLike(places), segments, bags)
    rows = raw.GatherV2(table, indices, 0)
    if weights is not None:
        rows = rows * raw.ExpandDims(weights, 1)
    if mode < 2:
        totals = raw.UnsortedSegmentSum(rows, segments, bags)
        divisors = cast(raw.ExpandDims(raw.Maximum(counts, 1), 1), table.dtype)
        return [totals / divisors if mode else totals, owners, counts, raw.ZerosLike(counts)]
    highest = raw.UnsortedSegmentMax(rows, segments, bags)
    is_highest = raw.Equal(rows, raw.GatherV2(highest, owners, 0))
    candidates = raw.SelectV2(is_highest, raw.ExpandDims(places, 1), size(indices, 0))
    first = raw.Minimum(raw.UnsortedSegmentMin(candidates, segments, bags), size(indices, 0))
    winners = raw.GatherV2(raw.Pad(indices, [[0, 1]]), first, 0)
    return [raw.SelectV2(raw.ExpandDims(counts > 0, 1), highest, 0), owners, counts, winners]
