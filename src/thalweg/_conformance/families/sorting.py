"""Sorting, ranking and searching."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import thalweg as tf
from thalweg._conformance.case import SINGLE, SOME_FLOATS, SOME_REALS, Row, Table, exact
from thalweg._conformance.inputs import (
    FEW,
    MANY,
    Input,
    fixed,
    indices,
    spoiled,
    ties,
    values,
    with_edges,
)
from thalweg._core.dtypes import FLOATS, REALS
from thalweg._core.registry import raw

_SORTED = ties(5, 259).then(np.sort)


def _top(k: int) -> Any:
    return lambda x: tuple(tf.math.top_k(x, k))


def _in_top(k: int, predictions: Input, targets: Input, types: Any = SINGLE) -> Row:
    return exact(raw.InTopKV2, predictions, targets, fixed(k, targets.dtype), types=types)


def _in_top_k_rows(index_type: Any) -> Table:
    targets = indices(257, below=11).of(index_type)
    stray = indices(257, low=-3, below=15).of(index_type)
    rows = {
        "plain": _in_top(3, values(257, 11), targets, FLOATS),
        "ties": _in_top(3, ties(257, 11), targets),
        "nan": _in_top(3, spoiled(ties(257, 11)), targets),
        "out_of_range": _in_top(3, values(257, 11), stray),
        "k_0": _in_top(0, ties(257, 11), targets),
        "k_over_classes": _in_top(12, spoiled(ties(257, 11)), stray),
        "many_classes": _in_top(500, values(33, 1025), indices(33, below=1025).of(index_type)),
        "empty": _in_top(1, values(0, 11), indices(0, below=11).of(index_type)),
        "unknown": _in_top(2, ties(MANY, FEW), indices(MANY, below=7).of(index_type)),
    }
    return {f"InTopKV2.{name}.{index_type.name}": row for name, row in rows.items()}


TABLE: Table = {
    "TopKV2": exact(_top(257), with_edges(values(257)), types=REALS),
    "TopKV2.first": exact(_top(1), ties(67, 33)),
    "TopKV2.none": exact(_top(0), values(3, 5)),
    "TopKV2.ties": exact(_top(19), ties(7, 1025), types=SOME_REALS),
    "TopKV2.nan": exact(_top(5), spoiled(ties(33, 67)), types=SOME_FLOATS),
    "TopKV2.long": exact(_top(100), values(2, 20_011)),
    "TopKV2.unknown": exact(_top(5), ties(FEW, MANY)),
    "sort.one": exact(tf.sort, values(1)),
    "sort.empty": exact(tf.sort, values(0, 5)),
    "sort.short_rows": exact(tf.sort, values(1025, 3)),
    "sort.columns": exact(partial(tf.sort, axis=0, direction="DESCENDING"), values(259, 5)),
    "sort.long": exact(tf.sort, values(70_001), types=SINGLE | {tf.float64}),
    "sort.unknown": exact(tf.sort, values(FEW, (19, 2053))),
    "argsort.stable": exact(
        partial(tf.argsort, stable=True), ties(3, 4099), types=SINGLE | {tf.int32}
    ),
    "argsort.power_of_2": exact(tf.argsort, values(3, 2048)),
    "NthElement": exact(lambda x: raw.NthElement(x, 7), ties(5, 67), types=SOME_REALS),
    **_in_top_k_rows(tf.int32),
    **_in_top_k_rows(tf.int64),
    "LowerBound": exact(tf.searchsorted, _SORTED, ties(5, 33), types=SOME_REALS),
    "UpperBound": exact(partial(tf.searchsorted, side="right"), _SORTED, spoiled(ties(5, 33))),
    "Bucketize": exact(
        partial(raw.Bucketize, boundaries=(-1, 0, 0.5, 2)), ties(257), types=SOME_REALS
    ),
}
