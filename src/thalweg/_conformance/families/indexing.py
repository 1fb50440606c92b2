"""Gathers, scatters, segments and counts. Nearly all have indices that repeat."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import thalweg as tf
from thalweg._conformance.case import (
    EVERY_TYPE,
    SINGLE,
    SOME_NUMBERS,
    SOME_REALS,
    Row,
    Table,
    exact,
)
from thalweg._conformance.inputs import (
    FEW,
    MANY,
    Input,
    fixed,
    indices,
    positive,
    spoiled,
    ties,
    values,
)
from thalweg._core.dtypes import NUMBERS, REALS
from thalweg._core.registry import raw

_ROWS = values(33, 7)
_SCATTERED = _ROWS, indices(67, 1, below=33), values(67, 7)
# The last id decides the result's shape, so these are constants. Segments 1 and 4 are empty.
_SORTED_IDS = np.repeat(np.array([0, 2, 3, 5], np.int32), [1, 19, 7, 6])
_ENTRIES = fixed([[0, 1], [0, 6], [2, 0], [4, 3], [4, 4]], tf.int64)
_DENSE_SHAPE = np.array([5, 7])
_COMBINATIONS = {
    "Sum": SOME_NUMBERS,
    "Prod": SINGLE | {tf.int32},
    "Max": SOME_REALS,
    "Min": SOME_REALS,
}


def _permutation(size: int) -> Input:
    return Input((size,), lambda random, *_: random.permutation(size), tf.int32)


def _unsorted(name: str, count: int) -> Any:
    return lambda data, ids: getattr(raw, f"UnsortedSegment{name}")(data, ids, count)


def _sorted(name: str, *count: int) -> Any:
    return lambda data: getattr(raw, name)(data, _SORTED_IDS, *count)


_RAGGED = values(9, 3), fixed([0, 4, 4, 5, 9], tf.int64)


def _ragged(x: Any, splits: Any) -> Any:
    return tf.RaggedTensor.from_row_splits(x, splits, validate=False)


def _entries_of_ragged(x: Any, splits: Any) -> Any:
    sparse = _ragged(x, splits).to_sparse()
    return sparse.indices, sparse.values, sparse.dense_shape


def _sparse_segments(name: str, *count: int) -> Row:
    return Row(
        lambda data, rows: getattr(raw, name)(data, rows, _SORTED_IDS, *count),
        _ROWS,
        indices(33, below=33),
    )


def _with_dense(name: str, dense: Input, **options: Any) -> Row:
    return Row(
        lambda at, entries, other: getattr(raw, name)(at, entries, _DENSE_SHAPE, other),
        _ENTRIES,
        values(5),
        dense,
        **options,
    )


def _stitch(first: Any, second: Any) -> Any:
    return tf.dynamic_stitch([[4, 0, 2], [1, 3, 2, 5]], [first, second])


TABLE: Table = {
    "GatherV2": exact(tf.gather, _ROWS, indices(67, below=33), types=EVERY_TYPE),
    "GatherV2.scalar": exact(tf.gather, _ROWS, indices(below=33)),
    "GatherV2.empty": exact(tf.gather, _ROWS, indices(0, below=33)),
    "GatherV2.embedding": exact(tf.gather, values(67, 130), indices(9, 257, below=67).of(tf.int64)),
    "GatherV2.last_axis": exact(
        partial(tf.gather, axis=2), values(3, 5, 33), indices(7, 9, below=33)
    ),
    "GatherV2.batched": exact(
        partial(tf.gather, batch_dims=1), values(5, 33, 3), indices(5, 67, below=33)
    ),
    "GatherV2.unknown": exact(tf.gather, values(MANY, FEW), indices(MANY, below=19)),
    "GatherNd": exact(
        tf.gather_nd, values(7, 9, 5), indices(3, 67, 2, below=7), types=SOME_NUMBERS
    ),
    "GatherNd.batched": exact(
        partial(tf.gather_nd, batch_dims=1), values(3, 9, 9), indices(3, 67, 2, below=9)
    ),
    "TensorScatterUpdate": exact(
        lambda x, at, new: tf.tensor_scatter_nd_update(x, at[:19, None], new),
        _ROWS,
        _permutation(33),
        values(19, 7),
        types=EVERY_TYPE,
    ),
    "TensorScatterUpdate.repeated": exact(tf.tensor_scatter_nd_update, *_SCATTERED),
    "TensorScatterAdd": Row(tf.tensor_scatter_nd_add, *_SCATTERED, types=NUMBERS, slack=2),
    "TensorScatterSub": Row(tf.tensor_scatter_nd_sub, *_SCATTERED),
    "TensorScatterMax": exact(tf.tensor_scatter_nd_max, *_SCATTERED, types=REALS),
    "TensorScatterMin": exact(tf.tensor_scatter_nd_min, *_SCATTERED, types=SOME_REALS),
    "TensorScatterMax.nan": exact(tf.tensor_scatter_nd_max, *_SCATTERED[:2], spoiled(ties(67, 7))),
    "TensorScatterAdd.empty": Row(
        tf.tensor_scatter_nd_add, _ROWS, indices(0, 1, below=33), values(0, 7)
    ),
    "ScatterNd": Row(
        lambda at, x: tf.scatter_nd(at, x, [7, 9]), indices(1025, 2, below=7), positive(1025)
    ),
    "ScatterNd.crowded": exact(
        lambda at, x: tf.scatter_nd(at, x, [3]),
        indices(70_001, 1, below=3),
        ties(70_001),
        types=SINGLE | {tf.int32},
    ),
    **{
        f"UnsortedSegment{name}": Row(
            _unsorted(name, 21),
            positive(67, 7),
            indices(67, low=-1, below=19),
            types=types,
            slack=2,
        )
        for name, types in _COMBINATIONS.items()
    },
    "UnsortedSegmentSum.wide": Row(_unsorted("Sum", 5), positive(257, 259), indices(257, below=5)),
    "UnsortedSegmentSum.unknown": Row(
        _unsorted("Sum", 5), positive(MANY, FEW), indices(MANY, below=5)
    ),
    **{
        f"Segment{name}": Row(_sorted(f"Segment{name}"), positive(33, 7), types=types, slack=2)
        for name, types in (_COMBINATIONS | {"Mean": SOME_REALS}).items()
    },
    **{
        f"Segment{name}V2": Row(_sorted(f"Segment{name}V2", 8), positive(33, 7), gradient=False)
        for name in _COMBINATIONS
    },
    **{
        f"SparseSegment{name}{suffix}": _sparse_segments(f"SparseSegment{name}{suffix}", *count)
        for name in ("Sum", "Mean", "SqrtN")
        for suffix, count in (("", ()), ("WithNumSegments", (8,)))
    },
    "DynamicStitch": exact(_stitch, values(3, 33), values(4, 33), types=SOME_REALS),
    "InvertPermutation": exact(tf.math.invert_permutation, _permutation(257)),
    "UnravelIndex": exact(lambda at: tf.unravel_index(at, [3, 5, 7]), indices(257, below=105)),
    "Bincount": Row(
        lambda x, w: raw.Bincount(x, 19, w), indices(1025, below=21), positive(1025), gradient=False
    ),
    "DenseBincount": Row(
        lambda x, w: raw.DenseBincount(x, 19, w),
        indices(3, 257, below=21),
        positive(3, 257),
        types=SINGLE | {tf.int64},
    ),
    "HistogramFixedWidth": exact(
        lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 16), values(4099)
    ),
    "RaggedTensorToTensor": exact(lambda x, splits: _ragged(x, splits).to_tensor(), *_RAGGED),
    "RaggedTensorToSparse": exact(_entries_of_ragged, *_RAGGED),
    "SparseToDense": exact(
        lambda at, x: raw.SparseToDense(at, _DENSE_SHAPE, x, 0), _ENTRIES, values(5)
    ),
    "SparseReshape": exact(
        lambda at: raw.SparseReshape(at, _DENSE_SHAPE, np.array([7, -1])), _ENTRIES
    ),
    "SparseTensorDenseAdd": _with_dense("SparseTensorDenseAdd", values(5, 7)),
    "SparseTensorDenseMatMul": _with_dense("SparseTensorDenseMatMul", values(7, 33)),
    "SparseDenseCwiseAdd": _with_dense("SparseDenseCwiseAdd", values(7), gradient=False),
    "SparseDenseCwiseMul": _with_dense("SparseDenseCwiseMul", values(5, 1)),
    "SparseDenseCwiseDiv": _with_dense("SparseDenseCwiseDiv", positive(5, 7)),
}
