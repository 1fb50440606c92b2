"""Writing at indices that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from thalweg._core import dtypes, kernel
from thalweg._core.dtypes import int64
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor, dims, rank
from thalweg._ops.casting import cast, widen
from thalweg._torch.crossing import inverse
from thalweg._torch.lowering.indexing import Selection, index, is_mask
from thalweg._torch.lowering.shapes import (
    Size,
    along,
    as_tensor,
    as_vector,
    broadcast,
    counting,
    moved,
    narrowed,
    reshaped,
    size,
    sizes,
    transposed,
)
from thalweg._torch.lowering.table import Unsupported, lowers


def _coordinates(indices: Tensor, axis: int) -> Tensor:
    """Each element's own place, but with its value as the entry for `axis`."""
    shape, count = sizes(indices), rank(indices)
    columns = [broadcast(along(counting(n), at, count), shape) for at, n in enumerate(shape)]
    columns[axis] = cast(indices, int64)
    return raw.Pack(columns, axis=-1)


def _operands(x: Tensor, axis: int, indices: Tensor, source: Any) -> list[Tensor]:
    """What TensorFlow's scatters take. The source may be a number, or larger than the indices."""
    x, indices, source = as_vector(x), as_vector(indices), as_tensor(source, x.dtype)
    if 0 in dims(indices):
        # Then PyTorch minds no other size.
        indices = raw.Reshape(indices, [0] * rank(x))
        return [x, _coordinates(indices, axis), cast(indices, x.dtype)]
    for each in range(rank(source)):
        source = narrowed(source, each, 0, size(indices, each))
    return [x, _coordinates(indices, axis), broadcast(source, sizes(indices))]


lowers("scatter.src scatter.value")(lambda *given: raw.TensorScatterUpdate(*_operands(*given)))
lowers("scatter_add")(lambda *given: raw.TensorScatterAdd(*_operands(*given)))


def _scatter_product(x: Tensor, coordinates: Tensor, updates: Tensor) -> Tensor:
    places = raw.GatherNd(reshaped(counting(raw.Size(x, out_type=int64)), sizes(x)), coordinates)
    return x * reshaped(raw.UnsortedSegmentProd(updates, places, raw.Size(x)), sizes(x))


_COMBINATIONS = {
    "sum": ("AddV2", raw.TensorScatterAdd),
    "mean": ("AddV2", raw.TensorScatterAdd),
    "prod": ("Mul", _scatter_product),
    "amax": ("Maximum", raw.TensorScatterMax),
    "amin": ("Minimum", raw.TensorScatterMin),
}


@lowers("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, axis: int, indices: Tensor, source: Tensor, how: str, includes_self: bool
) -> Tensor:
    combination, scatter = _COMBINATIONS[how]
    x, coordinates, updates = _operands(x, axis, indices, source)
    if not includes_self:
        neutral = as_tensor(kernel.identity(combination, x.dtype), x.dtype)
        x = raw.TensorScatterUpdate(x, coordinates, broadcast(neutral, sizes(updates)))
    result = scatter(x, coordinates, updates)
    if how != "mean":
        return result
    counts = raw.ScatterNd(coordinates, raw.OnesLike(updates), raw.Shape(x, out_type=int64))
    counts = raw.Maximum(counts + int(includes_self), 1)
    return result / counts if x.dtype.is_floating else result // counts


@lowers("index_put _unsafe_index_put _index_put_impl")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulates: bool, *_: bool
) -> Tensor:
    values = cast(values, x.dtype)
    *skipped, mask = indices
    is_one_value = all(length == 1 for length in dims(values))
    if mask is not None and is_mask(mask) and is_one_value and all(at is None for at in skipped):
        pairs = zip(dims(mask), dims(x)[len(skipped) :], strict=False)
        if any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs):
            raise Unsupported("the mask does not have the shape of what it indexes")
        trailing = [1] * (rank(x) - len(skipped) - rank(mask))
        mask, value = reshaped(mask, [*sizes(mask), *trailing]), raw.Reshape(values, ())
        return raw.SelectV2(cast(mask, dtypes.bool_), x + value if accumulates else value, x)
    selection, shape = Selection(x, indices), sizes(index(x, indices))
    values = reshaped(values, sizes(values)[max(rank(values) - len(shape), 0) :])
    scatter = raw.TensorScatterAdd if accumulates else raw.TensorScatterUpdate
    updates = selection.arranged(broadcast(values, shape))
    result = scatter(transposed(x, selection.order), selection.coordinates(), updates)
    return transposed(result, inverse(selection.order))


@lowers("index_add")
def index_add(x: Tensor, axis: int, indices: Tensor, source: Tensor, factor: Any) -> Tensor:
    rows, updates = (moved(as_vector(each), axis, 0) for each in (x, source))
    places = raw.ExpandDims(as_vector(indices), 1)
    return moved(raw.TensorScatterAdd(rows, places, updates * as_tensor(factor, x.dtype)), 0, axis)


@lowers("embedding_dense_backward")
def embedding_gradient(
    g: Tensor, indices: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    g, indices = widen(g), cast(indices, int64)
    if by_frequency:
        counts = raw.UnsortedSegmentSum(cast(raw.OnesLike(indices), g.dtype), indices, rows)
        g = g / raw.ExpandDims(raw.GatherV2(counts, indices, 0), -1)
    return raw.UnsortedSegmentSum(g, raw.SelectV2(raw.Equal(indices, padding), -1, indices), rows)
