"""Random numbers, which one seed makes the same on every device."""

from __future__ import annotations

from typing import Any

import thalweg as tf
from thalweg._conformance.case import Row, Table, exact
from thalweg._conformance.inputs import MANY, indices, values
from thalweg._core.dtypes import FLOATS, INDICES

_SEED = indices(2, below=2**31)


def _drawn(draw: Any, **options: Any) -> Any:
    return lambda like, seed: draw(tf.shape(like), seed, dtype=like.dtype, **options)


def _dropout(x: Any, seed: Any) -> Any:
    return tf.nn.experimental.stateless_dropout(x, 0.25, seed)


_uniform = _drawn(tf.random.stateless_uniform)
_LIKE = values(3, 343)

TABLE: Table = {
    "uniform": exact(_uniform, _LIKE, _SEED, types=FLOATS),
    "uniform.scalar": exact(_uniform, values(), _SEED.of(tf.int64)),
    "uniform.empty": exact(_uniform, values(0), _SEED),
    "uniform.unknown": exact(_uniform, values(MANY), _SEED),
    "integers": exact(
        _drawn(tf.random.stateless_uniform, minval=-5, maxval=1000), _LIKE, _SEED, types=INDICES
    ),
    "bits": exact(
        _drawn(tf.random.stateless_uniform, minval=None, maxval=None),
        _LIKE,
        _SEED,
        types={tf.uint32, tf.uint64},
    ),
    "normal": Row(_drawn(tf.random.stateless_normal), _LIKE, _SEED, types=FLOATS),
    "truncated_normal": Row(
        _drawn(tf.random.stateless_truncated_normal), _LIKE, _SEED, types=FLOATS
    ),
    "categorical": exact(
        lambda x, seed: tf.random.stateless_categorical(x, 33, seed), values(5, 7), _SEED
    ),
    "shuffle": exact(tf.random.experimental.stateless_shuffle, values(67, 5), _SEED),
    "dropout": Row(_dropout, values(67, 259), _SEED),
}
