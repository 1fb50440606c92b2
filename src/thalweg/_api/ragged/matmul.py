"""Products of batches of matrices whose sizes differ."""

from __future__ import annotations

from typing import Any

from thalweg._api.exports import EXPORTS, overload
from thalweg._api.ragged.elementwise import has_ragged
from thalweg._core.registry import raw
from thalweg._core.tensor import Tensor
from thalweg._ops.index_math import as_index, ensure, length, lengths_to_splits, splits_to_ids, take
from thalweg._structures.ragged import RaggedTensor, as_ragged_or_dense
from thalweg._structures.ragged.rows import common_dtype, raised
from thalweg._structures.ragged.tensor import Value, partitions, row_count


def _padded(batch: Value, is_transposed: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Matrices in one dense tensor, and the numbers of rows and of columns that each has."""
    matrices = raised(batch, 2)
    heights, widths = map(as_index, matrices.nested_row_lengths())
    if matrices.values.uniform_row_length is None:
        owners = matrices.value_rowids()
        own = raw.Maximum(raw.UnsortedSegmentMax(widths, owners, length(heights)), 0)
        ensure(raw.Equal(take(own, owners), widths), "The rows of a matrix must be equally long.")
    else:
        own = raw.Fill([length(heights)], as_index(matrices.values.uniform_row_length))
    return (matrices.to_tensor(), *((own, heights) if is_transposed else (heights, own)))


def _product(a: Value, b: Value, options: dict[str, Any]) -> Value:
    dense = EXPORTS["linalg.matmul"]
    flips = [bool(options.get(f"transpose_{x}") or options.get(f"adjoint_{x}")) for x in "ab"]
    ranks = len(a.shape), len(b.shape)
    if not has_ragged(a, b):
        return dense(a, b, **options)
    if ranks[1] == 2 and ranks[0] >= len(partitions(a)) + 2 + flips[0] and not has_ragged(b):
        return a.with_flat_values(dense(a.flat_values, b, **options))
    if ranks[0] != ranks[1]:
        raise ValueError(f"Ragged factors must have one rank, but have {a.shape} and {b.shape}.")
    if ranks[0] == 2:
        result = _product(a[None], b[None], options)[0]
        return result.to_tensor() if has_ragged(result) else result
    message, dtype = "The batch dimensions of the factors must match.", common_dtype([a, b])
    if ranks[0] > 3:
        a, b = raised(a, 1, dtype), raised(b, 1, dtype)
        a._rows._ensure_same(b._rows, message)
        return a.with_values(_product(a.values, b.values, options))
    ensure(raw.Equal(row_count(a), row_count(b)), message)
    (left, heights, inner), (right, other_inner, widths) = map(_padded, (a, b), flips)
    is_empty = raw.Equal(heights, 0) | raw.Equal(widths, 0)
    ensure(raw.Equal(inner, other_inner) | is_empty, "The inner dimensions must match.")
    lengths: Any = heights
    if b.shape[1 if flips[1] else 2] is None:
        lengths = [heights, take(widths, splits_to_ids(lengths_to_splits(heights)))]
    return RaggedTensor.from_tensor(dense(left, right, **options), lengths, row_splits_dtype=dtype)


@overload("linalg.matmul")
def _matmul(a: Any, b: Any, *args: Any, **options: Any) -> Any:
    if not has_ragged(a, b):
        return NotImplemented
    names = "transpose_a transpose_b adjoint_a adjoint_b a_is_sparse b_is_sparse output_type"
    options |= dict(zip(names.split(), args, strict=False))
    dtype = (a if has_ragged(a) else b).dtype
    return _product(as_ragged_or_dense(a, dtype), as_ragged_or_dense(b, dtype), options)
