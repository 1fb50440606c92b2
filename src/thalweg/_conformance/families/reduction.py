"""Reductions and scans."""

from __future__ import annotations

from functools import partial
from typing import Any

import thalweg as tf
from thalweg._conformance.case import (
    SINGLE,
    SOME_FLOATS,
    SOME_NUMBERS,
    SOME_REALS,
    Row,
    Table,
    exact,
)
from thalweg._conformance.inputs import (
    FEW,
    MANY,
    Extent,
    Input,
    mask,
    positive,
    spoiled,
    ties,
    values,
)
from thalweg._core.dtypes import NUMBERS, REALS

_LAYOUTS: dict[str, tuple[tuple[Extent, ...], Any]] = {
    "scalar": ((), None),
    "one": ((1, 1), 1),
    "no_terms": ((3, 0), 1),
    "no_results": ((0, 3), 1),
    "all": ((257,), None),
    "long": ((300_007,), None),
    "long_rows": ((3, 70_001), 1),
    "long_columns": ((20_011, 3), 0),
    "short_rows": ((1025, 3), 1),
    "short_columns": ((3, 1025), 0),
    "rows": ((67, 1025), 1),
    "columns": ((1025, 67), 0),
    "middle": ((7, 131, 33), 1),
    "outer_and_inner": ((13, 5, 37), (0, 2)),
    "channels": ((5, 17, 19, 33), (0, 1, 2)),
    "unknown_rows": ((FEW, (19, 4099)), 1),
    "unknown_columns": (((19, 4099), FEW), 0),
    "unknown_all": ((FEW, MANY), None),
}
_SCANS: dict[str, tuple[tuple[Extent, ...], int]] = {
    "one": ((1,), 0),
    "empty": ((3, 0), 1),
    "long": ((70_001,), 0),
    "rows": ((7, 1025), 1),
    "columns": ((1025, 7), 0),
    "middle": ((5, 67, 33), 1),
    "unknown": ((FEW, MANY), 1),
}


def _both_axes(reduce: Any) -> Any:
    return lambda x: [reduce(x, 0), reduce(x, 1)]


def _every_direction(scan: Any) -> Any:
    choices = (False, True)
    return lambda x: [scan(x, 1, exclusive=e, reverse=r) for e in choices for r in choices]


def _near_one(*shape: Extent) -> Input:
    return values(*shape, low=0.95, high=1.05)


def _rarely(*shape: int) -> Input:
    return values(*shape, low=0, high=shape[-1]).then(lambda x: x < 1)


_EXTREMES = {"Max": tf.reduce_max, "Min": tf.reduce_min, "ArgMax": tf.argmax, "ArgMin": tf.argmin}
_TRUTHS = {
    "All": lambda x, axis: tf.reduce_all(x < 1, axis),
    "Any": lambda x, axis: tf.reduce_any(x > 0, axis),
}

TABLE: Table = {
    **{
        f"Sum.{name}": Row(
            partial(tf.reduce_sum, axis=axis), positive(*shape), types=SINGLE | {tf.int32}
        )
        for name, (shape, axis) in _LAYOUTS.items()
    },
    **{
        f"Max.{name}": exact(partial(tf.reduce_max, axis=axis), values(*shape))
        for name, (shape, axis) in _LAYOUTS.items()
    },
    **{
        f"ArgMax.{name}": exact(
            partial(tf.argmax, axis=_LAYOUTS[name][1]), ties(*_LAYOUTS[name][0])
        )
        for name in ("long", "long_rows", "long_columns", "middle", "unknown_rows")
    },
    **{
        name: exact(partial(reduce, axis=1), values(5, 259, low=-99, high=99), types=REALS)
        for name, reduce in _EXTREMES.items()
    },
    **{
        f"{name}.nan": exact(_both_axes(reduce), spoiled(ties(67, 37)), types=SOME_FLOATS)
        for name, reduce in _EXTREMES.items()
    },
    **{name: exact(_both_axes(reduce), _rarely(257, 259)) for name, reduce in _TRUTHS.items()},
    "Any.long": exact(lambda x: [tf.reduce_any(x), tf.reduce_all(x)], mask(70_001)),
    "Sum": Row(partial(tf.reduce_sum, axis=1), positive(5, 259), types=NUMBERS),
    "Sum.keepdims": Row(
        partial(tf.reduce_sum, axis=0, keepdims=True), positive(259, 5), types=SOME_NUMBERS
    ),
    "Sum.nan": Row(_both_axes(tf.reduce_sum), spoiled(positive(67, 37))),
    "Sum.long_halves": Row(tf.reduce_sum, positive(20_011), types={tf.float16, tf.bfloat16}),
    "Prod": Row(partial(tf.reduce_prod, axis=1), positive(67, 7), types=NUMBERS, slack=2),
    "Prod.long": Row(_both_axes(tf.reduce_prod), _near_one(3, 1025), slack=4),
    "Prod.zeros": Row(_both_axes(tf.reduce_prod), ties(7, 5)),
    "Mean": Row(_both_axes(tf.reduce_mean), positive(7, 259), types=SOME_NUMBERS | {tf.float64}),
    "Mean.unknown": Row(_both_axes(tf.reduce_mean), positive(FEW, MANY)),
    "EuclideanNorm": Row(
        _both_axes(tf.math.reduce_euclidean_norm), values(7, 259), types=SOME_NUMBERS
    ),
    "logsumexp": Row(_both_axes(tf.reduce_logsumexp), values(7, 259), types=SOME_FLOATS),
    "variance": Row(_both_axes(tf.math.reduce_variance), values(67, 259)),
    "count_nonzero": exact(_both_axes(tf.math.count_nonzero), ties(7, 259), types=SOME_REALS),
    # Whole numbers sum exactly in any order, so one lost term of a long scan shows.
    **{
        f"Cumsum.{name}": exact(
            partial(tf.cumsum, axis=axis), ties(*shape), types=SINGLE | {tf.int32}, slack=8
        )
        for name, (shape, axis) in _SCANS.items()
    },
    "Cumsum": Row(partial(tf.cumsum, axis=1), positive(3, 67), types=NUMBERS),
    "Cumsum.directions": Row(_every_direction(tf.cumsum), positive(3, 259)),
    "Cumsum.nan": Row(partial(tf.cumsum, axis=1), spoiled(positive(33, 67))),
    "Cumprod": Row(partial(tf.math.cumprod, axis=1), positive(33, 7), types=SOME_NUMBERS, slack=2),
    "Cumprod.directions": Row(_every_direction(tf.math.cumprod), _near_one(3, 259), slack=2),
    "CumulativeLogsumexp": Row(
        partial(tf.math.cumulative_logsumexp, axis=1), values(3, 259), types=SOME_FLOATS, slack=4
    ),
}
